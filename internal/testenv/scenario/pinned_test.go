package scenario

import (
	"strings"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	byPin    = ebbv1.BlockReason_BLOCK_REASON_PINNED
	byReturn = ebbv1.BlockReason_BLOCK_REASON_RETURNS
)

func TestAPinnedCopyStaysUntilTheCapacityCheckIsWaived(t *testing.T) {
	t.Parallel()
	for name, surge := range map[string]int{"plain": 0, "with a surge, which cannot help": 1} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "n1", "n2")
			r.run(sim.Job{Name: "db", PinnedBy: "its volume", Surge: surge, Releases: true}, "n1")
			r.run(sim.Job{Name: "web"}, "n1", "n2")
			const pinned = "is pinned to n1 by its volume"
			plan := r.plan(`{"nodes":["n1"],"no_deadline":true}`)
			r.wantText(strings.Join(plan.Warnings, "\n"), "db[0]", pinned)
			r.equal("what blocks the plan", plan.Nodes[0].Blockers[0].Reason, byPin)

			r.drain("n1")
			r.wantText(strings.Join(last[*ebbv1.Accepted](r).Warnings, "\n"), "db[0]", pinned)
			r.pass(time.Minute)
			blocker := r.wantBlocker("n1", byPin, "db[0]", pinned)
			r.equal("the remedies", commands(blocker), []string{"ebb drain n1 --update --no-room-check", "ebb cancel n1"})
			r.request(`{"nodes":["n1"],"update":true,"no_room_check":true,"settle":"0s"}`)
			r.equal("what is short", shortOf(r.awaitComplete("n1")), "db 0/1")
			r.wantCalls("0s cordon n1", "0s stop web n1", "1m0s stop db n1")
		})
	}
}

func TestAPinnedCopyGoesWhenItIsBadOrForced(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.SetHealth(r.run(sim.Job{Name: "broken", PinnedBy: "its volume"}, "n1")[0], bad)
	r.SetHealth(r.run(sim.Job{Name: "starting", PinnedBy: "its volume"}, "n1")[0], unready)
	r.drain("n1", `"deadline":"1m"`)
	r.equal("what was forced", jobsOf(r.awaitComplete("n1").Forced), "starting")
	r.wantCalls("0s cordon n1", "0s stop broken n1", "1m0s stop starting n1")
}

func TestACopyThatMustReturnIsNeverStoppedAndFailsTheDrainLast(t *testing.T) {
	t.Parallel()
	for field, calls := range map[string][]string{
		`"no_room_check":true`: {"0s cordon n1", "0s stop web n1", "11s stop web n1"},
		`"now":true`:           {"0s cordon n1", "0s stop web n1", "0s stop web n1"},
	} {
		t.Run(field, func(t *testing.T) {
			r := newRig(t, "n1", "n2")
			r.run(sim.Job{Name: "agent", PinnedBy: "its node name", IgnoresCordon: true, Order: -1}, "n1")
			r.run(sim.Job{Name: "web"}, "n1", "n1", "n2")
			r.run(sim.Job{Name: "logs", Class: system}, "n1", "n2")
			plan := r.plan(`{"nodes":["n1"],` + field + `}`)
			r.equal("the plan's outcome", plan.Nodes[0].Outcome, ebbv1.Phase_PHASE_FAILED)
			r.wantText(strings.Join(plan.Warnings, "\n"), "n1 would fail: agent[0]")

			r.mayForceAfter(0)
			r.drain("n1", field)
			r.wantBlocker("n1", byReturn, "agent[0]", "The drain fails when the rest has left")
			ending := r.await("n1", ebbv1.EndReason_END_REASON_JOB_RETURNS)
			r.wantText(ending.Message, "agent[0]", "unpin agent")
			r.equal("what remains", jobsOf(ending.Remaining), "agent logs")
			r.wantCalls(calls...)
		})
	}
}

func TestAJobThatLandsAThirdTimeHoldsUpNoLaterOrder(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "agent", IgnoresCordon: true}, "n1")
	r.run(sim.Job{Name: "web", Order: 1}, "n1", "n1")
	r.drain("n1")
	r.pass(10 * time.Second)
	r.wantBlocker("n1", byReturn, "agent has landed on the cordoned node 3 times", "remove its toleration")
	r.equal("what remains", jobsOf(r.await("n1", ebbv1.EndReason_END_REASON_JOB_RETURNS).Remaining), "agent")
	r.wantCalls("0s cordon n1", "0s stop agent n1", "1s stop agent n1", "2s stop agent n1", "3s stop web n1", "14s stop web n1")
}

func TestAnEndingNamesEveryJobThatWouldReturn(t *testing.T) {
	r := newRig(t, "n1", "n2")
	for _, name := range []string{"a", "b", "c", "d", "e"} {
		r.run(sim.Job{Name: name, PinnedBy: "its node name", IgnoresCordon: true}, "n1")
	}
	r.drain("n1")
	ending := r.await("n1", ebbv1.EndReason_END_REASON_JOB_RETURNS)
	r.wantText(ending.Message, "unpin a,", "unpin b,", "unpin c,", "These would come back too: d, e")
}

func TestACordonedStepDoesNotHideCopiesThatWillBlockTheDrain(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "agent", PinnedBy: "its node name", IgnoresCordon: true}, "n1")
	r.run(sim.Job{Name: "db", PinnedBy: "its volume"}, "n1")
	r.run(sim.Job{Name: "web"}, "n1", "n2")
	r.steps("", "leave, at: cordoned").answers["leave"] = stepFailed
	r.drain("n1", forceIn1m)
	r.pass(10 * time.Second)
	var reasons []ebbv1.BlockReason
	for _, b := range last[*ebbv1.DrainBlocked](r).Blockers {
		reasons = append(reasons, b.Reason)
	}
	r.equal("the blockers", reasons, []ebbv1.BlockReason{byStep, byReturn, ebbv1.BlockReason_BLOCK_REASON_PINNED})
	r.wantCalls("0s cordon n1")
}
