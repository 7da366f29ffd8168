package scenario

import (
	"testing"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func TestCompletionWaitsForVolumesWithinABound(t *testing.T) {
	r := newRig(t, "n1", "n2", "n3")
	r.run(sim.Job{Name: "db", StopDelay: 5 * time.Second, DetachDelay: 20 * time.Second}, "n1")
	r.drain("n1")
	r.pass(20 * time.Second)
	r.wantBlocker("n1", ebbv1.BlockReason_BLOCK_REASON_VOLUME, "volume of db")
	r.wantEndedAt(r.awaitComplete("n1"), 25*time.Second)

	r.run(sim.Job{Name: "stuck", DetachDelay: time.Hour}, "n3")
	r.mayForceAfter(0)
	r.drain("n3", `"now":true`)
	ending := r.awaitComplete("n3")
	r.wantEndedAt(ending, 2*time.Minute+time.Second)
	r.equal("the volumes named", ending.AttachedVolumes, []string{"volume of stuck[0]"})
}
