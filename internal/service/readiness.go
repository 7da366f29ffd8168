package service

import (
	"errors"
	"sync/atomic"

	"github.com/ebb/ebb/internal/lease"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/store/streams"
)

// readiness is kept from one session to the next.
type readiness struct {
	responder *streams.UnreadyResponder
	// problem is the last problem that was reported, and ending is the error that ended the last session.
	problem, ending string
	// stuck is set while sessions keep ending with the same error. Their catching up is then not reported, since it would hide that error.
	stuck   bool
	warning atomic.Pointer[error]
}

// ended reports what has ended a session.
func (s *Session) ended(err error) {
	s.Report(err)
	s.stuck = s.problem == s.ending && s.NATS.IsConnected() && !errors.Is(err, lease.ErrDeposed)
	s.ending = s.problem
}

// SetWarning sets a problem that makes the service unready but does not stop its work. nil clears it. It takes effect at the next Report, and may be
// called from any goroutine.
func (s *Session) SetWarning(err error) { s.warning.Store(&err) }

// Report says whether the service is ready, and logs it when that changes.
func (s *Session) Report(err error) {
	catchingUp := errors.Is(err, state.ErrCatchingUp)
	if s.stuck = s.stuck && catchingUp; s.stuck {
		return
	}
	if warning := s.warning.Load(); warning != nil && *warning != nil && (err == nil || errors.Is(err, state.ErrStale)) {
		err = *warning
	}
	problem := ""
	if err != nil {
		problem = err.Error()
	}
	if problem == s.problem {
		return
	}
	s.problem = problem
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
