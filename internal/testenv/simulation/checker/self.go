package checker

import (
	"github.com/ebb/ebb/internal/driver/sim"
)

// judgeOwnJobs holds an unforced stop of one of ebb's own copies to waiting until the last such move is over:
// the copy has exited, and its job is whole again or has no replacement starting on a node in service.
func (c *Checker) judgeOwnJobs(call Call) {
	c.Tally["stop of ebb's own copy"]++
	over := func(m moment) bool {
		own := func(a sim.Change) bool {
			return a.Alloc != call.AllocID && m.jobs[a.Job].PartOfEbb && m.jobs[a.Job].purgedAt.IsZero()
		}
		replacing := func(a sim.Change) bool {
			j, s := m.jobs[a.Job], c.stops[a.Replaces]
			rest := m.count(func(other sim.Change) bool {
				return other.Job == a.Job && other.State != stopping && (other.State == healthy || c.mayBeBad(m, other) || c.drained(other.Node))
			})
			return own(a) && s != nil && s.landed && !c.drained(a.Node) && rest < j.Count
		}
		return c.census(m, own).leaving+c.census(m, replacing).starting == 0
	}
	if !c.sometime(call.KnownAt, c.now(), over) {
		c.Fail(2, "ebb's own copy %.8s was sent a stop while another was being moved", call.AllocID)
	}
}

func (c *Checker) drained(nodeName string) bool { return len(c.lateDrains(nodeName)) > 0 }

// ownJobIsShort reports whether one of ebb's own jobs lacks a healthy copy, or has one that is stopping.
func (m moment) ownJobIsShort() bool {
	for name, j := range m.jobs {
		stops := m.count(func(a sim.Change) bool { return a.Job == name && a.State == stopping })
		if j.PartOfEbb && (m.healthy(name) < j.Count || stops > 0) {
			return true
		}
	}
	return false
}
