package scenario

import (
	"testing"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func (r *rig) misjudge(allocIDs []string) {
	for _, id := range allocIDs {
		r.Misjudge(id)
	}
}

func TestBadCopiesThatRunMoveAtThePaceOfTheirReplacements(t *testing.T) {
	t.Parallel()
	for name, fails := range map[string]bool{"the replacements are healthy": false, "the replacements are judged bad too": true} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "n1", "n2")
			r.misjudge(r.run(sim.Job{Name: "web", FailsChecks: fails, KeepsRunning: true}, "n1", "n1", "n1"))
			r.drain("n1")
			r.pass(6 * time.Second)
			blocker := r.wantBlocker("n1", byBudget, "it runs and may be serving; web moves 1 at a time", "is not ready yet")
			r.equal("whether waiting helps", blocker.WaitingHelps, true)
			r.awaitComplete("n1")
			r.wantCalls("0s cordon n1", "0s stop web n1", "11s stop web n1", "22s stop web n1")
		})
	}
}

func TestABadCopyThatRunsIsNotGivenUpForOneThatDoesNot(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.misjudge(r.run(sim.Job{Name: "web", FailsChecks: true}, "n1", "n1", "n1"))
	r.drain("n1")
	r.pass(time.Minute)
	r.equal("whether waiting helps", r.wantBlocker("n1", byBudget, "on n2 is unhealthy").WaitingHelps, false)
	r.wantCalls("0s cordon n1", "0s stop web n1")
}

func TestAJobThatSurgesKeepsItsOnlyRunningCopy(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.misjudge(r.run(sim.Job{Name: "web", Surge: 1}, "n1"))
	r.drain("n1")
	r.pass(time.Minute)
	r.wantBlocker("n1", ebbv1.BlockReason_BLOCK_REASON_SURGE, "web needs all 1 healthy to surge")
	r.wantCalls("0s cordon n1")
}

func TestADeadCopyStaysOnlyIfItsReplacementWouldDisplaceAnother(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.LimitNodes(1)
	r.run(sim.Job{Name: "mail"}, "n2")
	r.SetHealth(r.run(sim.Job{Name: "web", Preempts: true}, "n1")[0], bad)
	r.SetHealth(r.run(sim.Job{Name: "api"}, "n1")[0], bad)
	r.drain("n1")
	r.pass(time.Minute)
	r.wantBlocker("n1", ebbv1.BlockReason_BLOCK_REASON_NO_ROOM, "web[0]", "it would displace mail")
	r.wantCalls("0s cordon n1", "0s stop api n1")
}

func TestANodeThatTheClusterStillNeedsIsWaitedForPastTheDeadline(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "cache", CopyDelay: 10 * time.Minute}, "n1")
	r.mayForceAfter(0)
	r.drain("n1", `"now":true`)
	r.pass(9 * time.Minute)
	r.wantBlocker("n1", ebbv1.BlockReason_BLOCK_REASON_NODE_NEEDED, "the cluster still needs the node: cache[0] is being copied")
	r.awaitComplete("n1")
}

func TestANodeThatIsNeededLongAfterTheDeadlineFailsItsDrain(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "cache", CopyDelay: time.Hour}, "n1")
	r.drain("n1", `"deadline":"20m"`)
	r.pass(19 * time.Minute)
	r.wantPhase("n1", ebbv1.Phase_PHASE_SETTLING)
	r.wantText(r.await("n1", ebbv1.EndReason_END_REASON_NODE_NEEDED).Message, "cache[0] is being copied")
}

func TestAForcedDrainWaitsForCleanupTasksButNotForEver(t *testing.T) {
	t.Parallel()
	for takes, reason := range map[time.Duration]ebbv1.EndReason{
		2 * time.Minute: ebbv1.EndReason_END_REASON_EMPTY, time.Hour: ebbv1.EndReason_END_REASON_ALLOC_STUCK,
	} {
		t.Run(takes.String(), func(t *testing.T) {
			r := newRig(t, "n1", "n2")
			r.run(sim.Job{Name: "db", Grace: time.Second, StopDelay: takes, Cleanup: 3 * time.Minute}, "n1")
			r.mayForceAfter(0)
			r.drain("n1", `"now":true`)
			r.await("n1", reason)
		})
	}
}

func TestALateMarksCordonIsLiftedThoughNoBridgeSawItLand(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.ActLikeNomad()
	r.start(bridgeProcess)
	r.drain("n1")
	ending := r.awaitComplete("n1")
	r.restore("n1")
	r.pass(time.Minute)
	r.crash(bridgeProcess, coordinatorProcess)
	if err := r.Mark(t.Context(), &ebbv1.Drain{Id: ending.DrainId, Node: ending.Node}); err != nil {
		t.Fatal(err)
	}
	r.start(services...)
	r.pass(time.Minute)
	r.wantCalls("0s cordon n1", "0s uncordon n1", "1m0s cordon n1", "1m0s uncordon n1")
}

func TestASurgeOutlastsACopyThatTheClusterReplacedItself(t *testing.T) {
	r := newRig(t, "n1", "n2")
	old := r.run(sim.Job{Name: "web", Surge: 1}, "n1")[0]
	r.drain("n1")
	r.crash(jobwatcherProcess)
	r.pass(11 * time.Second)
	r.Migrate(old)
	r.start(jobwatcherProcess)
	r.awaitComplete("n1")
	fewest, _ := r.extremes("web")
	r.equal("the fewest healthy copies", fewest, 1)
}
