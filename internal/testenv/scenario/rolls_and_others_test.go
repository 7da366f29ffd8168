package scenario

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// These tests have a roll meet another request.

const nodeDone = ebbv1.RollPhase_ROLL_PHASE_DONE

func failEveryStep(string, string) ebbv1.StepOutcome { return stepFailed }

func TestARollWaitsForTheCommandOfACancelledRoll(t *testing.T) {
	r, _ := newFleet(t, 2)
	first := r.roll(`{"id":"a","drain":{"nodes":["n001"]},"steps":[%s]}`, execStep)
	first.stepTime = time.Minute
	first.awaitRun("exec n001")
	r.cancelRequest("a")
	second := r.roll(`{"id":"b","drain":{"nodes":["n001"]},"steps":[%s]}`, rebootStep)
	for range 30 * time.Second / tick / 2 {
		first.work(tick)
		second.work(tick)
	}
	r.equal("the runs of the second roll", second.ran, []string(nil))
	r.wantText(second.reply().Roll.Blocker.GetMessage(), "n001 is next, and still runs the step exec of the roll a")
	first.work(time.Minute)
	second.awaitComplete()
}

func TestANodeIsNotRestoredWhileItsCommandRuns(t *testing.T) {
	r, _ := newFleet(t, 2)
	ro := r.roll(`{"id":"a","drain":{"nodes":["n001"]},"steps":[%s]}`, rebootStep)
	ro.stepTime, ro.do = time.Minute, func(string, string) ebbv1.StepOutcome { return ebbv1.StepOutcome_STEP_OUTCOME_DONE }
	ro.awaitRun("reboot n001")
	r.cancelRequest("a")
	r.send(wire.NodeRestore, `{"requestId":"a"}`)
	ro.work(2 * time.Minute)
	r.equal("the cordoned nodes", r.cordoned(), []string{"n001"})
	r.wantText(fmt.Sprint(r.warnings()), "the step reboot of the roll a has not ended")
	r.restore("n001")
	r.wantText(fmt.Sprint(r.warnings()), "n001 is restored, but the roll a has run its reboot step")
}

func TestACancelledRollLeavesTheNodeOnWhichAnotherFailed(t *testing.T) {
	r, _ := newFleet(t, 2)
	first := r.roll(`{"id":"a","drain":{"nodes":["n001"]},"steps":[%s]}`, execStep)
	first.do = failEveryStep
	first.awaitState(rollFailed)
	second := r.roll(`{"id":"b","drain":{"nodes":["n001"]},"steps":[%s]}`, execStep)
	second.workUntil("the drain", func() bool { return second.node("n001").Phase >= ebbv1.RollPhase_ROLL_PHASE_DRAINING })
	r.pass(10 * time.Second)
	r.cancelRequest("b")
	r.pass(5 * time.Second)
	r.equal("the cordoned nodes", r.cordoned(), []string{"n001"})
}

func TestAStepDoesNotWaitForADrainThatWaitsForItsSlot(t *testing.T) {
	r, _ := newFleet(t, 4)
	r.configure("limits: {max_draining: 1}")
	r.run(sim.Job{Name: "logs", Class: system})
	ro := r.roll(`{"id":"a","drain":{"nodes":["n001","n002"],"ignoreSystem":true},"steps":[%s,%s]}`, execStep, rebootStep)
	ro.awaitRun("exec n001")
	r.request(`{"id":"d","nodes":["n003","n001"]}`)
	ro.awaitComplete()
	r.equal("the cordoned nodes", r.cordoned(), []string{"n001", "n003"})
}

func TestADrainGetsAFreeSlotBeforeARoll(t *testing.T) {
	r, _ := newFleet(t, 8)
	r.configure("limits: {max_draining: 1}")
	r.run(sim.Job{Name: "web", StartDelay: 5 * time.Second}, "n007")
	r.request(`{"id":"d","nodes":["n007","n008"]}`)
	ro := r.roll(`{"id":"a","drain":{"nodes":["n001","n002","n003","n004"]},"steps":[%s]}`, execStep)
	ro.workUntil("the drain of n008", func() bool { return slices.Contains(r.cordoned(), "n008") })
	r.equal("the runs", ro.ran, []string(nil))
	ro.awaitComplete()
}

func TestARollLeavesAKeptCordonOfADrainThatNeverStarted(t *testing.T) {
	r, _ := newFleet(t, 4)
	r.run(sim.Job{Name: "report", Class: batch}, "n001")
	r.request(`{"id":"d","nodes":["n001","n002"],"cordonFirst":true}`)
	r.pass(5 * time.Second)
	r.send(wire.DrainCancel, `{"requestId":"d","keepCordon":true}`)
	r.roll(`{"id":"a","drain":{"nodes":["n002"]},"steps":[%s]}`, execStep).awaitComplete()
	r.equal("the cordoned nodes", r.cordoned(), []string{"n001", "n002"})
}

func TestANodeThatIsCancelledAndKeptCordonedKeepsItsSlot(t *testing.T) {
	r, _ := newFleet(t, 4)
	r.run(sim.Job{Name: "report", Class: batch}, "n001")
	ro := r.roll(`{"id":"a","drain":{"nodes":["n001","n002"]},"steps":[%s]}`, execStep)
	ro.work(10 * time.Second)
	r.send(wire.DrainCancel, `{"nodes":["n001"],"keepCordon":true}`)
	ro.awaitState(halted)
	r.equal("the most nodes that were cordoned at once", r.mostCordoned(), 1)
	r.equal("the first remedy", ro.reply().Roll.Blocker.WaysOut[0].Command, "ebb restore n001")
}

func TestARetryLiftsNoPause(t *testing.T) {
	r, _ := newFleet(t, 3)
	ro := r.roll(`{"id":"a","all":true,"steps":[%s]}`, execStep)
	ro.do = failEveryStep
	ro.awaitState(halted)
	r.send(wire.DrainPause, `{"requestId":"a","message":"incident"}`)
	ro.do = nil
	r.send(wire.DrainResume, `{"requestId":"a","retryFailed":true}`)
	ro.work(time.Minute)
	r.equal("the runs", ro.ran, []string{"exec n001"})
	r.wantText(fmt.Sprint(r.warnings()), "incident")
	r.send(wire.DrainResume, `{"requestId":"a"}`)
	ro.awaitComplete()
}

func TestARetriedNodeKeepsItsSlotBesideAnotherDrain(t *testing.T) {
	r, _ := newFleet(t, 4)
	r.run(sim.Job{Name: "report", Class: batch}, "n004")
	ro := r.roll(`{"id":"a","drain":{"nodes":["n001","n002"]},"steps":[%s]}`, execStep)
	ro.do = failEveryStep
	ro.awaitState(halted)
	r.request(`{"id":"d","nodes":["n004","n001"]}`)
	ro.do = nil
	r.send(wire.DrainResume, `{"requestId":"a","retryFailed":true}`)
	ro.awaitComplete()
	r.equal("the runs", ro.ran, []string{"exec n001", "exec n001", "exec n002"})
}

func TestADrainNamesTheFailedNodeOfARollThatHoldsItsSlot(t *testing.T) {
	r, _ := newFleet(t, 2)
	r.configure("limits: {max_draining: 1}")
	ro := r.roll(`{"id":"a","drain":{"nodes":["n001"]},"steps":[%s]}`, execStep)
	ro.do = failEveryStep
	ro.awaitState(rollFailed)
	r.request(`{"id":"d","nodes":["n002"]}`)
	r.pass(time.Minute)
	r.wantText(last[*ebbv1.DrainBlocked](r).Blockers[0].Message, "these count until they are back in service or deleted: n001 (roll a)")
}

func TestACancelledRollIsNotTriedAgain(t *testing.T) {
	r, _ := newFleet(t, 2)
	ro := r.roll(`{"id":"a","all":true,"steps":[%s]}`, execStep)
	ro.do = failEveryStep
	ro.awaitState(halted)
	r.cancelRequest("a")
	r.send(wire.DrainResume, `{"requestId":"a","retryFailed":true}`)
	ro.work(time.Minute)
	r.equal("the runs", ro.ran, []string{"exec n001"})
	r.wantText(last[*ebbv1.Rejected](r).Cause, "the roll a has been cancelled")
}
