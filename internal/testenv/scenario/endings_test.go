package scenario

import (
	"slices"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func TestCompletionFollowsTheExit(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "worker", StopDelay: 90 * time.Second}, "n1")
	r.drain("n1", `"settle":"0s"`)
	r.pass(time.Minute)
	r.wantBlocker("n1", ebbv1.BlockReason_BLOCK_REASON_EXIT, "worker[0]")
	ending := r.awaitComplete("n1")
	r.wantEndedAt(ending, 90*time.Second)
	r.equal("the provider id", ending.Node.ProviderId, "sim://n1")
}

func TestCompletionWaitsForTheReplacementOrNamesTheJob(t *testing.T) {
	for name, c := range map[string]struct {
		terms string
		ends  time.Duration
		short string
	}{
		"by default":                    {`"id":"r"`, 121 * time.Second, ""},
		"for settle at most":            {`"settle":"30s"`, 31 * time.Second, "cache 0/1"},
		"never past a forcing deadline": {`"deadline":"20s"`, 20 * time.Second, "cache 0/1"},
		"never past a failing deadline": {`"deadline":"20s","on_deadline":"fail"`, 20 * time.Second, "cache 0/1"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "n1", "n2")
			r.run(sim.Job{Name: "cache", StartDelay: 2 * time.Minute}, "n1")
			r.drain("n1", c.terms)
			r.pass(10 * time.Second)
			r.wantPhase("n1", ebbv1.Phase_PHASE_SETTLING)
			r.wantBlocker("n1", ebbv1.BlockReason_BLOCK_REASON_REPLACEMENT, "cache has 0 of 1 healthy")
			ending := r.awaitComplete("n1")
			r.wantEndedAt(ending, c.ends)
			r.equal("short", shortOf(ending), c.short)
			r.equal("deadline_reached", ending.DeadlineReached, false)
		})
	}
}

func TestADeadlineThatIsPausedDoesNotEndTheWaitForAReplacement(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "cache", StartDelay: 2 * time.Minute}, "n1")
	r.drain("n1", `"deadline":"20s"`)
	r.pass(10 * time.Second)
	r.send(wire.DrainPause, ``)
	r.pass(time.Minute)
	r.wantPhase("n1", ebbv1.Phase_PHASE_SETTLING)
	r.send(wire.DrainResume, ``)
	r.wantEndedAt(r.awaitComplete("n1"), 80*time.Second)
}

func TestSettlingDoesNotWaitForOtherDrainsOrOldTrouble(t *testing.T) {
	r := newRig(t, "n3", "n4", "n1", "n2") // The two replacements go to the first two nodes.
	r.run(sim.Job{Name: "web", MaxParallel: 2}, "n1", "n2", "n2", "n2", "n2", "n2")
	r.SetHealth(r.run(sim.Job{Name: "api", MaxParallel: 2}, "n1", "n3", "n3")[1], bad)
	r.drain("n1")
	r.pass(5 * time.Second)
	r.request(`{"nodes":["n2"]}`)
	r.wantEndedAt(r.awaitComplete("n1"), 11*time.Second)
}

func TestBatchWorkMayFinishUntilTheDeadline(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "finished", Class: batch, RunTime: time.Second}, "n1")
	r.pass(2 * time.Second)
	r.run(sim.Job{Name: "short", Class: batch, RunTime: 5 * time.Minute}, "n1")
	r.run(sim.Job{Name: "long", Class: batch, RunTime: 2 * time.Hour}, "n1")
	r.mayForceAfter(30 * time.Minute)
	r.drain("n1", `"deadline":"30m"`, `"on_deadline":"force"`)
	r.wantBlocker("n1", ebbv1.BlockReason_BLOCK_REASON_BATCH, "long")

	ending := r.awaitComplete("n1")
	r.wantCalls("0s cordon n1", "30m0s stop long n1")
	r.equal("the ending", []any{jobsOf(ending.Forced), ending.AllocsLeft, ending.DeadlineReached}, []any{"long", uint32(2), true})
}

func TestWorkExitsThenSystemAllocsThenStoragePlugins(t *testing.T) {
	for name, c := range map[string]struct {
		terms  string
		forced string
	}{
		"normally":        {`"id":"r"`, ""},
		"with now":        {`"now":true`, "db"},
		"past a deadline": {`"deadline":"10s"`, ""},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "n1", "n2")
			r.run(sim.Job{Name: "db", StopDelay: 30 * time.Second}, "n1")
			r.run(sim.Job{Name: "plugin", Class: system, StoragePlugin: true}, "n1")
			r.run(sim.Job{Name: "shipper", Class: system, StopDelay: 2 * time.Second}, "n1")
			r.drain("n1", c.terms)
			r.pass(31 * time.Second)
			r.wantPhase("n1", ebbv1.Phase_PHASE_STOPPING_SYSTEM)
			ending := r.awaitComplete("n1")
			r.wantCalls("0s cordon n1", "0s stop db n1", "30s stop shipper n1", "32s stop plugin n1")
			r.equal("forced", jobsOf(ending.Forced), c.forced)
			r.equal("deadline_reached", ending.DeadlineReached, name != "normally")
		})
	}
}

func TestIgnoredSystemAllocsAreNamedAndAServicePluginStillGoesLast(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "db", StopDelay: 5 * time.Second}, "n1")
	r.run(sim.Job{Name: "shipper", Class: system}, "n1")
	r.run(sim.Job{Name: "controller", StoragePlugin: true}, "n1")
	r.witness.jobs["shipper"].StoragePlugin = true // so that the witness does not expect it to go first
	r.drain("n1", `"ignore_system":true`)
	ending := r.awaitComplete("n1")
	r.wantCalls("0s cordon n1", "0s stop db n1", "5s stop controller n1")
	r.equal("exempt", jobsOf(ending.Exempt), "shipper")
}

func TestAFailingDeadlineBreaksNoBudget(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "web", FailsChecks: true}, "n1", "n1")
	r.drain("n1", `"deadline":"60s"`, `"on_deadline":"fail"`)
	ending := r.await("n1", ebbv1.EndReason_END_REASON_DEADLINE)
	r.wantEndedAt(ending, time.Minute)
	r.wantText(ending.Message, "1 allocation left", "web needs 2 healthy")
	r.equal("the ending", []any{ending.Phase, ending.DeadlineReached, jobsOf(ending.Remaining)}, []any{ebbv1.Phase_PHASE_FAILED, true, "web"})

	r.pass(time.Minute)
	r.restore("n1")
	r.wantCalls("0s cordon n1", "0s stop web n1", "2m0s uncordon n1")
}

func TestAnAllocThatOutlastsAForcedWaitFailsTheDrain(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "stuck", Grace: 10 * time.Second, StopDelay: time.Hour}, "n1")
	r.run(sim.Job{Name: "shipper", Class: system}, "n1")
	r.drain("n1", `"now":true`)
	ending := r.await("n1", ebbv1.EndReason_END_REASON_ALLOC_STUCK)
	r.wantEndedAt(ending, 40*time.Second)
	r.wantText(ending.Message, "stuck[0]")
	r.wantCalls("0s cordon n1", "0s stop stuck n1")
}

func TestAPurgedAllocIsWaitedOutAndNamed(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "job", Class: batch, Grace: 30 * time.Second, StopDelay: 25 * time.Second}, "n1")
	r.run(sim.Job{Name: "shipper", Class: system}, "n1")
	r.drain("n1")
	r.Purge("job")
	r.pass(10 * time.Second)
	r.wantBlocker("n1", ebbv1.BlockReason_BLOCK_REASON_UNCONFIRMED, "30s")
	ending := r.awaitComplete("n1")
	r.equal("unconfirmed", jobsOf(ending.Unconfirmed), "job")
	r.equal("whether its grace was waited out", ending.EndedAt.AsTime().Sub(r.began) > 30*time.Second, true)

	r.pass(time.Second)
	r.equal("allocs and jobs that the mirror keeps", []int{len(slices.Collect(r.bridgeMirror().Allocs())), len(slices.Collect(r.bridgeMirror().Jobs()))}, []int{0, 1})
}

func TestAJobThatLandsAThirdTimeFailsTheDrain(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "limpet", IgnoresCordon: true}, "n1")
	r.drain("n1")
	r.wantText(r.await("n1", ebbv1.EndReason_END_REASON_JOB_RETURNS).Message, "limpet", "3 times")
}

func TestWhatLandsWhileSettlingIsMovedToo(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "web"}, "n1")
	r.drain("n1")
	r.pass(5 * time.Second)
	r.run(sim.Job{Name: "late"}, "n1", "n1", "n1")
	r.equal("allocs gone", r.awaitComplete("n1").AllocsLeft, uint32(4))
}

func TestTheClusterItselfIsAskedBeforeSystemStopsAndCompletion(t *testing.T) {
	for name, class := range map[string]ebbv1.Class{"system stops": system, "completion": batch} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "n1", "n2")
			r.run(sim.Job{Name: "web", StopDelay: 5 * time.Second}, "n1")
			r.run(sim.Job{Name: "other", Class: class, RunTime: time.Second}, "n1")
			r.drain("n1", `"settle":"0s"`)
			r.lag = 3 * time.Second
			r.pass(7 * time.Second)
			// The mirror will show web gone a second from now, and this alloc only two seconds later.
			r.run(sim.Job{Name: "late"}, "n1")
			r.pass(2 * time.Second)
			r.wantBlocker("n1", byCall, "the cluster still has alloc")
			r.awaitComplete("n1")
		})
	}
}

func TestASilentNodeFailsItsDrainAndFreesItsSlot(t *testing.T) {
	r := newRig(t, "n3", "n1", "n2")
	r.run(sim.Job{Name: "web", StopDelay: time.Minute}, "n1", "n2")
	r.began = r.now
	r.request(`{"nodes":["n1","n2"],"max_failures":0}`)
	r.pass(20 * time.Second)
	r.wantPhase("n2", ebbv1.Phase_PHASE_SCHEDULED)
	r.Kill("n1")
	r.equal("remaining", jobsOf(r.await("n1", ebbv1.EndReason_END_REASON_NODE_DOWN).Remaining), "web")
	r.awaitComplete("n2")
	r.wantCalls("0s cordon n1", "0s stop web n1", "20s cordon n2", "30s stop web n2")
}

func TestADeletedNodeFailsItsDrainWhetherStartedOrNot(t *testing.T) {
	r := newRig(t, "n1", "n2", "n3", "n4")
	r.run(sim.Job{Name: "job", Class: batch}, "n1")
	r.request(`{"nodes":["n1","n2","n3"],"max_failures":0}`)
	r.Delete("n2")
	r.await("n2", ebbv1.EndReason_END_REASON_NODE_DELETED)
	r.wantPhase("n3", ebbv1.Phase_PHASE_SCHEDULED)
	r.Delete("n1")
	r.await("n1", ebbv1.EndReason_END_REASON_NODE_DELETED)
	r.awaitComplete("n3")
}

func TestANodeThatIsDownIsNotCalledEmpty(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.Kill("n1")
	r.drain("n1")
	r.await("n1", ebbv1.EndReason_END_REASON_NODE_DOWN)
	r.wantCalls()
}

func TestANodeWithMoreAllocsThanARecordHoldsFailsCleanly(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "swarm", Class: batch}, slices.Repeat([]string{"n1"}, 9000)...)
	r.drain("n1")
	r.wantText(r.await("n1", ebbv1.EndReason_END_REASON_TOO_MANY_ALLOCS).Message, "9000")
}

func TestASecondDrainNamesWhatTheFirstLeftShort(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "db", FailsChecks: true}, "n1", "n2")
	r.run(sim.Job{Name: "report", Class: batch, RunTime: 2 * time.Minute}, "n1")
	r.drain("n1", `"deadline":"1m"`, `"on_deadline":"fail"`)
	r.await("n1", ebbv1.EndReason_END_REASON_DEADLINE)
	r.drain("n1")
	r.equal("the jobs short", shortOf(r.awaitComplete("n1")), "db 1/2")
}
