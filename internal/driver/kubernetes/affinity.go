package kubernetes

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/ebb/ebb/internal/state"
)

type namespace struct {
	uid, name string
	labels    labels.Set
}

func cutNamespace(n *corev1.Namespace) *namespace { return &namespace{string(n.UID), n.Name, n.Labels} }

func (m *model) putNamespace(n *namespace, gone bool) {
	if old := m.namespaces[n.name]; !gone || old != nil && old.uid == n.uid {
		put(m.namespaces, n.name, n, gone)
	}
}

// podTerm is a required term of affinity to other pods, or against them.
type podTerm struct {
	key                         string
	selector, namespaceSelector labels.Selector
	namespaces                  []string
}

func termsOf(terms []corev1.PodAffinityTerm, ownNamespace string) (cut []podTerm) {
	for _, term := range terms {
		t := podTerm{key: term.TopologyKey, selector: selectorOf(term.LabelSelector), namespaces: term.Namespaces}
		if term.NamespaceSelector != nil {
			t.namespaceSelector = selectorOf(term.NamespaceSelector)
		} else if len(t.namespaces) == 0 {
			t.namespaces = []string{ownNamespace}
		}
		cut = append(cut, t)
	}
	return cut
}

func antiAffinityOf(p *corev1.Pod) []podTerm {
	if a := p.Spec.Affinity; a != nil && a.PodAntiAffinity != nil {
		return termsOf(a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution, p.Namespace)
	}
	return nil
}

// canJudge is false for a term that picks namespaces by their labels, if ebb may not read those.
func (m *model) canJudge(t podTerm) bool {
	return m.grants.namespaces || t.namespaceSelector == nil || t.namespaceSelector.Empty()
}

func (m *model) covers(t podTerm, name string) bool {
	if t.namespaceSelector == nil || slices.Contains(t.namespaces, name) {
		return slices.Contains(t.namespaces, name)
	}
	return t.namespaceSelector.Empty() || m.namespaces[name] != nil && t.namespaceSelector.Matches(m.namespaces[name].labels)
}

func (m *model) selects(t podTerm, p *pod) bool {
	return m.covers(t, p.namespace) && t.selector.Matches(labels.Set(p.labels))
}

// candidates is the pods of the namespaces that a term covers.
func (m *model) candidates(t podTerm) (sets []state.IDs) {
	for name, ids := range m.podsIn {
		if m.covers(t, name) {
			sets = append(sets, ids)
		}
	}
	return sets
}

// affinityRules keeps the newcomer beside the pods that match all its terms.
func (f *fitting) affinityRules() (rules []topologyRule) {
	m := f.model
	if f.spec.Affinity == nil || f.spec.Affinity.PodAffinity == nil {
		return nil
	}
	terms := termsOf(f.spec.Affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution, f.cut.namespace)
	terms = slices.DeleteFunc(terms, func(t podTerm) bool { return !m.canJudge(t) })
	matches := func(p *pod) bool {
		return !terminating(p) && !slices.ContainsFunc(terms, func(t podTerm) bool { return !m.selects(t, p) })
	}
	// The first of a set of pods that want to be together may go anywhere.
	first := matches(f.cut)
	for _, t := range terms {
		rule := topologyRule{key: t.key, matches: matches, needsKey: true, objection: "its pod affinity rules out"}
		rule.allows = func(count int) bool { return first || count > 0 }
		f.count(&rule, m.candidates(t)...)
		rules, first = append(rules, rule), first && len(rule.counts) == 0
	}
	return rules
}

// antiAffinityRules keeps the newcomer away from the pods that it repels, and from those that repel it.
func (f *fitting) antiAffinityRules() (rules []topologyRule) {
	m := f.model
	add := func(key, objection string, matches func(*pod) bool, sets ...state.IDs) {
		rule := topologyRule{key: key, matches: matches, allows: func(count int) bool { return count == 0 }, objection: objection}
		f.count(&rule, sets...)
		rules = append(rules, rule)
	}
	for _, t := range f.cut.repels {
		add(t.key, "its pod anti-affinity rules out", func(p *pod) bool { return m.selects(t, p) }, m.candidates(t)...)
	}
	keys := state.IDs{}
	for p := range f.present(m.repelling) {
		for _, t := range p.repels {
			keys.Add(t.key)
		}
	}
	for _, key := range keys.Sorted() {
		repels := func(t podTerm) bool { return t.key == key && m.selects(t, f.cut) }
		add(key, "the anti-affinity of other pods rules out", func(p *pod) bool { return slices.ContainsFunc(p.repels, repels) }, m.repelling)
	}
	return rules
}
