package kubernetes

import (
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// budget is a PodDisruptionBudget.
type budget struct {
	namespace, name string
	selector        labels.Selector
	record          *ebbv1.Budget
	evictsUnready   bool
}

func convertBudget(b *policyv1.PodDisruptionBudget) *budget {
	// An eviction is refused while the status is behind the spec.
	current := b.Status.ObservedGeneration >= b.Generation
	record := &ebbv1.Budget{
		Id: string(b.UID), Name: "PodDisruptionBudget " + b.Namespace + "/" + b.Name, Version: b.ResourceVersion,
		Count: uint32(max(b.Status.ExpectedPods, 0)), MinHealthy: uint32(max(b.Status.DesiredHealthy, 0)),
		Open: current && b.Status.DisruptionsAllowed > 0, Relative: b.Spec.MinAvailable == nil || b.Spec.MinAvailable.Type == intstr.String,
	}
	switch failed := meta.FindStatusCondition(b.Status.Conditions, policyv1.DisruptionAllowedCondition); {
	case failed != nil && failed.Reason == policyv1.SyncFailedReason:
		record.Problem = "Kubernetes cannot work it out: " + failed.Message
	case !current:
		// Its counts are old or unset, and must not pass for a budget that can never open.
		record.Count = max(record.Count, record.MinHealthy+1)
	case b.Spec.MinAvailable == nil && b.Spec.MaxUnavailable == nil:
		record.Problem = "it has neither minAvailable nor maxUnavailable"
	case record.Count == 0 && b.Status.CurrentHealthy > 0:
		record.Problem = "its pods have no controller with a count, so it has to be a whole number of minAvailable"
	}
	policy := b.Spec.UnhealthyPodEvictionPolicy
	return &budget{namespace: b.Namespace, name: b.Name, selector: selectorOf(b.Spec.Selector), record: record, evictsUnready: policy != nil && *policy == policyv1.AlwaysAllow}
}
