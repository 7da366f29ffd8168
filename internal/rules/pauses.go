package rules

import (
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
