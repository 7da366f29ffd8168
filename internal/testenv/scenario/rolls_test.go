package scenario

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ebb/ebb/internal/core/coordinator/damage"
	"github.com/ebb/ebb/internal/core/plan"
	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/internal/limits"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	halted     = ebbv1.RollState_ROLL_STATE_HALTED
	rollFailed = ebbv1.RollState_ROLL_STATE_FAILED
)

// actLikeNomad restarts the bridge on a cluster that steers by cordons.
func (r *rig) actLikeNomad() {
	r.ActLikeNomad()
	r.start(bridgeProcess)
	r.pass(time.Second)
}

// spreadServices runs 6 services of 8 copies, evenly over the nodes.
func (r *rig) spreadServices(nodes []string) {
	for job := range 6 {
		var on []string
		for i := range 8 {
			on = append(on, nodes[(8*job+i)%len(nodes)])
		}
		r.run(sim.Job{Name: fmt.Sprint("web", job), StartDelay: 2 * time.Second, StopDelay: tick}, on...)
	}
}

func TestSteeringMovesWorkOnlyOnceAfterTheFirstWave(t *testing.T) {
	for name, test := range map[string]struct {
		nomad, off bool
		least      int
		most       int
	}{"by marks": {least: 48, most: 60}, "by cordons": {nomad: true, least: 48, most: 60}, "not at all": {off: true, least: 66, most: 200}} {
		t.Run(name, func(t *testing.T) {
			r, nodes := newFleet(t, 12)
			if test.nomad {
				r.actLikeNomad()
			}
			r.spreadServices(nodes)
			r.roll(`{"id":"r","all":true,"drain":{"concurrency":3},"noSteering":%t,"steps":[%s]}`, test.off, execStep).awaitComplete()
			if r.moves() < test.least || r.moves() > test.most {
				t.Errorf("48 copies took %d moves, want %d to %d", r.moves(), test.least, test.most)
			}
			r.equal("the nodes that are left cordoned or marked", append(r.cordoned(), r.Marked()...), []string(nil))
		})
	}
}

func TestSteeringByCordonsGivesWayToAReplacementAndToAPerson(t *testing.T) {
	r, nodes := newFleet(t, 6)
	r.actLikeNomad()
	r.run(sim.Job{Name: "db", OnePerNode: true}, "n001", "n003")
	r.run(sim.Job{Name: "web", OnePerNode: true}, "n001", "n002", "n003")
	ro := r.roll(`{"id":"r","drain":{"nodes":["n001","n002","n003","n004","n005","n006"]},"steps":[%s]}`, execStep)
	ro.stepTime = time.Minute
	ro.awaitRun("exec n002")
	r.equal("the cordoned nodes", r.cordoned(), nodes[1:])
	r.Cordon("n006", false)
	ro.work(10 * time.Second)
	r.equal("the cordoned nodes after an uncordon", r.cordoned(), nodes[1:5])
	// Only the waiting nodes can take five copies.
	r.edit("web", func(job *sim.Job) { job.Count = 5 })
	ro.work(20 * time.Second)
	r.equal("the cordoned nodes after a shortage", r.cordoned(), []string{"n002"})
	ro.awaitComplete()
	r.equal("the cordoned nodes at the end", r.cordoned(), []string(nil))
}

func TestSteeringAndStartsEndWithTheRunner(t *testing.T) {
	r, _ := newFleet(t, 4)
	ro := r.roll(`{"id":"r","all":true,"steps":[%s,%s]}`, execStep, verifyStep)
	ro.awaitRun("exec n001")
	r.equal("the marked nodes", r.Marked(), []string{"n002", "n003", "n004"})
	r.start(coordinatorProcess, bridgeProcess)
	r.pass(time.Minute)
	r.equal("the marked nodes with no runner", r.Marked(), []string(nil))
	r.wantText(ro.reply().Roll.Blocker.GetMessage(), "ebb roll, is not running", "run it again with --id r")
	// The runner was only cut off, so its step has not been interrupted.
	ro.awaitComplete()
	r.equal("the first runs", ro.ran[:3], []string{"exec n001", "verify n001", "exec n002"})
}

func TestAClaimLapsesWithNoRunner(t *testing.T) {
	r, _ := newFleet(t, 2)
	ro := r.roll(`{"id":"r","all":true,"steps":[%s]}`, execStep)
	ro.awaitRun("exec n001")
	r.pass(2*time.Minute + time.Second)
	r.wantText(ro.node("n001").Message, "exec was interrupted")
	r.wantText(last[*ebbv1.RollStatus](r).Blocker.GetMessage(), "stopped after 1 failure (n001 failed)")
}

func TestANodeThatDoesNotReturnKeepsItsSlotInEveryLimit(t *testing.T) {
	r, _ := newFleet(t, 6)
	r.configure("limits: {max_draining: 2}")
	ro := r.roll(`{"id":"r","drain":{"nodes":["n001","n002","n003","n004"],"concurrency":3,"maxFailures":0,"returnTimeout":"60s"},"steps":[%s]}`, rebootStep)
	ro.do = func(_, node string) ebbv1.StepOutcome {
		r.Kill(node)
		return ebbv1.StepOutcome_STEP_OUTCOME_UNKNOWN
	}
	ro.work(2 * time.Minute)
	r.drain("n006")
	ro.work(time.Second)
	r.wantBlocker("n006", byLimit, "2 nodes out")
	r.wantText(ro.node("n001").Message, "was not back within 1m of its reboot")
	r.equal("how many nodes are overdue", len(eventsOf[*ebbv1.NodeOverdue](r)), 2)
	r.wantText(ro.reply().Roll.Blocker.GetMessage(), "max_draining is reached")
	r.equal("the runs", ro.ran, []string{"reboot n001", "reboot n002"})

	r.cancel("n006")
	ro.do = nil
	r.send(wire.DrainResume, `{"requestId":"r","retryFailed":true}`)
	r.Boot("n001")
	r.Boot("n002")
	ro.awaitComplete()
	r.equal("the runs after a retry", ro.ran[2:], []string{"reboot n003", "reboot n004"})
	r.equal("the most nodes cordoned at once", r.mostCordoned(), 2)
}

func TestARestartThatTheMirrorShowsLateIsNotTakenForTheReboot(t *testing.T) {
	r, _ := newFleet(t, 2)
	r.lag = 2 * time.Second
	ro := r.roll(`{"id":"r","drain":{"nodes":["n001"],"returnTimeout":"60s"},"steps":[%s,%s,%s]}`, execStep, rebootStep, verifyStep)
	ro.do = func(step, node string) ebbv1.StepOutcome {
		if step == "exec" {
			r.Boot(node)
		}
		return stepDone
	}
	ro.awaitState(rollFailed)
	r.wantText(ro.node("n001").Message, "reboot did not restart the node within 1m")
	r.equal("the runs", ro.ran, []string{"exec n001", "reboot n001"})
	r.equal("the cordoned nodes", r.cordoned(), []string{"n001"})
}

func TestNoStepStartsOnANodeThatWorkHasJustLandedOn(t *testing.T) {
	r, _ := newFleet(t, 2)
	r.lag = 3 * time.Second
	ro := r.roll(`{"id":"r","drain":{"nodes":["n001"],"returnTimeout":"60s"},"steps":[%s,%s]}`, execStep, rebootStep)
	ro.do = func(_, node string) ebbv1.StepOutcome {
		r.run(sim.Job{Name: "tolerant"}, node)
		return stepDone
	}
	ro.awaitState(rollFailed)
	r.wantText(ro.node("n001").Message, "the node runs tolerant")
	r.equal("the runs", ro.ran, []string{"exec n001"})

	// A retry drains the node again, and does not repeat what has succeeded.
	ro.do = nil
	r.send(wire.DrainResume, `{"requestId":"r","retryFailed":true}`)
	ro.awaitComplete()
	r.equal("the runs after a retry", ro.ran, []string{"exec n001", "reboot n001"})
}

func TestAnUncordonEndsTheStepsOfANode(t *testing.T) {
	r, _ := newFleet(t, 2)
	ro := r.roll(`{"id":"r","all":true,"steps":[%s,%s]}`, execStep, rebootStep)
	ro.awaitRun("exec n001")
	r.Cordon("n001", false)
	ro.awaitState(halted)
	ro.work(time.Minute)
	r.wantText(ro.node("n001").Message, "someone put the node back in service")
	r.equal("the runs", ro.ran, []string{"exec n001"})
}

func TestARollLeavesTheCordonsOfOthersAndLiftsThatOfItsOwnReboot(t *testing.T) {
	r, _ := newFleet(t, 4)
	r.Cordon("n001", true)
	r.drain("n002")
	r.awaitComplete("n002")
	ro := r.roll(`{"id":"r","all":true,"steps":[%s]}`, rebootStep)
	ro.do = func(step, node string) ebbv1.StepOutcome {
		r.drain(node, `"shuttingDown":true`)
		r.Kill(node)
		r.pass(time.Second)
		defer r.send(wire.NodeRestore, fmt.Sprintf(`{"nodes":[%q],"startingUp":true}`, node))
		return ro.succeed(step, node)
	}
	ro.awaitComplete()
	r.equal("the cordoned nodes", r.cordoned(), []string{"n001", "n002"})
	r.wantText(ro.node("n001").Message, "ebb did not place its cordon")
	r.wantText(ro.node("n002").Message, "another request has drained it too")
}

func TestARollPassesOverANodeUntilItsOtherDrainHasEnded(t *testing.T) {
	r, _ := newFleet(t, 3)
	r.run(sim.Job{Name: "report", Class: batch}, "n001")
	r.drain("n001")
	ro := r.roll(`{"id":"r","drain":{"nodes":["n001","n002"]},"steps":[%s]}`, execStep)
	ro.work(time.Minute)
	r.equal("the runs", ro.ran, []string{"exec n002"})
	r.wantText(ro.reply().Roll.Blocker.GetMessage(), "n001 is next, and has a drain that has not ended")
}

func TestAStepThatIsNeverReadyFailsAtItsTimeLimit(t *testing.T) {
	r, _ := newFleet(t, 2)
	ro := r.roll(`{"id":"r","all":true,"steps":[%s]}`, beforeStep)
	ro.do = func(string, string) ebbv1.StepOutcome { return stepNotYet }
	ro.awaitState(halted)
	r.wantText(ro.node("n001").Message, `before still answered "not yet" after 1m`)
	r.equal("the number of runs", len(ro.ran), 7)
	r.wantCalls()
}

func TestARollStartsInAWindowAndKeepsItsSpacingAndZones(t *testing.T) {
	r, nodes := newFleet(t, 4)
	for i, node := range nodes {
		r.Label(node, "zone", fmt.Sprint(i%2))
	}
	r.configure(`limits: {windows: [{from: "00:05", to: "03:00"}]}`)
	ro := r.roll(`{"id":"r","all":true,"drain":{"concurrency":4,"spacing":"10s","oneAtATimeBy":"zone"},"steps":[%s]}`, execStep)
	ro.stepTime = time.Minute
	ro.awaitComplete()
	var starts []time.Duration
	for _, start := range r.starts() {
		starts = append(starts, start.Round(5*time.Second))
	}
	r.equal("the starts", starts, []time.Duration{5 * time.Minute, 310 * time.Second, 370 * time.Second, 380 * time.Second})
	r.equal("the runs", ro.ran, []string{"exec n001", "exec n003", "exec n002", "exec n004"})
}

func TestAutoConcurrencyTakesWhatBudgetsAndCapacityAllow(t *testing.T) {
	t.Run("one budget", func(t *testing.T) {
		r, nodes := newFleet(t, 8)
		r.run(sim.Job{Name: "web", StartDelay: 30 * time.Second}, nodes...)
		r.roll(`{"id":"r","all":true,"autoConcurrency":true,"steps":[%s]}`, execStep).awaitComplete()
		r.equal("the most nodes cordoned at once", r.mostCordoned(), 2)
	})
	t.Run("a budget for each node", func(t *testing.T) {
		r, nodes := newFleet(t, 8)
		for _, node := range nodes {
			r.run(sim.Job{Name: "on-" + node}, node, node)
		}
		r.roll(`{"id":"r","all":true,"autoConcurrency":true,"steps":[%s]}`, execStep).awaitComplete()
		r.equal("the most nodes cordoned at once", r.mostCordoned(), 4)
	})
	t.Run("capacity for one node", func(t *testing.T) {
		r, nodes := newFleet(t, 6)
		r.LimitNodes(6)
		for _, node := range nodes {
			r.run(sim.Job{Name: "on-" + node}, slices.Repeat([]string{node}, 5)...)
		}
		r.roll(`{"id":"r","all":true,"autoConcurrency":true,"steps":[%s]}`, execStep).awaitComplete()
	})
}

func TestALossOfStateCancelsARollAndRunsNothingAgain(t *testing.T) {
	r, _ := newFleet(t, 2)
	ro := r.roll(`{"id":"r","all":true,"steps":[%s,%s]}`, execStep, rebootStep)
	ro.awaitRun("exec n001")
	damage.Record(r.coordinator.Txn, "some commits")
	ro.awaitState(ebbv1.RollState_ROLL_STATE_CANCELLED)
	r.send(wire.DrainResume, `{"requestId":"r","retryFailed":true}`)
	ro.work(time.Minute)
	r.equal("the runs", ro.ran, []string{"exec n001"})
	r.equal("the cordoned nodes", r.cordoned(), []string{"n001"})
}

func TestARollIsForgottenAWeekAfterItsNodesAreBack(t *testing.T) {
	r, _ := newFleet(t, 2)
	ro := r.roll(`{"id":"r","drain":{"nodes":["n001"]},"steps":[%s]}`, execStep)
	ro.do = func(string, string) ebbv1.StepOutcome { return stepFailed }
	ro.awaitState(rollFailed)
	r.stride = time.Hour
	r.pass(limits.Retention + 2*time.Hour)
	r.equal("whether the failed node has its slot", ro.node("n001").HoldsSlot, true)
	r.stride = tick
	r.pass(20 * time.Second)
	r.send(wire.NodeRestore, `{"all":true}`)
	r.pass(2 * time.Minute)
	r.wantText(ro.reply().Error, "no roll with the id")
	r.equal("the ids that still have nodes", r.coordinator.State.Rolls.IDsWithNodes(), []string(nil))
}

func TestThePlanOfARollHasItsWavesItsMovesAndTheLimitThatHoldsIt(t *testing.T) {
	r, nodes := newFleet(t, 12)
	r.spreadServices(nodes)
	r.configure("limits: {max_draining: 3}")
	planner, err := plan.NewRoll(r.coordinator, &ebbv1.RollRequest{All: true, Drain: &ebbv1.DrainRequest{Concurrency: 6}, StepTime: durationpb.New(5 * time.Minute)}, r.now)
	if err != nil {
		t.Fatal(err)
	}
	reply := planner.Run(t.Context())
	var waves []uint32
	for _, node := range reply.Nodes {
		if waves = append(waves, node.Wave); node.Allocs > 8 {
			t.Errorf("%s would have %d allocs", node.Node.Name, node.Allocs)
		}
	}
	r.equal("the waves", waves, []uint32{1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4})
	r.equal("the moves and the allocs", []uint32{reply.Moves, reply.Allocs}, []uint32{60, 48})
	r.equal("the time", reply.Expected.AsDuration().Truncate(time.Minute), 20*time.Minute)
	r.wantText(fmt.Sprint(reply.Warnings), "max_draining allows only 3 nodes at a time")
	r.wantCalls()
}

func TestANodeThatCannotTakeWorkKeepsItsSlotAndFailsAgainOnARetry(t *testing.T) {
	r, _ := newFleet(t, 3)
	r.SetObstacles("n001", "the taint gpu")
	ro := r.roll(`{"id":"r","drain":{"nodes":["n001","n002"],"returnTimeout":"20s","maxFailures":0},"steps":[%s]}`, execStep)
	ro.awaitRun("exec n001")
	r.SetObstacles("n001", "the taint gpu", "the taint broken")
	for range 2 {
		ro.awaitState(halted)
		r.equal("the message", ro.node("n001").Message, "the node cannot take work because of the taint broken after 20s")
		r.equal("the runs", ro.ran, []string{"exec n001"})
		r.send(wire.DrainResume, `{"requestId":"r","retryFailed":true}`)
		ro.work(time.Second)
	}
	r.SetObstacles("n001", "the taint gpu")
	ro.awaitComplete()
}

func TestControlPlaneNodesGoOneAtATimeAndWaitWhileOneIsDown(t *testing.T) {
	r, nodes := newFleet(t, 3)
	for _, node := range nodes {
		r.JoinControlPlane(node)
	}
	ro := r.roll(`{"id":"r","all":true,"drain":{"concurrency":3},"steps":[%s,%s]}`, execStep, rebootStep)
	ro.awaitRun("exec n001")
	r.Kill("n002")
	ro.work(time.Minute)
	r.equal("the runs", ro.ran, []string{"exec n001"})
	r.equal("the message", ro.node("n001").Message, "another control plane node is down")
	r.Boot("n002")
	ro.awaitComplete()
	r.equal("the most nodes that were cordoned at once", r.mostCordoned(), 1)
}

func TestSteeringByCordonsStopsWhileADrainWaitsForAWindow(t *testing.T) {
	r, _ := newFleet(t, 6)
	r.actLikeNomad()
	r.configure(`limits: {windows: [{from: "00:00", to: "00:10"}]}`)
	ro := r.roll(`{"id":"r","all":true,"drain":{"deadline":"60s"},"steps":[%s]}`, beforeStep)
	ro.stepTime = 5 * time.Minute
	ro.work(15 * time.Minute)
	r.equal("the phase of n002", ro.node("n002").Phase, ebbv1.RollPhase_ROLL_PHASE_DRAINING)
	r.equal("the cordoned nodes", r.cordoned(), []string(nil))
}

func TestARebootThatHangsOnItsSecondRunIsJudgedByTheMachine(t *testing.T) {
	r, _ := newFleet(t, 2)
	ro := r.roll(`{"id":"r","drain":{"nodes":["n001"]},"steps":[%s]}`, rebootStep)
	ro.do = func(string, string) ebbv1.StepOutcome {
		ro.stepTime = time.Hour
		return stepNotYet
	}
	ro.workUntil("the second run", func() bool { return len(ro.ran) == 2 })
	r.Boot("n001")
	ro.work(time.Minute)
	r.equal("the phase", ro.node("n001").Phase, nodeDone)
}

func TestThePlanOfARollSuggestsOnlyFlagsThatARollHas(t *testing.T) {
	r, nodes := newFleet(t, 3)
	r.run(sim.Job{Name: "web"}, nodes...)
	planner, err := plan.NewRoll(r.coordinator, &ebbv1.RollRequest{All: true, Drain: &ebbv1.DrainRequest{Concurrency: 3}}, r.now)
	if err != nil {
		t.Fatal(err)
	}
	var flags []string
	for _, remedy := range planner.Run(t.Context()).Nodes[0].Blockers[0].WaysOut {
		flags = append(flags, remedy.Flags)
	}
	r.equal("the flags", flags, []string{"--concurrency auto", "--no-room-check"})
}
