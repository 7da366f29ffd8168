// Package lease is the leader election and the fence, without I/O. A stream's head record is both: each batch names the head that it replaces.
package lease

import (
	"errors"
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
)

// Standby watches a stream's head for its turn. It measures by its own monotonic
// clock, and being wrong is safe: the takeover is a compare-and-set.
type Standby struct {
	// Holder names this start of this process.
	Holder string

	// askedAt is when it began to read, and heads how many it has seen since.
	askedAt  time.Time
	heads    int
	sequence uint64
	lease    *ebbv1.Lease
	seenAt   time.Time
	clock    skewEstimator
}

// Begin is called before the stream is read, each time. It keeps only what it knows of the stream's clock.
func (s *Standby) Begin(now time.Time) { *s = Standby{Holder: s.Holder, askedAt: now, clock: s.clock} }

// Saw notes the latest head, which is nil for an empty stream.
func (s *Standby) Saw(sequence uint64, lease *ebbv1.Lease, now time.Time) {
	// The first head may be any age, and the second may have been long on its way. The third was made after both.
	if s.heads++; s.heads > 2 {
		s.clock.observe(lease, s.askedAt, now)
	} else {
		s.clock.observe(lease, time.Time{}, now)
	}
	s.sequence, s.lease, s.seenAt = sequence, lease, now
}

// CaughtUp reports whether it has read all that was stored.
func (s *Standby) CaughtUp() bool { return !s.seenAt.IsZero() }

// Due reports whether to take over at now.
func (s *Standby) Due(now time.Time) bool {
	holder := s.lease.GetHolder()
	return s.CaughtUp() && (holder == "" || holder == s.Holder || now.Sub(s.seenAt) >= Duration)
}

// validity is what a leader knows of its own lease.
type validity struct {
	// renewedAt is when the last successful commit was sent: no standby saw it any earlier.
	renewedAt  time.Time
	caughtUpAt time.Time
}

func (t *validity) renewed(sent, now time.Time) {
	if !t.renewedAt.IsZero() && now.Sub(t.renewedAt) >= Duration {
		t.caughtUpAt = now.Add(catchUpTime)
	}
	t.renewedAt = sent
}

// Valid reports whether the leader may act at now: nobody else can have taken over,
// and it has not just woken from a freeze with old news in its buffers.
func (t *validity) Valid(now time.Time) bool {
	return now.Sub(t.renewedAt) < Duration && !now.Before(t.caughtUpAt)
}

// RenewalDue reports whether it is time to write the head again.
func (t *validity) RenewalDue(now time.Time) bool { return now.Sub(t.renewedAt) >= RenewInterval }

// ErrDeposed means that another process has written the head, and so the commit stored nothing.
var ErrDeposed = errors.New("another process has taken over")

// Format is the version of what this release stores.
const Format = 1

// vacant is the holder of a lease that is on offer. A process's own name has a "/" in it.
const vacant = "vacant"

// Offer has the next batches invite a standby to take over, or with false stop doing so. It is for a leader that cannot
// work, and goes on writing heads to say why. It must not act until a batch without the offer has been stored.
func (w *Writer) Offer(s *Standby, offer bool) {
	if w.holder = s.Holder; offer {
		w.holder = vacant
	}
}

// Offered reports whether the leader invites a standby that can do better to take over, though its lease is not due.
func (s *Standby) Offered() bool { return s.lease.GetHolder() == vacant }

// Now is one instant by a process's two clocks.
type Now struct {
	// Monotonic measures leases and intervals. Wall is the time of day that decisions go by.
	Monotonic, Wall time.Time
}
