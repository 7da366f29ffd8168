package kubernetes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/util/retry"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// releasedKey is the annotation of a pod that ebb has taken from its ReplicaSet, which then makes another.
// Its value is all that it takes to put the pod back: the ReplicaSet's name and UID, and the pod's hash.
const releasedKey = "ebb/released-from"

const hashLabel = appsv1.DefaultDeploymentUniqueLabelKey

// releasedOwnerOf is the Deployment that owns a released pod, or the zero ref.
func releasedOwnerOf(p *corev1.Pod) ref {
	if p.Annotations[releasedKey] != "" && metav1.GetControllerOfNoCopy(p) == nil {
		for _, owner := range p.OwnerReferences {
			if owner.Kind == "Deployment" {
				return ref{deployment, string(owner.UID), p.Namespace, owner.Name}
			}
		}
	}
	return ref{}
}

// AddCopies implements driver.Driver. It never writes the Deployment.
func (d *Driver) AddCopies(ctx context.Context, surge *ebbv1.Surge, checkCapacity bool) (driver.Added, error) {
	d.watched.mu.Lock()
	owner := d.watched.model.controllers[surge.JobId]
	d.watched.mu.Unlock()
	if owner == nil || owner.version != surge.JobVersion {
		return driver.Added{}, driver.ErrJobChanged
	}
	added, why := driver.Added{JobVersion: surge.JobVersion}, errGone
	for _, a := range state.Covered(surge) {
		err := d.client.editPod(ctx, a, func(p *corev1.Pod) (*mergePatch, error) { return d.release(ctx, p, owner.ref, checkCapacity) })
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

// release detaches a pod from its ReplicaSet, which then creates another. The Deployment becomes its owner, for garbage collection.
func (d *Driver) release(ctx context.Context, p *corev1.Pod, parent ref, checkCapacity bool) (*mergePatch, error) {
	set := ownerOf(p)
	switch {
	case p.DeletionTimestamp != nil:
		return nil, errGone
	case releasedOwnerOf(p) == parent:
		return nil, nil
	case set.kind != replicaSet || p.Labels[hashLabel] == "":
		return nil, driver.Because(fmt.Errorf("%s is not held by a ReplicaSet through its %s", p.Name, hashLabel), driver.ErrRefused)
	case checkCapacity:
		if err := d.reserve(ctx, p, parent.uid, true); err != nil {
			return nil, err
		}
	}
	owner := metav1.OwnerReference{APIVersion: "apps/v1", Kind: "Deployment", Name: parent.name, UID: types.UID(parent.uid)}
	return newPodPatch(p, set.uid, owner, nil, new(set.name+" "+set.uid+" "+p.Labels[hashLabel])), nil
}

// UndoSurge implements driver.Driver. It returns each pod to its ReplicaSet, which then scales down by its
// usual rules. If the ReplicaSet has been deleted, the pod is garbage collected.
func (d *Driver) UndoSurge(ctx context.Context, surge *ebbv1.Surge) error {
	var first error
	for _, a := range surge.Allocs {
		if err := d.client.editPod(ctx, a, restoreOwner); !gone(err) {
			first = cmp.Or(first, err)
		}
		d.cancelReservation(a.Id)
	}
	return first
}

func restoreOwner(p *corev1.Pod) (*mergePatch, error) {
	from := strings.Fields(p.Annotations[releasedKey])
	if releasedOwnerOf(p).uid == "" || len(from) != 3 {
		return nil, nil
	}
	owner := metav1.OwnerReference{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: from[0], UID: types.UID(from[1]), Controller: new(true)}
	return newPodPatch(p, releasedOwnerOf(p).uid, owner, &from[2], nil), nil
}

func newPodPatch(p *corev1.Pod, oldOwner string, owner metav1.OwnerReference, hash, releasedFrom *string) *mergePatch {
	patch := &mergePatch{}
	others := slices.DeleteFunc(slices.Clone(p.OwnerReferences), func(o metav1.OwnerReference) bool { return string(o.UID) == oldOwner })
	patch.Metadata.ResourceVersion, patch.Metadata.OwnerReferences = p.ResourceVersion, append(others, owner)
	patch.Metadata.Labels, patch.Metadata.Annotations = map[string]*string{hashLabel: hash}, map[string]*string{releasedKey: releasedFrom}
	return patch
}

// editPod applies the patch that edit makes for the pod as it is now, if it makes one.
func (c *client) editPod(ctx context.Context, a *ebbv1.SurgedAlloc, edit func(*corev1.Pod) (*mergePatch, error)) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		c.limiter.Reserve()
		p, err := c.pod(ctx, a.Name, a.Id)
		if err != nil {
			return err
		}
		patch, err := edit(p)
		if patch == nil {
			return err
		}
		data, err := json.Marshal(patch)
		if err == nil {
			c.limiter.Reserve()
			_, err = c.core.Pods(p.Namespace).Patch(ctx, p.Name, types.MergePatchType, data, metav1.PatchOptions{FieldManager: manager})
		}
		return c.explain("patch "+a.Name, err)
	})
}

// surgeSpec is what a Deployment says about running more pods than its count.
type surgeSpec struct {
	// maxSurge is what its own strategy allows.
	maxSurge uint32
	claims   []string
	// disk is a volume of its template that attaches to one node at a time, with no claim.
	disk string
	// wait is how long a new pod may take to be healthy, by its probes or the Deployment's progress deadline.
	wait time.Duration
}

// defaultProgressDeadline is the API server's, in seconds.
const defaultProgressDeadline = 600

func surgeSpecOf(d *appsv1.Deployment, replicas uint32) surgeSpec {
	t := surgeSpec{claims: sharedClaims(d.Namespace, &d.Spec.Template.Spec)}
	progress := time.Duration(*cmp.Or(d.Spec.ProgressDeadlineSeconds, new(int32(defaultProgressDeadline)))) * time.Second
	t.wait = max(progress, startLimitOf(&d.Spec.Template.Spec)+time.Duration(d.Spec.MinReadySeconds)*time.Second)
	if rolling := d.Spec.Strategy.RollingUpdate; rolling != nil {
		n, _ := intstr.GetScaledValueFromIntOrPercent(rolling.MaxSurge, int(replicas), true)
		t.maxSurge = min(uint32(max(n, 0)), replicas)
	}
	for _, v := range d.Spec.Template.Spec.Volumes {
		if v.ISCSI != nil || v.FC != nil || v.RBD != nil || v.AWSElasticBlockStore != nil || v.GCEPersistentDisk != nil || v.AzureDisk != nil || v.Cinder != nil {
			t.disk = v.Name
		}
	}
	return t
}

// sharedClaims is the keys of the claims that every pod of this spec uses.
func sharedClaims(namespace string, spec *corev1.PodSpec) (keys []string) {
	for _, v := range spec.Volumes {
		if v.PersistentVolumeClaim != nil {
			keys = append(keys, namespace+"/"+v.PersistentVolumeClaim.ClaimName)
		}
	}
	return keys
}

// applySettings applies a job's annotations to its record, and decides whether it can surge. c is its controller, or nil if ebb does not watch that.
func (m *model) applySettings(record *ebbv1.Job, j *job, c *controller, layers ...map[string]string) {
	switch {
	case j.kind == statefulSet:
		record.SurgeRefusal = "a StatefulSet's pods have identities that two cannot share"
	case j.kind != deployment || c == nil:
		record.SurgeRefusal = "only a Deployment can be given extra pods"
	default:
		record.Version, record.SurgeRefusal = c.version, m.storage.singleWriter(c.surgeSpec)
		record.SurgeOnRequest = record.SurgeRefusal == ""
	}
	// The ebb.surge annotation overrides the Deployment's strategy.
	if driver.ApplySettings(record, layers...); record.SurgeOnRequest {
		if record.Surge = c.surgeSpec.maxSurge; record.Surge == 0 {
			record.SurgeRefusal = "its strategy is Recreate, or has no maxSurge"
		}
	}
}

func (s *storage) singleWriter(t surgeSpec) string {
	name := t.disk
	for _, key := range t.claims {
		if c := s.claims[key]; c == nil || !c.shareable {
			name = cmp.Or(name, key[strings.Index(key, "/")+1:])
		}
	}
	if name == "" {
		return ""
	}
	return "its volume " + name + " takes one writer at a time"
}
