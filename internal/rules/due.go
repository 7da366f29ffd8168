package rules

import (
	"iter"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// exitMargin is how long past its grace period a forced alloc is waited for.
const exitMargin = 30 * time.Second

// OverdueToExit reports whether an alloc that is stopping should have exited by now.
func OverdueToExit(snap state.Snapshot, a *ebbv1.Alloc) bool {
	return snap.Now.After(a.Since.AsTime().Add(exitWait(snap, a)))
}

// exitWait returns how long after its stop an alloc counts as stuck.
func exitWait(snap state.Snapshot, a *ebbv1.Alloc) time.Duration {
	return snap.Grace(a) + snap.Mirror.Job(a.JobId).Cleanup.AsDuration() + exitMargin
}

// ForcedWait returns the alloc of a forced drain whose time to exit ends first, and when that is. Time during which the mirror was stale does not
// count, since the stop may not have reached the cluster.
func ForcedWait(snap state.Snapshot, d *ebbv1.Drain) (first *ebbv1.Alloc, end time.Time) {
	if d.ForcedAt == nil || d.PausedAt != nil {
		return nil, time.Time{}
	}
	for _, a := range Remaining(snap, d) {
		told := snap.State.Move(a.Id).GetAt()
		if a.State == ebbv1.AllocState_ALLOC_STATE_STOPPING {
			told = a.Since
		}
		if told == nil {
			continue
		}
		limit := Latest(snap.Mirror.FreshSince(), told, d.ForcedAt).Add(exitWait(snap, a))
		if first == nil || limit.Before(end) {
			first, end = a, limit
		}
	}
	return first, end
}

// DueAt returns when time alone next changes what a started drain should do, or nil.
func DueAt(snap state.Snapshot, d *ebbv1.Drain) *timestamppb.Timestamp {
	if !state.Started(d) {
		return nil
	}
	var first *timestamppb.Timestamp
	for _, v := range Views(snap, d) {
		if due := nextDue(snap, v); !due.IsZero() && (first == nil || due.Before(first.AsTime())) {
			first = timestamppb.New(due)
		}
	}
	return first
}

func nextDue(snap state.Snapshot, d *ebbv1.Drain) time.Time {
	switch {
	case d.Phase == ebbv1.Phase_PHASE_SETTLING && len(AwaitedReplacements(snap, d)) > 0:
		return SettleEnd(d)
	case d.Phase == ebbv1.Phase_PHASE_SETTLING && len(AwaitedLandings(snap, d)) > 0:
		return d.EmptiedAt.AsTime().Add(landingWait)
	case d.Phase == ebbv1.Phase_PHASE_SETTLING && len(AwaitedVolumes(snap, d)) > 0:
		return detachEnd(d)
	case d.Phase == ebbv1.Phase_PHASE_SETTLING || d.Deadline == nil || d.PausedAt != nil:
		return time.Time{}
	case state.Cordoned(d) && len(Remaining(snap, d)) == 0 && CordonedGate(snap, d) == nil:
		return time.Time{}
	case d.ForcedAt != nil:
		_, end := ForcedWait(snap, d)
		return end
	}
	due := d.Deadline.AsTime()
	for departure, at := range LatestStops(snap, d) {
		if !departure.Overdue && at.Before(due) {
			due = at
		}
	}
	return due
}

// stopMargin is the time that ebb and the cluster may need to deliver a stop.
const stopMargin = 2 * time.Second

// LatestStops is for a machine that will be terminated. It yields each departure that has yet to be stopped, with the latest time for the stop. That
// time leaves enough for the alloc's grace period, and for those of the allocs that leave after it.
func LatestStops(snap state.Snapshot, d *ebbv1.Drain) iter.Seq2[*ebbv1.Departure, time.Time] {
	return func(yield func(*ebbv1.Departure, time.Time) bool) {
		if d.TerminatesAt == nil {
			return
		}
		longest := map[Rank]time.Duration{}
		for _, a := range Remaining(snap, d) {
			if job := snap.Mirror.Job(a.JobId); !unordered(job) {
				longest[RankOf(job)] = max(longest[RankOf(job)], snap.Grace(a)+stopMargin)
			}
		}
		for _, departure := range d.Departures {
			if a := snap.Mirror.Alloc(departure.Alloc.Id); !state.Terminating(a) && !yield(departure, d.TerminatesAt.AsTime().Add(-timeToExit(snap, a, longest))) {
				return
			}
		}
	}
}

func timeToExit(snap state.Snapshot, a *ebbv1.Alloc, longest map[Rank]time.Duration) time.Duration {
	lead, own := snap.Grace(a)+stopMargin, RankOf(snap.Mirror.Job(a.JobId))
	for rank, takes := range longest {
		if own.before(rank) {
			lead += takes
		}
	}
	return lead
}

// Forced reports whether d may stop an alloc regardless of its budget.
func Forced(d *ebbv1.Drain, allocID string) bool {
	return d.ForcedAt != nil || (d.TerminatesAt != nil || len(d.Members) > 1) &&
		slices.ContainsFunc(d.Departures, func(departure *ebbv1.Departure) bool { return departure.Overdue && departure.Alloc.Id == allocID })
}

// ForcedAsAsked reports whether d is forced because a request has asked for that at once, and not because time has run out.
func ForcedAsAsked(d *ebbv1.Drain) bool {
	return d.ForcedAt != nil && d.TimeAllowed != nil && d.TimeAllowed.AsDuration() == 0
}
