package scenario

import (
	"testing"
	"time"

	"github.com/ebb/ebb/internal/core/bridge"
	"github.com/ebb/ebb/internal/driver/sim"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// loseMirror stops the bridge and deletes the mirror's stream.
func (r *rig) loseMirror() {
	r.crash(bridgeProcess)
	r.mirror = stream[*ebbv1.MirrorRecord]{}
	r.start(nodewatcherProcess, jobwatcherProcess, coordinatorProcess)
}

func TestAnAllocThatIsPurgedWhileTheMirrorIsLostIsWaitedOut(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "worker", StopDelay: time.Minute}, "n1")
	r.drain("n1")
	r.pass(time.Second)
	r.loseMirror()
	r.Purge("worker")
	r.start(bridgeProcess)
	r.toBridge(bridge.Idle{})
	r.wantBlocker("n1", ebbv1.BlockReason_BLOCK_REASON_MIRROR_STALE, "the mirror was lost")
	r.equal("what was not seen to exit", jobsOf(r.awaitComplete("n1").Unconfirmed), "worker")
}

func TestACancelIsTakenWhileTheMirrorIsLost(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "report", Class: batch}, "n1")
	r.drain("n1", `"deadline":"5s"`)
	r.pass(time.Second)
	r.loseMirror()
	r.cancel("n1")
	r.start(bridgeProcess)
	r.pass(time.Minute)
	r.wantPhase("n1", ebbv1.Phase_PHASE_CANCELLED)
	r.wantCalls("0s cordon n1", "11s uncordon n1")
}

func TestAnAllocThatIsPurgedDuringATakeoverIsWaitedOutByTheNextDrain(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "worker", StopDelay: time.Minute}, "n1")
	r.crash(bridgeProcess)
	r.Purge("worker")
	r.pass(2 * time.Second)
	r.start(bridgeProcess)
	r.drain("n1")
	r.equal("what was not seen to exit", jobsOf(r.awaitComplete("n1").Unconfirmed), "worker")
}
