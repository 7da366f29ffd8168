package service

import (
	"errors"
	"sync/atomic"

	"github.com/ebb/ebb/internal/state"

	"github.com/ebb/ebb/internal/lease"
	"github.com/ebb/ebb/internal/store/streams"
)

// readiness outlives a session.
type readiness struct {
	complaint *streams.UnreadyResponder
	// problem is the last one reported, and ending what ended the last session.
	problem, ending string
	// stuck is set while sessions keep ending in the same way. That each starts by catching up is then no news.
	stuck  bool
	caveat atomic.Pointer[error]
}

// ended reports what has ended a session.
func (s *Session) ended(err error) {
	s.Report(err)
	s.stuck = s.problem == s.ending && s.NATS.IsConnected() && !errors.Is(err, lease.ErrDeposed)
	s.ending = s.problem
}

// Caveat sets a problem that keeps the service from being ready, though not from working, or with nil
// clears it. It counts from the next Report, and unlike that may be called from any goroutine.
func (s *Session) Caveat(err error) { s.caveat.Store(&err) }

// Report says whether the service is ready, and logs it when that changes.
func (s *Session) Report(err error) {
	catchingUp := errors.Is(err, state.ErrCatchingUp)
	if s.stuck = s.stuck && catchingUp; s.stuck {
		return
	}
	if caveat := s.caveat.Load(); caveat != nil && *caveat != nil && (err == nil || errors.Is(err, state.ErrStale)) {
		err = *caveat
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
	// A stale mirror is the bridge's trouble, and status has it already.
	if catchingUp || errors.Is(err, state.ErrStale) {
		s.complaint.Set(nil)
	} else {
		s.complaint.Set(err)
	}
	if s.Ready != nil {
		s.Ready(err)
	}
}

// ErrCatchingUp is state.ErrCatchingUp.
var ErrCatchingUp = state.ErrCatchingUp
