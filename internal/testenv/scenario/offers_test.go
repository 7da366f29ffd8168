package scenario

import (
	"errors"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const byOperator = ebbv1.BlockReason_BLOCK_REASON_OPERATOR

// newOperatedRig has one copy of vm on n1, under a budget that its operator keeps closed.
func newOperatedRig(t *testing.T, vm sim.Job) *rig {
	t.Helper()
	r := newRig(t, "n1", "n2")
	vm.Name, vm.Operated = "vm", true
	r.run(vm, "n1")
	r.budget(1, "vm")
	return r
}

func TestAnOperatorThatHearsOfAStopMovesItsCopy(t *testing.T) {
	r := newOperatedRig(t, sim.Job{})
	r.drain("n1", `"deadline":"1h"`)
	r.pass(6 * time.Second)
	blocker := r.wantBlocker("n1", byOperator, "was offered an eviction", "the operator is moving vm[0]")
	r.equal("whether waiting helps", blocker.WaitingHelps, true)
	ending := r.awaitComplete("n1")
	r.wantEndedAt(ending, 11*time.Second)
	r.equal("what was forced or left short", jobsOf(ending.Forced)+shortOf(ending), "")
	r.wantCalls("0s cordon n1")
	r.wantSent("0s")
	fewest, _ := r.extremes("vm")
	r.equal("the fewest healthy copies", fewest, 1)
}

func TestOffersBackOffAndLeaveDrainBlockedAlone(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "web"}, "n1", "n2")
	r.budget(2, "web")
	r.drain("n1")
	r.pass(2 * time.Minute)
	r.wantSent("0s 1s 3s 7s 15s 31s 1m1s 1m31s")
	r.wantBlocker("n1", byBudget, "pdb allows no disruption", "was answered: the budget pdb allows no disruption")
	r.equal("how often drain.blocked spoke", len(eventsOf[*ebbv1.DrainBlocked](r)), 1)

	// The next offer is held up in the bridge, so status is read with an offer in flight.
	r.holdCalls = true
	r.pass(10 * time.Second)
	r.equal("the moves in flight", len(r.coordinator.State.Moves()), 1)
	r.equal("how often drain.blocked spoke", len(eventsOf[*ebbv1.DrainBlocked](r)), 1)
}

func TestABudgetThatCouldOpenIsOfferedAStopOnceAllStandsStill(t *testing.T) {
	r := newRig(t, "n1", "n2")
	ids := r.run(sim.Job{Name: "web"}, "n1", "n2", "n2")
	r.budget(2, "web")
	r.SetHealth(ids[1], bad)
	r.drain("n1")
	r.pass(6 * time.Second)
	r.wantSent("5s")

	// A copy that is starting may open the budget by itself.
	r.SetHealth(ids[1], unready)
	r.pass(54 * time.Second)
	r.wantSent("5s")
	r.SetHealth(ids[1], healthy)
	r.awaitComplete("n1")
	r.wantSent("5s 1m0s")
}

func TestNoOfferIsMadeWhileARuleOfEbbsOwnHolds(t *testing.T) {
	t.Parallel()
	for name, arrange := range map[string]func(*rig, *sim.Job){
		"a surge":   func(_ *rig, web *sim.Job) { web.Surge, web.Releases, web.StartDelay = 1, true, time.Hour },
		"a pin":     func(_ *rig, web *sim.Job) { web.PinnedBy = "its volume" },
		"a rollout": func(_ *rig, web *sim.Job) { web.RollingOut = true },
		"the order": func(r *rig, _ *sim.Job) { r.run(sim.Job{Name: "report", Class: batch, Order: -1}, "n1") },
	} {
		t.Run(name, func(t *testing.T) {
			r, web := newRig(t, "n1", "n2"), sim.Job{Name: "web"}
			arrange(r, &web)
			r.run(web, "n1", "n2")
			r.budget(2, "web")
			r.drain("n1")
			r.pass(time.Minute)
			r.wantSent("")
		})
	}
}

func TestAnOperatorHearsNothingWhileItsCopyHasNoCapacity(t *testing.T) {
	r := newOperatedRig(t, sim.Job{})
	r.Cordon("n2", true)
	r.drain("n1")
	r.pass(time.Minute)
	r.wantBlocker("n1", byRoom)
	r.wantSent("0s")
	r.Cordon("n2", false)
	r.equal("what was forced", jobsOf(r.awaitComplete("n1").Forced), "")
}

func TestRetryAfterIsHonouredForFiveMinutesAtMostAndNotByForce(t *testing.T) {
	r := newOperatedRig(t, sim.Job{RetryAfter: time.Hour, FailsChecks: true})
	r.stride = time.Second
	r.mayForceAfter(7 * time.Minute)
	r.drain("n1", `"deadline":"7m"`)
	r.pass(time.Minute)
	r.start(services...)
	r.equal("what was forced", jobsOf(r.awaitComplete("n1").Forced), "vm")
	r.wantSent("0s 5m0s 7m0s")
}

func TestRetryAfterHoldsWhenAMoveIsWithdrawnAndDecidedAgain(t *testing.T) {
	r := newRig(t, "n1", "n2")
	ids := r.run(sim.Job{Name: "db", Operated: true, RetryAfter: time.Minute, FailsChecks: true}, "n1", "n2")
	r.drain("n1")
	r.SetHealth(ids[1], unready)
	r.pass(5 * time.Second)
	r.equal("the moves in flight", len(r.coordinator.State.Moves()), 0)
	r.SetHealth(ids[1], healthy)
	r.pass(5 * time.Second)
	r.wantBlocker("n1", byCall, "the operator is moving db[0]")
	r.pass(time.Minute)
	r.wantSent("0s 1m0s")
}

func TestARefusedOfferKeepsNoOtherCopyFromGoing(t *testing.T) {
	r := newRig(t, "n1", "n2")
	ids := r.run(sim.Job{Name: "web", RetryAfter: time.Hour}, "n1", "n1", "n2")
	r.budget(3, "web")
	r.drain("n1")
	r.pass(10 * time.Second)
	r.SetHealth(ids[1], bad)
	r.pass(tick)
	r.wantCalls("0s cordon n1", "10s stop web n1")
}

func TestABridgeThatTakesOverCountsAnOfferInDoubtAndThenLetsItGo(t *testing.T) {
	r := newRig(t, "n1", "n2")
	ids := r.run(sim.Job{Name: "web", RetryAfter: time.Hour}, "n1", "n2", "n2")
	r.budget(3, "web")
	r.Fail(sim.Stop, sim.Fault{Err: errors.New("timed out")})
	r.drain("n1")
	r.Fail(sim.Stop, sim.Fault{})
	r.start(bridgeProcess)
	r.pass(59 * time.Second)
	r.wantBlocker("n1", byCall, "the budget pdb allows no disruption")
	r.equal("whether the offer is in flight", r.coordinator.State.InFlight(ids[0]), true)

	// The first call can no longer land, so the offer does not hold the budget for the rest of Retry-After.
	r.pass(2 * time.Second)
	r.equal("whether the offer is in flight", r.coordinator.State.InFlight(ids[0]), false)
	r.wantBlocker("n1", byBudget, "was answered: the budget pdb allows no disruption")
	r.stride = time.Second
	r.pass(250 * time.Second)
	r.wantSent("0s 0s 5m0s")
}

func TestAnOfferThatLandsIsWaitedForLikeAnyMove(t *testing.T) {
	r := newRig(t, "n1", "n2")
	ids := r.run(sim.Job{Name: "web"}, "n1", "n2")
	r.budget(2, "web")
	// The copy is bad when the drain begins, and has recovered by its turn.
	r.SetHealth(ids[0], bad)
	r.loseProposals = true
	r.drain("n1")
	r.SetHealth(ids[0], healthy)
	r.loseProposals, r.holdCalls = false, true
	r.pass(2 * time.Second)
	r.equal("whether the move is an offer", r.coordinator.State.Move(ids[0]).GetOffer(), true)
	r.holdCalls = false
	r.budget(1)
	ending := r.awaitComplete("n1")
	r.wantEndedAt(ending, 13*time.Second)
	r.equal("what is short", shortOf(ending), "")
}

func TestAPlanWithAnOfferEndsAndSaysWhatItAssumes(t *testing.T) {
	r := newOperatedRig(t, sim.Job{})
	r.run(sim.Job{Name: "web"}, "n1", "n2")
	r.SetBudget(sim.Budget{Name: "other", Jobs: []string{"web"}, MinAvailable: 1})
	r.quiesce()
	plan := r.plan(`{"nodes":["n1"],"no_deadline":true}`)
	r.equal("the warnings", plan.Warnings, []string{"vm would be offered evictions under its closed budget; the plan assumes that no operator then moves it"})
	r.equal("whether it is blocked", plan.Blocked, true)
	r.wantText(plan.Nodes[0].Blockers[0].Message, "pdb allows no disruption")
	r.equal("the steps of vm and web", []uint32{plan.Nodes[0].Jobs[0].Steps, plan.Nodes[0].Jobs[1].Steps}, []uint32{0, 1})
	r.equal("what a deadline would force", r.plan(`{"nodes":["n1"],"deadline":"1h"}`).Nodes[0].Forced, uint32(1))
	r.wantSent("")
}

func TestAPlanOpensABudgetForASurgeAsTheClusterWould(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "web", Surge: 1, Releases: true}, "n1")
	r.budget(1, "web")
	plan := r.plan(`{"nodes":["n1"]}`)
	r.equal("whether it is blocked, and the warnings", []any{plan.Blocked, len(plan.Warnings)}, []any{false, 0})
}

func TestABridgeThatDoesNotDeclareEnforcedBudgetsIsGivenNoOffer(t *testing.T) {
	r := newOperatedRig(t, sim.Job{})
	r.undeclared = ebbv1.Feature_FEATURE_ENFORCED_BUDGETS
	r.start(bridgeProcess)
	r.drain("n1")
	r.pass(time.Minute)
	r.wantSent("")
	r.wantBlocker("n1", byBudget, "pdb allows no disruption")
}
