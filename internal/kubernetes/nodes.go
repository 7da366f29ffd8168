package kubernetes

import (
	"bytes"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// cordonKey is the annotation by which ebb owns a cordon. Its value is the id of the drain that placed it.
const cordonKey = "ebb.cordon"

// cutNode goes by UID, since a node that is made again under its old name is another machine.
func cutNode(n *corev1.Node) *ebbv1.Node {
	record := &ebbv1.Node{
		Id: string(n.UID), Name: n.Name, ProviderId: n.Spec.ProviderID, Labels: n.Labels, BootId: n.Status.NodeInfo.BootID,
		Cordoned: n.Spec.Unschedulable, ForeignCordon: n.Spec.Unschedulable && !ownsCordon(n), OwnCordon: ownsCordon(n),
	}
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

// ownsCordon does not go by the annotation alone, which kubectl uncordon leaves behind.
// The server records who set the field last.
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

// claim is a PersistentVolumeClaim, under its namespace and name.
type claim struct {
	uid, key, volume string
	// shareable is set if pods on several nodes may use it at once.
	shareable bool
}

func cutClaim(c *corev1.PersistentVolumeClaim) *claim {
	modes := c.Spec.AccessModes
	shareable := slices.Contains(modes, corev1.ReadWriteMany) || slices.Equal(modes, []corev1.PersistentVolumeAccessMode{corev1.ReadOnlyMany})
	return &claim{uid: string(c.UID), key: c.Namespace + "/" + c.Name, volume: c.Spec.VolumeName, shareable: shareable}
}

// attachment is a VolumeAttachment. It is deleted once the volume has detached.
type attachment struct{ uid, node, volume string }

func cutAttachment(a *storagev1.VolumeAttachment) *attachment {
	cut := &attachment{uid: string(a.UID), node: a.Spec.NodeName}
	if name := a.Spec.Source.PersistentVolumeName; name != nil {
		cut.volume = *name
	}
	return cut
}
