package kubernetes

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/ebb/ebb/internal/driver"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"
)

var (
	_ driver.Marker     = (*Driver)(nil)
	_ driver.BootReader = (*Driver)(nil)
)

// SetSteeringMark implements driver.Marker. A patch replaces all of a node's taints, so it applies only to the version that was read.
func (d *Driver) SetSteeringMark(ctx context.Context, target *ebbv1.Node, mark string) error {
	return d.client.explain("patch the node's taints", retry.RetryOnConflict(retry.DefaultRetry, func() error {
		n, err := d.client.node(ctx, target.Name, target.Id)
		if err != nil || convertNode(n).SteeringMark == mark {
			return err
		}
		var patch struct {
			Metadata struct {
				ResourceVersion string `json:"resourceVersion"`
			} `json:"metadata"`
			Spec struct {
				Taints []corev1.Taint `json:"taints"`
			} `json:"spec"`
		}
		patch.Metadata.ResourceVersion = n.ResourceVersion
		if patch.Spec.Taints = slices.DeleteFunc(n.Spec.Taints, func(t corev1.Taint) bool { return t.Key == steeringKey }); mark != "" {
			patch.Spec.Taints = append(patch.Spec.Taints, corev1.Taint{Key: steeringKey, Value: mark, Effect: corev1.TaintEffectPreferNoSchedule})
		}
		data, err := json.Marshal(patch)
		if err == nil {
			d.client.limiter.Reserve()
			_, err = d.client.core.Nodes().Patch(ctx, n.Name, types.MergePatchType, data, metav1.PatchOptions{FieldManager: manager})
		}
		return err
	}))
}

// BootID implements driver.BootReader.
func (d *Driver) BootID(ctx context.Context, target *ebbv1.Node) (string, error) {
	d.client.limiter.Reserve()
	n, err := d.client.node(ctx, target.Name, target.Id)
	if err != nil {
		return "", d.client.explain("read the node", err)
	}
	return n.Status.NodeInfo.BootID, nil
}
