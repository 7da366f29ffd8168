package rules

import (
	"time"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// An operator keeps its budget closed, and moves a copy itself when its webhook sees an eviction. So a copy
// under a closed budget is sent a real stop, which the cluster is expected to refuse. That stop is an offer.

const (
	// offerWait is how long a drain must have made no progress before it makes offers under a budget that could open by itself.
	offerWait = 5 * time.Second
	// MaxRetryAfter is the longest wait that the cluster can ask for.
	MaxRetryAfter = 5 * time.Minute
	// clockMargin is larger than the difference that two services' clocks can have while the mirror is fresh.
	clockMargin = 10 * time.Second
)

// Offer reports whether a may be offered a stop now, and if so counts it as stopped. The budget may open before
// the cluster answers, so every rule that the cluster does not enforce must allow the stop.
func (e *Evaluator) Offer(a *ebbv1.Alloc) bool {
	if !e.mayOffer(a) || !e.passedStep(a) {
		return false
	}
	e.countStop(a)
	return true
}

// mayOffer reports whether only its move step, if it has one, can keep a from being offered a stop.
func (e *Evaluator) mayOffer(a *ebbv1.Alloc) bool {
	snap := e.snap
	if !snap.Mirror.Has(ebbv1.Feature_FEATURE_ENFORCED_BUDGETS) || state.Terminating(a) || e.inFlight(a.Id) {
		return false
	}
	if shared := snap.Mirror.BudgetOf(a); shared == nil || shared.Open || backsOff(snap, a) || HealthOf(snap, a) != Healthy || e.Verdict(a) != withinBudget {
		return false
	}
	b := e.SharedBudget(a.BudgetIds[0])
	// While copies start or stop, the budget is about to open, and the cluster may count a new copy sooner than ebb does.
	stalled := b.Stopping+b.Unproven == 0 && snap.Now.Sub(snap.State.Drain(a.NodeId).AdvancedAt.AsTime()) >= offerWait
	surging := b.surged > 0 || WillSurge(snap, a) || snap.State.Surges.Of(a.JobId) != nil
	return !surging && (stalled || e.neverOpens(b)) && e.obstacles(a) == 0 && !e.LastCopy(a)
}

// backsOff reports whether it is too soon for the alloc's next offer. A retry time that is too far ahead comes from a clock that has jumped, and is
// ignored.
func backsOff(snap state.Snapshot, a *ebbv1.Alloc) bool {
	wait := a.Refusal.GetRetryAt().AsTime().Sub(snap.Now)
	return wait > 0 && wait <= MaxRetryAfter+clockMargin
}

// RefusalOf returns the cluster's last answer to an offer that d made, or nil.
func RefusalOf(d *ebbv1.Drain, a *ebbv1.Alloc) *ebbv1.Refusal {
	if a.Refusal == nil || a.Refusal.RetryAt.AsTime().Before(d.StartedAt.AsTime()) {
		return nil
	}
	return a.Refusal
}
