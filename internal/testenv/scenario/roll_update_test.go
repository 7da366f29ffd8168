package scenario

import (
	"fmt"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// rollHeldByBatch starts a roll of n001 and n002, each of which has batch work, and waits until that holds n001.
func rollHeldByBatch(t *testing.T, options string) (*rig, *rollRig) {
	t.Helper()
	r, _ := newFleet(t, 3)
	r.run(sim.Job{Name: "report", Class: batch}, "n001", "n002")
	ro := r.roll(`{"id":"r","drain":{"nodes":["n001","n002"]%s},"steps":[%s]}`, options, execStep)
	ro.work(time.Minute)
	r.equal("the runs", ro.ran, []string(nil))
	return r, ro
}

func (r *rig) updateRoll(drain string) {
	r.send(wire.RollRequest, fmt.Sprintf(`{"updateOf":"r","drain":{%s}}`, drain))
}

func TestTheRemedyForARollsDrainChangesOnlyThatDrainAndTheNodeIsRestored(t *testing.T) {
	r, ro := rollHeldByBatch(t, "")
	r.equal("the remedy", r.status("n001").Blockers[0].WaysOut[0].Command, "ebb roll n001 --id r --update --stop-batch")
	r.mayForceAfter(0)
	r.updateRoll(`"nodes":["n001"],"stopBatch":true`)
	r.start(coordinatorProcess)
	ro.work(time.Minute)
	r.equal("the runs", ro.ran, []string{"exec n001"})
	r.equal("the cordoned nodes", r.cordoned(), []string{"n002"})
	r.wantBlocker("n002", ebbv1.BlockReason_BLOCK_REASON_BATCH, "report")

	r.updateRoll(`"nodes":["n002"],"stopBatch":true`)
	ro.awaitComplete()
	r.equal("the cordoned nodes at the end", r.cordoned(), []string(nil))
	r.equal("the number of endings", len(eventsOf[*ebbv1.DrainEnded](r)), 2)
}

func TestNewOptionsOfARollApplyToItsOpenDrainAndToTheLaterOnes(t *testing.T) {
	r, ro := rollHeldByBatch(t, "")
	r.mayForceAfter(0)
	r.updateRoll(`"stopBatch":true`)
	r.start(coordinatorProcess)
	ro.awaitComplete()
	r.equal("the cordoned nodes", r.cordoned(), []string(nil))
	r.equal("the most nodes cordoned at once", r.mostCordoned(), 1)
}

func TestARollThatLosesItsForcingDeadlineForcesNothing(t *testing.T) {
	r, ro := rollHeldByBatch(t, `,"deadline":"120s","onDeadline":"ON_DEADLINE_FORCE"`)
	r.updateRoll(`"deadline":"600s"`)
	ro.work(599 * time.Second)
	r.equal("the phase just before the new deadline", ro.node("n001").Phase, ebbv1.RollPhase_ROLL_PHASE_DRAINING)
	ro.work(2 * time.Second)
	r.wantText(ro.node("n001").Message, "its drain failed")
	r.equal("the allocs that were forced", ro.node("n001").Forced, uint32(0))
}

func TestARollThatLosesAWaiverUsesItNoMore(t *testing.T) {
	r, _ := newFleet(t, 3)
	r.run(sim.Job{Name: "report", Class: batch}, "n002")
	ro := r.roll(`{"id":"r","drain":{"nodes":["n001","n002"],"stopBatch":true},"steps":[%s]}`, execStep)
	ro.awaitRun("exec n001")
	r.updateRoll("")
	ro.work(time.Minute)
	r.wantBlocker("n002", ebbv1.BlockReason_BLOCK_REASON_BATCH, "report")
}

func TestADeadlineThatIsSetDuringAPauseCountsFromTheResume(t *testing.T) {
	r, ro := rollHeldByBatch(t, "")
	r.send(wire.DrainPause, `{}`)
	ro.work(time.Hour)
	r.updateRoll(`"nodes":["n001"],"deadline":"60s"`)
	ro.work(time.Minute)
	r.send(wire.DrainResume, `{}`)
	ro.work(59 * time.Second)
	r.equal("the phase just before the deadline", ro.node("n001").Phase, ebbv1.RollPhase_ROLL_PHASE_DRAINING)
	ro.work(2 * time.Second)
	r.wantText(ro.node("n001").Message, "its drain failed")
}

func TestARollsDrainCanBeForcedAndItsNodeIsRestored(t *testing.T) {
	r, ro := rollHeldByBatch(t, "")
	r.mayForceAfter(0)
	r.updateRoll(`"nodes":["n001"],"now":true`)
	ro.awaitState(halted)
	r.equal("the runs", ro.ran, []string{"exec n001"})
	r.equal("the cordoned nodes", r.cordoned(), []string(nil))
}

func TestACancelEndsARollsDrainThatWasUpdated(t *testing.T) {
	r, ro := rollHeldByBatch(t, "")
	r.updateRoll(`"nodes":["n001"],"noDeadline":true`)
	r.cancelRequest("r")
	ro.work(time.Second)
	r.equal("the cordoned nodes", r.cordoned(), []string(nil))
}

func TestARequestThatJoinsARollsDrainIsWarnedAndKeepsTheCordon(t *testing.T) {
	r, ro := rollHeldByBatch(t, "")
	r.mayForceAfter(0)
	r.drain("n001", `"update":true`, `"stopBatch":true`)
	r.wantText(r.warnings(), "will leave it cordoned", "'ebb roll n001 --id r --update'")
	ro.work(time.Minute)
	r.equal("the nodes that are done and cordoned", ro.reply().Roll.LeftCordoned, uint32(1))
	r.restore("n001")
	ro.work(time.Second)
	r.equal("the same after a restore", ro.reply().Roll.LeftCordoned, uint32(0))
}

func TestAnUpdateOfARollThatCannotApplyIsRejectedWhole(t *testing.T) {
	r, ro := rollHeldByBatch(t, "")
	r.configure(`limits: {windows: [{from: "00:00", to: "23:00"}]}`)
	for body, cause := range map[string]string{
		`{"updateOf":"r","drain":{"nodes":["n001","n002"],"stopBatch":true}}`:              "is not draining n002",
		`{"updateOf":"r","drain":{"nodes":["n001","n999"],"stopBatch":true}}`:              "n999",
		`{"updateOf":"r","drain":{"nodes":["n001"],"stopBatch":true,"ignoreSystem":true}}`: "cannot change for a drain that is under way",
		`{"updateOf":"r","drain":{"stopBatch":true,"concurrency":2}}`:                      "changes only how its nodes are drained",
		`{"updateOf":"r","drain":{"stopBatch":true,"podSelector":"a=b"}}`:                  "changes only how its nodes are drained",
		`{"updateOf":"r","drain":{"stopBatch":true,"noDeadline":true}}`:                    "no window",
		`{"updateOf":"r","drain":{"now":true}}`:                                            "needs the names",
		`{"updateOf":"r"}`:                                                                 "changes only how its nodes are drained",
		`{"updateOf":"other","drain":{}}`:                                                  "no roll with the id",
		`{"updateOf":"ebb-agent","drain":{}}`:                                              "come from the policy",
	} {
		r.send(wire.RollRequest, body)
		r.wantText(last[*ebbv1.Rejected](r).Cause, cause)
	}
	ro.work(time.Minute)
	r.equal("the runs", ro.ran, []string(nil))
}
