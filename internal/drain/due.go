package drain

import (
	"time"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// exitMargin is how long past its grace period a forced alloc is waited for.
const exitMargin = 30 * time.Second

// ForcedWait is the alloc of a forced drain whose time to exit runs out first, and when.
// Time during which the mirror was stale does not count: the stop may not have got through.
func (w World) ForcedWait(d *ebbv1.Drain) (first *ebbv1.Alloc, end time.Time) {
	if d.ForcedAt == nil {
		return nil, time.Time{}
	}
	for _, a := range w.Remaining(d) {
		told := w.Log.Move(a.Id).GetAt()
		if a.State == ebbv1.AllocState_ALLOC_STATE_STOPPING {
			told = a.Since
		}
		if told == nil {
			continue
		}
		limit := latest(w.View.FreshSince(), told, d.ForcedAt).Add(w.Grace(a) + exitMargin)
		if first == nil || limit.Before(end) {
			first, end = a, limit
		}
	}
	return first, end
}

// Due is when time alone next changes what d should do, or zero.
func (w World) Due(d *ebbv1.Drain) time.Time {
	switch {
	case d.Phase == ebbv1.Phase_PHASE_SETTLING && len(w.Awaited(d)) > 0:
		return SettleEnd(d)
	case d.Phase == ebbv1.Phase_PHASE_SETTLING && len(w.AwaitedVolumes(d)) > 0:
		return detachEnd(d)
	case d.Phase == ebbv1.Phase_PHASE_SETTLING || d.Deadline == nil:
		return time.Time{}
	case Cordoned(d) && len(w.Remaining(d)) == 0:
		return time.Time{}
	case d.ForcedAt != nil:
		_, end := w.ForcedWait(d)
		return end
	default:
		return d.Deadline.AsTime()
	}
}
