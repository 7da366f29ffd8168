// Package lease is the leader election and the fence, without I/O. A stream's head record is both: each batch names the head that it replaces.
package lease

import (
	"errors"
	"slices"
	"time"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// Duration is how long a head stands unchanged before a standby takes over.
	Duration = 2 * time.Second
	// RenewInterval is how often a leader writes its head, busy or not.
	RenewInterval = 500 * time.Millisecond
	// catchUpTime is how long a leader whose lease lapsed lets its inputs catch up before it acts again.
	catchUpTime = 500 * time.Millisecond
	// restTime is the least time from a commit's acknowledgement to a renewal. A leader reads no input during a commit,
	// so on a link whose round trip takes RenewInterval it would otherwise do nothing but renew.
	restTime = 100 * time.Millisecond
)

// Standby watches a stream's head to learn when it may take over. It measures time by its own monotonic clock. A mistake is safe, because the
// takeover is a compare-and-set.
type Standby struct {
	// Holder is a name that is unique to this start of this process.
	Holder string

	// askedAt is when the standby began to read the stream, and heads is how many heads it has seen since.
	askedAt  time.Time
	heads    int
	sequence uint64
	lease    *ebbv1.Lease
	seenAt   time.Time
	clock    skewEstimator
}

// Begin resets the standby before each reading of the stream. It keeps only the estimate of the stream's clock.
func (s *Standby) Begin(now time.Time) { *s = Standby{Holder: s.Holder, askedAt: now, clock: s.clock} }

// Saw notes the latest head, which is nil for an empty stream.
func (s *Standby) Saw(sequence uint64, lease *ebbv1.Lease, now time.Time) {
	// The first head may be of any age, and the second may have been delayed. The third was certainly written after the reading began.
	if s.heads++; s.heads > 2 {
		s.clock.observe(lease, s.askedAt, now)
	} else {
		s.clock.observe(lease, time.Time{}, now)
	}
	s.sequence, s.lease, s.seenAt = sequence, lease, now
}

// CaughtUp reports whether the standby has read all that was stored.
func (s *Standby) CaughtUp() bool { return !s.seenAt.IsZero() }

// Due reports whether to take over at now.
func (s *Standby) Due(now time.Time) bool {
	holder := s.lease.GetHolder()
	return s.CaughtUp() && (holder == "" || holder == s.Holder || now.Sub(s.seenAt) >= Duration)
}

// validity is what a leader knows of its own lease.
type validity struct {
	// renewedAt is when the last successful commit was sent. No standby can have seen that commit earlier.
	renewedAt time.Time
	// storedAt is when that commit was acknowledged.
	storedAt   time.Time
	caughtUpAt time.Time
}

func (t *validity) renewed(sent, now time.Time) {
	if !t.renewedAt.IsZero() && now.Sub(t.renewedAt) >= Duration {
		t.caughtUpAt = now.Add(catchUpTime)
	}
	t.renewedAt, t.storedAt = sent, now
}

// Valid reports whether the leader may act at now: no standby can have taken over, and the leader has not just resumed from a freeze with outdated
// input in its buffers.
func (t *validity) Valid(now time.Time) bool {
	return now.Sub(t.renewedAt) < Duration && !now.Before(t.caughtUpAt)
}

// RenewalDue reports whether it is time to write the head again.
func (t *validity) RenewalDue(now time.Time) bool { return !now.Before(t.RenewAt()) }

// RenewAt returns when that will be.
func (t *validity) RenewAt() time.Time {
	return slices.MaxFunc([]time.Time{t.renewedAt.Add(RenewInterval), t.storedAt.Add(restTime)}, time.Time.Compare)
}

// ErrDeposed means that another process has written the head, and so the commit stored nothing.
var ErrDeposed = errors.New("another process has taken over")

// Format is the version of what this release stores.
const Format = 2

// vacant is the holder of a lease that is on offer. A process's own name has a "/" in it.
const vacant = "vacant"

// Offer makes the next batches invite a standby to take over, or with false ends the invitation. A leader that cannot work uses it, and keeps
// writing heads that say why. That leader must not act again until a batch without the offer has been stored.
func (w *Writer) Offer(s *Standby, offer bool) {
	if w.holder = s.Holder; offer {
		w.holder = vacant
	}
}

// Offered reports whether the leader invites a standby to take over before the lease has lapsed.
func (s *Standby) Offered() bool { return s.lease.GetHolder() == vacant }

// Now is one instant by a process's two clocks.
type Now struct {
	// Monotonic measures leases and intervals. Wall is the time of day that decisions go by.
	Monotonic, Wall time.Time
}
