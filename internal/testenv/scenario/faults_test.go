package scenario

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/core/bridge"
	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

var (
	unreachable = sim.Fault{Err: fmt.Errorf("the cluster is %w", driver.ErrUnreachable)}
	refused     = sim.Fault{Err: fmt.Errorf("the call was %w", driver.ErrRefused)}
	errTimeout  = errors.New("timed out")
)

func TestANodeThatLookedEmptyIsReadAgain(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.Fail(sim.Cordon, unreachable)
	r.drain("n1")
	r.Fail(sim.Watch, unreachable)
	r.run(sim.Job{Name: "web"}, "n1")
	r.pass(time.Minute)
	r.wantPhase("n1", ebbv1.Phase_PHASE_CORDONING)
	r.wantBlocker("n1", byStale, "unreachable")
	r.equal("drain.blocked", last[*ebbv1.DrainBlocked](r).Blockers[0].Reason, byStale)

	r.Fail(sim.Watch, sim.Fault{})
	r.pass(10 * time.Second)
	r.wantBlocker("n1", byCall, "cordoning the node", "unreachable")
	r.Fail(sim.Cordon, sim.Fault{})
	r.equal("allocs gone", r.awaitComplete("n1").AllocsLeft, uint32(1))
	r.wantCalls("1m11s cordon n1", "1m11s stop web n1")
}

func TestNothingIsStoppedOnAStaleMirror(t *testing.T) {
	for name, blind := range map[string]func(*rig){
		"the watch fails":  func(r *rig) { r.Fail(sim.Watch, unreachable) },
		"the watch stalls": func(r *rig) { r.lag = time.Hour },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "n1", "n2")
			ids := r.run(sim.Job{Name: "web"}, "n1", "n2")
			r.crash(jobwatcherProcess)
			r.drain("n1")
			blind(r)
			r.SetHealth(ids[1], bad)
			r.pass(6 * time.Second)
			r.start(jobwatcherProcess)
			r.report(&ebbv1.AllocProposal{AllocIds: ids})
			r.pass(time.Minute)
			r.wantBlocker("n1", byStale)
			r.equal("moves committed", len(eventsOf[*ebbv1.AllocTransition](r)), 0)
			r.wantCalls("0s cordon n1")
		})
	}
}

func TestACommittedMoveWaitsWhileTheBridgeIsBlind(t *testing.T) {
	r := busyRig(t)
	r.holdCalls = true
	r.pass(15 * time.Second)
	r.Fail(sim.Watch, unreachable)
	r.holdCalls = false
	r.pass(time.Minute)
	r.wantCalls("0s cordon n1", "0s stop web n1")
}

func TestNothingCompletesWithoutABridge(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "web", StartDelay: time.Hour}, "n1")
	r.drain("n1", `"settle":"30s"`)
	r.pass(5 * time.Second)
	r.crash(bridgeProcess)
	r.pass(time.Minute)
	r.wantBlocker("n1", byStale, "no heartbeat from the bridge")
	r.start(bridgeProcess)
	r.awaitComplete("n1")
}

func TestARequestOnAStaleMirrorIsAnsweredAndWaits(t *testing.T) {
	r := newRig(t, "n1")
	r.Fail(sim.Watch, unreachable)
	r.pass(time.Second)
	r.request(`{"nodes":["n1"]}`, `{"nodes":["n2"]}`)
	r.pass(20 * time.Second)
	r.wantText(last[*ebbv1.Rejected](r).Cause, `unknown node "n2"`, "stale")
	r.wantPhase("n1", ebbv1.Phase_PHASE_SCHEDULED)
	r.equal("drain.blocked", last[*ebbv1.DrainBlocked](r).Blockers[0].Reason, byStale)
	r.Fail(sim.Watch, sim.Fault{})
	r.awaitComplete("n1")
}

func TestARefusedCordonFailsTheDrainAndClaimsNothing(t *testing.T) {
	r := newRig(t, "n1")
	r.run(sim.Job{Name: "web"}, "n1")
	r.Fail(sim.Cordon, refused)
	r.drain("n1")
	r.wantText(r.await("n1", ebbv1.EndReason_END_REASON_CORDON_REFUSED).Message, "refused")
	r.Fail(sim.Cordon, sim.Fault{})
	r.Cordon("n1", true)
	r.restore("n1")
	r.wantText(last[*ebbv1.Rejected](r).Cause, "ebb did not cordon")
	r.wantCalls()
}

func TestAStopThatTimedOutStaysInFlightAndIsRetried(t *testing.T) {
	r := newRig(t, "n1", "n2", "n3")
	r.run(sim.Job{Name: "web"}, "n1", "n2")
	r.Fail(sim.Stop, sim.Fault{Err: errTimeout})
	r.drain("n1")
	r.request(`{"nodes":["n2"]}`)
	r.pass(5 * time.Minute)
	r.wantBlocker("n1", byCall, "stopping web", "timed out")
	r.wantBlocker("n2", byBudget)

	// The cancelled drain makes no more calls, but its last call may still take effect, so n2 waits for that.
	r.Fail(sim.Stop, sim.Fault{})
	r.cancel("n1")
	r.awaitComplete("n2")
	r.wantCalls("0s cordon n1", "0s cordon n2", "5m0s uncordon n1", "6m10s stop web n2")
}

func TestCallsThatTimeOutAndLandAreNotCountedTwice(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "web"}, "n1", "n1")
	r.Fail(sim.Stop, sim.Fault{Err: errTimeout, Lands: true})
	r.Fail(sim.Cordon, sim.Fault{Err: errTimeout, Lands: true})
	r.drain("n1")
	r.awaitComplete("n1")
	r.restore("n1")
	r.wantCalls("0s cordon n1", "1s stop web n1", "12s stop web n1", "23s uncordon n1")
}

func TestARefusedStopIsShownAsNeedingSomeone(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "web"}, "n1")
	r.Fail(sim.Stop, refused)
	r.drain("n1")
	r.equal("whether waiting helps", r.wantBlocker("n1", byCall, "refused").WaitingHelps, false)
	r.Fail(sim.Stop, sim.Fault{})
	r.awaitComplete("n1")
}

func TestAnyServiceMayRestartAtAnyTime(t *testing.T) {
	for _, name := range services {
		t.Run(string(name), func(t *testing.T) {
			r := newRig(t, "n1", "n2")
			r.run(sim.Job{Name: "web"}, "n1", "n1", "n1")
			r.run(sim.Job{Name: "job", Class: batch}, "n1")
			r.run(sim.Job{Name: "shipper", Class: system}, "n1")
			r.lag = 500 * time.Millisecond
			r.mayForceAfter(2 * time.Minute)
			r.drain("n1", `"deadline":"2m"`)
			for r.coordinator == nil || r.status("n1").Ending == nil {
				r.crash(name)
				r.pass(300 * time.Millisecond)
				r.start(name)
				r.pass(1400 * time.Millisecond)
				if r.now.Sub(r.began) > 3*time.Minute {
					t.Fatalf("the drain does not end: %v", r.status("n1"))
				}
			}
			r.equal("the deadline", r.status("n1").Deadline.AsTime().Sub(r.began), 2*time.Minute)
			r.equal("forced", jobsOf(r.awaitComplete("n1").Forced), "job")
		})
	}
}

func TestAStandbyCountsTheStopInFlight(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "web"}, "n1", "n1", "n1")
	r.lag = 4 * time.Second
	r.drain("n1")
	r.pass(5 * time.Second)
	r.start(coordinatorProcess, jobwatcherProcess)
	r.pass(2 * time.Second)
	r.equal("moves committed", len(eventsOf[*ebbv1.AllocTransition](r)), 1)
	r.awaitComplete("n1")
}

func TestACancelStoredWhileNobodyLedBeatsTheDeadline(t *testing.T) {
	r := newRig(t, "n1")
	r.run(sim.Job{Name: "job", Class: batch}, "n1")
	r.drain("n1", `"deadline":"60s"`)
	r.crash(coordinatorProcess)
	r.cancel("n1")
	r.pass(2 * time.Minute)
	r.start(coordinatorProcess)
	r.await("n1", cancelled)
	r.pass(time.Second)
	r.wantCalls("0s cordon n1", "2m0s uncordon n1")
}

func TestADeadlineWaitsForAStoredCancelButNotForOtherRequests(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "job", Class: batch}, "n1", "n2")
	r.drain("n1", `"deadline":"10s"`)
	r.request(`{"nodes":["n2"],"deadline":"20s"}`)
	junk := r.store(wire.DrainRequest, "junk")
	r.mayForceAfter(10 * time.Second)
	r.pass(15 * time.Second)
	cancel := r.store(wire.DrainCancel, `{"nodes":["n2"]}`)
	r.pass(15 * time.Second)
	r.coordinator.Inbox.Add(junk)
	r.coordinator.Inbox.Add(cancel)
	r.await("n2", cancelled)
	r.wantCalls("0s cordon n1", "0s cordon n2", "10s stop job n1", "30s uncordon n2")
}

func TestAnOutageDoesNotUseUpAForcedWait(t *testing.T) {
	r := newRig(t, "n1")
	r.run(sim.Job{Name: "job", Class: batch}, "n1")
	r.Fail(sim.Stop, unreachable)
	r.mayForceAfter(0)
	r.drain("n1", `"now":true`)
	r.Fail(sim.Watch, unreachable)
	r.pass(10 * time.Minute)
	r.Fail(sim.Watch, sim.Fault{})
	r.Fail(sim.Stop, sim.Fault{})
	r.awaitComplete("n1")
}

func TestAMissingServiceIsNamed(t *testing.T) {
	for _, name := range []service{nodewatcherProcess, jobwatcherProcess, deadlineProcess} {
		t.Run(string(name), func(t *testing.T) {
			r := newRig(t, "n1", "n2")
			r.run(sim.Job{Name: "web"}, "n1")
			r.run(sim.Job{Name: "job", Class: batch}, "n1")
			r.crash(name)
			r.mayForceAfter(time.Minute)
			r.drain("n1", `"deadline":"60s"`)
			r.pass(61 * time.Second)
			r.wantText(fmt.Sprint(r.status("n1").Blockers), "BLOCK_REASON_WATCHER", string(name))
			r.start(name)
			r.awaitComplete("n1")
		})
	}
}

func TestABridgeRefusesAnotherClustersState(t *testing.T) {
	r := newRig(t, "n1")
	for name, report := range map[string]driver.Report{
		"another kind": {Full: &driver.Identity{Name: "nomad"}, Nodes: slices.Collect(r.bridgeMirror().Nodes())},
		"other nodes":  {Full: &driver.Identity{Name: "sim"}, Nodes: []*ebbv1.Node{{Id: "stranger"}}},
	} {
		r.start(bridgeProcess)
		r.toBridge(bridge.Reported(report))
		if err := r.bridge.Readiness(r.clock()); !errors.Is(err, bridge.ErrOtherCluster) || len(r.bridgeMirror().NodeIDs()) != 1 {
			t.Errorf("%s: got %v, and the nodes %v", name, err, r.bridgeMirror().NodeIDs())
		}
	}
	r.adopt = true
	r.start(bridgeProcess)
	r.toBridge(bridge.Reported{Full: &driver.Identity{Name: "nomad"}})
	if err := r.bridge.Readiness(r.clock()); err != nil {
		t.Errorf("adopting: %v", err)
	}
}
