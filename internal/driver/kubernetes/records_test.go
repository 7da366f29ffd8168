package kubernetes

import (
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"

	"github.com/ebb/ebb/internal/driver"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func TestInvalidUTF8IsReplacedAndIDsStillMatch(t *testing.T) {
	const id = "owner\xff"
	r := sanitizeReport(driver.Report{
		Nodes:       []*ebbv1.Node{{Conditions: []*ebbv1.Condition{{Type: "\xc0"}}}},
		Jobs:        []*ebbv1.Job{{Id: id, Warnings: []string{"fine", "\xfe"}}},
		Allocs:      []*ebbv1.Alloc{{JobId: id}},
		DeletedJobs: []string{id},
	})
	for _, record := range []proto.Message{r.Nodes[0], r.Jobs[0], r.Allocs[0]} {
		if _, err := proto.Marshal(record); err != nil {
			t.Error(err)
		}
	}
	if job := r.Jobs[0].Id; job != "owner\ufffd" || r.Allocs[0].JobId != job || r.DeletedJobs[0] != job {
		t.Errorf("the job is %q, its alloc's %q, and the one deleted %q", job, r.Allocs[0].JobId, r.DeletedJobs[0])
	}
}

func TestANodesRecordHasWhatARollNeeds(t *testing.T) {
	n := &corev1.Node{}
	n.Labels, n.Spec.Unschedulable = map[string]string{controlPlaneLabel: ""}, true
	n.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeHostName, Address: "n1"}, {Type: corev1.NodeInternalIP, Address: "10.0.0.1"}}
	n.Spec.Taints = []corev1.Taint{
		{Key: steeringKey, Value: "mark", Effect: corev1.TaintEffectPreferNoSchedule},
		{Key: "preference", Effect: corev1.TaintEffectPreferNoSchedule},
		{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule},
		{Key: "gpu", Effect: corev1.TaintEffectNoSchedule},
	}
	if got := convertNode(n); got.Address != "10.0.0.1" || got.SteeringMark != "mark" || !got.ControlPlane || !slices.Equal(got.Obstacles, []string{"the taint gpu"}) {
		t.Errorf("got %v", got)
	}
}
