package kubernetes

import (
	"cmp"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/ebb/ebb/internal/driver"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// twins is what a Deployment says about running more pods than its count.
type twins struct {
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

func twinsOf(d *appsv1.Deployment, replicas uint32) twins {
	t := twins{claims: sharedClaims(d.Namespace, &d.Spec.Template.Spec)}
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

// tune applies a job's settings, and says whether it surges. c is its controller, if ebb reads that.
func (m *model) tune(record *ebbv1.Job, j *job, c *controller, layers ...map[string]string) {
	switch {
	case j.kind == statefulSet:
		record.SurgeRefusal = "a StatefulSet's pods have identities that two cannot share"
	case j.kind != deployment || c == nil:
		record.SurgeRefusal = "only a Deployment can be given extra pods"
	default:
		record.Version, record.SurgeRefusal = c.version, m.singleWriter(c.twins)
		record.SurgeOnRequest = record.SurgeRefusal == ""
	}
	// With ebb.surge, its owner's word counts over its strategy.
	if driver.ApplySettings(record, layers...); record.SurgeOnRequest {
		if record.Surge = c.twins.maxSurge; record.Surge == 0 {
			record.SurgeRefusal = "its strategy is Recreate, or has no maxSurge"
		}
	}
}

func (m *model) singleWriter(t twins) string {
	name := t.disk
	for _, key := range t.claims {
		if c := m.claims[key]; c == nil || !c.shareable {
			name = cmp.Or(name, key[strings.Index(key, "/")+1:])
		}
	}
	if name == "" {
		return ""
	}
	return "its volume " + name + " takes one writer at a time"
}
