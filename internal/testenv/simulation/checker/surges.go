package checker

import (
	"maps"
	"slices"

	"github.com/ebb/ebb/internal/driver/sim"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func (c *callJudge) judgeAdd(call Call) {
	j := c.history.present().jobs[call.Job]
	asked := func(id string) bool {
		return c.requests.mayHave(c.requests.drains[id], (*ebbv1.DrainRequest).GetSurge)
	}
	if j.Surge == 0 || j.SurgeOnRequest && slices.ContainsFunc(call.DrainIDs, func(id string) bool { return !asked(id) }) {
		c.Fail(1, "%s was given extra copies, and had not opted in", call.Job)
	}
	if j.SurgeObstacle != "" || j.PinnedBy != "" {
		c.Fail(1, "%s was given extra copies, which could not run", call.Job)
	}
	if !slices.ContainsFunc(call.DrainIDs, func(id string) bool {
		return slices.Contains(c.requests.recentDrains(c.requests.drains[id].node), c.requests.drains[id])
	}) {
		c.Fail(5, "%s was given extra copies for drains that are over", call.Job)
	}
}

// judgeUndo checks that a job's count is lowered only after the replacements are healthy, because lowering it stops the extra copies.
func (c *callJudge) judgeUndo(call Call) {
	replaced := func(m moment) bool {
		j := m.jobs[call.Job]
		return j.extra == 0 || j.Releases || m.healthy(j.Name) >= j.Count+j.extra || !slices.ContainsFunc(c.calls.surges[j.Name].stops, func(s *stop) bool {
			return (s.landed || c.now().Sub(s.triedAt) < stopInDoubt && m.count(func(a sim.Change) bool { return a.Alloc == s.alloc.Alloc && a.State != stopping }) > 0) &&
				m.count(func(a sim.Change) bool { return a.Replaces == s.alloc.Alloc && a.State == healthy }) == 0
		})
	}
	if !c.calls.surges[call.Job].late && !c.history.since(call.KnownAt, replaced) {
		c.Fail(1, "%s was scaled back before the replacements of its moved copies were healthy", call.Job)
	}
}

// mustSurge reports whether a job must keep its full count of healthy copies during these drains.
func mustSurge(j job, drains []*drain) bool {
	return j.Surge > 0 && j.PinnedBy == "" && (!j.SurgeOnRequest || !slices.ContainsFunc(drains, func(d *drain) bool { return !d.surges() }))
}

// judgeSurgeRemoved checks that the extra copies that were added for a drain are removed before it completes.
func (c *eventJudge) judgeSurgeRemoved(d *drain) {
	for _, name := range slices.Sorted(maps.Keys(d.surgedAt)) {
		c.Tally["completion after a surge"]++
		if !c.calls.surges[name].late && !slices.ContainsFunc(c.history.moments[d.surgedAt[name]:], func(m moment) bool { return m.jobs[name].extra == 0 }) {
			c.Fail(3, "%s is complete, and %s still has its extra copies", d.node, name)
		}
	}
}

// unneededCopies describes a job that has extra copies which no drain needs, or returns "". Extra copies may remain after their drain only
// while a replacement is unhealthy, and only if the status says so.
func (c *statusJudge) unneededCopies(reply *ebbv1.StatusReply) string {
	m := c.history.present()
	for _, name := range slices.Sorted(maps.Keys(m.jobs)) {
		j := m.jobs[name]
		if j.extra == 0 || c.calls.surges[name].late {
			continue
		}
		wanted := slices.ContainsFunc(c.requests.ordered, func(d *drain) bool { _, surged := d.surgedAt[name]; return surged && d.ending == nil })
		said := slices.ContainsFunc(reply.Drains, func(d *ebbv1.DrainStatus) bool { return d.Surging })
		if !said || !wanted && (j.Releases || m.healthy(name) >= j.Count+j.extra || !c.history.lostOneDuringSurge(name)) {
			return name + " has extra copies that no drain needs"
		}
		c.Tally["settled with extra copies"]++
	}
	return ""
}

// lostOneDuringSurge reports whether a copy that ran beside a job's present extra ones has stopped since.
func (h *history) lostOneDuringSurge(name string) bool {
	for _, m := range slices.Backward(h.moments) {
		if m.jobs[name].extra == 0 {
			break
		}
		if m.count(func(a sim.Change) bool { return a.Job == name && !slices.Contains(h.Running(name), a.Alloc) }) > 0 {
			return true
		}
	}
	return false
}

// heldBySurge reports whether a surge is a plausible reason for a job to block d.
func (c *statusJudge) heldBySurge(d *drain, name string) bool {
	_, tried := d.surgedAt[name]
	j := c.history.present().jobs[name]
	return j.Surge > 0 && (tried || j.SurgeObstacle != "" || j.extra > 0 || c.history.present().healthy(name) < j.Count)
}
