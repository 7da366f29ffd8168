package drain

import (
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// An operator keeps its budget closed, and moves a copy itself when its webhook sees an eviction. So a copy
// under a closed budget is sent a real stop, which the cluster is expected to refuse. That stop is an offer.

const (
	// offerWait is how long a drain stands still before it makes offers under a budget that could open by itself.
	offerWait = 5 * time.Second
	// MaxRetryAfter is the longest wait that the cluster can ask for.
	MaxRetryAfter = 5 * time.Minute
	// clockMargin is more than the clocks of two services may differ by while the mirror is fresh.
	clockMargin = 10 * time.Second
)

// Offer reports whether a may be offered a stop now, and if so counts it as stopped. The budget may open before
// the cluster answers, so every rule that the cluster does not enforce must allow the stop.
func (j *Judge) Offer(a *ebbv1.Alloc) bool {
	w := j.world
	if !w.View.Has(ebbv1.Feature_FEATURE_ENFORCED_BUDGETS) || Going(a) || j.inFlight(a.Id) {
		return false
	}
	if shared := w.View.BudgetOf(a); shared == nil || shared.Open || w.backsOff(a) || w.Standing(a) != Healthy || j.Verdict(a) != StopWithinBudget {
		return false
	}
	b := j.sharedBudget(a.BudgetIds[0])
	// While copies start or stop, the budget is about to open, and the cluster may count a new copy sooner than ebb does.
	stalled := b.Leaving+b.Unproven == 0 && w.Now.Sub(w.Log.Drain(a.NodeId).AdvancedAt.AsTime()) >= offerWait
	surging := b.surged > 0 || w.Surges(a) || w.Log.Surges.Of(a.JobId) != nil
	if surging || !stalled && !j.neverOpens(b) || j.held(a) || j.lastCopy(a) {
		return false
	}
	j.spend(a)
	return true
}

// backsOff reports whether it is too soon to offer a another stop. A time too far ahead is from a clock that has jumped.
func (w World) backsOff(a *ebbv1.Alloc) bool {
	wait := a.Refusal.GetRetryAt().AsTime().Sub(w.Now)
	return wait > 0 && wait <= MaxRetryAfter+clockMargin
}

// RefusalOf is the cluster's last answer to an offer that d made, or nil.
func RefusalOf(d *ebbv1.Drain, a *ebbv1.Alloc) *ebbv1.Refusal {
	if a.Refusal == nil || a.Refusal.RetryAt.AsTime().Before(d.StartedAt.AsTime()) {
		return nil
	}
	return a.Refusal
}

// withRefusal adds to a budget's blocker what the cluster answered to the offer of a's stop.
func (w World) withRefusal(blocker *ebbv1.Blocker, d *ebbv1.Drain, a *ebbv1.Alloc, since *timestamppb.Timestamp) *ebbv1.Blocker {
	switch refusal := RefusalOf(d, a); {
	case refusal.GetMessage() == "" || w.View.BudgetOf(a).GetOpen():
	case refusal.ByWebhook:
		return w.naming(waitFor(ebbv1.BlockReason_BLOCK_REASON_OPERATOR, since,
			allocWords(a)+" was offered an eviction, and its operator may be moving it: "+refusal.Message), a)
	default:
		blocker.Message += ". The eviction of " + a.Name + " was answered: " + refusal.Message
	}
	return blocker
}
