package kubernetes

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"github.com/ebb/ebb/internal/cluster"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// node reads a node, which must still be the same machine.
func (d *Driver) node(ctx context.Context, name, uid string) (*corev1.Node, error) {
	n, err := d.core.Nodes().Get(ctx, name, metav1.GetOptions{})
	if err == nil && string(n.UID) != uid {
		return nil, fmt.Errorf("another node has taken the name %s", name)
	}
	return n, err
}

// Inspect implements cluster.Driver.
func (d *Driver) Inspect(ctx context.Context, target *ebbv1.Node) (cluster.Inspection, error) {
	pods, err := d.core.Pods("").List(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", target.Name).String()})
	if err != nil {
		return cluster.Inspection{}, d.explain("list the node's pods", err)
	}
	d.limiter.Reserve()
	n, err := d.node(ctx, target.Name, target.Id)
	if err != nil {
		return cluster.Inspection{}, d.explain("read the node", err)
	}
	found := cluster.Inspection{Down: cutNode(n).Down, Cordoned: n.Spec.Unschedulable}
	for i := range pods.Items {
		p := cutPod(&pods.Items[i])
		if p.exited() {
			continue
		}
		if found.Allocs = append(found.Allocs, p.uid); p.owner.kind == daemonSet || p.owner.kind == staticPod {
			found.Exempt++
		}
	}
	return found, nil
}

// nodePatch is a merge patch that holds only if the node has not changed. A nil value removes a field.
type nodePatch struct {
	Metadata struct {
		ResourceVersion string             `json:"resourceVersion"`
		Annotations     map[string]*string `json:"annotations"`
	} `json:"metadata"`
	Spec map[string]*bool `json:"spec,omitempty"`
}

func (d *Driver) patchCordon(ctx context.Context, n *corev1.Node, owner *string, spec map[string]*bool) error {
	patch := nodePatch{Spec: spec}
	patch.Metadata.ResourceVersion, patch.Metadata.Annotations = n.ResourceVersion, map[string]*string{cordonKey: owner}
	data, err := json.Marshal(patch)
	if err == nil {
		d.limiter.Reserve()
		_, err = d.core.Nodes().Patch(ctx, n.Name, types.MergePatchType, data, metav1.PatchOptions{FieldManager: manager})
	}
	return err
}

// SetCordon implements cluster.Driver. Someone else's cordon is neither claimed nor lifted.
func (d *Driver) SetCordon(ctx context.Context, target *ebbv1.Node, drainID string, cordoned bool) error {
	return d.explain("patch the node", retry.RetryOnConflict(retry.DefaultRetry, func() error {
		n, err := d.node(ctx, target.Name, target.Id)
		switch {
		case err != nil:
			return err
		case cordoned && !n.Spec.Unschedulable:
			return d.patchCordon(ctx, n, &drainID, map[string]*bool{"unschedulable": new(true)})
		case !cordoned && ownsCordon(n):
			return d.patchCordon(ctx, n, nil, map[string]*bool{"unschedulable": nil})
		default:
			return nil
		}
	}))
}

// Mark implements cluster.Driver. The record of a drain on Kubernetes is its notice.
func (*Driver) Mark(context.Context, *ebbv1.Drain) error { return nil }

// Find implements cluster.Finder.
func (d *Driver) Find(ctx context.Context, name string) (*ebbv1.Node, error) {
	n, err := d.core.Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, d.explain("read the node", err)
	}
	return &ebbv1.Node{Id: string(n.UID), Name: n.Name}, nil
}
