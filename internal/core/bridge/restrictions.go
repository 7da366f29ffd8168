package bridge

import (
	"errors"

	"github.com/ebb/ebb/internal/core/deployed"
	"github.com/ebb/ebb/internal/lease"
)

// Restrictions returns the stored pauses and limits, and whether the loop may record them in its cluster now.
// It may only while it holds the lease, and has found that the cluster is the one that the stored state belongs to.
func (l *Loop) Restrictions(now lease.Now) (_ deployed.Restrictions, mayRecord bool) {
	if l.core == nil || l.offered || !l.writer.Valid(now.Monotonic) {
		return deployed.Restrictions{}, false
	}
	problem := l.Readiness(now)
	return deployed.RestrictionsOf(l.stored), problem == nil || errors.Is(problem, ErrMissingPermission)
}
