package checker

import (
	"slices"

	"github.com/ebb/ebb/internal/driver/sim"
)

// The checks in this file use what a copy really does, and not the health that the cluster reports for it.

// judgeServing checks that the stop of a copy that serves, although it was judged bad, leaves enough copies running. From outside,
// such a copy looks like one that runs and fails, so both kinds count.
func (c *callJudge) judgeServing(call Call) {
	spared := func(m moment) bool {
		target, live := m.alloc(call.AllocID)
		if !live || !target.Serving || target.State == healthy {
			return live
		}
		c.Tally["stop of a misjudged copy"]++
		count, slots := m.limitOf(target)
		return m.count(func(a sim.Change) bool {
			return a.Alloc != target.Alloc && m.sameBudget(target, a) && a.Running && !c.calls.mayHaveStopped(a)
		}) >= count-slots
	}
	if !c.history.since(call.KnownAt, spared) {
		c.Fail(1, "%.8s serves although it was judged bad, and too few others run to spare it", call.AllocID)
	}
}

// judgePreemption checks that ebb stops no copy whose replacement preempts another. A stop is excused if it was forced, if
// no_room_check applies, or if the job recently had its full count of healthy copies besides.
func (c *callJudge) judgePreemption(victim sim.Change) {
	c.Tally["preemption"]++
	call := c.calls.landing
	target, live := c.history.present().alloc(call.AllocID)
	if call.Kind != Stop || !live || !target.At.Equal(victim.At) || target.State != stopping || !target.Called || call.Forced {
		return
	}
	waived := slices.ContainsFunc(c.requests.ordered, func(d *drain) bool { return d.node == target.Node && c.requests.maySkipCapacity(d) })
	surplus := func(m moment) bool { return m.healthy(target.Job) >= m.jobs[target.Job].Count }
	if !waived && !c.history.since(call.KnownAt, surplus) {
		c.Fail(1, "the replacement of %s displaced %s", target.Job, victim.Job)
	}
}

// judgeCapacityCheck checks that an unforced stop asks for a capacity check if the copy serves and will be replaced.
func (c *callJudge) judgeCapacityCheck(call Call, a sim.Change, drains []*drain) {
	excused := func(m moment) bool {
		j, wanted := m.jobs[a.Job], m.jobs[a.Job].Count
		if !j.Releases {
			wanted += j.extra
		}
		target, _ := m.alloc(a.Alloc)
		others := m.count(func(other sim.Change) bool {
			return other.Job == a.Job && other.Alloc != a.Alloc && other.State == healthy
		})
		return !target.Serving || j.Count == 0 || others >= wanted
	}
	waived := slices.ContainsFunc(drains, c.requests.maySkipCapacity)
	if !call.CheckCapacity && !waived && !c.history.since(call.KnownAt, excused) {
		c.Fail(1, "%s was stopped on %s with no check for capacity", a.Job, a.Node)
	}
}
