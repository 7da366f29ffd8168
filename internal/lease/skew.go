package lease

import (
	"time"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// ClockTolerance is how far a clock may jump, or differ from the last leader's, before ebb corrects the stored times.
const ClockTolerance = 2 * time.Second

// skewEstimator tracks the clock that a stream's times are written by, against this process's monotonic clock. A new leader uses it to tell elapsed
// time from a clock that has jumped or that differs from the last leader's. It works in steady time, which is the stream's time minus all shifts so
// far.
type skewEstimator struct {
	// least and most are the bounds of the steady time at the monotonic time anchor. Each is zero until it is known.
	anchor, least, most time.Time
}

// observe takes in a head that was written between two monotonic times. The first time is zero if it is unknown.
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
	// The bounds contradict the head if a leader started with no estimate and used its own clock. The estimate then starts again.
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

// skew returns how far a wall clock is ahead of the stream's clock, or 0 if the two may agree. Without an upper bound, a clock that is ahead may
// only mean that nobody led for a while.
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
