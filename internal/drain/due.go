package drain

import (
	"iter"
	"slices"
	"time"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// exitMargin is how long past its grace period a forced alloc is waited for.
const exitMargin = 30 * time.Second

// overstays reports whether an alloc that is stopping should have exited by now.
func (w World) overstays(a *ebbv1.Alloc) bool {
	return w.Now.After(a.Since.AsTime().Add(w.exitWait(a)))
}

// exitWait is how long after its stop an alloc is taken to be stuck.
func (w World) exitWait(a *ebbv1.Alloc) time.Duration {
	return w.Grace(a) + w.View.Job(a.JobId).Cleanup.AsDuration() + exitMargin
}

// ForcedWait is the alloc of a forced drain whose time to exit runs out first, and when.
// Time during which the mirror was stale does not count: the stop may not have got through.
func (w World) ForcedWait(d *ebbv1.Drain) (first *ebbv1.Alloc, end time.Time) {
	if d.ForcedAt == nil || d.PausedAt != nil {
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
		limit := latest(w.View.FreshSince(), told, d.ForcedAt).Add(w.exitWait(a))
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
	case d.Phase == ebbv1.Phase_PHASE_SETTLING && len(w.AwaitedLandings(d)) > 0:
		return d.EmptiedAt.AsTime().Add(landingWait)
	case d.Phase == ebbv1.Phase_PHASE_SETTLING && len(w.AwaitedVolumes(d)) > 0:
		return detachEnd(d)
	case d.Phase == ebbv1.Phase_PHASE_SETTLING || d.Deadline == nil || d.PausedAt != nil:
		return time.Time{}
	case Cordoned(d) && len(w.Remaining(d)) == 0:
		return time.Time{}
	case d.ForcedAt != nil:
		_, end := w.ForcedWait(d)
		return end
	}
	due := d.Deadline.AsTime()
	for departure, at := range w.LastCalls(d) {
		if !departure.Overdue && at.Before(due) {
			due = at
		}
	}
	return due
}

// lastCallMargin is the time that ebb and the cluster may take over a stop.
const lastCallMargin = 2 * time.Second

// LastCalls yields, for a machine that is going away, each departure that has yet to be stopped and the
// latest time for that. It leaves the alloc its grace period, and those that leave after it theirs.
func (w World) LastCalls(d *ebbv1.Drain) iter.Seq2[*ebbv1.Departure, time.Time] {
	return func(yield func(*ebbv1.Departure, time.Time) bool) {
		if d.TerminatesAt == nil {
			return
		}
		longest := map[Rank]time.Duration{}
		for _, a := range w.Remaining(d) {
			if job := w.View.Job(a.JobId); !unordered(job) {
				longest[RankOf(job)] = max(longest[RankOf(job)], w.Grace(a)+lastCallMargin)
			}
		}
		for _, departure := range d.Departures {
			if a := w.View.Alloc(departure.Alloc.Id); !Going(a) && !yield(departure, d.TerminatesAt.AsTime().Add(-w.lead(a, longest))) {
				return
			}
		}
	}
}

func (w World) lead(a *ebbv1.Alloc, longest map[Rank]time.Duration) time.Duration {
	lead, own := w.Grace(a)+lastCallMargin, RankOf(w.View.Job(a.JobId))
	for rank, takes := range longest {
		if own.before(rank) {
			lead += takes
		}
	}
	return lead
}

// Forced reports whether d no longer holds an alloc to its budget.
func Forced(d *ebbv1.Drain, allocID string) bool {
	return d.ForcedAt != nil || d.TerminatesAt != nil &&
		slices.ContainsFunc(d.Departures, func(departure *ebbv1.Departure) bool { return departure.Overdue && departure.Alloc.Id == allocID })
}
