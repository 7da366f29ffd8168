package scenario

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	rollComplete = ebbv1.RollState_ROLL_STATE_COMPLETE
	nodeSkipped  = ebbv1.RollPhase_ROLL_PHASE_SKIPPED
	retryReboots = `{"request_id":"ebb-agent","retry_failed":true}`
)

func TestAgentsRebootOneAtATimeWithNoPolicyThoughTheCoordinatorKeepsCrashing(t *testing.T) {
	f := newAgentFleet(t, 5)
	f.spreadServices(f.nodes)
	f.touch("n003", "n001", "n004")
	f.workUntil("the three reboots", func() bool {
		f.work(6 * time.Second)
		f.crash(coordinatorProcess)
		f.start(coordinatorProcess)
		return f.reboots().Roll.Done == 3
	})
	f.equal("the reboots", slices.Sorted(slices.Values(f.rebooted)), []string{"n001", "n003", "n004"})
	f.equal("the most nodes out at once", f.mostCordoned(), 1)
	f.equal("the nodes left cordoned", f.cordoned(), []string(nil))
	for _, ending := range eventsOf[*ebbv1.DrainEnded](f.rig) {
		f.equal("the caller", ending.Requests[0].Caller.GetName(), ending.Node.Name)
	}
	f.work(5 * time.Second)
	for _, m := range f.machines {
		f.equal("whether the agent of "+m.name+" is silent", m.reportAt.IsZero(), true)
	}
}

func TestRebootsKeepToTheirConcurrencyZonesAndTheFleetsLimit(t *testing.T) {
	for policy, most := range map[string]int{
		"reboots: {concurrency: 4}":                              4,
		"reboots: {concurrency: 4, one_at_a_time_by: rack}":      2,
		"{reboots: {concurrency: 4}, limits: {max_draining: 3}}": 3,
	} {
		t.Run(policy, func(t *testing.T) {
			f := newAgentFleet(t, 6)
			for i, node := range f.nodes {
				f.Label(node, "rack", string(rune('a'+i%3)))
			}
			f.configure(policy)
			f.touch(f.nodes...)
			f.awaitState(rollComplete)
			f.equal("the reboots", len(f.rebooted), 6)
			f.equal("the most nodes out at once under "+policy, f.mostCordoned(), most)
		})
	}
}

func TestARebootWaitsForWindowsAndPauses(t *testing.T) {
	const window = `windows: [{from: "00:20", to: "03:00"}]`
	for _, policy := range []string{"limits: {" + window + "}", "reboots: {" + window + "}"} {
		t.Run(strings.Fields(policy)[0], func(t *testing.T) {
			f := newAgentFleet(t, 2)
			f.configure(policy)
			// The roll can be paused before it has had a node, and the pause outlasts the idle time.
			f.send(wire.DrainPause, `{"request_id":"ebb-agent","name":"freeze"}`)
			f.work(3 * time.Minute)
			f.touch("n001")
			f.work(time.Minute)
			f.wantText(f.machines["n001"].reply.Waiting, "freeze")
			f.send(wire.DrainResume, `{"request_id":"ebb-agent","name":"freeze"}`)
			f.work(15 * time.Minute)
			f.wantText(f.machines["n001"].reply.Waiting, "window", "00:20")
			f.equal("the most nodes out", f.mostCordoned(), 0)
			f.awaitState(rollComplete)
			f.wantRebooted("n001")
		})
	}
}

func TestANodeThatDoesNotComeBackStopsTheOthersEvenThoseThatAskLater(t *testing.T) {
	f := newAgentFleet(t, 3)
	f.configure("reboots: {return_timeout: 5m, concurrency: 2}")
	f.machines["n001"].do["reboot"] = func() ebbv1.StepOutcome { f.powerOff("n001", 20*time.Minute); return stepDone }
	f.touch("n001")
	f.awaitState(halted)
	f.wantText(f.reboot("n001").Message, "was not back within 5m")
	f.wantText(last[*ebbv1.NodeOverdue](f.rig).Message, "was not back within 5m")
	f.equal("the events that say so", len(eventsOf[*ebbv1.RollStatus](f.rig)), 1)
	f.touch("n002")
	f.work(20 * time.Minute)
	f.wantRebooted("n001")
	f.wantText(f.machines["n002"].reply.Waiting, "stopped after a failure")
	f.equal("the cordoned nodes", f.cordoned(), []string{"n001"})

	// The node has come back late, so the retry does not reboot it again.
	f.send(wire.DrainResume, retryReboots)
	f.awaitState(rollComplete)
	f.wantRebooted("n001", "n002")
	f.equal("the cordoned nodes", f.cordoned(), []string(nil))
}

func TestOnlyANewBootIDProvesAReboot(t *testing.T) {
	f := newAgentFleet(t, 2)
	f.actLikeNomad()
	f.configure("reboots: {return_timeout: 2m}")
	// Nomad cannot tell a restart of its own agent from a reboot.
	f.machines["n001"].do["reboot"] = func() ebbv1.StepOutcome { f.Boot("n001"); f.startAgent("n001"); return stepDone }
	f.touch("n001", "n002")
	f.awaitState(halted)
	f.wantText(f.reboot("n001").Message, "did not restart the node within 2m")
	f.wantRebooted("n001")
	f.equal("the cordoned nodes", f.cordoned(), []string{"n001"})
}

func TestANodeWhoseAgentDoesNotComeBackStaysCordoned(t *testing.T) {
	f := newAgentFleet(t, 2)
	f.configure("reboots: {return_timeout: 2m}")
	f.machines["n001"].do["reboot"] = func() ebbv1.StepOutcome { f.Boot("n001"); f.machines["n001"].agent = nil; return stepDone }
	f.touch("n001", "n002")
	f.awaitState(halted)
	f.wantText(f.reboot("n001").Message, "agent was not back")
	f.equal("the cordoned nodes", f.cordoned(), []string{"n001"})
}

func TestASentinelThatOutlastsItsRebootCausesNoOtherUntilItChanges(t *testing.T) {
	f := newAgentFleet(t, 2)
	f.configure("reboots: {min_interval: 1m}")
	f.machines["n001"].keepSentinel = true
	f.touch("n001")
	f.awaitState(rollComplete)
	f.crash(coordinatorProcess)
	f.start(coordinatorProcess)
	f.startAgent("n001")
	f.work(10 * time.Minute)
	f.wantRebooted("n001")
	f.equal("the cordoned nodes", f.cordoned(), []string(nil))
	f.touch("n001")
	f.awaitState(rollComplete)
	f.wantRebooted("n001", "n001")
}

func TestASentinelThatComesBackAfterEachBootWaitsForTheMinimumInterval(t *testing.T) {
	f := newAgentFleet(t, 2)
	f.touch("n001")
	f.awaitState(rollComplete)
	f.touch("n001", "n002")
	f.work(55 * time.Minute)
	f.wantRebooted("n001", "n002")
	f.wantText(f.machines["n001"].reply.Waiting, "min_interval")
	f.equal("the nodes that the roll counts", f.reboots().Roll.Total, uint32(2))
	f.awaitState(rollComplete)
	f.wantRebooted("n001", "n002", "n001")
}

func TestANodeWhoseSentinelIsGoneIsNotDrained(t *testing.T) {
	f := newAgentFleet(t, 3)
	f.touch(f.nodes...)
	f.awaitPhase("n001", ebbv1.RollPhase_ROLL_PHASE_DRAINING+1)
	f.setSentinel("n002", "")
	// This agent has not noticed yet.
	f.machines["n003"].sentinel = ""
	f.awaitState(rollComplete)
	f.equal("the phases", []ebbv1.RollPhase{f.reboot("n002").Phase, f.reboot("n003").Phase}, []ebbv1.RollPhase{nodeSkipped, nodeSkipped})
	f.equal("the drains", len(f.starts()), 1)
}

func TestANodeThatCannotStartHoldsUpNoOther(t *testing.T) {
	f := newAgentFleet(t, 5)
	f.send(wire.DrainPause, `{}`)
	f.touch(f.nodes...)
	f.work(5 * time.Second)
	f.Cordon("n001", true)
	f.machines["n002"].agent = nil
	f.machines["n003"].do["before"] = func() ebbv1.StepOutcome { return stepNotYet }
	f.Delete("n004")
	f.send(wire.DrainResume, `{}`)
	f.awaitPhase("n005", nodeDone)
	f.work(40 * time.Minute)
	f.wantRebooted("n005")
	f.wantText(f.machines["n001"].reply.Waiting, "cordoned")
	f.wantText(f.reboot("n002").Message, "silent")
	f.wantText(f.reboot("n004").Message, "deleted")

	f.Cordon("n001", false)
	f.startAgent("n002")
	delete(f.machines["n003"].do, "before")
	f.awaitState(rollComplete)
	f.equal("the reboots", slices.Sorted(slices.Values(f.rebooted)), []string{"n001", "n002", "n003", "n005"})
}

func TestACancelledRebootIsNotAskedForAgainUntilAPersonSaysSo(t *testing.T) {
	f := newAgentFleet(t, 3)
	f.run(sim.Job{Name: "web", StartDelay: time.Minute}, "n001", "n001")
	f.touch("n001", "n002")
	f.awaitPhase("n001", ebbv1.RollPhase_ROLL_PHASE_DRAINING)
	f.send(wire.DrainCancel, `{"all":true}`)
	f.startAgent("n001")
	f.work(10 * time.Minute)
	f.wantRebooted()
	f.equal("the cordoned nodes", f.cordoned(), []string(nil))
	f.touch("n003")
	f.awaitState(rollComplete)
	f.send(wire.DrainResume, retryReboots)
	f.awaitState(rollComplete)
	f.wantRebooted("n003", "n001", "n002")
}

func TestANodeWhoseDrainFailsHaltsTheRebootsUnlessThePolicyRetries(t *testing.T) {
	for _, retry := range []bool{false, true} {
		t.Run(fmt.Sprint(retry), func(t *testing.T) {
			f := newAgentFleet(t, 3)
			f.configure("reboots: {deadline: 1m" + map[bool]string{true: ", retry_after: 10m"}[retry] + "}")
			f.run(sim.Job{Name: "db"}, "n001")
			f.budget(1, "db")
			f.touch("n001", "n002")
			if !retry {
				f.awaitState(halted)
				f.wantRebooted()
				return
			}
			f.awaitPhase("n002", nodeDone)
			f.equal("the cordoned nodes", f.cordoned(), []string(nil))
			f.wantText(f.machines["n001"].reply.Waiting, "its drain failed", "tried again from")
			f.Purge("db")
			f.awaitState(rollComplete)
			f.wantRebooted("n002", "n001")
			f.equal("whether the retry waited", f.starts()[2]-f.starts()[0] >= 11*time.Minute, true)
		})
	}
}

func TestAnAgentThatIsASystemJobIsLeftRunning(t *testing.T) {
	f := newAgentFleet(t, 2)
	f.run(sim.Job{Name: "ebb-agent", Class: ebbv1.Class_CLASS_SYSTEM}, "n001", "n002")
	f.machines["n001"].ignoreSystem = true
	f.startAgent("n001")
	f.touch("n001")
	f.awaitState(rollComplete)
	f.wantRebooted("n001")
	f.equal("the stops", f.moves(), 0)
}

func TestAnAgentDoesNotRebootANodeThatARollIsPatching(t *testing.T) {
	f := newAgentFleet(t, 2)
	ro := f.roll(`{"id":"r","drain":{"nodes":["n001"]},"steps":[%s,%s]}`, execStep, rebootStep)
	ro.stepTime = time.Minute
	ro.do = func(step, node string) ebbv1.StepOutcome {
		if step == "reboot" {
			f.powerOff(node, bootTime)
		}
		return stepDone
	}
	ro.awaitRun("exec n001")
	f.touch("n001")
	ro.workUntil("the end of the roll", func() bool { f.work(tick); return ro.reply().Roll.EndedAt != nil })
	f.awaitState(rollComplete)
	f.wantRebooted()
}

func TestOnlyANodesOwnAgentSpeaksForIt(t *testing.T) {
	f := newAgentFleet(t, 2)
	f.machines["n001"].agent.SetSentinel("there")
	report := f.machines["n001"].agent.Report()
	report.Node = "n002"
	f.wantText(f.coordinator.Rolls.HearAgent(report, &ebbv1.Caller{Role: ebbv1.Role_ROLE_NODE, Name: "n001"}, f.now).Error, "may not act on")
	report.Runner.RequestId = "ebb-agent"
	f.wantText(f.coordinator.Rolls.Hear(report.Runner, f.now).Error, "own agent")
	f.pass(time.Minute)
	f.equal("the nodes that have asked", len(f.reboots().Nodes), 0)
}

func TestANodeLosesItsTurnIfItsWindowClosesOrItLeavesServiceBeforeItsDrainStarts(t *testing.T) {
	for _, pausedIn := range []string{"sentinel", "before"} {
		for name, meanwhile := range map[string]func(*fleetRig){
			"window": func(f *fleetRig) { f.work(6 * time.Minute) },
			"cordon": func(f *fleetRig) { f.Cordon("n001", true) },
		} {
			t.Run(name+" after "+pausedIn, func(t *testing.T) {
				f := newAgentFleet(t, 2)
				f.configure(`reboots: {deadline: 5m, windows: [{from: "00:00", to: "00:10"}]}`)
				f.machines["n001"].do[pausedIn] = func() ebbv1.StepOutcome { f.send(wire.DrainPause, `{}`); return stepDone }
				f.touch("n001")
				f.work(10 * time.Second)
				f.equal("whether the node has its turn", f.reboot("n001").HoldsSlot, true)
				delete(f.machines["n001"].do, pausedIn)
				meanwhile(f)
				f.work(5 * time.Second)
				f.send(wire.DrainResume, `{}`)
				f.work(time.Minute)
				f.equal("the drains that started", len(f.starts()), 0)
				f.wantText(f.machines["n001"].reply.Waiting, name)
			})
		}
	}
}

func TestASentinelThatAppearsAfterTheBootIsANewNeed(t *testing.T) {
	f := newAgentFleet(t, 2)
	f.configure("reboots: {min_interval: 1m}")
	f.machines["n001"].do["verify"] = func() ebbv1.StepOutcome {
		delete(f.machines["n001"].do, "verify")
		f.touch("n001")
		return stepDone
	}
	// This one is written anew before the agent starts, as it would be at every boot.
	f.machines["n002"].do["reboot"] = func() ebbv1.StepOutcome {
		f.powerOff("n002", bootTime)
		f.machines["n002"].sentinel = f.now.String()
		return stepDone
	}
	f.touch(f.nodes...)
	f.work(6 * time.Minute)
	f.wantRebooted("n001", "n002", "n001")
}

func TestANodeThatCameBackWhileEbbWasAwayHasNotFailed(t *testing.T) {
	f := newAgentFleet(t, 2)
	f.configure("reboots: {return_timeout: 1m}")
	f.machines["n001"].do["reboot"] = func() ebbv1.StepOutcome { return stepDone }
	f.touch("n001")
	f.awaitPhase("n001", ebbv1.RollPhase_ROLL_PHASE_REBOOTING)
	f.powerOff("n001", bootTime)
	f.crash(coordinatorProcess)
	f.work(2 * time.Minute)
	f.start(coordinatorProcess)
	f.pass(20 * time.Second)
	f.awaitState(rollComplete)
}

func TestAFailureThatAPersonHasDealtWithIsNeitherRetriedNorCountedLater(t *testing.T) {
	f := newAgentFleet(t, 3)
	f.configure("reboots: {max_failures: 2, concurrency: 2}")
	fail := func() ebbv1.StepOutcome { return stepFailed }
	f.machines["n001"].do["reboot"], f.machines["n002"].do["before"] = fail, fail
	f.touch("n001")
	f.awaitState(halted)
	f.setSentinel("n001", "")
	f.send(wire.NodeRestore, `{"nodes":["n001"]}`)
	f.work(time.Minute)
	f.touch("n002", "n003")
	f.awaitState(ebbv1.RollState_ROLL_STATE_FAILED)
	delete(f.machines["n002"].do, "before")
	f.send(wire.DrainResume, retryReboots)
	f.awaitState(rollComplete)
	f.wantRebooted("n001", "n003", "n002")
}

func TestACancelledTagIsNotCompleteBecauseItsNodeReboots(t *testing.T) {
	f := newAgentFleet(t, 3)
	f.watchTags("spacing: 0s")
	f.run(sim.Job{Name: "web", StartDelay: 30 * time.Second}, "n001", "n001")
	f.ask("n001")
	f.work(5 * time.Second)
	f.send(wire.DrainCancel, `{"nodes":["n001"]}`)
	f.work(time.Minute)
	f.touch("n001")
	f.workUntil("the reboot", func() bool {
		result, _ := f.TagStatus("n001")
		f.equal("whether the result is complete", result == "complete", false)
		return f.reboot("n001").GetPhase() == nodeDone
	})
}

func TestOnlyACancelThatNamesTheRebootsEndsTheirHalt(t *testing.T) {
	f := newAgentFleet(t, 3)
	f.machines["n001"].do["verify"] = func() ebbv1.StepOutcome { return stepFailed }
	f.touch("n001")
	f.awaitState(halted)
	f.send(wire.DrainCancel, `{"all":true}`)
	f.awaitState(halted)
	f.send(wire.DrainCancel, `{"request_id":"ebb-agent"}`)
	f.awaitState(ebbv1.RollState_ROLL_STATE_FAILED)
	f.touch("n002")
	f.awaitState(rollComplete)
	f.equal("the cordoned nodes", f.cordoned(), []string{"n001"})
}
