package kubernetes

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ebb/ebb/internal/driver"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// kind is what an object is, in lower case.
type kind string

const (
	deployment  kind = "deployment"
	replicaSet  kind = "replicaset"
	statefulSet kind = "statefulset"
	daemonSet   kind = "daemonset"
	batchJob    kind = "job"
	// These two kinds are for a pod that has no controller. They cannot collide with a real kind, which never contains a space.
	staticPod kind = "static pod"
	barePod   kind = "bare pod"
)

// ref names a controller.
type ref struct {
	kind                 kind
	uid, namespace, name string
}

func (r ref) String() string { return string(r.kind) + " " + r.namespace + "/" + r.name }

func refTo(k kind, o metav1.Object) ref {
	return ref{k, string(o.GetUID()), o.GetNamespace(), o.GetName()}
}

// ownerOf is an object's controller, or the zero ref.
func ownerOf(o metav1.Object) ref {
	owner := metav1.GetControllerOfNoCopy(o)
	if owner == nil {
		return ref{}
	}
	return ref{kind(strings.ToLower(owner.Kind)), string(owner.UID), o.GetNamespace(), owner.Name}
}

// settingsOf is the annotations that are meant for ebb.
func settingsOf(o metav1.Object) (settings map[string]string) {
	for key, value := range o.GetAnnotations() {
		if strings.HasPrefix(key, driver.SettingPrefix) {
			if settings == nil {
				settings = map[string]string{}
			}
			settings[key] = value
		}
	}
	return settings
}

// controller holds the fields that ebb reads from a Deployment, ReplicaSet, StatefulSet or Job.
type controller struct {
	ref
	// parent is set for a ReplicaSet that another controller owns, such as a Deployment.
	parent   ref
	replicas uint32
	minReady time.Duration
	settings map[string]string
	// placement comes from the controller's pod template.
	placement placement
	// template is the encoded pod template of a ReplicaSet or StatefulSet that has replicas.
	template []byte
	// These two are set for a Deployment.
	version   string
	surgeSpec surgeSpec
	// stateful is set for a StatefulSet.
	stateful *stateful
}

func convertController(k kind, o metav1.Object, replicas *int32, minReadySeconds int32, template *corev1.PodTemplateSpec) *controller {
	c := &controller{
		ref: refTo(k, o), replicas: uint32(*cmp.Or(replicas, new(int32(1)))),
		minReady: time.Duration(minReadySeconds) * time.Second, settings: settingsOf(o), placement: templatePlacement(&template.Spec),
	}
	if c.replicas > 0 && (k == replicaSet || k == statefulSet) {
		// Marshal cannot fail, because the template was just decoded.
		c.template, _ = template.Marshal()
	}
	return c
}

func convertDeployment(d *appsv1.Deployment) *controller {
	c := convertController(deployment, d, d.Spec.Replicas, d.Spec.MinReadySeconds, &d.Spec.Template)
	c.version, c.surgeSpec = strconv.FormatInt(d.Generation, 10), surgeSpecOf(d, c.replicas)
	return c
}

func convertReplicaSet(r *appsv1.ReplicaSet) *controller {
	c := convertController(replicaSet, r, r.Spec.Replicas, r.Spec.MinReadySeconds, &r.Spec.Template)
	c.parent = ownerOf(r)
	return c
}

func convertStatefulSet(s *appsv1.StatefulSet) *controller {
	c := convertController(statefulSet, s, s.Spec.Replicas, s.Spec.MinReadySeconds, &s.Spec.Template)
	c.stateful = statefulOf(s)
	return c
}

func convertJob(j *batchv1.Job) *controller {
	return convertController(batchJob, j, j.Spec.Parallelism, 0, &j.Spec.Template)
}

// stateful is how a StatefulSet makes its pods.
type stateful struct {
	// ordered is set if it makes no pod while one with a lower ordinal is not ready.
	ordered bool
	// first is the lowest ordinal. Pods below partition are made from an older template.
	first, partition int
	// revision is the hash of its template, and claimNames the volumes that it adds to that.
	revision   string
	claimNames []string
}

func statefulOf(s *appsv1.StatefulSet) *stateful {
	converted := &stateful{ordered: s.Spec.PodManagementPolicy != appsv1.ParallelPodManagement, revision: s.Status.UpdateRevision}
	if s.Spec.Ordinals != nil {
		converted.first = int(s.Spec.Ordinals.Start)
	}
	if rolling := s.Spec.UpdateStrategy.RollingUpdate; rolling != nil {
		converted.partition = converted.first + int(*cmp.Or(rolling.Partition, new(int32)))
	}
	for _, c := range s.Spec.VolumeClaimTemplates {
		converted.claimNames = append(converted.claimNames, c.Name)
	}
	return converted
}

func ordinalOf(podName string) int {
	ordinal, _ := strconv.Atoi(podName[strings.LastIndex(podName, "-")+1:])
	return ordinal
}

// lowerOrdinalUnready says why p's StatefulSet would not recreate it, or is nil.
func (m *model) lowerOrdinalUnready(p *pod, now time.Time) error {
	c := m.controllers[p.owner.uid]
	if c == nil || c.stateful == nil || !c.stateful.ordered {
		return nil
	}
	ready := map[int]bool{}
	for id := range m.podsOf[c.uid] {
		other := m.pods[id]
		ready[ordinalOf(other.name)] = other.state == ebbv1.AllocState_ALLOC_STATE_HEALTHY && (c.minReady == 0 || !now.Before(other.since.Add(c.minReady)))
	}
	for ordinal := c.stateful.first; ordinal < ordinalOf(p.name); ordinal++ {
		if !ready[ordinal] {
			return driver.NotRecreated(fmt.Sprintf("its StatefulSet is OrderedReady, and makes no later pod while %s-%d is not ready", c.name, ordinal))
		}
	}
	return nil
}
