package lease

import (
	"time"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// ClockTolerance is how far a clock may be set, or differ from the last leader's, with nothing done about it.
const ClockTolerance = 2 * time.Second

// skewEstimator follows the clock that a stream's times go by, on this process's monotonic one. By it a new leader
// tells time that has passed from a clock that has jumped, or that differs from its predecessor's.
// It deals in steady time: the stream's, less all its shifts.
type skewEstimator struct {
	// least and most bound the steady time that it was at the local time anchor. Each is zero until it is known.
	anchor, least, most time.Time
}

// observe takes in a head that was written between two local times. The first may be zero.
func (r *skewEstimator) observe(lease *ebbv1.Lease, after, by time.Time) {
	if lease.GetWrittenAt() == nil {
		return
	}
	if r.anchor.IsZero() {
		r.anchor = by
	}
	steady := lease.WrittenAt.AsTime().Add(-lease.ClockShift.AsDuration())
	least, most := steady.Add(r.anchor.Sub(by)), time.Time{}
	if !after.IsZero() {
		most = steady.Add(r.anchor.Sub(after))
	}
	// A leader that started with nothing to go by has taken its own clock for the stream's.
	if !r.most.IsZero() && least.After(r.most) || !most.IsZero() && most.Before(r.least) {
		r.least, r.most = least, most
	}
	if least.After(r.least) {
		r.least = least
	}
	if r.most.IsZero() || !most.IsZero() && most.Before(r.most) {
		r.most = most
	}
}

// skew is how far a wall clock is ahead of the stream's at the local time now, or 0 if it need not be.
// With no upper bound, any lead may be time during which nobody led.
func (r *skewEstimator) skew(lease *ebbv1.Lease, now, wall time.Time) time.Duration {
	if r.least.IsZero() || lease.GetWrittenAt() == nil {
		return 0
	}
	own := wall.Add(r.anchor.Sub(now) - lease.ClockShift.AsDuration())
	if r.least.Sub(own) > ClockTolerance || !r.most.IsZero() && own.Sub(r.most) > ClockTolerance {
		return own.Sub(r.least)
	}
	return 0
}
