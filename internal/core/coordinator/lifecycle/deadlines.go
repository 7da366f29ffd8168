package lifecycle

import (
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// forceMoves marks as forced the moves that were in flight at d's deadline. They were granted within the budget, but the bridge no longer checks
// that.
func (ds *Drains) forceMoves(d *ebbv1.Drain) {
	for _, departure := range d.Departures {
		if ds.State.InFlight(departure.Alloc.Id) && rules.Forced(d, departure.Alloc.Id) && departure.Alloc.Class != ebbv1.Class_CLASS_SYSTEM {
			departure.Forced = true
		}
	}
}

// SyncPause stops or restarts a drain's deadline, to match the current pauses.
func (ds *Drains) SyncPause(d *ebbv1.Drain) {
	paused := rules.PauseOf(ds.Snapshot, d) != nil
	switch {
	case !state.Started(d) || paused == (d.PausedAt != nil):
		return
	case paused:
		d.PausedAt = ds.Stamp()
	default:
		// A forced drain may have been given a new deadline, which bounds its wait for replacements.
		if d.Deadline != nil && (d.ForcedAt == nil || d.Deadline.AsTime().After(d.PausedAt.AsTime())) {
			d.Deadline = timestamppb.New(d.Deadline.AsTime().Add(ds.Now.Sub(d.PausedAt.AsTime())))
			rules.CapDeadline(d)
		}
		if d.ForcedAt != nil {
			d.ForcedAt = ds.Stamp()
		}
		d.PausedAt = nil
	}
	ds.SaveProgress(d)
}

// Due acts on the nodes that the deadline service has announced, in a message that was read at readAt.
func (ds *Drains) Due(m *ebbv1.NodesDue, readAt time.Time) {
	for _, nodeID := range m.NodeIds {
		d := ds.State.Drain(nodeID)
		// A message that was read before the due time has not waited for the cancels that were stored since, so it does not count.
		if !state.Started(d) || !ds.Reached(d.DueAt) || readAt.Before(d.DueAt.AsTime()) {
			continue
		}
		ds.dirty[nodeID] = true
		if ds.atDeadline(d) {
			ds.deadlineReached(d)
		} else {
			ds.forceOverdue(d)
		}
		ds.Checkpoint()
	}
}

// forceOverdue forces the allocs that would otherwise not have exited when their machine is terminated.
func (ds *Drains) forceOverdue(d *ebbv1.Drain) {
	for departure, at := range rules.LatestStops(ds.Snapshot, d) {
		if !departure.Overdue && !ds.Now.Before(at) {
			departure.Overdue, d.DeadlineReached = true, true
			ds.forceMoves(d)
			ds.SaveProgress(d)
		}
	}
}

func (ds *Drains) atDeadline(d *ebbv1.Drain) bool {
	return ds.Reached(d.DueAt) && d.ForcedAt == nil && d.Phase != ebbv1.Phase_PHASE_SETTLING && ds.Reached(d.Deadline)
}

func (ds *Drains) deadlineReached(d *ebbv1.Drain) {
	remaining := len(rules.Remaining(ds.Snapshot, d))
	if d.OnDeadline == ebbv1.OnDeadline_ON_DEADLINE_FORCE {
		d.ForcedAt, d.DeadlineReached = ds.Stamp(), d.DeadlineReached || remaining > 0
		ds.forceMoves(d)
		ds.SaveProgress(d)
		return
	}
	before := ds.Snapshot
	before.Now = d.Deadline.AsTime().Add(-time.Nanosecond)
	d.DeadlineReached = true
	ds.End(d, ebbv1.EndReason_END_REASON_DEADLINE,
		fmt.Sprintf("the deadline passed with %s left; %s", words.Count(remaining, "alloc"), explain.Blockers(before, d)[0].Message))
}
