package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/ebb/ebb/internal/lease"
	"github.com/ebb/ebb/internal/service/health"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/store/streams"
)

// readiness is kept from one session to the next.
type readiness struct {
	responder *streams.UnreadyResponder
	warning   atomic.Pointer[error]

	mu     sync.Mutex
	causes causes
	// changed, unless nil, is closed when another problem is announced.
	changed chan struct{}
	// problem is the last problem that was announced, and ending is the error that ended the last session.
	problem, ending string
	// stuck is set while sessions keep ending with the same error. Their catching up is then not reported, since it would hide that error.
	stuck bool
}

// causes has all that can make a service unready.
type causes struct {
	slowLink, silentLink, noQuorum, slowCommits error
	// reported is what the service's own work last reported.
	reported error
	// bridgeLink is why the bridge is not ready, if its link is too slow.
	bridgeLink string
}

// first returns the cause to announce. A problem of a link comes first, because it makes other processes look dead.
func (c causes) first() error {
	if c.bridgeLink != "" && c.blamesBridge() {
		c.reported = fmt.Errorf("%w: %s", state.ErrStale, c.bridgeLink)
	}
	return cmp.Or(c.slowLink, c.silentLink, c.noQuorum, c.slowCommits, c.reported)
}

func (c causes) blamesBridge() bool {
	return errors.Is(c.reported, state.ErrStale) && state.BlamesBridge(c.reported.Error())
}

func (r *readiness) blamesBridge() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.causes.blamesBridge()
}

func (r *readiness) slowLink() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.causes.slowLink
}

// await returns the causes when they meet a condition, or when ctx ends. It looks again whenever another problem is announced.
func (r *readiness) await(ctx context.Context, met func(causes) bool) causes {
	for {
		r.mu.Lock()
		if r.changed == nil {
			r.changed = make(chan struct{})
		}
		c, changed := r.causes, r.changed
		r.mu.Unlock()
		if met(c) {
			return c
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return c
		}
	}
}

// ended reports what has ended a session.
func (s *Session) ended(err error) {
	s.Report(err)
	s.setCauses(func(c *causes) {
		ending := fmt.Sprint(c.reported)
		s.stuck = ending == s.ending && s.NATS.IsConnected() && !errors.Is(err, lease.ErrDeposed)
		s.ending, c.slowCommits = ending, nil
	})
}

// SetWarning sets a problem that makes the service unready but does not stop its work. nil clears it. It takes effect at the next Report, and may be
// called from any goroutine.
func (s *Session) SetWarning(err error) { s.warning.Store(&err) }

// Report says whether the service is ready, and logs it when that changes.
func (s *Session) Report(err error) {
	s.setCauses(func(c *causes) {
		if s.stuck = s.stuck && errors.Is(err, state.ErrCatchingUp); s.stuck {
			return
		}
		if warning := s.warning.Load(); warning != nil && *warning != nil && (err == nil || errors.Is(err, state.ErrStale)) {
			err = *warning
		}
		c.reported = err
	})
}

// setCauses calls change with the lock held, and announces the service's readiness if that has changed.
func (s *Session) setCauses(change func(*causes)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.causes)
	err, problem := s.causes.first(), ""
	if err != nil {
		problem = err.Error()
	}
	if problem == s.problem {
		return
	}
	if s.problem = problem; s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
	catchingUp := errors.Is(err, state.ErrCatchingUp) || errors.Is(err, health.ErrStarting)
	switch {
	case err == nil:
		s.Log.Info().Msg("ready")
	case catchingUp:
		s.Log.Debug().Msg("catching up")
	default:
		s.Log.Warn().Err(err).Msg("not ready; still trying")
	}
	// The bridge reports a stale mirror itself, and status already shows it.
	if catchingUp || errors.Is(err, state.ErrStale) {
		s.responder.Set(nil)
	} else {
		s.responder.Set(err)
	}
	if s.Ready != nil {
		s.Ready(err)
	}
}
