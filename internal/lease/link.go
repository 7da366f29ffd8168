package lease

import (
	"slices"
	"time"
)

// MaxRoundTrip is the slowest link to NATS on which a leader can keep its lease. The lease runs from the sending of one commit until
// the next is acknowledged, which is two round trips. The rest of Duration is for decisions.
const MaxRoundTrip = 700 * time.Millisecond

// linkSamples is how many measurements in a row change the verdict on a link. Fewer may only show that a process was busy.
const linkSamples = 3

// Link judges a link to NATS by its latest round trips. The zero Link is fast enough.
type Link struct {
	samples []time.Duration
	slow    time.Duration
}

// Measured takes in the time of one round trip.
func (l *Link) Measured(roundTrip time.Duration) {
	l.samples = append(l.samples[max(len(l.samples)+1-linkSamples, 0):], roundTrip)
	switch least := slices.Min(l.samples); {
	case slices.Max(l.samples) <= MaxRoundTrip:
		l.slow = 0
	// The figure is kept while it is about right, because each new one is logged.
	case len(l.samples) == linkSamples && least > MaxRoundTrip && (least-l.slow).Abs() > l.slow/4:
		l.slow = least
	}
}

// Fast reports whether all the latest round trips were far from too slow.
func (l *Link) Fast() bool {
	return len(l.samples) == linkSamples && slices.Max(l.samples) < MaxRoundTrip/4
}

// TooSlow returns the time of a round trip if the link is too slow for a lease, and otherwise 0.
func (l *Link) TooSlow() time.Duration { return l.slow }

// Renewals notices a leader whose lease lapses before each renewal, so that it can never act. The zero value has seen no commit.
type Renewals struct {
	sentAt time.Time
	lapses int
}

// Stored takes in a commit that was sent at sent and acknowledged at now. It reports whether the lease keeps lapsing.
func (r *Renewals) Stored(sent, now time.Time) (lapsing bool) {
	if r.lapses++; r.sentAt.IsZero() || now.Sub(r.sentAt) < Duration {
		r.lapses = 0
	}
	r.sentAt = sent
	return r.lapses >= linkSamples
}
