package kubernetes

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// node reads a node, which must still be the same machine.
func (c *client) node(ctx context.Context, name, uid string) (*corev1.Node, error) {
	n, err := c.core.Nodes().Get(ctx, name, metav1.GetOptions{})
	if err == nil && string(n.UID) != uid {
		return nil, fmt.Errorf("another node has taken the name %s", name)
	}
	return n, err
}

// mergePatch is a JSON merge patch that applies only if the object's resourceVersion has not changed. A nil value removes a field.
type mergePatch struct {
	Metadata struct {
		ResourceVersion string                  `json:"resourceVersion"`
		Annotations     map[string]*string      `json:"annotations"`
		Labels          map[string]*string      `json:"labels,omitempty"`
		OwnerReferences []metav1.OwnerReference `json:"ownerReferences,omitempty"`
	} `json:"metadata"`
	Spec map[string]*bool `json:"spec,omitempty"`
}

func (p *mergePatch) setCordon(owner *string, unschedulable *bool) {
	p.Metadata.Annotations[cordonKey], p.Spec = owner, map[string]*bool{"unschedulable": unschedulable}
}

// setExclusion sets the label and the annotation that owns it, or with nil removes both.
func (p *mergePatch) setExclusion(value *string) {
	p.Metadata.Annotations[exclusionKey], p.Metadata.Labels = value, map[string]*string{corev1.LabelNodeExcludeBalancers: value}
}

// patchNode applies the patch that edit fills in, unless that stays empty.
func (c *client) patchNode(ctx context.Context, n *corev1.Node, edit func(*ebbv1.Node, *mergePatch)) error {
	var patch mergePatch
	patch.Metadata.ResourceVersion, patch.Metadata.Annotations = n.ResourceVersion, map[string]*string{}
	if edit(convertNode(n), &patch); len(patch.Metadata.Annotations) == 0 {
		return nil
	}
	data, err := json.Marshal(patch)
	if err == nil {
		c.limiter.Reserve()
		_, err = c.core.Nodes().Patch(ctx, n.Name, types.MergePatchType, data, metav1.PatchOptions{FieldManager: manager})
	}
	return err
}

// editNode is patchNode for the node as it is now.
func (c *client) editNode(ctx context.Context, target *ebbv1.Node, edit func(*ebbv1.Node, *mergePatch)) error {
	return c.explain("patch the node", retry.RetryOnConflict(retry.DefaultRetry, func() error {
		n, err := c.node(ctx, target.Name, target.Id)
		if err != nil {
			return err
		}
		return c.patchNode(ctx, n, edit)
	}))
}

// SetCordon implements driver.Driver. Someone else's cordon is neither claimed nor lifted.
func (d *Driver) SetCordon(ctx context.Context, target *ebbv1.Node, drainID string, cordoned bool) error {
	return d.client.editNode(ctx, target, func(n *ebbv1.Node, patch *mergePatch) {
		switch {
		case cordoned && !n.Cordoned:
			patch.setCordon(&drainID, new(true))
		case !cordoned && n.OwnCordon:
			if patch.setCordon(nil, nil); n.OwnExclusion {
				patch.setExclusion(nil)
			}
			// No version of the node may be in service and say that it is drained.
			if n.Labels[state.ResultKey] == state.ResultComplete {
				patch.setTagStatus(state.BackInService())
			}
		}
	})
}

// SetExcluded implements driver.Excluder. Someone else's label is neither claimed nor removed.
func (d *Driver) SetExcluded(ctx context.Context, target *ebbv1.Node, excluded bool) error {
	return d.client.editNode(ctx, target, func(n *ebbv1.Node, patch *mergePatch) {
		switch {
		case excluded && n.Cordoned && !n.ExcludedFromLoadBalancers:
			patch.setExclusion(new("true"))
		case !excluded && !n.Cordoned && n.OwnExclusion:
			patch.setExclusion(nil)
		}
	})
}

// Mark implements driver.Driver. It does nothing, because ShowDrain records drains on Kubernetes.
func (*Driver) Mark(context.Context, *ebbv1.Drain) error { return nil }

// Find implements driver.Finder.
func (d *Driver) Find(ctx context.Context, name string) (*ebbv1.Node, error) {
	n, err := d.client.core.Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, d.client.explain("read the node", err)
	}
	return &ebbv1.Node{Id: string(n.UID), Name: n.Name}, nil
}

// ListNodes implements driver.Lister.
func (d *Driver) ListNodes(ctx context.Context) (nodes []*ebbv1.Node, err error) {
	// With this version, the API server answers from its cache.
	list, err := d.client.core.Nodes().List(ctx, metav1.ListOptions{ResourceVersion: "0"})
	if err != nil {
		return nil, d.client.explain("list the nodes", err)
	}
	for i := range list.Items {
		nodes = append(nodes, &ebbv1.Node{Id: string(list.Items[i].UID), Name: list.Items[i].Name, Labels: list.Items[i].Labels})
	}
	return nodes, nil
}

// pod reads a pod, which must still be the same one.
func (c *client) pod(ctx context.Context, allocName, uid string) (*corev1.Pod, error) {
	namespace, name, _ := strings.Cut(allocName, "/")
	p, err := c.core.Pods(namespace).Get(ctx, name, metav1.GetOptions{})
	switch {
	case err != nil:
		return nil, c.explainEviction(&ebbv1.Alloc{}, "read the pod", err)
	case string(p.UID) != uid:
		return nil, errReplaced
	default:
		return p, nil
	}
}
