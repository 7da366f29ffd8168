package scenario

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/core/coordinator/damage"
	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	byStep        = ebbv1.BlockReason_BLOCK_REASON_STEP
	stepHasFailed = ebbv1.EndReason_END_REASON_STEP_FAILED
	forceIn1m     = `"deadline":"60s","onDeadline":"ON_DEADLINE_FORCE"`
	failIn1h      = `"deadline":"3600s","onDeadline":"ON_DEADLINE_FAIL"`
)

var everyPoint = []string{"alerts, at: start", "leave, at: cordoned", "switch, at: move", "backup, at: empty", "join, at: returned"}

func overriddenOf(ending *ebbv1.DrainEnded) (names []string) {
	for _, gate := range ending.Overridden {
		names = append(names, explain.Overridden("sim", gate))
	}
	return names
}

func (r *rig) checkReply(node string) *ebbv1.CheckReply {
	return r.coordinator.Reporter.Check(&ebbv1.CheckQuery{Node: node}, r.now)
}

func TestEachStepRunsAtItsPoint(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "db", BeforeMove: "switch"}, "n1", "n2")
	r.run(sim.Job{Name: "web"}, "n1", "n2")
	s := r.steps("", slices.Clone(everyPoint)...)
	r.drain("n1")
	ending := r.awaitComplete("n1")
	r.equal("the steps that the ending says are to come", ending.EmptySteps, []string{"backup"})
	if reply := r.checkReply("n1"); reply.GetSafe() || len(reply.Blockers) != 1 || r.status("n1").AwaitsStep != "backup" {
		t.Errorf("the check does not wait for the empty step: %v", reply)
	}
	r.pass(4 * time.Second)
	r.equal("safe", r.checkReply("n1").GetSafe(), true)
	r.restore("n1")
	r.pass(5 * time.Second)
	s.wantRuns("0s alerts n1", "2s leave n1", "4s switch n1", "17s backup n1", "21s join n1")
	r.wantCalls("2s cordon n1", "4s stop web n1", "6s stop db n1", "23s uncordon n1")
	r.equal("the events of gates", len(eventsOf[*ebbv1.Gate](r)), 5)
	r.equal("what was overridden", overriddenOf(ending), []string(nil))
	s.wantNoGates()
}

func TestAMoveStepHoldsOnlyItsOwnWorkloadAndBacksOff(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "db", BeforeMove: "switch"}, "n1", "n2")
	r.run(sim.Job{Name: "web"}, "n1", "n1")
	s := r.steps("", "switch, at: move")
	s.answers["switch"], s.retryAfter = stepNotYet, 3*time.Second
	r.drain("n1")
	r.pass(20 * time.Second)
	if b := r.wantBlocker("n1", byStep, "the step switch for db[0], which answered so"); b.Until.AsTime().Sub(r.began) != 26*time.Second {
		t.Errorf("the blocker does not say when the step is run again: %v", b)
	}
	r.wantText(r.plan(`{"nodes":["n1"]}`).Warnings[0], "n1 is held now by the step switch for db[0]")
	r.wantText(last[*ebbv1.DrainBlocked](r).Blockers[0].Message, "the step switch")
	delete(s.answers, "switch")
	r.awaitComplete("n1")
	s.wantRuns("0s switch n1", "5s switch n1", "10s switch n1", "16s switch n1", "26s switch n1")
	r.equal("the number of keys", len(slices.Compact(s.keys)), 1)
	r.wantCalls("0s cordon n1", "0s stop web n1", "11s stop web n1", "28s stop db n1")
}

func TestCopiesTakeTheirStepsOneAtATimeAndOnlyWhenTheBudgetAllows(t *testing.T) {
	r := newRig(t, "n1", "n2", "n3", "n4")
	r.run(sim.Job{Name: "db", BeforeMove: "switch", MaxParallel: 2}, "n1", "n2", "n3", "n4")
	s := r.steps("", "switch, at: move")
	r.began = r.now
	r.request(`{"nodes":["n1","n2","n3"],"concurrency":3}`)
	r.pass(time.Minute)
	var times []string
	for _, run := range s.ran {
		times = append(times, run[:len(run)-len(" switch n1")])
	}
	r.equal("the times of the steps", times, []string{"0s", "2s", "13s"})
}

func TestACopyWhoseStepWaitsLeavesTurnsForTheOthers(t *testing.T) {
	r := newRig(t, "n1", "n2", "n3")
	r.run(sim.Job{Name: "db", BeforeMove: "switch"}, "n1", "n2", "n3")
	s := r.steps("", "switch, at: move")
	s.answers["switch n1"] = stepNotYet
	r.drain("n1")
	r.drain("n2")
	r.awaitComplete("n2")
	r.wantBlocker("n1", byStep)
}

func TestAStepThatNeverAnswersDoesNotUseUpTheRunsOfOtherSteps(t *testing.T) {
	r := newRig(t, "n1", "n2")
	for i := range 120 {
		r.run(sim.Job{Name: fmt.Sprint("db", i), BeforeMove: "silent"}, "n1")
	}
	r.run(sim.Job{Name: "web", BeforeMove: "quick"}, "n1")
	s := r.steps("", "silent, at: move", "quick, at: move")
	s.stepTime = time.Hour
	r.drain("n1")
	r.equal("the runs of each step", []int{s.count("silent n1"), s.count("quick n1")}, []int{24, 1})
}

func TestAPassThatWaitedOutAnOutageIsAskedForAgain(t *testing.T) {
	for _, down := range []service{coordinatorProcess, bridgeProcess} {
		t.Run(string(down), func(t *testing.T) {
			r := newRig(t, "n1", "n2")
			r.run(sim.Job{Name: "db", BeforeMove: "switch"}, "n1", "n2")
			s := r.steps("", "switch, at: move")
			r.drain("n1")
			r.crash(down)
			r.pass(2 * time.Minute)
			r.start(down)
			r.awaitComplete("n1")
			r.equal("the number of keys", len(slices.Compact(s.keys)), 2)
		})
	}
}

func TestAnUnknownStepHoldsTheMoveAndSaysSo(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "db", BeforeMove: "http://elsewhere/"}, "n1", "n2")
	r.run(sim.Job{Name: "queue", BeforeMove: "leave"}, "n1", "n2")
	s := r.steps("", "leave, at: start")
	r.drain("n1")
	r.pass(time.Minute)
	if b := r.wantBlocker("n1", byStep, `db names the step "http://elsewhere/"`, "the policy has no step of that name"); b.WaitingHelps {
		t.Error("waiting is said to help")
	}
	r.wantText(r.status("n1").Blockers[1].Message, "that step is at start, and not at move")
	r.wantCalls("2s cordon n1")
	s.wantRuns("0s leave n1")
}

func TestAStepAppliesOnlyToTheNodesOfItsSelector(t *testing.T) {
	r := newRig(t, "n1", "n2", "n3")
	r.Label("n2", "pool", "edge")
	r.run(sim.Job{Name: "db", BeforeMove: "switch"}, "n1", "n3")
	s := r.steps("", "leave, at: cordoned, selector: pool=edge", "switch, at: move, selector: pool=edge")
	r.drain("n2")
	r.drain("n1")
	r.awaitComplete("n1")
	s.wantRuns("0s leave n2")
}

func TestAnEndingNamesWhatItOverrodeWithTheMoveOfAnEarlierDrain(t *testing.T) {
	for _, force := range []string{`"now":true`, `"deadline":"10s","onDeadline":"ON_DEADLINE_FORCE"`} {
		t.Run(force, func(t *testing.T) {
			r := newRig(t, "n1", "n2")
			r.run(sim.Job{Name: "db", Window: "sat 02:00-04:00"}, "n1", "n2")
			r.Fail(sim.Stop, sim.Fault{Err: errTimeout})
			r.mayForceAfter(0)
			r.drain("n1", `"now":true`)
			r.pass(time.Second)
			r.cancel("n1")
			r.Fail(sim.Stop, sim.Fault{})
			r.drain("n1", force)
			r.equal("what was overridden", overriddenOf(r.awaitComplete("n1")), []string{"the window of db"})
		})
	}
}

func TestAForcingDeadlineOverridesGatesAndTheEndingNamesThem(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "db", BeforeMove: "switch", Window: "sat 02:00-04:00"}, "n1", "n2")
	s := r.steps("", "leave, at: cordoned", "switch, at: move")
	s.answers["leave"] = stepFailed
	r.mayForceAfter(time.Minute)
	r.drain("n1", forceIn1m)
	r.equal("what was overridden", overriddenOf(r.awaitComplete("n1")), []string{"the step leave (at cordoned)", "the step switch of db", "the window of db"})
	r.wantCalls("0s cordon n1", "1m0s stop db n1")
}

func TestAnEmptyNodeWaitsForItsCordonedStepUntilTheDeadline(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.steps("", "leave, at: cordoned").answers["leave"] = stepNotYet
	r.drain("n1", forceIn1m)
	r.drain("n2", `"deadline":"90s","onDeadline":"ON_DEADLINE_FAIL"`)
	ending := r.awaitComplete("n1")
	r.wantEndedAt(ending, time.Minute)
	r.equal("what was overridden", overriddenOf(ending), []string{"the step leave (at cordoned)"})
	r.wantText(r.await("n2", ebbv1.EndReason_END_REASON_DEADLINE).Message, "the step leave")
}

func TestAFailedMoveStepEndsTheDrainOnceNothingElseCanMove(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "db", BeforeMove: "switch"}, "n1", "n2")
	r.run(sim.Job{Name: "web"}, "n1", "n1", "n1")
	s := r.steps("", "switch, at: move, retries: 1")
	s.answers["switch"] = stepFailed
	r.drain("n1", failIn1h)
	r.pass(8 * time.Second)
	r.equal("the remedy", r.wantBlocker("n1", byStep, "has failed: it answered so").WaysOut[0].Command, "ebb drain n1 --update --on-deadline fail")
	r.request(`{"nodes":["n1"],"update":true}`)
	r.wantText(r.await("n1", stepHasFailed).Message, "the step switch for db[0] has failed")
	s.wantRuns("0s switch n1", "3s switch n1", "8s switch n1", "11s switch n1")
	r.equal("the number of keys", len(slices.Compact(s.keys)), 2)
	r.wantCalls("0s cordon n1", "0s stop web n1", "11s stop web n1", "22s stop web n1")
	s.wantNoGates()
}

func TestAKilledRunnersCallIsRepeatedAndItsCommandFails(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.Label("n2", "pool", "edge")
	s := r.steps("", "call, at: cordoned, selector: pool!=edge", "script, at: cordoned, selector: pool=edge, command: x")
	r.drain("n1", failIn1h)
	r.drain("n2", failIn1h)
	s.restart()
	r.awaitComplete("n1")
	r.wantText(r.await("n2", stepHasFailed).Message, "was interrupted")
	r.equal("the key of the repeat", s.keys[2], s.keys[0])
}

func TestStatusNamesAMissingStepRunner(t *testing.T) {
	r := newRig(t, "n1")
	s := r.steps("", "alerts, at: start")
	s.runner = nil
	r.drain("n1")
	r.pass(10 * time.Second)
	r.wantBlocker("n1", ebbv1.BlockReason_BLOCK_REASON_RUNNER, "no step runner has the step alerts", "ebb serve steprunner")
	r.wantText(r.notes(), "no step runner has the step alerts")
	r.reload("{}")
	r.wantPhase("n1", ebbv1.Phase_PHASE_COMPLETE)
	r.wantText(r.notes(), "no longer has the step alerts")
	s.wantNoGates()
}

func TestAStartStepKeepsItsSlotAndItsDeadlineDoesNotRun(t *testing.T) {
	r := newRig(t, "n1", "n2", "n3", "n4")
	s := r.steps("limits: {max_draining: 2}", "alerts, at: start")
	s.answers["alerts"] = stepNotYet
	r.began = r.now
	r.request(`{"nodes":["n1","n2","n3"],"concurrency":2,` + forceIn1m + `}`)
	r.request(`{"nodes":["n4"]}`)
	r.pass(3 * time.Minute)
	r.start(coordinatorProcess)
	r.pass(10 * time.Second)
	r.wantBlocker("n2", byStep, "the step alerts")
	r.wantBlocker("n4", ebbv1.BlockReason_BLOCK_REASON_LIMIT)
	r.equal("the runs for the nodes without a slot", s.count("alerts n3")+s.count("alerts n4"), 0)
	r.wantCalls()

	s.answers["alerts n2"], s.answers["alerts n3"], s.answers["alerts n4"] = stepDone, stepDone, stepFailed
	r.awaitComplete("n3")
	r.await("n4", stepHasFailed)
	r.wantBlocker("n1", byStep)
	r.request(`{"nodes":["n1"],"now":true}`)
	r.equal("what was overridden", overriddenOf(r.awaitComplete("n1")), []string{"the step alerts (at start)"})
}

func TestAStartStepThatOutlastsTheWindowRunsAgainInTheNext(t *testing.T) {
	r := newRig(t, "n1")
	s := r.steps(`limits: {windows: [{from: "00:00", to: "00:02"}, {from: "00:05", to: "01:00"}]}`, "alerts, at: start")
	s.stepTime = 90 * time.Second
	r.pass(r.now.Truncate(time.Hour).Add(10 * time.Second).Sub(r.now))
	r.drain("n1", forceIn1m)
	r.pass(2 * time.Minute)
	r.wantBlocker("n1", ebbv1.BlockReason_BLOCK_REASON_WINDOW)
	r.awaitComplete("n1")
	s.wantRuns("0s alerts n1", "4m50s alerts n1")
}

func TestStartsStaySpacedBehindAStartStep(t *testing.T) {
	r := newRig(t, "n1", "n2")
	s := r.steps("", "alerts, at: start")
	r.began = r.now
	r.request(`{"nodes":["n1","n2"],"concurrency":2,"spacing":"30s"}`)
	r.awaitComplete("n2")
	s.wantRuns("0s alerts n1", "32s alerts n2")
}

func TestAPauseHoldsEveryStepButThoseOfAReturn(t *testing.T) {
	r := newRig(t, "n1", "n2")
	s := r.steps("", "first, at: cordoned", "second, at: cordoned", "join, at: returned")
	r.drain("n1")
	r.send(wire.DrainPause, "{}")
	r.pass(10 * time.Second)
	r.cancel("n1")
	r.pass(10 * time.Second)
	s.wantRuns("0s first n1", "10s join n1")
	r.wantCalls("0s cordon n1", "12s uncordon n1")
}

func TestACancelLetsARunningStepEndBeforeTheNodeReturns(t *testing.T) {
	r := newRig(t, "n1")
	s := r.steps("", "leave, at: cordoned", "backup, at: empty", "join, at: returned")
	r.drain("n1")
	r.cancel("n1")
	r.pass(10 * time.Second)
	s.wantRuns("0s leave n1", "2s join n1")
	r.wantCalls("0s cordon n1", "4s uncordon n1")
	s.wantNoGates()
}

func TestReturnedStepsRunWhenAPersonLiftsTheCordon(t *testing.T) {
	r := newRig(t, "n1")
	r.Cordon("n1", true)
	s := r.steps("", "leave, at: cordoned", "join, at: returned")
	r.drain("n1")
	r.cancel("n1")
	r.pass(10 * time.Second)
	r.Cordon("n1", false)
	r.pass(10 * time.Second)
	s.wantRuns("0s leave n1", "10s join n1")
	s.wantNoGates()
}

func TestAFailedReturnedStepKeepsTheCordonUntilARestoreOrADrain(t *testing.T) {
	r := newRig(t, "n1")
	s := r.steps("", "leave, at: cordoned", "join, at: returned")
	s.answers["join"] = stepFailed
	r.drain("n1")
	r.pass(10 * time.Second)
	r.restore("n1")
	r.pass(10 * time.Second)
	r.equal("the remedy", r.wantBlocker("n1", byStep, "the step join has failed").WaysOut[0].Command, "ebb restore n1")
	// The node is not opened to new work on its way to another drain.
	r.request(`{"nodes":["n1"]}`)
	r.pass(10 * time.Second)
	r.wantPhase("n1", ebbv1.Phase_PHASE_COMPLETE)
	r.restore("n1")
	r.pass(10 * time.Second)
	delete(s.answers, "join")
	r.restore("n1")
	r.pass(10 * time.Second)
	s.wantRuns("0s leave n1", "10s join n1", "20s leave n1", "30s join n1", "40s join n1")
	r.wantCalls("0s cordon n1", "42s uncordon n1")
}

func TestAnEmptyStepRunsOnceForACordonAndNeverOnABusyNode(t *testing.T) {
	r := newRig(t, "n1", "n2")
	s := r.steps("", "first, at: empty", "second, at: empty")
	r.drain("n1")
	r.pass(time.Second)
	// The mirror does not show the new alloc when the second step is due.
	r.lag = 3 * time.Second
	r.run(sim.Job{Name: "late"}, "n1")
	r.pass(20 * time.Second)
	r.wantBlocker("n1", byStep, "the step second runs only while the node is cordoned and empty")
	r.lag = 0
	r.request(`{"nodes":["n1"]}`)
	r.pass(time.Minute)
	r.request(`{"nodes":["n1"]}`)
	r.pass(time.Minute)
	r.equal("the runs", []int{s.count("first n1"), s.count("second n1")}, []int{1, 1})
	r.equal("safe", r.checkReply("n1").GetSafe(), true)
}

func TestAnEmptyStepIsNotRunAfterALossOfState(t *testing.T) {
	r := newRig(t, "n1")
	s := r.steps("", "destroy, at: empty")
	s.runner = nil
	r.drain("n1")
	damage.Record(r.coordinator.Txn, "a commit was lost")
	s.restart()
	r.pass(10 * time.Second)
	s.wantRuns()
	r.wantBlocker("n1", byStep, "may have run in stored state that was lost")
}

func TestARollPassesThePolicysStepsAroundItsOwn(t *testing.T) {
	r := newRig(t, "n1", "n2")
	s := r.steps("", slices.Clone(everyPoint)...)
	s.answers["alerts n2"] = stepNotYet
	ro := r.roll(`{"id":"r","drain":{"nodes":["n1","n2"]},"steps":[%s,%s]}`, rebootStep, verifyStep)
	ro.awaitRun("reboot n1")
	r.equal("the empty step before the reboot", s.count("backup n1"), 1)
	ro.awaitRun("verify n1")
	r.equal("the returned step before the verification", s.count("join n1"), 0)
	ro.work(3 * time.Minute)
	r.wantBlocker("n2", byStep, "the step alerts")
	r.equal("the cordoned nodes", r.cordoned(), []string(nil))
	r.wantText(ro.node("n2").Message, "not cordoned yet", "the step alerts")

	s.answers["alerts n2"], s.answers["join n2"] = stepDone, stepFailed
	ro.awaitState(rollFailed)
	r.wantText(ro.node("n2").Message, "the step join has failed")
	delete(s.answers, "join n2")
	r.send(wire.DrainResume, `{"requestId":"r","retryFailed":true}`)
	ro.awaitComplete()
	r.equal("the roll's own runs", ro.ran, []string{"reboot n1", "verify n1", "reboot n2", "verify n2"})
	s.wantNoGates()
}

func TestARollDoesNotRebootANodeWhoseEmptyStepHasFailed(t *testing.T) {
	r := newRig(t, "n1")
	s := r.steps("", "backup, at: empty")
	s.answers["backup"] = stepFailed
	ro := r.roll(`{"id":"r","all":true,"steps":[%s]}`, rebootStep)
	ro.awaitState(rollFailed)
	r.equal("the roll's own runs", ro.ran, []string(nil))
	delete(s.answers, "backup")
	r.send(wire.DrainResume, `{"requestId":"r","retryFailed":true}`)
	ro.awaitComplete()
	r.equal("the runs of the step", s.count("backup n1"), 2)
}

func TestAnOfferWaitsForTheMoveStep(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "db", BeforeMove: "switch", Operated: true}, "n1", "n2")
	r.budget(2, "db")
	s := r.steps("", "switch, at: move")
	s.answers["switch"] = stepNotYet
	r.drain("n1")
	r.pass(time.Minute)
	r.wantBlocker("n1", byStep, "the step switch")
	r.wantSent("")
	delete(s.answers, "switch")
	r.awaitComplete("n1")
}

func TestAMoveStepRunsAfterTheSurgeAndAFailureUndoesThat(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "db", BeforeMove: "switch", Surge: 1}, "n1")
	s := r.steps("", "switch, at: move")
	s.answers["switch"] = stepFailed
	r.drain("n1", `"deadline":"3600s","onDeadline":"ON_DEADLINE_FORCE"`)
	r.pass(time.Minute)
	s.wantRuns("10s switch n1")
	r.equal("the copies", r.witness.healthyCopies("db"), 1)
}

func TestARetriedRollWaitsForTheEmptyStepOfItsNewDrain(t *testing.T) {
	r := newRig(t, "n1")
	s := r.steps("", "backup, at: empty")
	ro := r.roll(`{"id":"r","all":true,"steps":[%s]}`, rebootStep)
	ro.do = func(_, _ string) ebbv1.StepOutcome { return stepFailed }
	ro.awaitState(rollFailed)
	s.answers["backup"], ro.do = stepNotYet, nil
	r.restore("n1")
	r.send(wire.DrainResume, `{"requestId":"r","retryFailed":true}`)
	ro.work(time.Minute)
	r.equal("the roll's own runs", ro.ran, []string{"reboot n1"})
	delete(s.answers, "backup")
	ro.awaitComplete()
}

func TestATagsResultWaitsForTheEmptyStep(t *testing.T) {
	r := newRig(t, "n1", "n2")
	s := r.steps("triggers: [{label: drain=true, max_cordoned: 2, spacing: 0s}]", "backup, at: empty")
	s.answers["backup"], s.answers["backup n2"] = stepNotYet, stepFailed
	r.ask("n1")
	r.ask("n2")
	results := func() []string {
		r.pass(40 * time.Second)
		first, _ := r.TagStatus("n1")
		second, _ := r.TagStatus("n2")
		return []string{first, second}
	}
	r.equal("the results", results(), []string{"", "failed"})
	delete(s.answers, "backup")
	r.equal("the results", results(), []string{"complete", "failed"})
}

func TestARestoreWaitsForAnEmptyStepThatStillRuns(t *testing.T) {
	r := newRig(t, "n1")
	r.steps("", "wipe, at: empty").stepTime = time.Minute
	r.drain("n1")
	r.restore("n1")
	r.pass(30 * time.Second)
	r.wantBlocker("n1", byStep, "the step wipe")
	r.pass(time.Minute)
	r.wantCalls("0s cordon n1", "1m0s uncordon n1")
}

func TestAStartStepDoesNotHoldUpTheReturnOfItsNode(t *testing.T) {
	r := newRig(t, "n1")
	s := r.steps("", "alerts, at: start", "join, at: returned")
	r.drain("n1")
	r.awaitComplete("n1")
	s.answers["alerts"] = stepNotYet
	r.drain("n1")
	r.Cordon("n1", false)
	r.pass(time.Minute)
	r.equal("the runs of the returned step", s.count("join n1"), 1)
	r.wantBlocker("n1", byStep, "the step alerts")
}

func TestACheckSaysWhetherAnEmptyStepMayYetPass(t *testing.T) {
	r := newRig(t, "n1")
	s := r.steps("", "alerts, at: start", "backup, at: empty")
	s.answers["backup"] = stepNotYet
	r.drain("n1")
	query := &ebbv1.CheckQuery{Node: "n1", DrainId: r.awaitComplete("n1").DrainId}
	awaited := func() string { return r.coordinator.Reporter.Check(query, r.now).AwaitsStep }
	r.equal("the awaited step", awaited(), "backup")
	r.drain("n1")
	r.equal("the awaited step during a later drain", awaited(), "backup")
	s.answers["backup"] = stepFailed
	r.pass(time.Minute)
	r.equal("the awaited step after its failure", awaited(), "")
	r.equal("safe", r.checkReply("n1").GetSafe(), false)
}
