package bridge

import (
	"time"

	"github.com/ebb/ebb/internal/state"
)

const (
	// reprobeDelay is the wait after a probe that failed. Each probe lists a whole cluster, which may be someone else's.
	reprobeDelay = 5 * time.Second
	// probeValidity is how long after a probe has passed the standby may accept an offer of the lease.
	probeValidity = 2 * time.Second
)

// probe is how a standby finds out whether it could lead: it reads its cluster once, and compares that with the mirror.
// It probes at its start, so that a wrong address or token shows before it matters, and again when the lease is on offer.
type probe struct {
	running bool
	err     error
	endedAt time.Time
}

func (p *probe) due(now time.Time, offered bool) bool {
	switch {
	case p.running:
		return false
	case p.err != nil:
		return now.Sub(p.endedAt) >= reprobeDelay
	default:
		return p.endedAt.IsZero() || offered && !p.justPassed(now)
	}
}

func (p *probe) justPassed(now time.Time) bool {
	return p.err == nil && now.Sub(p.endedAt) < probeValidity
}

func (p *probe) readiness() error {
	if p.endedAt.IsZero() {
		return state.ErrCatchingUp
	}
	return p.err
}
