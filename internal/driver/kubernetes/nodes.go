package kubernetes

import (
	"bytes"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// cordonKey is the annotation by which ebb owns a cordon. Its value is the id of the drain that placed it.
const cordonKey = "ebb.cordon"

// exclusionKey is the annotation by which ebb owns the label that takes a node out of external load balancers.
const exclusionKey = "ebb.excluded-from-load-balancers"

// steeringKey is the key of the PreferNoSchedule taint on a node that a roll has yet to drain.
const steeringKey = "ebb.roll-pending"

const controlPlaneLabel = "node-role.kubernetes.io/control-plane"

// addressOf prefers the address by which the control plane reaches a node.
func addressOf(n *corev1.Node) string {
	for _, kind := range []corev1.NodeAddressType{corev1.NodeInternalIP, corev1.NodeExternalIP, corev1.NodeInternalDNS, corev1.NodeHostName} {
		if i := slices.IndexFunc(n.Status.Addresses, func(a corev1.NodeAddress) bool { return a.Type == kind }); i >= 0 {
			return n.Status.Addresses[i].Address
		}
	}
	return ""
}

// convertNode uses the UID as the node's id, because a node that is recreated under the same name is another machine.
func convertNode(n *corev1.Node) *ebbv1.Node {
	record := &ebbv1.Node{
		Id: string(n.UID), Name: n.Name, ProviderId: n.Spec.ProviderID, Labels: n.Labels, BootId: n.Status.NodeInfo.BootID,
		Cordoned: n.Spec.Unschedulable, ForeignCordon: n.Spec.Unschedulable && !ownsCordon(n), OwnCordon: ownsCordon(n),
	}
	record.Address, record.Resources = addressOf(n), resourcesOf(amountsOf(n.Status.Allocatable))
	_, record.ControlPlane = n.Labels[controlPlaneLabel]
	for _, taint := range n.Spec.Taints {
		if taint.Key == steeringKey {
			record.SteeringMark = taint.Value
		} else if taint.Effect != corev1.TaintEffectPreferNoSchedule && (taint.Key != corev1.TaintNodeUnschedulable || !n.Spec.Unschedulable) {
			record.Obstacles = append(record.Obstacles, "the taint "+taint.Key)
		}
	}
	_, record.ExcludedFromLoadBalancers = n.Labels[corev1.LabelNodeExcludeBalancers]
	_, record.OwnExclusion = n.Annotations[exclusionKey]
	for _, c := range n.Status.Conditions {
		condition := &ebbv1.Condition{Type: string(c.Type), Status: string(c.Status)}
		if !c.LastTransitionTime.IsZero() {
			condition.Since = timestamppb.New(c.LastTransitionTime.Time)
		}
		record.Conditions = append(record.Conditions, condition)
		// A kubelet that says it is not ready is still there to stop pods.
		if c.Type == corev1.NodeReady {
			record.Down, record.Unready = c.Status == corev1.ConditionUnknown, c.Status == corev1.ConditionFalse
		}
	}
	return record
}

// ownsCordon reports whether ebb placed the node's cordon. The annotation is not proof, because kubectl uncordon
// leaves it behind, so this also checks the managed fields for who set spec.unschedulable.
func ownsCordon(n *corev1.Node) bool {
	var setBy []string
	for _, entry := range n.ManagedFields {
		if setsCordon(entry) {
			setBy = append(setBy, entry.Manager)
		}
	}
	_, annotated := n.Annotations[cordonKey]
	return n.Spec.Unschedulable && annotated && (len(setBy) == 0 || slices.Contains(setBy, manager))
}

func setsCordon(entry metav1.ManagedFieldsEntry) bool {
	return entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:unschedulable"`))
}

// host holds a node's record, and the few fields of the node that affect scheduling.
type host struct {
	record *ebbv1.Node
	node   *corev1.Node
	// terminated is set once an autoscaler has shut the machine down. The autoscaler deletes the Node object later.
	terminated bool
}

// scaleDownTaint is on a node that the cluster autoscaler is removing.
const scaleDownTaint = "ToBeDeletedByClusterAutoscaler"

func convertHost(n *corev1.Node) *host {
	h := &host{record: convertNode(n), node: &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: n.Name, Labels: n.Labels},
		Spec:       corev1.NodeSpec{Taints: n.Spec.Taints, Unschedulable: n.Spec.Unschedulable},
		Status:     corev1.NodeStatus{Allocatable: n.Status.Allocatable},
	}}
	// Kubernetes adds this taint shortly after a cordon, so assume that it is already there.
	if n.Spec.Unschedulable {
		h.node.Spec.Taints = append(slices.Clone(n.Spec.Taints), cordonTaint)
	}
	removing := n.DeletionTimestamp != nil || slices.ContainsFunc(n.Spec.Taints, func(t corev1.Taint) bool { return t.Key == scaleDownTaint })
	h.terminated = removing && h.record.Down
	return h
}

func (m *model) putHost(h *host, gone bool) {
	gone = gone || h.terminated
	if m.putNode(h.record, gone); !gone || m.nodes[h.node.Name] == nil {
		put(m.hosts, h.node.Name, h.node, gone)
	}
}
