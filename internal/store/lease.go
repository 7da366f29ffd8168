package store

import (
	"time"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// LeaseTime is how long a head stands unchanged before a standby takes over.
	LeaseTime = 2 * time.Second
	// RenewInterval is how often a leader writes its head, busy or not.
	RenewInterval = 500 * time.Millisecond
	// thawTime is how long a leader whose lease lapsed lets its inputs catch up before it acts again.
	thawTime = 500 * time.Millisecond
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
	clock    reckoning
}

// Begin is called before the stream is read, each time. It keeps only what it knows of the stream's clock.
func (s *Standby) Begin(now time.Time) { *s = Standby{Holder: s.Holder, askedAt: now, clock: s.clock} }

// Saw notes the latest head, which is nil for an empty stream.
func (s *Standby) Saw(sequence uint64, lease *ebbv1.Lease, now time.Time) {
	// The first head may be any age, and the second may have been long on its way. The third was made after both.
	if s.heads++; s.heads > 2 {
		s.clock.heard(lease, s.askedAt, now)
	} else {
		s.clock.heard(lease, time.Time{}, now)
	}
	s.sequence, s.lease, s.seenAt = sequence, lease, now
}

// CaughtUp reports whether it has read all that was stored.
func (s *Standby) CaughtUp() bool { return !s.seenAt.IsZero() }

// Due reports whether to take over at now.
func (s *Standby) Due(now time.Time) bool {
	holder := s.lease.GetHolder()
	return s.CaughtUp() && (holder == "" || holder == s.Holder || now.Sub(s.seenAt) >= LeaseTime)
}

// tenure is what a leader knows of its own lease.
type tenure struct {
	// renewedAt is when the last successful commit was sent: no standby saw it any earlier.
	renewedAt time.Time
	thawedAt  time.Time
}

func (t *tenure) renewed(sent, now time.Time) {
	if !t.renewedAt.IsZero() && now.Sub(t.renewedAt) >= LeaseTime {
		t.thawedAt = now.Add(thawTime)
	}
	t.renewedAt = sent
}

// Sure reports whether the leader may act at now: nobody else can have taken over,
// and it has not just woken from a freeze with old news in its buffers.
func (t *tenure) Sure(now time.Time) bool {
	return now.Sub(t.renewedAt) < LeaseTime && !now.Before(t.thawedAt)
}

// RenewalDue reports whether it is time to write the head again.
func (t *tenure) RenewalDue(now time.Time) bool { return now.Sub(t.renewedAt) >= RenewInterval }
