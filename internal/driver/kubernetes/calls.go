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

	"github.com/ebb/ebb/internal/driver"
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
func (d *Driver) Inspect(ctx context.Context, target *ebbv1.Node) (driver.Inspection, error) {
	pods, err := d.core.Pods("").List(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", target.Name).String()})
	if err != nil {
		return driver.Inspection{}, d.explain("list the node's pods", err)
	}
	d.limiter.Reserve()
	n, err := d.node(ctx, target.Name, target.Id)
	if err != nil {
		return driver.Inspection{}, d.explain("read the node", err)
	}
	found := driver.Inspection{Down: cutNode(n).Down, Cordoned: n.Spec.Unschedulable}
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
		Labels          map[string]*string `json:"labels,omitempty"`
	} `json:"metadata"`
	Spec map[string]*bool `json:"spec,omitempty"`
}

func (p *nodePatch) setCordon(owner *string, unschedulable *bool) {
	p.Metadata.Annotations[cordonKey], p.Spec = owner, map[string]*bool{"unschedulable": unschedulable}
}

// setExclusion sets the label and the annotation that owns it, or with nil removes both.
func (p *nodePatch) setExclusion(value *string) {
	p.Metadata.Annotations[exclusionKey], p.Metadata.Labels = value, map[string]*string{corev1.LabelNodeExcludeBalancers: value}
}

// patchNode applies the patch that edit fills in, unless that stays empty.
func (d *Driver) patchNode(ctx context.Context, n *corev1.Node, edit func(*ebbv1.Node, *nodePatch)) error {
	var patch nodePatch
	patch.Metadata.ResourceVersion, patch.Metadata.Annotations = n.ResourceVersion, map[string]*string{}
	if edit(cutNode(n), &patch); len(patch.Metadata.Annotations) == 0 {
		return nil
	}
	data, err := json.Marshal(patch)
	if err == nil {
		d.limiter.Reserve()
		_, err = d.core.Nodes().Patch(ctx, n.Name, types.MergePatchType, data, metav1.PatchOptions{FieldManager: manager})
	}
	return err
}

// editNode is patchNode for the node as it is now.
func (d *Driver) editNode(ctx context.Context, target *ebbv1.Node, edit func(*ebbv1.Node, *nodePatch)) error {
	return d.explain("patch the node", retry.RetryOnConflict(retry.DefaultRetry, func() error {
		n, err := d.node(ctx, target.Name, target.Id)
		if err != nil {
			return err
		}
		return d.patchNode(ctx, n, edit)
	}))
}

// SetCordon implements cluster.Driver. Someone else's cordon is neither claimed nor lifted.
func (d *Driver) SetCordon(ctx context.Context, target *ebbv1.Node, drainID string, cordoned bool) error {
	return d.editNode(ctx, target, func(n *ebbv1.Node, patch *nodePatch) {
		switch {
		case cordoned && !n.Cordoned:
			patch.setCordon(&drainID, new(true))
		case !cordoned && n.OwnCordon:
			if patch.setCordon(nil, nil); n.OwnExclusion {
				patch.setExclusion(nil)
			}
		}
	})
}

// SetExcluded implements cluster.Excluder. Someone else's label is neither claimed nor removed.
func (d *Driver) SetExcluded(ctx context.Context, target *ebbv1.Node, excluded bool) error {
	return d.editNode(ctx, target, func(n *ebbv1.Node, patch *nodePatch) {
		switch {
		case excluded && n.Cordoned && !n.ExcludedFromLoadBalancers:
			patch.setExclusion(new("true"))
		case !excluded && !n.Cordoned && n.OwnExclusion:
			patch.setExclusion(nil)
		}
	})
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
