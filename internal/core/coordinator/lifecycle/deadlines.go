package lifecycle

import (
	"fmt"
	"time"

	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// SyncPause stops or restarts a drain's deadlines, to match the current pauses.
func (ds *Drains) SyncPause(d *ebbv1.Drain) {
	if state.Started(d) && rules.SyncClocks(ds.Snapshot, d) {
		ds.SaveProgress(d)
	}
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
		ds.force(d, readAt)
		ds.failOverdue(d, readAt)
		ds.Checkpoint()
	}
}

// force begins to force for the requests whose forcing deadlines had passed at the given time. It also forces the allocs that would otherwise not
// have exited when their machine is terminated.
func (ds *Drains) force(d *ebbv1.Drain, at time.Time) {
	changed := false
	for i, v := range rules.Views(ds.Snapshot, d) {
		if v.OnDeadline == ebbv1.OnDeadline_ON_DEADLINE_FORCE && rules.AtDeadline(ds.Snapshot, v, at) {
			d.Members[i].ForcedAt, d.DeadlineReached, changed = ds.Stamp(), d.DeadlineReached || len(rules.Remaining(ds.Snapshot, v)) > 0, true
		}
	}
	for departure, latest := range rules.LatestStops(ds.Snapshot, d) {
		if !departure.Overdue && !ds.Now.Before(latest) {
			departure.Overdue, d.DeadlineReached, changed = true, true, true
		}
	}
	if changed {
		rules.Combine(ds.Snapshot, d)
		ds.noteOverrides(d)
		ds.SaveProgress(d)
	}
}

// failOverdue ends the requests whose failing deadlines had passed at the given time.
func (ds *Drains) failOverdue(d *ebbv1.Drain, at time.Time) {
	ds.endRequests(d, func(v *ebbv1.Drain) (ebbv1.EndReason, string) {
		if !failsAtDeadline(ds.Snapshot, v, at) {
			return goesOn, ""
		}
		before := ds.Snapshot
		before.Now = v.Deadline.AsTime().Add(-time.Nanosecond)
		left := words.Count(len(rules.Remaining(ds.Snapshot, v)), ds.AllocWord())
		return ebbv1.EndReason_END_REASON_DEADLINE, fmt.Sprintf("the deadline passed with %s left; %s", left, explain.AtDeadline(explain.Blockers(before, v)))
	})
}

func failsAtDeadline(snap state.Snapshot, v *ebbv1.Drain, at time.Time) bool {
	return v.OnDeadline == ebbv1.OnDeadline_ON_DEADLINE_FAIL && rules.AtDeadline(snap, v, at)
}
