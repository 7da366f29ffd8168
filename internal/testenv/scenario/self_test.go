package scenario

import (
	"testing"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func TestEbbsOwnCopiesLeaveLastAndOneAtATime(t *testing.T) {
	r := newRig(t, "n1", "n2", "n3")
	r.run(sim.Job{Name: "ebb-bridge", PartOfEbb: true, Order: -5, MaxParallel: 2}, "n1", "n1")
	r.run(sim.Job{Name: "ebb-coordinator", PartOfEbb: true}, "n1", "n2")
	r.run(sim.Job{Name: "web", Order: 100}, "n1", "n2")
	r.run(sim.Job{Name: "report", Class: batch, RunTime: 30 * time.Second}, "n1")
	r.run(sim.Job{Name: "logs", Class: system}, "n1")
	r.drain("n1")
	r.pass(35 * time.Second)
	r.wantBlocker("n1", ebbv1.BlockReason_BLOCK_REASON_ORDER, "ebb moves its own pods one at a time")
	r.awaitComplete("n1")
	r.wantSent("0s 30s 41s 52s 53s")
}

func TestEbbsOwnCopyWaitsForAMoveWhoseDrainHasEnded(t *testing.T) {
	r := newRig(t, "n1", "n2", "n3")
	r.run(sim.Job{Name: "ebb-bridge", PartOfEbb: true}, "n1", "n3")
	r.run(sim.Job{Name: "ebb-coordinator", PartOfEbb: true}, "n2", "n3")
	r.request(`{"nodes":["n1","n2"],"settle":"0s","cordon_first":true}`)
	r.wantEndedAt(r.awaitComplete("n1"), 1100*time.Millisecond)
	r.awaitComplete("n2")
	r.wantSent("0s 11s")
}

func TestForceStopsEbbsOwnCopiesTogetherAndStillLast(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "ebb-bridge", PartOfEbb: true}, "n1", "n2")
	r.run(sim.Job{Name: "ebb-coordinator", PartOfEbb: true}, "n1", "n2")
	r.run(sim.Job{Name: "web"}, "n1", "n2")
	r.drain("n1", `"now":true`)
	r.awaitComplete("n1")
	r.wantCalls("0s cordon n1", "0s stop web n1", "1s stop ebb-bridge n1", "1s stop ebb-coordinator n1")
}
