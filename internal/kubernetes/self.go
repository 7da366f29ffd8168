package kubernetes

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"github.com/ebb/ebb/internal/cluster"
)

var errNoRoomForSelf = cluster.Because(
	errors.New("ebb itself runs in this pod, and no other node in service suits it and its volume; the drain would be left with nobody to finish it"),
	cluster.ErrRefused)

// checkRoomForSelf makes sure that ebb's own pod has a node to come back on. It does not ask whether that node is full.
func (d *Driver) checkRoomForSelf(ctx context.Context, p *corev1.Pod) error {
	var volumes []string
	var nodes []*corev1.Node
	d.mu.Lock()
	for _, key := range cutPod(p).claims {
		if c := d.model.claims[key]; c != nil && c.volume != "" {
			volumes = append(volumes, c.volume)
		}
	}
	for _, n := range d.model.nodes {
		if !n.Cordoned && !n.Down && n.Name != p.Spec.NodeName {
			nodes = append(nodes, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: n.Name, Labels: n.Labels}})
		}
	}
	d.mu.Unlock()

	keep := func(suits func(*corev1.Node) (bool, error)) {
		nodes = slices.DeleteFunc(nodes, func(n *corev1.Node) bool {
			ok, err := suits(n)
			return !ok || err != nil
		})
	}
	keep(nodeaffinity.GetRequiredNodeAffinity(p).Match)
	for _, name := range volumes {
		d.limiter.Reserve()
		volume, err := d.core.PersistentVolumes().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return d.explain("read ebb's own volume", err)
		}
		if affinity := volume.Spec.NodeAffinity; affinity != nil && affinity.Required != nil {
			keep(func(n *corev1.Node) (bool, error) {
				return schedulinghelpers.MatchNodeSelectorTerms(n, affinity.Required)
			})
		}
	}
	// The mirror has no taints, such as a control plane's, so the nodes are read until one will do.
	for _, candidate := range nodes {
		d.limiter.Reserve()
		n, err := d.core.Nodes().Get(ctx, candidate.Name, metav1.GetOptions{})
		if err != nil {
			return d.explain("look for a node for ebb itself", err)
		}
		if !slices.ContainsFunc(n.Spec.Taints, func(taint corev1.Taint) bool { return repels(ctx, taint, p) }) {
			return nil
		}
	}
	return errNoRoomForSelf
}

func repels(ctx context.Context, taint corev1.Taint, p *corev1.Pod) bool {
	return taint.Effect != corev1.TaintEffectPreferNoSchedule &&
		!schedulinghelpers.TolerationsTolerateTaint(klog.FromContext(ctx), p.Spec.Tolerations, &taint, false)
}
