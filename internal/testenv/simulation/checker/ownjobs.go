package checker

import (
	"github.com/ebb/ebb/internal/driver/sim"
)

// judgeOwnJobs checks that ebb moves its own copies one at a time. The previous copy must have exited, and its job must be complete
// again or have no replacement starting on a node in service.
func (c *callJudge) judgeOwnJobs(call Call) {
	c.Tally["stop of ebb's own copy"]++
	draining := func(a sim.Change) bool { return len(c.requests.recentDrains(a.Node)) > 0 }
	over := func(m moment) bool {
		own := func(a sim.Change) bool {
			return a.Alloc != call.AllocID && m.jobs[a.Job].PartOfEbb && m.jobs[a.Job].purgedAt.IsZero()
		}
		replacing := func(a sim.Change) bool {
			j, s := m.jobs[a.Job], c.calls.stops[a.Replaces]
			rest := m.count(func(other sim.Change) bool {
				return other.Job == a.Job && other.State != stopping && (other.State == healthy || c.history.mayBeBad(m, other) || draining(other))
			})
			return own(a) && s != nil && s.landed && !draining(a) && rest < j.Count
		}
		return c.calls.countCopies(m, own).stopped+c.calls.countCopies(m, replacing).starting == 0
	}
	if !c.history.since(call.KnownAt, over) {
		c.Fail(2, "ebb's own copy %.8s was sent a stop while another was being moved", call.AllocID)
	}
}

// ownJobIsShort reports whether one of ebb's own jobs lacks a healthy copy, or has one that is terminating.
func (m moment) ownJobIsShort() bool {
	for name, j := range m.jobs {
		stops := m.count(func(a sim.Change) bool { return a.Job == name && a.State == stopping })
		if j.PartOfEbb && (m.healthy(name) < j.Count || stops > 0) {
			return true
		}
	}
	return false
}
