package sim

import (
	"errors"
	"slices"

	"github.com/ebb/ebb/internal/driver"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// admit returns the error with which the cluster refuses an unforced stop of a, or nil.
// As on Kubernetes, a webhook sees the stop before the budget does.
func (s *scheduler) admit(a *alloc) error {
	if !a.job.Operated || a.state != ebbv1.AllocState_ALLOC_STATE_HEALTHY {
		return s.budgets.checkStop(a)
	}
	if !a.migrating {
		a.migrating = true
		s.start(s.place(a.job, a))
	}
	answer := "the operator is moving " + a.name
	return driver.Because(errors.New(answer), driver.ErrUnreachable, driver.LaterError{Answer: answer, ByWebhook: true, After: a.job.RetryAfter})
}

// wakeOperator has a job's operator, if it has one, look at the job after its delay.
func (s *scheduler) wakeOperator(j *job) {
	if j.Operated && slices.ContainsFunc(j.allocs, func(a *alloc) bool { return a.migrating }) {
		s.timers.after(j.OperatorDelay, func() { s.finishMigrations(j) })
	}
}

// finishMigrations stops each old copy whose new one is healthy, or is no longer wanted.
func (s *scheduler) finishMigrations(j *job) {
	for _, old := range j.allocs {
		ready := func(a *alloc) bool {
			return a.counts() && a.number == old.number && a.state == ebbv1.AllocState_ALLOC_STATE_HEALTHY
		}
		if old.migrating && (slices.ContainsFunc(j.allocs, ready) || j.unplaced == 0 && !j.hasCopy(old.number)) {
			s.stop(old, false, false)
		}
	}
}
