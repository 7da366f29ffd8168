package kubernetes

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
)

type namespace struct {
	uid, name string
	labels    labels.Set
}

// namespaceSet holds the namespaces by name, to decide which of them an affinity term selects.
type namespaceSet map[string]*namespace

func convertNamespace(n *corev1.Namespace) *namespace {
	return &namespace{string(n.UID), n.Name, n.Labels}
}

func (s namespaceSet) putNamespace(n *namespace, gone bool) {
	if old := s[n.name]; !gone || old != nil && old.uid == n.uid {
		put(s, n.name, n, gone)
	}
}

// podTerm is a required term of affinity to other pods, or against them.
type podTerm struct {
	key                         string
	selector, namespaceSelector labels.Selector
	namespaces                  []string
}

func termsOf(terms []corev1.PodAffinityTerm, ownNamespace string) (converted []podTerm) {
	for _, term := range terms {
		t := podTerm{key: term.TopologyKey, selector: selectorOf(term.LabelSelector), namespaces: term.Namespaces}
		if term.NamespaceSelector != nil {
			t.namespaceSelector = selectorOf(term.NamespaceSelector)
		} else if len(t.namespaces) == 0 {
			t.namespaces = []string{ownNamespace}
		}
		converted = append(converted, t)
	}
	return converted
}

func antiAffinityOf(p *corev1.Pod) []podTerm {
	if a := p.Spec.Affinity; a != nil && a.PodAntiAffinity != nil {
		return termsOf(a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution, p.Namespace)
	}
	return nil
}

// canEvaluate is false for a term that picks namespaces by their labels, if ebb may not read those.
func (m *model) canEvaluate(t podTerm) bool {
	return m.grants.namespaces || t.namespaceSelector == nil || t.namespaceSelector.Empty()
}

func (s namespaceSet) covers(t podTerm, name string) bool {
	if t.namespaceSelector == nil || slices.Contains(t.namespaces, name) {
		return slices.Contains(t.namespaces, name)
	}
	return t.namespaceSelector.Empty() || s[name] != nil && t.namespaceSelector.Matches(s[name].labels)
}

func (s namespaceSet) selects(t podTerm, p *pod) bool {
	return s.covers(t, p.namespace) && t.selector.Matches(labels.Set(p.labels))
}

// candidates is the pods of the namespaces that a term covers.
func (m *model) candidates(t podTerm) (sets []map[string]bool) {
	for name, ids := range m.podsIn {
		if m.namespaces.covers(t, name) {
			sets = append(sets, ids)
		}
	}
	return sets
}

// affinityRules requires the pending pod to share a topology domain with pods that match all its affinity terms.
func (f *nodeSearch) affinityRules() (rules []topologyRule) {
	m := f.model
	if f.spec.Affinity == nil || f.spec.Affinity.PodAffinity == nil {
		return nil
	}
	terms := termsOf(f.spec.Affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution, f.pod.namespace)
	terms = slices.DeleteFunc(terms, func(t podTerm) bool { return !m.canEvaluate(t) })
	matches := func(p *pod) bool {
		return !terminating(p) && !slices.ContainsFunc(terms, func(t podTerm) bool { return !m.namespaces.selects(t, p) })
	}
	// The first of a set of pods that want to be together may go anywhere.
	first := matches(f.pod)
	for _, t := range terms {
		rule := topologyRule{key: t.key, counts: map[string]int{}, matches: matches, needsKey: true, rejection: "its pod affinity rules out"}
		rule.allows = func(count int) bool { return first || count > 0 }
		f.count(&rule, m.candidates(t)...)
		rules, first = append(rules, rule), first && len(rule.counts) == 0
	}
	return rules
}

// antiAffinityRules keeps the pending pod away from pods that its anti-affinity selects, and from pods whose anti-affinity selects it.
func (f *nodeSearch) antiAffinityRules() (rules []topologyRule) {
	m := f.model
	add := func(key, rejection string, matches func(*pod) bool, sets ...map[string]bool) {
		rule := topologyRule{key: key, counts: map[string]int{}, matches: matches, allows: func(count int) bool { return count == 0 }, rejection: rejection}
		f.count(&rule, sets...)
		rules = append(rules, rule)
	}
	for _, t := range f.pod.antiAffinity {
		add(t.key, "its pod anti-affinity rules out", func(p *pod) bool { return m.namespaces.selects(t, p) }, m.candidates(t)...)
	}
	keys := map[string]bool{}
	for p := range f.present(m.withAntiAffinity) {
		for _, t := range p.antiAffinity {
			keys[t.key] = true
		}
	}
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		antiAffinity := func(t podTerm) bool { return t.key == key && m.namespaces.selects(t, f.pod) }
		add(key, "the anti-affinity of other pods rules out", func(p *pod) bool { return slices.ContainsFunc(p.antiAffinity, antiAffinity) }, m.withAntiAffinity)
	}
	return rules
}
