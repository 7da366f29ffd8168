package kubernetes

import (
	"testing"

	"google.golang.org/protobuf/proto"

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
