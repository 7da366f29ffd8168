package kubernetes

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// quota is a ResourceQuota.
type quota struct {
	uid, namespace, name string
	hard, used           corev1.ResourceList
	scopes               []corev1.ScopedResourceSelectorRequirement
}

func cutQuota(q *corev1.ResourceQuota) *quota {
	cut := &quota{uid: string(q.UID), namespace: q.Namespace, name: q.Name, hard: q.Spec.Hard, used: q.Status.Used}
	for _, scope := range q.Spec.Scopes {
		cut.scopes = append(cut.scopes, corev1.ScopedResourceSelectorRequirement{ScopeName: scope, Operator: corev1.ScopeSelectorOpExists})
	}
	if q.Spec.ScopeSelector != nil {
		cut.scopes = append(cut.scopes, q.Spec.ScopeSelector.MatchExpressions...)
	}
	return cut
}

func (m *model) putQuota(q *quota, gone bool) {
	put(m.quotas, q.uid, q, gone)
	m.quotasIn.set(q.namespace, q.uid, !gone)
	for id := range m.deploymentsIn[q.namespace] {
		m.dirtyJobs.Add(id)
	}
}

// inScope is false for a scope that is not about what ebb reads of a pod.
func (n needs) inScope(s corev1.ScopedResourceSelectorRequirement) bool {
	switch s.ScopeName {
	case corev1.ResourceQuotaScopeTerminating, corev1.ResourceQuotaScopeNotTerminating:
		return n.timeLimited == (s.ScopeName == corev1.ResourceQuotaScopeTerminating)
	case corev1.ResourceQuotaScopeBestEffort, corev1.ResourceQuotaScopeNotBestEffort:
		return n.bestEffort == (s.ScopeName == corev1.ResourceQuotaScopeBestEffort)
	case corev1.ResourceQuotaScopePriorityClass:
		has := n.priorityClass != "" && (len(s.Values) == 0 || slices.Contains(s.Values, n.priorityClass))
		return has == (s.Operator == corev1.ScopeSelectorOpIn || s.Operator == corev1.ScopeSelectorOpExists)
	default:
		return false
	}
}

// charge is how much of a quota's resource a pod uses, in thousandths.
func (n needs) charge(resource corev1.ResourceName) int64 {
	if resource == corev1.ResourcePods || resource == "count/pods" {
		return 1000
	}
	if name, isLimit := strings.CutPrefix(string(resource), "limits."); isLimit {
		return n.limits.of(corev1.ResourceName(name))
	}
	return n.requests.of(corev1.ResourceName(strings.TrimPrefix(string(resource), corev1.DefaultResourceRequestsPrefix)))
}

// quotaRefusal says which quota would refuse a pod like p, or is empty. A replacement takes the place that
// p frees, so only a quota that was lowered below what runs refuses it. An extra pod needs a place of its own.
func (m *model) quotaRefusal(p *pod, extra bool) string {
	for _, id := range m.quotasIn[p.namespace].Sorted() {
		q := m.quotas[id]
		if slices.ContainsFunc(q.scopes, func(s corev1.ScopedResourceSelectorRequirement) bool { return !p.needs.inScope(s) }) {
			continue
		}
		for _, resource := range slices.Sorted(maps.Keys(q.hard)) {
			hard, used, charge := q.hard[resource], q.used[resource], p.needs.charge(resource)
			switch {
			case charge == 0:
			case used.Cmp(hard) > 0:
				return fmt.Sprintf("the ResourceQuota %s/%s allows %s=%s, which is less than the %s in use", q.namespace, q.name, resource, &hard, &used)
			case extra && used.MilliValue()+charge > hard.MilliValue():
				return fmt.Sprintf("the ResourceQuota %s/%s is full, at %s=%s", q.namespace, q.name, resource, &hard)
			}
		}
	}
	return ""
}
