package kubernetes

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// topologyRule is a filter that counts certain pods in each domain, which is the nodes that share a value of a label.
type topologyRule struct {
	key     string
	matches func(*pod) bool
	counts  map[string]int
	// allows reports whether the pod may join a domain that has count matching pods. needsKey rejects the nodes that lack the label.
	allows   func(count int) bool
	needsKey bool
	// The error appends a count of nodes to rejection, and puts hint after all the rejections.
	rejection, hint string
}

// count fills in a rule's counts, from the pods in these sets.
func (f *nodeSearch) count(rule *topologyRule, sets ...map[string]bool) {
	for p := range f.present(sets...) {
		if node := f.model.hosts[p.node]; node != nil && rule.matches(p) {
			if domain, labelled := node.Labels[rule.key]; labelled {
				rule.counts[domain]++
			}
		}
	}
}

// admits reports whether the rule accepts a node, once the victims have left it.
func (r topologyRule) admits(node *corev1.Node, victims []*pod) bool {
	domain, labelled := node.Labels[r.key]
	if !labelled {
		return !r.needsKey
	}
	count := r.counts[domain]
	for _, p := range victims {
		if r.matches(p) {
			count--
		}
	}
	return r.allows(count)
}

// spreadRules has a rule for each hard topology spread constraint.
func (f *nodeSearch) spreadRules() (rules []topologyRule) {
	hard := slices.DeleteFunc(slices.Clone(f.spec.TopologySpreadConstraints), func(c corev1.TopologySpreadConstraint) bool {
		return c.WhenUnsatisfiable != corev1.DoNotSchedule
	})
	for _, c := range hard {
		rule := topologyRule{
			key: c.TopologyKey, counts: map[string]int{}, needsKey: true,
			rejection: "its topology spread constraint on " + c.TopologyKey + " rules out",
		}
		counted, open := map[string]bool{}, map[string]bool{}
		for name, node := range f.model.hosts {
			if f.spreadsOver(node, c, hard) {
				counted[name] = true
				if rule.counts[node.Labels[rule.key]] = 0; !node.Spec.Unschedulable && node.Labels[rule.key] != "" {
					open[node.Labels[rule.key]] = true
				}
			}
		}
		if len(open) < len(rule.counts) && !honours(c.NodeTaintsPolicy, false) {
			rule.hint = "; the constraint counts cordoned nodes too, unless it has nodeTaintsPolicy: Honor"
		}
		selector := f.spreadSelector(c)
		rule.matches = func(p *pod) bool {
			return !selector.Empty() && counted[p.node] && p.namespace == f.pod.namespace && !terminating(p) && selector.Matches(labels.Set(p.labels))
		}
		f.count(&rule, f.model.podsIn[f.pod.namespace])
		fewest, self := 0, 0
		if len(rule.counts) > 0 && (c.MinDomains == nil || len(rule.counts) >= int(*c.MinDomains)) {
			fewest = slices.Min(slices.Collect(maps.Values(rule.counts)))
		}
		if selector.Matches(labels.Set(f.pod.labels)) {
			self = 1
		}
		rule.allows = func(count int) bool { return count+self-min(fewest, count) <= int(c.MaxSkew) }
		rules = append(rules, rule)
	}
	return rules
}

func honours(policy *corev1.NodeInclusionPolicy, byDefault bool) bool {
	return policy == nil && byDefault || policy != nil && *policy == corev1.NodeInclusionPolicyHonor
}

// spreadsOver reports whether a constraint counts a node. That node must have the keys of all hard constraints.
func (f *nodeSearch) spreadsOver(node *corev1.Node, c corev1.TopologySpreadConstraint, hard []corev1.TopologySpreadConstraint) bool {
	if slices.ContainsFunc(hard, func(other corev1.TopologySpreadConstraint) bool {
		return !labels.Set(node.Labels).Has(other.TopologyKey)
	}) {
		return false
	}
	suits, _ := f.affinity.Match(node)
	return (suits || !honours(c.NodeAffinityPolicy, true)) && (!honours(c.NodeTaintsPolicy, false) || f.untoleratedTaint(node) == nil)
}

func (f *nodeSearch) spreadSelector(c corev1.TopologySpreadConstraint) labels.Selector {
	same := labels.Set{}
	for _, key := range c.MatchLabelKeys {
		if value, has := f.pod.labels[key]; has {
			same[key] = value
		}
	}
	requirements, _ := labels.SelectorFromValidatedSet(same).Requirements()
	return selectorOf(c.LabelSelector).Add(requirements...)
}

// selectorOf selects everything for an empty selector, and nothing for a missing or broken one.
func selectorOf(selector *metav1.LabelSelector) labels.Selector {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	if err != nil {
		return labels.Nothing()
	}
	return parsed
}
