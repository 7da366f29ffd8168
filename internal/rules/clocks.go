package rules

import (
	"cmp"
	"math"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// never is the time left for a request that has no deadline.
const never = time.Duration(math.MaxInt64)

// timeLeft returns how long a request has until its deadline. That time stands still before the drain starts, and while the request is paused.
func timeLeft(snap state.Snapshot, m *ebbv1.Member) time.Duration {
	switch deadline := cmp.Or(m.Deadline, m.Request.TerminatesAt); {
	case deadline != nil && m.PausedAt != nil:
		return deadline.AsTime().Sub(m.PausedAt.AsTime())
	case deadline != nil:
		return deadline.AsTime().Sub(snap.Now)
	case m.TimeAllowed != nil:
		return m.TimeAllowed.AsDuration()
	default:
		return never
	}
}

// allowing returns the time_allowed that leaves this much time. It is never 0, which would mean to skip the queue.
func allowing(left time.Duration) *durationpb.Duration {
	if left == never {
		return nil
	}
	return durationpb.New(max(left, 1))
}

// StartClocks sets the deadlines of a drain that starts now.
func StartClocks(snap state.Snapshot, d *ebbv1.Drain) {
	for _, m := range d.Members {
		startClock(snap, m)
	}
	Combine(snap, d)
}

func startClock(snap state.Snapshot, m *ebbv1.Member) {
	if m.Deadline = m.Request.TerminatesAt; m.Deadline == nil && m.TimeAllowed != nil {
		m.Deadline = timestamppb.New(snap.Now.Add(m.TimeAllowed.AsDuration()))
	}
}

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

// FirstForcing returns when a request of a started drain first forces some of its work, or nil if none does or all that do are paused.
func FirstForcing(snap state.Snapshot, d *ebbv1.Drain) (first *timestamppb.Timestamp) {
	consider := func(at time.Time) {
		if first == nil || at.Before(first.AsTime()) {
			first = timestamppb.New(at)
		}
	}
	for _, m := range inEffect(d) {
		if forces(m) && m.Deadline != nil && m.PausedAt == nil {
			consider(m.Deadline.AsTime())
		}
	}
	for _, latest := range LatestStops(snap, d) {
		consider(latest)
	}
	return first
}
