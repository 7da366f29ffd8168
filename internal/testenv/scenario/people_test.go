package scenario

import (
	"testing"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	cancelled  = ebbv1.EndReason_END_REASON_CANCELLED
	uncordoned = ebbv1.EndReason_END_REASON_UNCORDONED
)

// busyRig has n1 draining three copies of web, the first of which has just been stopped.
func busyRig(t *testing.T) *rig {
	t.Helper()
	r := newRig(t, "n2", "n1")
	r.run(sim.Job{Name: "web"}, "n1", "n1", "n1")
	r.drain("n1", `"deadline":"10m"`)
	return r
}

func TestACancelEndsTheDrainAndLiftsTheCordon(t *testing.T) {
	r := busyRig(t)
	r.pass(5 * time.Second)
	r.send(wire.DrainCancel, `{"nodes":["n1"],"message":"wrong rack"}`)
	ending := r.await("n1", cancelled)
	r.wantText(ending.Message, "wrong rack")
	r.equal("the ending", []any{jobsOf(ending.Remaining), shortOf(ending)}, []any{"web web", "web 2/3"})
	r.cancel("n1")
	r.wantText(last[*ebbv1.Accepted](r).Warnings[0], "cancelled already")
	r.pass(time.Hour)
	r.wantCalls("0s cordon n1", "0s stop web n1", "5s uncordon n1")
}

func TestACancelMayKeepTheCordonForRestoreToLift(t *testing.T) {
	r := busyRig(t)
	r.restore("n1")
	r.wantText(last[*ebbv1.Rejected](r).Cause, "cancel it instead")
	r.send(wire.DrainCancel, `{"all":true,"keep_cordon":true}`)
	r.await("n1", cancelled)
	r.pass(time.Minute)
	r.restore("n1")
	r.wantCalls("0s cordon n1", "0s stop web n1", "1m0s uncordon n1")
}

func TestACancelWithdrawsAMoveThatWasNotYetMade(t *testing.T) {
	r := busyRig(t)
	r.holdCalls = true
	r.pass(15 * time.Second)
	r.wantBlocker("n1", byCall, "stopping web")
	r.send(wire.DrainCancel, `{"all":true,"keep_cordon":true}`)
	r.holdCalls = false
	r.pass(time.Second)
	r.wantCalls("0s cordon n1", "0s stop web n1")
	r.equal("moves in flight", len(r.coordinator.State.Moves()), 0)
}

func TestACancelWaitsForACordonThatIsOnItsWay(t *testing.T) {
	r := newRig(t, "n1")
	r.lag = 3 * time.Second
	r.drain("n1")
	r.cancel("n1")
	r.request(`{"nodes":["n1"]}`)
	r.wantBlocker("n1", byCall, "lifting the cordon")
	r.awaitComplete("n1")
	r.wantCalls("0s cordon n1", "3s uncordon n1", "6s cordon n1")
}

func TestCancelsThatMakeNoSenseAreRejected(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.drain("n1")
	for body, cause := range map[string]string{
		`{"nodes":["n1"]}`:            "already ended (complete)",
		`{"nodes":["n2"]}`:            "n2 has no drain",
		`{"request_id":"x"}`:          `no drain request with the id "x"`,
		`{"nodes":["n1"],"all":true}`: "exactly one of",
	} {
		r.send(wire.DrainCancel, body)
		r.wantText(last[*ebbv1.Rejected](r).Cause, cause)
	}
	r.wantCalls("0s cordon n1")
}

func TestAnUncordonCancelsTheDrain(t *testing.T) {
	r := busyRig(t)
	r.pass(5 * time.Second)
	r.Cordon("n1", false)
	r.equal("the phase", r.await("n1", uncordoned).Phase, ebbv1.Phase_PHASE_CANCELLED)
	r.pass(time.Hour)
	r.wantCalls("0s cordon n1", "0s stop web n1")
}

func TestAnUncordonThatNoWatcherSawStillCounts(t *testing.T) {
	r := busyRig(t)
	r.crash(nodewatcherProcess, coordinatorProcess)
	r.Cordon("n1", false)
	r.Cordon("n1", true)
	r.pass(time.Second)
	r.start(coordinatorProcess)
	r.pass(time.Minute)
	r.wantBlocker("n1", ebbv1.BlockReason_BLOCK_REASON_WATCHER, "nodewatcher")
	r.start(nodewatcherProcess)
	r.await("n1", uncordoned)

	r.restore("n1")
	r.wantText(last[*ebbv1.Rejected](r).Cause, "ebb did not cordon n1")
	r.wantCalls("0s cordon n1", "0s stop web n1")
}

func TestSomeoneElsesCordonIsNeverLifted(t *testing.T) {
	for name, cordon := range map[string]func(*rig){
		"placed before the drain": func(r *rig) {
			r.Cordon("n1", true)
			r.pass(time.Second)
			r.drain("n1")
		},
		"placed just ahead of ebb's": func(r *rig) {
			r.holdCalls = true
			r.drain("n1")
			r.Cordon("n1", true)
			r.holdCalls = false
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "n1")
			r.run(sim.Job{Name: "job", Class: batch, RunTime: time.Minute}, "n1")
			cordon(r)
			r.pass(time.Second)
			r.cancel("n1")
			r.wantText(last[*ebbv1.Accepted](r).Warnings[0], "ebb did not place the cordon")
			r.drain("n1")
			r.awaitComplete("n1")
			r.restore("n1")
			r.wantText(last[*ebbv1.Rejected](r).Cause, "ebb did not cordon n1")
			r.wantCalls()
		})
	}
}

func TestACompletionIsRevokedWhenTheNodeGoesBackIntoService(t *testing.T) {
	for name, back := range map[string]func(*rig){
		"by restore": func(r *rig) { r.restore("n1") },
		"by hand":    func(r *rig) { r.Cordon("n1", false) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "n1")
			r.drain("n1")
			ending := r.awaitComplete("n1")
			r.start(services...)
			r.pass(time.Second)
			back(r)
			r.pass(time.Minute)
			r.equal("revocations", len(eventsOf[*ebbv1.DrainRevoked](r)), 1)
			r.equal("the drain revoked", last[*ebbv1.DrainRevoked](r).DrainId, ending.DrainId)
			r.equal("the node", []bool{r.witness.cordoned["n1"], r.status("n1").Revoked}, []bool{false, true})
		})
	}
}

func TestACancelDoesNotTakeBackAnEarlierCompletion(t *testing.T) {
	r := newRig(t, "n1")
	r.run(sim.Job{Name: "shipper", Class: system, StopDelay: time.Minute}, "n1")
	r.drain("n1", `"ignore_system":true`)
	r.awaitComplete("n1")
	r.drain("n1")
	r.cancel("n1")
	r.wantText(last[*ebbv1.Accepted](r).Warnings[0], "an earlier drain completed")
	r.equal("cordoned", r.witness.cordoned["n1"], true)
}

func TestANewRequestDoesNotShareAnEndingThatIsOverdue(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "report", Class: batch, RunTime: time.Minute}, "n1")
	r.drain("n1")
	r.crash(nodewatcherProcess)
	r.Cordon("n1", false)
	r.pass(time.Second)
	r.drain("n1")
	r.equal("the first ending", last[*ebbv1.DrainEnded](r).Reason, ebbv1.EndReason_END_REASON_UNCORDONED)
	r.start(nodewatcherProcess)
	r.awaitComplete("n1")
}

func TestAForcedDrainsNewDeadlineDoesNotComeDuringAPause(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "web", StopDelay: 5 * time.Second, StartDelay: time.Hour}, "n1")
	r.drain("n1", `"now":true`)
	r.send(wire.DrainPause, `{}`)
	r.request(`{"nodes":["n1"],"update":true,"deadline":"30s"}`)
	r.pass(time.Minute)
	r.send(wire.DrainResume, `{}`)
	r.wantEndedAt(r.awaitComplete("n1"), 90*time.Second)
}
