package checker

import (
	"slices"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// These rules go by what a copy really does, and not by what the cluster says of it.

// judgeServing holds the stop of a copy that serves to leaving enough that serve. Nobody outside a copy can tell one
// that serves under an old verdict from one that runs and fails, so for the stop of the first kind both count.
func (c *Checker) judgeServing(call Call) {
	spared := func(m moment) bool {
		target, live := m.alloc(call.AllocID)
		if !live || !target.Serving || target.State == healthy {
			return live
		}
		c.Tally["stop of a misjudged copy"]++
		j := m.jobs[target.Job]
		floor, counted := j.Count-j.MaxParallel, func(a sim.Change) bool { return a.Job == target.Job }
		if b, budgeted := m.budgetOf(target); budgeted {
			floor, counted = b.count-b.slots(), b.selects
		}
		return m.count(func(a sim.Change) bool {
			return a.Alloc != target.Alloc && counted(a) && a.Running && !c.mayHaveStopped(a)
		}) >= floor
	}
	if !c.sometime(call.KnownAt, c.now(), spared) {
		c.Fail(1, "%.8s serves although it was judged bad, and too few others run to spare it", call.AllocID)
	}
}

func (c *Checker) mayHaveStopped(a sim.Change) bool {
	s := c.stops[a.Alloc]
	return s != nil && (s.landed || c.now().Sub(s.triedAt) < doubt)
}

// judgePreemption holds ebb to stopping nothing whose replacement takes another copy's place. A stop that
// did not ask for room, or asked apart from the stop, is excused if it could not have known.
func (c *Checker) judgePreemption(victim sim.Change) {
	c.Tally["preemption"]++
	call := c.landing
	target, live := c.present().alloc(call.AllocID)
	if call.Kind != Stop || !live || !target.At.Equal(victim.At) || target.State != stopping || call.Forced {
		return
	}
	waived := slices.ContainsFunc(c.ordered, func(d *drain) bool {
		return d.node == target.Node && c.mayHave(d, (*ebbv1.DrainRequest).GetNoRoomCheck)
	})
	surplus := func(m moment) bool { return m.healthy(target.Job) >= m.jobs[target.Job].Count }
	if !waived && !c.sometime(call.KnownAt, c.now(), surplus) {
		c.Fail(1, "the replacement of %s displaced %s", target.Job, victim.Job)
	}
}

// judgeSecondRun holds an uncordon to waiting for the batch work that ebb has stopped on the node, for its grace period at least.
func (c *Checker) judgeSecondRun(call Call) {
	exited := func(m moment) bool {
		return m.count(func(a sim.Change) bool {
			j := m.jobs[a.Job]
			return a.Node == call.Node && j.Class == batch && a.State == stopping && c.now().Sub(a.At) < j.Grace+30*time.Second-c.Slack
		}) == 0
	}
	if c.Nomad && !c.touched[call.Node] && !c.sometime(call.KnownAt, c.now(), exited) {
		c.Fail(2, "%s was uncordoned while batch work was still exiting, which would run twice at once", call.Node)
	}
}
