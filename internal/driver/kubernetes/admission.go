package kubernetes

import (
	"context"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ebb/ebb/internal/driver"
)

// draft is the pod that a controller would ask for in place of an old one.
type draft struct {
	*corev1.Pod
	// name is set if the controller may reuse the old pod's name, which is still taken.
	name string
	// copied is set if ebb has no template, and has copied the old pod. Admission has changed that once already.
	copied bool
	// updated is set if the template has changed since the old pod was made.
	updated bool
}

// draftOf builds old's replacement from c's template, or copies old if there is no usable template. c may be nil.
func draftOf(old *corev1.Pod, c *controller) draft {
	p := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: old.Namespace, GenerateName: old.Name + "-", Labels: maps.Clone(old.Labels), Annotations: old.Annotations}}
	for _, owner := range old.OwnerReferences {
		// Setting BlockOwnerDeletion can require a permission on the owner.
		owner.BlockOwnerDeletion = nil
		p.OwnerReferences = append(p.OwnerReferences, owner)
	}
	var template corev1.PodTemplateSpec
	if c == nil || c.template == nil || c.stateful != nil && ordinalOf(old.Name) < c.stateful.partition || template.Unmarshal(c.template) != nil {
		p.Spec = *old.Spec.DeepCopy()
		// The scheduler and admission set these, and a new pod may have no ephemeral container.
		p.Spec.NodeName, p.Spec.Priority, p.Spec.PreemptionPolicy, p.Spec.Overhead, p.Spec.EphemeralContainers = "", nil, nil, nil, nil
		return draft{Pod: p, name: old.Name, copied: true}
	}
	p.Spec, p.Annotations = template.Spec, template.Annotations
	if c.stateful == nil {
		p.GenerateName, p.Labels = c.name+"-", template.Labels
		return draft{Pod: p}
	}
	maps.Copy(p.Labels, template.Labels)
	claimed := func(v corev1.Volume) bool { return slices.Contains(c.stateful.claimNames, v.Name) }
	p.Spec.Volumes = slices.DeleteFunc(p.Spec.Volumes, claimed)
	for _, name := range c.stateful.claimNames {
		source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name + "-" + old.Name}}
		p.Spec.Volumes = append(p.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
	}
	return draft{Pod: p, name: old.Name, updated: old.Labels[appsv1.ControllerRevisionHashLabelKey] != c.stateful.revision}
}

// admit creates a draft of old's replacement in a dry run. It returns the pod as admission has changed it, or nil if the server did not say.
func (c *capacityChecker) admit(ctx context.Context, p draft, old *pod) (*corev1.Pod, error) {
	create := func() (*corev1.Pod, error) {
		c.client.limiter.Reserve()
		return c.client.core.Pods(p.Namespace).Create(ctx, p.Pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}, FieldManager: manager})
	}
	admitted, err := create()
	if err != nil && p.name != "" && !inconclusive(p, err) {
		// A webhook may decide by the pod's name, so try the real one.
		p.Name, p.GenerateName = p.name, ""
		admitted, err = create()
	}
	switch _, answered := errors.AsType[*apierrors.StatusError](err); {
	case err == nil:
		return admitted, nil
	case answered && inconclusive(p, err):
		c.watched.mu.Lock()
		defer c.watched.mu.Unlock()
		if why := c.watched.model.quotas.excess(old, err.Error()); why != "" {
			return nil, driver.NotRecreated(why)
		}
		return nil, nil
	case answered && (apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || strings.Contains(err.Error(), " webhook ")):
		return nil, driver.NotRecreated("the API server refuses a pod like it: " + generatedName.ReplaceAllString(err.Error(), ""))
	default:
		return nil, driver.Because(c.client.explain("try its replacement in a dry run", err), driver.ErrUnreachable)
	}
}

// generatedName matches the pod's name in a refusal. It differs in each dry run, and would make every refusal look new.
var generatedName = regexp.MustCompile(`(?i)^pods? "[^"]*" is (forbidden|invalid): `)

// inconclusive reports whether a dry run's error leaves open whether the real replacement would be refused.
func inconclusive(p draft, err error) bool {
	says := func(text string) bool { return strings.Contains(err.Error(), text) }
	_, malformed := apierrors.StatusCause(err, metav1.CauseTypeFieldValueDuplicate)
	switch {
	case apierrors.IsAlreadyExists(err):
		// The name is checked after admission has passed.
		return true
	case says("exceeded quota"):
		// The old pod still counts against the quota. Quotas come last in admission, and quotaSet.excess evaluates this answer.
		return true
	case apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause), says(`cannot create resource "pods"`), says("does not support dry run"):
		return true
	default:
		// A webhook may have added its container to the copy a second time.
		return p.copied && apierrors.IsInvalid(err) && (malformed || says("matchLabelKeys"))
	}
}
