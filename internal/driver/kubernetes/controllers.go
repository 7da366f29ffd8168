package kubernetes

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ebb/ebb/internal/driver"
)

// kind is what an object is, in lower case.
type kind string

const (
	deployment  kind = "deployment"
	replicaSet  kind = "replicaset"
	statefulSet kind = "statefulset"
	daemonSet   kind = "daemonset"
	batchJob    kind = "job"
	// These two stand for a pod that is its own job. No real kind has a space.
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

// controller is the fields that ebb reads, of the kinds that it watches.
type controller struct {
	ref
	// parent is set for a ReplicaSet that is one version of something larger.
	parent   ref
	replicas uint32
	minReady time.Duration
	settings map[string]string
	// placement is that of its template.
	placement placement
	// template is the encoded pod template of a ReplicaSet or StatefulSet that has replicas.
	template []byte
	// These two are set for a Deployment.
	version string
	twins   twins
	// stateful is set for a StatefulSet.
	stateful *stateful
}

func cutController(k kind, o metav1.Object, replicas *int32, minReadySeconds int32, template *corev1.PodTemplateSpec) *controller {
	c := &controller{
		ref: refTo(k, o), replicas: uint32(*cmp.Or(replicas, new(int32(1)))),
		minReady: time.Duration(minReadySeconds) * time.Second, settings: settingsOf(o), placement: templatePlacement(&template.Spec),
	}
	if c.replicas > 0 && (k == replicaSet || k == statefulSet) {
		// What was decoded can be encoded.
		c.template, _ = template.Marshal()
	}
	return c
}

func cutDeployment(d *appsv1.Deployment) *controller {
	c := cutController(deployment, d, d.Spec.Replicas, d.Spec.MinReadySeconds, &d.Spec.Template)
	c.version, c.twins = strconv.FormatInt(d.Generation, 10), twinsOf(d, c.replicas)
	return c
}

func cutReplicaSet(r *appsv1.ReplicaSet) *controller {
	c := cutController(replicaSet, r, r.Spec.Replicas, r.Spec.MinReadySeconds, &r.Spec.Template)
	c.parent = ownerOf(r)
	return c
}

func cutStatefulSet(s *appsv1.StatefulSet) *controller {
	c := cutController(statefulSet, s, s.Spec.Replicas, s.Spec.MinReadySeconds, &s.Spec.Template)
	c.stateful = statefulOf(s)
	return c
}

func cutJob(j *batchv1.Job) *controller {
	return cutController(batchJob, j, j.Spec.Parallelism, 0, &j.Spec.Template)
}
