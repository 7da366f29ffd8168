package checker

import (
	"math"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
)

// Kind is what a call does.
type Kind string

// The kinds of call.
const (
	Read     Kind = "read"
	Cordon   Kind = "cordon"
	Uncordon Kind = "uncordon"
	Stop     Kind = "stop"
	Add      Kind = "surge"
	Undo     Kind = "unsurge"
)

// Call is a call on the cluster.
type Call struct {
	Kind                   Kind
	Node, DrainID, AllocID string
	Forced, CheckRoom      bool
	// Job and DrainIDs are those of a surge.
	Job      string
	DrainIDs []string
	// Void is set when its caller will be told for certain that it had no effect.
	Void bool
	// KnownAt is the time up to which its caller had been told everything, or zero if its watch was broken.
	KnownAt time.Time
	// Late is set if its caller froze between clearing it and making it.
	Late bool
	// Term tells one bridge's time as the leader from all others.
	Term int
}

// doubt is how long a stop that has not landed still may.
const doubt = 55 * time.Second

// stop is ebb's attempts on one alloc.
type stop struct {
	alloc sim.Change
	// triedAt is the last that could land, and triedBefore the one before that.
	triedAt, triedBefore time.Time
	// landed is set if it was ebb that stopped the alloc, and forced if that was by force.
	landed, forced bool
}

// Cleared judges a call as it leaves the bridge.
func (c *Checker) Cleared(call Call) {
	if call.Kind == Read {
		return
	}
	c.Tally[string(call.Kind)]++
	if c.now().Sub(call.KnownAt) > callAge {
		c.Fail(5, "a %s was made with no news of the cluster for over %s", call.Kind, callAge)
		return
	}
	if call.Kind != Uncordon && call.Kind != Undo && c.pausedSince(c.now().Add(-logAge)) {
		c.Fail(5, "a %s was made long into a pause", call.Kind)
	}
	switch call.Kind {
	case Cordon:
		if d := c.drains[call.DrainID]; d != nil && d.overruled {
			c.Fail(6, "%s was cordoned again after a person had put it back in service", call.Node)
		}
	case Uncordon:
		c.judgeUncordon(call)
		c.judgeSecondRun(call)
	case Add:
		c.judgeAdd(call)
	case Undo:
		c.judgeUndo(call)
	default:
		c.judgeStop(call)
	}
}

// NoRoom notes that the caller will be told that a call found no room, and so had no effect.
func (c *Checker) NoRoom(call Call) {
	if s := c.stops[call.AllocID]; s != nil {
		c.Tally["stop with no room"]++
		s.triedAt = s.triedBefore
	}
}

// Landed is called just before a call takes effect.
func (c *Checker) Landed(call Call) {
	// The exception to the promises: to ebb, a call that a frozen bridge has held up is like a person's.
	if (call.Kind == Cordon || call.Kind == Uncordon) && call.Late {
		c.touched[call.Node], c.strayed[call.Node] = true, true
	}
	c.landing = call
}

func (c *Checker) judgeUncordon(call Call) {
	// A cluster that does not say whose a cordon is leaves ebb to guess, once a person has had a hand in it.
	mayBeOwn := func(m moment) bool {
		n := m.nodes[call.Node]
		return n.cordoned && n.byEbb || !c.Signed && !n.fromTheStart
	}
	if !c.sometime(call.KnownAt, c.now(), mayBeOwn) {
		c.Fail(6, "ebb lifted a cordon on %s that it had not placed", call.Node)
	}
}

func (c *Checker) judgeStop(call Call) {
	var a sim.Change
	lately := func(held func(moment) bool) bool { return c.sometime(call.KnownAt, c.now(), held) }
	if !lately(func(m moment) (live bool) { a, live = m.alloc(call.AllocID); return live }) {
		c.Fail(5, "alloc %.8s was stopped, though ebb had been told that it was gone", call.AllocID)
		return
	}
	drains := c.lateDrains(a.Node)
	if len(drains) == 0 {
		c.Fail(5, "%s was stopped on %s, which has no drain", a.Job, a.Node)
		return
	}
	if !lately(func(m moment) bool { return m.nodes[a.Node].cordoned }) {
		c.Fail(5, "%s was stopped on %s, which is not cordoned", a.Job, a.Node)
	}
	some := func(allows func(*drain) bool) bool {
		for _, d := range drains {
			if allows(d) {
				return true
			}
		}
		return false
	}
	if !some(func(d *drain) bool { return lately(func(m moment) bool { return c.inTurn(m, d, a) }) }) {
		c.Fail(2, "%s was stopped on %s before what has to leave first had exited", a.Job, a.Node)
	}
	switch class := c.present().jobs[a.Job].Class; {
	case call.Forced:
		c.Tally["forced stop"]++
		if !some(func(d *drain) bool { return c.mayForce(d, c.now()) }) {
			c.Fail(1, "%s was forced off %s before its time", a.Job, a.Node)
		} else if !some(func(d *drain) bool { return c.mayForce(d, c.now()) && !c.calledOff(d) }) {
			c.Fail(5, "%s was forced off %s, though a cancel or pause was stored before the deadline", a.Job, a.Node)
		}
	case class == batch && !some(func(d *drain) bool { return d.stopBatch }):
		c.Fail(2, "the batch work %s was stopped on %s before the deadline", a.Job, a.Node)
	case class == service && !lately(func(m moment) bool { return c.withinBudget(m, a.Alloc, drains) }):
		j := c.present().jobs[a.Job]
		c.Fail(1, "%s %d/%d could not spare %.8s on %s", a.Job, j.Count, j.MaxParallel, a.Alloc, a.Node)
	case class == service:
		c.judgeRoom(call, a, drains)
		c.judgeServing(call)
		c.judgeLastCopy(call)
		c.judgeBackOff(call)
		if c.present().jobs[a.Job].PartOfEbb {
			c.judgeOwnJobs(call)
		}
	}
	c.judgePinned(call, drains)

	if c.stops[a.Alloc] == nil {
		c.stops[a.Alloc] = &stop{alloc: a}
	}
	if s := c.stops[a.Alloc]; !call.Void {
		s.triedAt, s.triedBefore = c.now(), s.triedAt
	}
	if s := c.surges[a.Job]; !call.Forced && !lately(func(m moment) bool { was, _ := m.alloc(a.Alloc); return was.State != healthy }) {
		s.stops = append(s.stops, c.stops[a.Alloc])
		c.surges[a.Job] = s
	}
	if len(drains) == 1 {
		drains[0].stops = append(drains[0].stops, c.stops[a.Alloc])
	}
}

// rank orders a node's allocs.
func rank(j job) int {
	switch {
	case j.StoragePlugin:
		return math.MaxInt
	case j.Class == system:
		return math.MaxInt - 1
	case j.Class == batch:
		return math.MaxInt - 3
	case j.PartOfEbb:
		return math.MaxInt - 2
	default:
		return int(j.Order)
	}
}

func (c *Checker) inTurn(m moment, d *drain, a sim.Change) bool {
	jobs := c.present().jobs
	return jobs[a.Job].Class == batch || m.count(func(other sim.Change) bool {
		return other.Node == a.Node && rank(jobs[other.Job]) < rank(jobs[a.Job]) && !c.untraceable(d, other, c.now()) &&
			(jobs[a.Job].Class == system || !c.mayReturn(d, other))
	}) == 0
}

// withinBudget counts every stop that ebb has made or may have, whether or not the cluster showed it at that moment.
func (c *Checker) withinBudget(m moment, id string, drains []*drain) bool {
	target, live := m.alloc(id)
	j := m.jobs[target.Job]
	if !live || j.RollingOut {
		return false
	}
	if b, budgeted := m.budgetOf(target); budgeted {
		return c.withinClusterBudget(m, b, target, drains)
	}
	others := c.census(m, func(a sim.Change) bool { return a.Job == target.Job && a.Alloc != id })
	left, leaving := others.healthy, others.leaving
	floor := left >= j.Count-j.MaxParallel
	if mustSurge(j, drains) {
		floor = left >= j.Count
	}
	switch {
	case j.Count == 0:
		return true
	case target.State == stopping:
		return false
	case target.State == healthy || target.State != bad && j.Surge > 0 && left >= j.Count:
		return floor
	case target.State == bad:
		return leaving < j.MaxParallel
	default:
		return leaving < j.MaxParallel && (floor || c.mayBeBad(m, target))
	}
}
