package kubernetes

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// tagsOf returns the node's labels, annotations and taints that have one of these keys.
func tagsOf(n *corev1.Node, keys []string) (tags []*ebbv1.Tag) {
	if len(keys) == 0 {
		return nil
	}
	add := func(kind ebbv1.TagKind, key, value, effect string) {
		if slices.Contains(keys, state.TagKey(kind, key)) {
			tags = append(tags, state.NewTag(kind, key, value, effect))
		}
	}
	for _, key := range slices.Sorted(maps.Keys(n.Labels)) {
		add(ebbv1.TagKind_TAG_KIND_LABEL, key, n.Labels[key], "")
	}
	for _, key := range slices.Sorted(maps.Keys(n.Annotations)) {
		add(ebbv1.TagKind_TAG_KIND_ANNOTATION, key, n.Annotations[key], "")
	}
	for _, taint := range n.Spec.Taints {
		add(ebbv1.TagKind_TAG_KIND_TAINT, taint.Key, taint.Value, string(taint.Effect))
	}
	return tags
}

// tagStatusOf reads a node's status. The result is a label, so that one kubectl label can both set a tag and remove an earlier result.
func tagStatusOf(n *corev1.Node) *ebbv1.TagStatus {
	return &ebbv1.TagStatus{Result: n.Labels[state.ResultKey], Text: n.Annotations[state.StatusKey], NodeVersion: n.ResourceVersion}
}

func (p *mergePatch) setTagStatus(status *ebbv1.TagStatus) {
	orRemove := func(value string) *string {
		if value == "" {
			return nil
		}
		return &value
	}
	if p.Metadata.Labels == nil {
		p.Metadata.Labels = map[string]*string{}
	}
	p.Metadata.Labels[state.ResultKey], p.Metadata.Annotations[state.StatusKey] = orRemove(status.GetResult()), orRemove(status.GetText())
}

// SetTagStatus implements driver.StatusWriter. The patch applies only to the version of the node that the status was worked out for.
func (d *Driver) SetTagStatus(ctx context.Context, target *ebbv1.Node, status *ebbv1.TagStatus) error {
	judged := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: target.Name, ResourceVersion: target.TagStatus.GetNodeVersion()}}
	err := d.client.patchNode(ctx, judged, func(_ *ebbv1.Node, patch *mergePatch) { patch.setTagStatus(status) })
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return nil
	}
	return d.client.explain("write the drain's status on the node", err)
}
