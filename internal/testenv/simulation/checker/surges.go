package checker

import (
	"maps"
	"slices"

	"github.com/ebb/ebb/internal/driver/sim"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// surge is a job's latest extra copies.
type surge struct {
	// strayed is set once a frozen bridge's call has added some.
	strayed bool
	// stops is those that ebb has cleared since.
	stops []*stop
}

// Extra notes how many copies a job has beyond its own count.
func (c *Checker) Extra(name string, n int) {
	if j := c.present().jobs[name]; j.extra != n {
		if n > j.Surge && !c.surges[name].strayed {
			c.Fail(1, "%s has %d extra copies, and allows %d", name, n, j.Surge)
		}
		c.editJob(name, func(j *job) { j.extra = n })
	}
}

// Added notes that a call has left its job with n extra copies, which is more than it had.
func (c *Checker) Added(call Call, n int) {
	c.Tally["extra copies"]++
	s := c.surges[call.Job]
	if s.strayed = s.strayed || call.Late; c.present().jobs[call.Job].extra == 0 {
		s.stops = nil
	}
	c.surges[call.Job] = s
	c.Extra(call.Job, n)
	for _, id := range call.DrainIDs {
		c.drains[id].surgedAt[call.Job] = len(c.moments) - 1
	}
}

func (c *Checker) judgeAdd(call Call) {
	j := c.present().jobs[call.Job]
	asked := func(id string) bool { return c.mayHave(c.drains[id], (*ebbv1.DrainRequest).GetSurge) }
	if j.Surge == 0 || j.SurgeOnRequest && slices.ContainsFunc(call.DrainIDs, func(id string) bool { return !asked(id) }) {
		c.Fail(1, "%s was given extra copies, and had not opted in", call.Job)
	}
	if j.SurgeObstacle != "" || j.PinnedBy != "" {
		c.Fail(1, "%s was given extra copies, which could not run", call.Job)
	}
	if !slices.ContainsFunc(call.DrainIDs, func(id string) bool { return slices.Contains(c.lateDrains(c.drains[id].node), c.drains[id]) }) {
		c.Fail(5, "%s was given extra copies for drains that are over", call.Job)
	}
}

// judgeUndo holds the lowering of a count to waiting for the replacements, since it stops the extra copies.
func (c *Checker) judgeUndo(call Call) {
	replaced := func(m moment) bool {
		j := m.jobs[call.Job]
		return j.extra == 0 || j.Releases || m.healthy(j.Name) >= j.Count+j.extra || !slices.ContainsFunc(c.surges[j.Name].stops, func(s *stop) bool {
			return (s.landed || c.now().Sub(s.triedAt) < doubt && m.count(func(a sim.Change) bool { return a.Alloc == s.alloc.Alloc && a.State != stopping }) > 0) &&
				m.count(func(a sim.Change) bool { return a.Replaces == s.alloc.Alloc && a.State == healthy }) == 0
		})
	}
	if !c.surges[call.Job].strayed && !c.sometime(call.KnownAt, c.now(), replaced) {
		c.Fail(1, "%s was scaled back before the replacements of its moved copies were healthy", call.Job)
	}
}

// mustSurge reports whether a job is to keep its whole count through these drains.
func mustSurge(j job, drains []*drain) bool {
	return j.Surge > 0 && j.PinnedBy == "" && (!j.SurgeOnRequest || !slices.ContainsFunc(drains, func(d *drain) bool { return !d.surges }))
}

// judgeRoom holds a stop within the budget to asking for room, if it is of a copy that serves and will be replaced.
func (c *Checker) judgeRoom(call Call, a sim.Change, drains []*drain) {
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
	waived := slices.ContainsFunc(drains, func(d *drain) bool { return c.mayHave(d, (*ebbv1.DrainRequest).GetNoRoomCheck) })
	if !call.CheckRoom && !waived && !c.sometime(call.KnownAt, c.now(), excused) {
		c.Fail(1, "%s was stopped on %s with no check for room", a.Job, a.Node)
	}
}

// judgeLeftovers holds a completion to having taken back the extra copies that were added for it.
func (c *Checker) judgeLeftovers(d *drain) {
	for _, name := range slices.Sorted(maps.Keys(d.surgedAt)) {
		c.Tally["completion after a surge"]++
		if !c.surges[name].strayed && !slices.ContainsFunc(c.moments[d.surgedAt[name]:], func(m moment) bool { return m.jobs[name].extra == 0 }) {
			c.Fail(3, "%s is complete, and %s still has its extra copies", d.node, name)
		}
	}
}

// outliving names a job whose extra copies have outlived their drains, or is empty.
// They may only while they stand in for a replacement that is not healthy, and status says so.
func (c *Checker) outliving(reply *ebbv1.StatusReply) string {
	m := c.present()
	for _, name := range slices.Sorted(maps.Keys(m.jobs)) {
		j := m.jobs[name]
		if j.extra == 0 || c.surges[name].strayed {
			continue
		}
		wanted := slices.ContainsFunc(c.ordered, func(d *drain) bool { _, surged := d.surgedAt[name]; return surged && d.ending == nil })
		said := slices.ContainsFunc(reply.Drains, func(d *ebbv1.DrainStatus) bool { return d.Surging })
		if !said || !wanted && (j.Releases || m.healthy(name) >= j.Count+j.extra || !c.lostOneDuringSurge(name)) {
			return name + " has extra copies that no drain needs"
		}
		c.Tally["at rest with extra copies"]++
	}
	return ""
}

// lostOneDuringSurge reports whether a copy that ran beside a job's present extra ones has stopped since.
func (c *Checker) lostOneDuringSurge(name string) bool {
	for _, m := range slices.Backward(c.moments) {
		if m.jobs[name].extra == 0 {
			break
		}
		if m.count(func(a sim.Change) bool { return a.Job == name && !slices.Contains(c.Running(name), a.Alloc) }) > 0 {
			return true
		}
	}
	return false
}

// heldBySurge reports whether there is some truth in saying that surging holds a job.
func (c *Checker) heldBySurge(d *drain, name string) bool {
	_, tried := d.surgedAt[name]
	j := c.present().jobs[name]
	return j.Surge > 0 && (tried || j.SurgeObstacle != "" || j.extra > 0 || c.present().healthy(name) < j.Count)
}
