package kubernetes

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apiresource "k8s.io/apimachinery/pkg/api/resource"
)

// quota is a ResourceQuota.
type quota struct {
	uid, namespace, name string
	hard, used           corev1.ResourceList
	scopes               []corev1.ScopedResourceSelectorRequirement
}

// quotaSet holds the ResourceQuotas, and predicts whether they would refuse a pod.
type quotaSet struct {
	byUID       map[string]*quota
	byNamespace index
}

func convertQuota(q *corev1.ResourceQuota) *quota {
	converted := &quota{uid: string(q.UID), namespace: q.Namespace, name: q.Name, hard: q.Spec.Hard, used: q.Status.Used}
	for _, scope := range q.Spec.Scopes {
		converted.scopes = append(converted.scopes, corev1.ScopedResourceSelectorRequirement{ScopeName: scope, Operator: corev1.ScopeSelectorOpExists})
	}
	if q.Spec.ScopeSelector != nil {
		converted.scopes = append(converted.scopes, q.Spec.ScopeSelector.MatchExpressions...)
	}
	return converted
}

func (m *model) putQuota(q *quota, gone bool) {
	put(m.quotas.byUID, q.uid, q, gone)
	m.quotas.byNamespace.set(q.namespace, q.uid, !gone)
	maps.Copy(m.dirtyJobs, m.deploymentsIn[q.namespace])
}

// inScope reports whether a quota's scope selects the pod. It is false for a scope that ebb cannot evaluate.
func (n usage) inScope(s corev1.ScopedResourceSelectorRequirement) bool {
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

func (q *quota) counts(p *pod) bool {
	return !slices.ContainsFunc(q.scopes, func(s corev1.ScopedResourceSelectorRequirement) bool { return !p.usage.inScope(s) })
}

// charge is how much of a quota's resource a pod uses, in thousandths.
func (n usage) charge(resource corev1.ResourceName) int64 {
	if resource == corev1.ResourcePods || resource == "count/pods" {
		return 1000
	}
	if name, isLimit := strings.CutPrefix(string(resource), "limits."); isLimit {
		return n.limits.of(corev1.ResourceName(name))
	}
	return n.requests.of(corev1.ResourceName(strings.TrimPrefix(string(resource), corev1.DefaultResourceRequestsPrefix)))
}

// refusal says which quota would refuse a pod like p, or is empty. A replacement reuses p's share, so only a
// quota that is already exceeded refuses it. An extra pod needs a share of its own.
func (s *quotaSet) refusal(p *pod, extra bool) string {
	for _, id := range slices.Sorted(maps.Keys(s.byNamespace[p.namespace])) {
		q := s.byUID[id]
		if !q.counts(p) {
			continue
		}
		for _, resource := range slices.Sorted(maps.Keys(q.hard)) {
			hard, used, charge := q.hard[resource], q.used[resource], p.usage.charge(resource)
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

// exceededQuota is the API server's refusal: the quota's name, then what is requested, used and allowed of each resource that is short.
var exceededQuota = regexp.MustCompile(`exceeded quota: (\S+), requested: (\S+), used: (\S+), limited: (\S+)`)

// excess says why a replacement that a quota refused in a dry run would still be refused once old has freed its share,
// or is empty. The replacement may ask for more than old, by a new template or a LimitRange.
func (s *quotaSet) excess(old *pod, answer string) string {
	parts := exceededQuota.FindStringSubmatch(answer)
	if parts == nil {
		return ""
	}
	name, requested, used, hard := parts[1], quantities(parts[2]), quantities(parts[3]), quantities(parts[4])
	frees := !slices.ContainsFunc(slices.Sorted(maps.Keys(s.byNamespace[old.namespace])), func(id string) bool { return s.byUID[id].name == name && !s.byUID[id].counts(old) })
	for _, r := range slices.Sorted(maps.Keys(requested)) {
		asked, taken, allowed := requested[r], used[r], hard[r]
		needed := taken.MilliValue() + asked.MilliValue()
		if frees {
			needed -= old.usage.charge(r)
		}
		if needed > allowed.MilliValue() {
			return fmt.Sprintf("the ResourceQuota %s/%s allows %s=%s, of which %s is in use, and the new pod would ask for %s",
				old.namespace, name, r, &allowed, &taken, &asked)
		}
	}
	return ""
}

// quantities reads a list such as "pods=2,requests.cpu=500m".
func quantities(text string) corev1.ResourceList {
	list := corev1.ResourceList{}
	for pair := range strings.SplitSeq(text, ",") {
		name, value, _ := strings.Cut(pair, "=")
		if quantity, err := apiresource.ParseQuantity(value); err == nil {
			list[corev1.ResourceName(name)] = quantity
		}
	}
	return list
}
