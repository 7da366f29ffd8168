package scenario

import (
	"testing"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	byBudget = ebbv1.BlockReason_BLOCK_REASON_BUDGET
	byStale  = ebbv1.BlockReason_BLOCK_REASON_MIRROR_STALE
	byCall   = ebbv1.BlockReason_BLOCK_REASON_CLUSTER_CALL
)

func TestTwoNodesShareOneBudgetThoughTheClusterShowsStopsLate(t *testing.T) {
	r := newRig(t, "n1", "n2", "n3")
	r.run(sim.Job{Name: "web"}, "n1", "n2")
	r.lag, r.began = 4*time.Second+900*time.Millisecond, r.now
	r.request(`{"nodes":["n1"]}`, `{"nodes":["n2"]}`)
	r.awaitComplete("n1")
	r.awaitComplete("n2")

	var stops []time.Duration
	for _, c := range r.witness.history {
		if c.Called && c.State == stopping {
			stops = append(stops, c.At.Sub(r.began))
		}
	}
	// The cordon is seen after one lag. The second stop waits 11s for the replacement, and a lag to hear of it.
	r.equal("the stops", stops, []time.Duration{r.lag, r.lag + 11*time.Second + r.lag})
}

func TestBadReplacementsKeepTheOldCopiesUntilTheDeadline(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "web", FailsChecks: true}, "n1", "n1", "n1")
	r.mayForceAfter(10 * time.Minute)
	r.drain("n1", `"deadline":"10m"`)
	r.pass(9 * time.Minute)

	blocker := r.wantBlocker("n1", byBudget, "web needs 3 healthy to spare one, has 2", "on n2 is unhealthy")
	r.equal("the job", blocker.Job, "web")
	r.equal("whether waiting helps", blocker.WaitingHelps, false)
	r.equal("the copy named", r.witness.live[blocker.Allocs[0].Id].State, bad)
	r.equal("the blocker published", last[*ebbv1.DrainBlocked](r).Blockers[0].Message, blocker.Message)

	ending := r.awaitComplete("n1")
	r.wantCalls("0s cordon n1", "0s stop web n1", "10m0s stop web n1", "10m0s stop web n1")
	r.equal("forced", jobsOf(ending.Forced), "web web")
	r.equal("short", shortOf(ending), "web 0/3")
}

func TestABadCopyGoesFirst(t *testing.T) {
	for name, c := range map[string]struct {
		state ebbv1.AllocState
		age   time.Duration
	}{"judged bad": {bad, 0}, "crash-looping for five minutes": {unready, 5 * time.Minute}, "crash-looping just now": {unready, 0}} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "n1", "n2")
			ids := r.run(sim.Job{Name: "web"}, "n1", "n1", "n2")
			r.SetHealth(ids[1], c.state)
			r.pass(c.age)
			r.drain("n1")
			r.equal("the bad copy", r.witness.live[ids[1]].State, stopping)
			r.awaitComplete("n1")
			r.wantCalls("0s cordon n1", "0s stop web n1", "11s stop web n1")
		})
	}
}

func TestBadCopiesNeedNoHealthyOnesButGoOneAtATime(t *testing.T) {
	r := newRig(t, "n1", "n2")
	for _, id := range r.run(sim.Job{Name: "web", FailsChecks: true, StopDelay: 3 * time.Second}, "n1", "n1", "n1") {
		r.SetHealth(id, bad)
	}
	r.drain("n1")
	ending := r.awaitComplete("n1")
	r.wantCalls("0s cordon n1", "0s stop web n1", "3s stop web n1", "6s stop web n1")
	r.wantEndedAt(ending, 9*time.Second)
	r.equal("short", shortOf(ending), "web 0/3")
}

func TestUnreadyCopiesAreNotTakenForBadOnesTooSoon(t *testing.T) {
	// An in-place update has Nomad forget the health of copies that go on serving.
	r := newRig(t, "n1", "n2")
	for _, id := range r.run(sim.Job{Name: "web"}, "n1", "n1", "n1") {
		r.SetHealth(id, unready)
	}
	r.drain("n1")
	r.pass(5*time.Minute - time.Second)
	r.wantCalls("0s cordon n1")
	r.pass(2 * time.Second)
	r.equal("moves in the first batch", len(last[*ebbv1.AllocTransition](r).Jobs[0].Moves), 1)
}

func TestABrokenCopyElsewhereIsNamed(t *testing.T) {
	r := newRig(t, "n1", "n2", "n3")
	ids := r.run(sim.Job{Name: "web"}, "n1", "n2", "n3")
	r.SetHealth(ids[1], bad)
	r.drain("n1")
	r.pass(time.Second)
	r.equal("drain.blocked, at once", len(eventsOf[*ebbv1.DrainBlocked](r)), 1)
	r.pass(time.Minute)

	b := r.wantBlocker("n1", byBudget, "web needs 3 healthy to spare one, has 2", words.ShortID(ids[1])+") on n2 is unhealthy")
	r.equal("the blocker", []any{b.Job, b.Healthy, b.Needed, b.Allocs[0].Id, b.Since.AsTime(), b.WaitingHelps},
		[]any{"web", uint32(2), uint32(3), ids[1], r.began, false})
	r.equal("drain.blocked, once", len(eventsOf[*ebbv1.DrainBlocked](r)), 1)

	r.SetHealth(ids[1], healthy)
	r.awaitComplete("n1")
	r.wantCalls("0s cordon n1", "1m1s stop web n1")
}

func TestCopiesMoveMaxParallelAtATime(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "web"}, "n1", "n1", "n1")
	r.run(sim.Job{Name: "api", MaxParallel: 2}, "n1", "n1", "n1")
	r.drain("n1")
	ending := r.awaitComplete("n1")
	r.wantCalls("0s cordon n1",
		"0s stop web n1", "11s stop web n1", "22s stop web n1",
		"0s stop api n1", "0s stop api n1", "11s stop api n1")
	r.wantEndedAt(ending, 33*time.Second)
	r.equal("allocs gone", ending.AllocsLeft, uint32(6))
	r.equal("jobs in the first batch", len(eventsOf[*ebbv1.AllocTransition](r)[0].Jobs), 2)
}

func TestMaxParallelZeroWaitsForTheDeadline(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "web"}, "n1")
	r.edit("web", func(j *sim.Job) { j.MaxParallel = 0 })
	r.mayForceAfter(time.Minute)
	r.drain("n1", `"deadline":"60s"`)
	r.equal("whether waiting helps", r.wantBlocker("n1", byBudget, "max_parallel 0").WaitingHelps, false)
	r.awaitComplete("n1")
	r.wantCalls("0s cordon n1", "1m0s stop web n1")
}

func TestALowerOrderLeavesFirstAndTheHigherKeepsItsBudget(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "app", StopDelay: 20 * time.Second}, "n1")
	r.run(sim.Job{Name: "store", Order: 100}, "n1", "n1", "n1")
	r.drain("n1")
	r.pass(time.Second)
	r.equal("the last blocker", r.status("n1").Blockers[1].Message, "store will leave after app")
	r.awaitComplete("n1")
	r.wantCalls("0s cordon n1", "0s stop app n1", "20s stop store n1", "31s stop store n1", "42s stop store n1")
}

func TestAJobThatIsScaledUpHasItsNewCountKept(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "web"}, "n1", "n1")
	r.drain("n1")
	r.pass(5 * time.Second)
	r.edit("web", func(j *sim.Job) { j.Count = 4 })
	r.awaitComplete("n1")
	r.wantCalls("0s cordon n1", "0s stop web n1", "15s stop web n1")
}

func TestAJobThatIsStoppedHoldsNothingUp(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "web", FailsChecks: true, StopDelay: 5 * time.Second}, "n1", "n1", "n1")
	r.drain("n1")
	r.pass(time.Minute)
	r.edit("web", func(j *sim.Job) { j.Count = 0 })
	ending := r.awaitComplete("n1")
	r.wantEndedAt(ending, 65*time.Second)
	r.equal("short", shortOf(ending), "")
}

func TestADeploymentSpendsTheSameBudget(t *testing.T) {
	r := newRig(t, "n1", "n2", "n3")
	ids := r.run(sim.Job{Name: "web"}, "n1", "n2", "n3")
	r.Cordon("n1", true)
	r.Migrate(ids[1])
	r.drain("n1")
	r.awaitComplete("n1")
	r.wantCalls("11s stop web n1")
}

func TestANodeThatTheClusterDrainsCountsAgainstBudgets(t *testing.T) {
	r := newRig(t, "n1", "n2", "n3")
	ids := r.run(sim.Job{Name: "web"}, "n1", "n2")
	r.SetClusterDraining("n2", true)
	r.drain("n1")
	r.pass(10 * time.Second)
	r.wantBlocker("n1", byBudget, "on n2 is being drained by the cluster")
	r.Migrate(ids[1])
	r.awaitComplete("n1")
	r.wantCalls("0s cordon n1", "21s stop web n1")
}

func TestANodeThatTheClusterDrainsIsLeftToIt(t *testing.T) {
	r := newRig(t, "n1", "n2")
	ids := r.run(sim.Job{Name: "web"}, "n1")
	r.SetClusterDraining("n1", true)
	r.drain("n1")
	r.pass(time.Minute)
	r.wantBlocker("n1", ebbv1.BlockReason_BLOCK_REASON_CLUSTER_DRAIN)
	r.Migrate(ids[0])
	r.awaitComplete("n1")
	r.wantCalls()
}

func TestTheBridgeWithdrawsAMoveThatTheBudgetNoLongerAllows(t *testing.T) {
	r := newRig(t, "n1", "n2")
	ids := r.run(sim.Job{Name: "web"}, "n1", "n2")
	r.crash(jobwatcherProcess)
	r.drain("n1")
	r.holdCalls = true
	r.start(jobwatcherProcess)
	r.pass(time.Second)
	r.equal("moves committed", len(eventsOf[*ebbv1.AllocTransition](r)), 1)

	r.SetHealth(ids[1], bad)
	r.holdCalls = false
	r.pass(9 * time.Second)
	r.wantBlocker("n1", byBudget)
	r.SetHealth(ids[1], healthy)
	r.awaitComplete("n1")
	r.wantCalls("0s cordon n1", "10s stop web n1")
}

func TestTheBridgeCountsItsOwnStopsAgainstTheMovesThatFollow(t *testing.T) {
	r := newRig(t, "n1", "n2")
	ids := r.run(sim.Job{Name: "web", MaxParallel: 2}, "n1", "n1", "n2", "n2")
	r.crash(jobwatcherProcess)
	r.drain("n1")
	r.holdCalls = true
	r.start(jobwatcherProcess)
	r.pass(time.Second)
	r.equal("moves committed", len(last[*ebbv1.AllocTransition](r).Jobs[0].Moves), 2)

	r.SetHealth(ids[3], bad)
	r.holdCalls = false
	r.pass(5 * time.Second)
	r.wantCalls("0s cordon n1", "1s stop web n1")
}

func TestTheCoordinatorChecksWhatAWatcherSays(t *testing.T) {
	r := newRig(t, "n1", "n2")
	ids := r.run(sim.Job{Name: "web"}, "n1", "n1", "n1", "n2")
	r.crash(jobwatcherProcess)
	r.drain("n1")
	n1 := r.status("n1").Node.Id

	r.report(&ebbv1.AllocProposal{AllocIds: append([]string{"nonsense", ids[3]}, ids...)})
	r.report(&ebbv1.AllocProposal{AllocIds: ids})
	r.report(&ebbv1.AllocsMigrated{Allocs: []*ebbv1.MigratedAlloc{{AllocId: ids[1], NodeId: n1}, {AllocId: "nonsense"}}})
	r.report(&ebbv1.NodesChanged{Nodes: []*ebbv1.ChangedNode{{NodeId: n1, Change: ebbv1.NodeChange_NODE_CHANGE_DOWN}}})
	r.report(&ebbv1.NodesDue{NodeIds: []string{n1, "nonsense"}})
	r.pass(time.Second)

	r.equal("moves committed", len(last[*ebbv1.AllocTransition](r).Jobs[0].Moves), 1)
	r.wantCalls("0s cordon n1", "0s stop web n1")
	status := r.status("n1")
	r.equal("the drain", []any{status.Phase, status.Forced, status.Jobs[0].AllocsLeft}, []any{ebbv1.Phase_PHASE_DRAINING, false, uint32(0)})
}

func TestAServiceWaitsOnlyForBatchWorkThatAsksToGoFirst(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "store", Order: 100}, "n1")
	r.run(sim.Job{Name: "report", Class: batch, RunTime: 30 * time.Minute}, "n1")
	r.run(sim.Job{Name: "backup", Class: batch, Order: 1, RunTime: time.Minute}, "n1")
	r.drain("n1")
	r.awaitComplete("n1")
	r.wantCalls("0s cordon n1", "1m0s stop store n1")
}

func TestACopyThatNeverExitsElsewhereDoesNotHoldABadOneForEver(t *testing.T) {
	r := newRig(t, "n1", "n2", "n3")
	ids := r.run(sim.Job{Name: "web", StopDelay: time.Hour, Grace: 30 * time.Second}, "n1", "n2", "n3")
	r.Migrate(ids[1])
	r.SetHealth(ids[0], bad)
	r.drain("n1")
	r.pass(2 * time.Minute)
	r.wantCalls("0s cordon n1", "1m0.9s stop web n1")
}
