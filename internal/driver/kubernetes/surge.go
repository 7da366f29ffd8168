package kubernetes

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// releasedKey is the annotation of a pod that ebb has taken from its ReplicaSet, which then makes another.
// Its value is all that it takes to put the pod back: the ReplicaSet's name and UID, and the pod's hash.
const releasedKey = "ebb/released-from"

const hashLabel = appsv1.DefaultDeploymentUniqueLabelKey

// keeperOf is the Deployment that owns a released pod, or the zero ref.
func keeperOf(p *corev1.Pod) ref {
	if p.Annotations[releasedKey] != "" && metav1.GetControllerOfNoCopy(p) == nil {
		for _, owner := range p.OwnerReferences {
			if owner.Kind == "Deployment" {
				return ref{deployment, string(owner.UID), p.Namespace, owner.Name}
			}
		}
	}
	return ref{}
}

// AddCopies implements cluster.Driver. It never writes the Deployment.
func (d *Driver) AddCopies(ctx context.Context, surge *ebbv1.Surge, checkRoom bool) (driver.Added, error) {
	d.mu.Lock()
	owner := d.model.controllers[surge.JobId]
	d.mu.Unlock()
	if owner == nil || owner.version != surge.JobVersion {
		return driver.Added{}, driver.ErrJobChanged
	}
	added, why := driver.Added{JobVersion: surge.JobVersion}, errGone
	for _, a := range state.Covered(surge) {
		err := d.editPod(ctx, a, func(p *corev1.Pod) (*podPatch, error) { return d.release(ctx, p, owner.ref, checkRoom) })
		switch {
		case err == nil:
			added.Covered = append(added.Covered, a.Id)
		case errors.Is(err, driver.ErrNoCapacity):
			why = err
		case !gone(err):
			return added, err
		}
	}
	if len(added.Covered) == 0 {
		return added, why
	}
	return added, nil
}

func gone(err error) bool { return errors.Is(err, errGone) || errors.Is(err, errReplaced) }

// release leaves the pod to the Deployment, so that it is collected with that.
func (d *Driver) release(ctx context.Context, p *corev1.Pod, keeper ref, checkRoom bool) (*podPatch, error) {
	set := ownerOf(p)
	switch {
	case p.DeletionTimestamp != nil:
		return nil, errGone
	case keeperOf(p) == keeper:
		return nil, nil
	case set.kind != replicaSet || p.Labels[hashLabel] == "":
		return nil, driver.Because(fmt.Errorf("%s is not held by a ReplicaSet through its %s", p.Name, hashLabel), driver.ErrRefused)
	case checkRoom:
		if err := d.book(ctx, p, keeper.uid, true); err != nil {
			return nil, err
		}
	}
	owner := metav1.OwnerReference{APIVersion: "apps/v1", Kind: "Deployment", Name: keeper.name, UID: types.UID(keeper.uid)}
	return newPodPatch(p, set.uid, owner, nil, new(set.name+" "+set.uid+" "+p.Labels[hashLabel])), nil
}

// UndoSurge implements cluster.Driver. With its pod back, a ReplicaSet stops whichever it can best spare.
// If it has been deleted since, the pod is collected.
func (d *Driver) UndoSurge(ctx context.Context, surge *ebbv1.Surge) error {
	var errs []error
	for _, a := range surge.Allocs {
		if err := d.editPod(ctx, a, putBack); !gone(err) {
			errs = append(errs, err)
		}
		d.unbook(a.Id)
	}
	if i := slices.IndexFunc(errs, func(err error) bool { return err != nil }); i >= 0 {
		return errs[i]
	}
	return nil
}

func putBack(p *corev1.Pod) (*podPatch, error) {
	from := strings.Fields(p.Annotations[releasedKey])
	if keeperOf(p).uid == "" || len(from) != 3 {
		return nil, nil
	}
	owner := metav1.OwnerReference{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: from[0], UID: types.UID(from[1]), Controller: new(true)}
	return newPodPatch(p, keeperOf(p).uid, owner, &from[2], nil), nil
}

// podPatch is a merge patch that holds only if the pod has not changed. A nil value removes a key.
type podPatch struct {
	Metadata struct {
		ResourceVersion string                  `json:"resourceVersion"`
		Labels          map[string]*string      `json:"labels"`
		Annotations     map[string]*string      `json:"annotations"`
		OwnerReferences []metav1.OwnerReference `json:"ownerReferences"`
	} `json:"metadata"`
}

func newPodPatch(p *corev1.Pod, oldOwner string, owner metav1.OwnerReference, hash, releasedFrom *string) *podPatch {
	patch := &podPatch{}
	others := slices.DeleteFunc(slices.Clone(p.OwnerReferences), func(o metav1.OwnerReference) bool { return string(o.UID) == oldOwner })
	patch.Metadata.ResourceVersion, patch.Metadata.OwnerReferences = p.ResourceVersion, append(others, owner)
	patch.Metadata.Labels, patch.Metadata.Annotations = map[string]*string{hashLabel: hash}, map[string]*string{releasedKey: releasedFrom}
	return patch
}

// editPod applies the patch that edit makes for the pod as it is now, if it makes one.
func (d *Driver) editPod(ctx context.Context, a *ebbv1.SurgedAlloc, edit func(*corev1.Pod) (*podPatch, error)) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		d.limiter.Reserve()
		p, err := d.pod(ctx, a.Name, a.Id)
		if err != nil {
			return err
		}
		patch, err := edit(p)
		if patch == nil {
			return err
		}
		data, err := json.Marshal(patch)
		if err == nil {
			d.limiter.Reserve()
			_, err = d.core.Pods(p.Namespace).Patch(ctx, p.Name, types.MergePatchType, data, metav1.PatchOptions{FieldManager: manager})
		}
		return d.explain("patch "+a.Name, err)
	})
}
