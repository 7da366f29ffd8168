package rules

import (
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// PausesOf returns the pauses that hold d. With a nil drain it returns the pauses of all drains.
func PausesOf(snap state.Snapshot, d *ebbv1.Drain) []*ebbv1.Pause {
	// No pause keeps a machine from being terminated.
	if d.GetTerminatesAt() != nil {
		return nil
	}
	pauses := state.Pauses(snap.State.Fleet)
	// A machine that is shutting down does not wait for someone else's request.
	if ShuttingDown(d) && !d.OnlyShuttingDown {
		return pauses
	}
	return append(pauses, RequestPauses(snap, d)...)
}

// RequestPauses returns the pauses of d's requests.
func RequestPauses(snap state.Snapshot, d *ebbv1.Drain) (pauses []*ebbv1.Pause) {
	for _, r := range d.GetRequests() {
		pauses = append(pauses, state.Pauses(snap.State.Schedule(state.ScheduleOf(r.Id)))...)
	}
	return pauses
}

// IsPaused reports whether a pause holds d.
func IsPaused(snap state.Snapshot, d *ebbv1.Drain) bool { return len(PausesOf(snap, d)) > 0 }

// SyncClocks stops or restarts the deadlines of a started drain, to match the current pauses. It reports whether it changed any.
// While a drain goes on for a shutdown, the deadlines of its other requests still stand still.
func SyncClocks(snap state.Snapshot, d *ebbv1.Drain) (changed bool) {
	now := timestamppb.New(snap.Now)
	for i, m := range d.Members {
		paused := IsPaused(snap, d) || ShuttingDown(d) && IsPaused(snap, &ebbv1.Drain{Requests: d.Requests[i : i+1], TerminatesAt: m.Request.TerminatesAt})
		if paused == (m.PausedAt != nil) {
			continue
		}
		if changed = true; paused {
			m.PausedAt = now
			continue
		}
		if m.Deadline != nil && m.Request.TerminatesAt == nil && (m.ForcedAt == nil || m.Deadline.AsTime().After(m.PausedAt.AsTime())) {
			m.Deadline = timestamppb.New(snap.Now.Add(timeLeft(snap, m)))
		}
		if m.PausedAt = nil; m.ForcedAt != nil {
			m.ForcedAt = now
		}
	}
	if changed {
		Combine(snap, d)
	}
	return changed
}
