package checker

import (
	"cmp"
	"math"
	"slices"
	"time"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"

	"github.com/ebb/ebb/internal/driver/sim"
)

// callJudge checks each call that a bridge makes on the cluster.
type callJudge struct {
	records
	rolls *rollJudge
	gates *gateJudge
}

// Cleared checks a call at the moment when the bridge decides to make it.
func (c *callJudge) Cleared(call Call) {
	if call.Kind == Read {
		return
	}
	c.Tally[string(call.Kind)]++
	if c.now().Sub(call.KnownAt) > callAge {
		c.Fail(5, "a %s was made with no update from the cluster for over %s", call.Kind, callAge)
		return
	}
	if call.Kind == Add && slices.ContainsFunc(call.DrainIDs, func(id string) bool { return c.requests.drains[id] == nil }) {
		c.Fail(5, "%s was given extra copies for a drain that was never accepted", call.Job)
		return
	}
	if call.Kind != Uncordon && call.Kind != Undo && c.requests.pausedSince(c.now().Add(-logAge)) {
		c.judgeInPause(call)
	}
	switch call.Kind {
	case Cordon:
		if d := c.requests.drains[call.DrainID]; d != nil && d.uncordonedByHand {
			c.Fail(6, "%s was cordoned again after a person had put it back in service", call.Node)
		}
	case Uncordon:
		c.judgeUncordon(call)
		c.judgeRequestedCordon(call.Node)
		c.judgeBatchExited(call)
		c.rolls.judgeRestore(call.Node)
		c.gates.judgeGatedUncordon(call.Node)
	case Add:
		c.judgeAdd(call)
	case Undo:
		c.judgeUndo(call)
	default:
		c.judgeStop(call)
	}
}

// judgeInPause checks that a call in a pause is for a machine that will be terminated.
func (c *callJudge) judgeInPause(call Call) {
	node := call.Node
	c.history.since(call.KnownAt, func(m moment) bool {
		a, live := m.alloc(call.AllocID)
		node = cmp.Or(node, a.Node)
		return live
	})
	drains := c.requests.recentDrains(node)
	for _, id := range call.DrainIDs {
		drains = append(drains, c.requests.drains[id])
	}
	if c.Tally["call in a pause"]++; !slices.ContainsFunc(drains, c.requests.mayIgnorePause) {
		c.Fail(5, "a %s was made long into a pause", call.Kind)
	}
}

func (c *callJudge) judgeUncordon(call Call) {
	// If the cluster does not record who placed a cordon, ebb has to guess once a person has changed it.
	mayBeOwn := func(m moment) bool {
		n := m.nodes[call.Node]
		return n.cordoned && n.byEbb || !c.Signed && !n.fromTheStart
	}
	if !c.history.since(call.KnownAt, mayBeOwn) {
		c.Fail(6, "ebb lifted a cordon on %s that it had not placed", call.Node)
	}
}

// judgeBatchExited checks that an uncordon on Nomad waits for terminating batch work to exit, for its grace period at least.
func (c *callJudge) judgeBatchExited(call Call) {
	exited := func(m moment) bool {
		return m.count(func(a sim.Change) bool {
			j := m.jobs[a.Job]
			return a.Node == call.Node && j.Class == batch && a.State == stopping && c.now().Sub(a.At) < j.Grace+30*time.Second-c.Slack
		}) == 0
	}
	if c.Nomad && !c.history.changedByHand[call.Node] && !c.history.since(call.KnownAt, exited) {
		c.Fail(2, "%s was uncordoned while batch work was still exiting, which would run twice at once", call.Node)
	}
}

func (c *callJudge) judgeStop(call Call) {
	var a sim.Change
	recently := func(held func(moment) bool) bool { return c.history.since(call.KnownAt, held) }
	if !recently(func(m moment) (live bool) { a, live = m.alloc(call.AllocID); return live }) {
		c.Fail(5, "alloc %.8s was stopped, though ebb had been told that it was gone", call.AllocID)
		return
	}
	drains := c.requests.recentDrains(a.Node)
	if len(drains) == 0 {
		c.Fail(5, "%s was stopped on %s, which has no drain", a.Job, a.Node)
		return
	}
	if !recently(func(m moment) bool { return m.nodes[a.Node].cordoned }) {
		c.Fail(5, "%s was stopped on %s, which is not cordoned", a.Job, a.Node)
	}
	if !slices.ContainsFunc(drains, func(d *drain) bool { return recently(func(m moment) bool { return c.inOrder(m, d, a) }) }) {
		c.Fail(2, "%s was stopped on %s before what has to leave first had exited", a.Job, a.Node)
	}
	switch class := c.history.present().jobs[a.Job].Class; {
	case call.Forced:
		c.Tally["forced stop"]++
		if !slices.ContainsFunc(drains, func(d *drain) bool { return c.requests.mayForce(d, c.now()) }) {
			c.Fail(1, "%s was forced off %s before its time", a.Job, a.Node)
		} else if !slices.ContainsFunc(drains, func(d *drain) bool { return c.requests.mayForce(d, c.now()) && !c.requests.cancelledInTime(d) }) {
			c.Fail(5, "%s was forced off %s, though a cancel or pause was stored before the deadline", a.Job, a.Node)
		}
	case class == system && !slices.ContainsFunc(drains, c.requests.mayStopSystem):
		c.Fail(4, "the system job %s was stopped on %s, and no request on the drain asked for that", a.Job, a.Node)
	case class == batch && !slices.ContainsFunc(drains, func(d *drain) bool { return c.requests.mayBeWaived(d, (*ebbv1.DrainRequest).GetStopBatch) }):
		c.Fail(2, "the batch work %s was stopped on %s before the deadline", a.Job, a.Node)
	case class == service && !recently(func(m moment) bool { return c.withinBudget(m, a.Alloc, drains) }):
		j := c.history.present().jobs[a.Job]
		c.Fail(1, "%s %d/%d could not spare %.8s on %s", a.Job, j.Count, j.MaxParallel, a.Alloc, a.Node)
	case class == service:
		c.judgeCapacityCheck(call, a, drains)
		c.judgeServing(call)
		c.judgeLastCopy(call)
		c.judgeBackOff(call)
		if c.history.present().jobs[a.Job].PartOfEbb {
			c.judgeOwnJobs(call)
		}
	}
	c.judgePinned(call, drains)
	c.gates.judgeGuardedStop(call, a, drains)

	if c.calls.stops[a.Alloc] == nil {
		c.calls.stops[a.Alloc] = &stop{alloc: a}
	}
	if s := c.calls.stops[a.Alloc]; !call.NoEffect {
		s.triedAt, s.triedBefore = c.now(), s.triedAt
	}
	if s := c.calls.surges[a.Job]; !call.Forced && !recently(func(m moment) bool { was, _ := m.alloc(a.Alloc); return was.State != healthy }) {
		s.stops = append(s.stops, c.calls.stops[a.Alloc])
		c.calls.surges[a.Job] = s
	}
	if len(drains) == 1 {
		drains[0].stops = append(drains[0].stops, c.calls.stops[a.Alloc])
	}
}

// rank orders the jobs on a node. A job with a lower rank leaves first.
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

func (c *callJudge) inOrder(m moment, d *drain, a sim.Change) bool {
	jobs := c.history.present().jobs
	return jobs[a.Job].Class == batch || m.count(func(other sim.Change) bool {
		return other.Node == a.Node && rank(jobs[other.Job]) < rank(jobs[a.Job]) && !c.calls.untraceable(d, other, c.now()) &&
			(jobs[a.Job].Class == system || !c.history.mayReturn(d, other))
	}) == 0
}
