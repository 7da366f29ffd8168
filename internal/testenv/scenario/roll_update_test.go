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

func (r *rig) wantRejection(causes ...string) {
	r.Helper()
	if len(eventsOf[*ebbv1.Rejected](r)) == 0 {
		r.Fatalf("nothing was rejected")
	}
	r.wantText(last[*ebbv1.Rejected](r).Cause, causes...)
}

func TestARollForcesOnlyAtADeadlineThatWasMeantToForce(t *testing.T) {
	for name, updates := range map[string][]string{
		"the roll's failing deadline comes sooner": {`"nodes":["n001"],"deadline":"7200s","onDeadline":"ON_DEADLINE_FORCE"`, `"deadline":"60s"`},
		"the roll begins to force, much later":     {`"nodes":["n001"],"deadline":"60s"`, `"onDeadline":"ON_DEADLINE_FORCE"`},
		"a deadline replaces now":                  {`"nodes":["n001"],"now":true`, `"nodes":["n001"],"deadline":"60s"`},
	} {
		t.Run(name, func(t *testing.T) {
			r, ro := rollHeldByBatch(t, "")
			r.send(wire.DrainPause, `{}`)
			for _, update := range updates {
				r.updateRoll(update)
			}
			r.send(wire.DrainResume, `{}`)
			ro.work(2 * time.Minute)
			r.equal("the rejections", len(eventsOf[*ebbv1.Rejected](r)), 0)
			r.equal("the allocs that were forced", ro.node("n001").Forced, uint32(0))
		})
	}
}

func TestAnUpdateOfARollIsRejectedIfAnotherRequestWouldOverruleIt(t *testing.T) {
	for name, nodes := range map[string]string{"one node": `"nodes":["n001"],`, "all nodes": ""} {
		t.Run(name, func(t *testing.T) {
			r, ro := rollHeldByBatch(t, "")
			r.drain("n001", `"id":"other"`, `"update":true`, `"deadline":"120s"`, `"noRoomCheck":true`)
			r.updateRoll(nodes + `"noRoomCheck":true`)
			r.wantText(r.warnings(), "n001 has other requests")
			r.updateRoll(nodes + `"noRoomCheck":false`)
			r.wantRejection("the request other has set no_room_check")
			// Together, the two would force after 120s.
			r.updateRoll(nodes + `"noRoomCheck":true,"deadline":"7200s","onDeadline":"ON_DEADLINE_FORCE"`)
			r.wantRejection("the request other has set the deadline", "n001")
			ro.work(2 * time.Minute)
			r.wantText(ro.node("n001").Message, "its drain failed")
		})
	}
}

func TestAnUpdateOfARollLeavesTheForceOfAnotherRequest(t *testing.T) {
	r, _ := newFleet(t, 3)
	r.run(sim.Job{Name: "report", Class: batch, StopDelay: 20 * time.Second}, "n001")
	ro := r.roll(`{"id":"r","drain":{"nodes":["n001"]},"steps":[%s]}`, execStep)
	ro.work(time.Minute)
	r.mayForceAfter(0)
	r.drain("n001", `"now":true`)
	ro.work(time.Second)
	r.coordinator.Inbox.Add(r.store(wire.RollRequest, `{"updateOf":"r","drain":{"nodes":["n001"],"deadline":"600s"}}`))
	r.coordinator.Step(r.now)
	r.equal("whether the drain is forced", r.status("n001").Forced, true)
}

func TestARollKeepsItsScopeWhileANodeDependsOnIt(t *testing.T) {
	r, _ := newFleet(t, 3)
	r.run(sim.Job{Name: "report", Class: batch}, "n001")
	r.run(sim.Job{Name: "shipper", Class: system}, "n001", "n002")
	ro := r.roll(`{"id":"r","drain":{"nodes":["n001","n002"],"ignoreSystem":true},"steps":[%s]}`, execStep)
	ro.work(time.Minute)
	r.mayForceAfter(0)
	// The drain would leave the system job, and the step would then wait for it to go.
	r.updateRoll(`"stopBatch":true`)
	r.wantRejection("ignore_system", "n001")
	r.updateRoll(`"stopBatch":true,"ignoreSystem":true`)
	ro.awaitRun("exec n002")
	r.updateRoll(`"stopBatch":true`)
	r.wantRejection("ignore_system", "n002")
	ro.awaitComplete()
}

func TestARollThatLosesItsGracePeriodUsesItNoMore(t *testing.T) {
	r, _ := newFleet(t, 3)
	r.Declare(ebbv1.Feature_FEATURE_GRACE_PERIOD)
	r.start(bridgeProcess)
	r.run(sim.Job{Name: "report", Class: batch}, "n001")
	r.roll(`{"id":"r","drain":{"nodes":["n001"],"gracePeriod":"0s"},"steps":[%s]}`, execStep).work(time.Minute)
	r.updateRoll("")
	r.equal("whether the drain has a grace period", r.coordinator.State.Drain(r.status("n001").Node.Id).GracePeriod != nil, false)
}

func TestADrainThatHasNotStartedGetsNoDeadlineThatFitsNoWindow(t *testing.T) {
	r, _ := newFleet(t, 3)
	r.configure(`{limits: {windows: [{from: "00:00", to: "23:00"}]}, steps: [{name: ask, at: start, command: "true"}]}`)
	r.roll(`{"id":"r","drain":{"nodes":["n001"]},"steps":[%s]}`, execStep).work(time.Second)
	r.equal("the phase", r.status("n001").Phase, ebbv1.Phase_PHASE_SCHEDULED)
	r.updateRoll(`"nodes":["n001"],"noDeadline":true`)
	r.wantRejection("no window")
}

// A leader that found such an update half carried out could reject it, if one of the drains had ended by then.
func TestAnUpdateOfNamedNodesIsStoredInOneCommit(t *testing.T) {
	r, _ := rollHeldByBatch(t, `,"concurrency":2`)
	r.coordinator.CommitSize = 1
	r.coordinator.Inbox.Add(r.store(wire.RollRequest, `{"updateOf":"r","drain":{"nodes":["n001","n002"],"deadline":"600s"}}`))
	r.coordinator.Inbox.Answer(false)
	r.equal("the commits", r.coordinator.Sealed(), 1)
}

func TestARollRestoresANodeOnceTheRequestThatJoinedIsCancelled(t *testing.T) {
	r, ro := rollHeldByBatch(t, "")
	r.drain("n001", `"id":"other"`)
	r.cancelRequest("other")
	r.mayForceAfter(0)
	r.updateRoll(`"stopBatch":true`)
	ro.awaitComplete()
	r.equal("the cordoned nodes", r.cordoned(), []string(nil))
}
