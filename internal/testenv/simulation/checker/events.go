package checker

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/driver/sim"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// eventJudge checks the events that ebb publishes.
type eventJudge struct {
	records
	fleet *fleetJudge
	gates *gateJudge
	// settledAt is when WatchBlocked was last called.
	settledAt time.Time
}

// Event checks an event when it is stored. at is when the coordinator decided it. Messages that are not events are ignored.
func (c *eventJudge) Event(event proto.Message, at time.Time) {
	if _, fired := event.(*ebbv1.NodeTriggered); !fired && c.fleet.unclaimed != nil {
		c.Fail(4, "request %s was answered, and neither a person nor a trigger made it", c.fleet.unclaimed.RequestId)
	}
	switch m := event.(type) {
	case *ebbv1.Accepted:
		if c.requests.byID[m.RequestId] == nil && len(c.Policy.GetTriggers()) > 0 {
			c.fleet.unclaimed = m
		} else {
			c.requests.accepted(m, at)
			c.judgeCordonAnswer(m)
			c.fleet.rolls.noteUpdate(cmp.Or(c.requests.byID[m.RequestId], &request{}))
		}
	case *ebbv1.NodeTriggered:
		c.fleet.judgeFiring(m, at)
	case *ebbv1.RollNode:
		c.fleet.rolls.noteRollNode(m, at)
	case *ebbv1.Rejected:
		c.requests.answered(m.RequestId, at, nil)
	case *ebbv1.DrainStarted:
		d := c.requests.openByID(m.DrainId)
		if !d.startedAt.IsZero() {
			c.Fail(4, "the drain of %s started twice", d.node)
		}
		// A run that has already failed may have no request to judge the start by.
		if len(d.present()) > 0 {
			c.fleet.judgeStart(d, m, at)
			c.gates.judgeGatedStart(d, c.fleet.isUrgent(d, m), at)
		}
		d.startedAt = at
	case *ebbv1.DrainBlocked:
		c.judgeBlocked(c.requests.openByID(m.DrainId), m)
	case *ebbv1.DrainEnded:
		c.ended(m, at)
	case *ebbv1.DrainRevoked:
		c.Tally["revocation"]++
		if d := c.requests.drains[m.DrainId]; !d.complete() {
			c.Fail(4, "drain %s was revoked, and had no valid completion", m.DrainId)
		} else {
			d.revoked = true
		}
	}
}

// judgeReason checks the reason of an ending against what happened in the cluster.
func (c *eventJudge) judgeReason(d *drain, at time.Time) {
	ever := func(held func(node) bool) bool {
		return c.history.sometime(c.began, at, func(m moment) bool { n, known := m.nodes[d.node]; return known && held(n) })
	}
	switch d.ending.Reason {
	case ebbv1.EndReason_END_REASON_EMPTY:
		c.judgeCompletion(d, at)
	case ebbv1.EndReason_END_REASON_NODE_DOWN, ebbv1.EndReason_END_REASON_NODE_DELETED:
		if !ever(func(n node) bool { return !n.up }) {
			c.Fail(5, "%s is said to be down or deleted, and never was", d.node)
		}
		if d.seenEmpty {
			c.Fail(3, "%s was deleted after ebb had seen it emptied, and its drain failed", d.node)
		}
	case ebbv1.EndReason_END_REASON_JOB_RETURNS:
		c.judgeReturn(d, at)
	case ebbv1.EndReason_END_REASON_UNCORDONED:
		if !c.history.changedByHand[d.node] {
			c.Fail(6, "someone is said to have put %s back in service, and nobody has", d.node)
		}
	default:
	}
}

func lists(refs []*ebbv1.AllocRef, id string) bool {
	return slices.ContainsFunc(refs, func(ref *ebbv1.AllocRef) bool { return ref.Id == id })
}

// empty reports whether d's node was cordoned and empty shortly before at. System allocs may remain if d ignores them and exempt lists
// them.
func (c *eventJudge) empty(d *drain, exempt []*ebbv1.AllocRef, at time.Time) bool {
	recently := func(held func(moment) bool) bool { return c.history.sometime(at.Add(-eventAge), at, held) }
	return recently(func(m moment) bool { return m.nodes[d.node].cordoned }) && recently(func(m moment) bool {
		return m.count(func(a sim.Change) bool {
			stays := d.ignoredSystem && m.jobs[a.Job].Class == system && lists(exempt, a.Alloc)
			return a.Node == d.node && !stays && !c.calls.untraceable(d, a, at)
		}) == 0
	})
}

func (c *eventJudge) judgeFreshness(d *drain, at time.Time) {
	if at.Sub(c.history.knownAt) > eventAge {
		c.Fail(5, "%s is said to be empty, with no update from the cluster for over %s", d.node, eventAge)
	}
}

// judgeEmptiness checks the completion of a node that still exists: the node is up and empty, and no extra copies are left.
func (c *eventJudge) judgeEmptiness(d *drain, at time.Time) {
	c.judgeSurgeRemoved(d)
	if !c.empty(d, d.ending.Exempt, at) {
		c.Fail(3, "%s is complete, and is not cordoned and empty", d.node)
	}
	if !c.history.sometime(at.Add(-eventAge), at, func(m moment) bool { return m.nodes[d.node].up }) {
		c.Fail(3, "%s is complete, and is down", d.node)
	}
}

func (c *eventJudge) judgeCompletion(d *drain, at time.Time) {
	c.judgeFreshness(d, at)
	if deletedAt := c.history.present().nodes[d.node].deletedAt; deletedAt.IsZero() {
		c.judgeEmptiness(d, at)
	} else {
		c.judgeDeletedEmpty(d, deletedAt)
	}
	if d.operated && len(d.ending.Forced) == 0 {
		c.Tally["completion after an operator's move"]++
	}
	for _, s := range d.stops {
		j := c.history.present().jobs[s.alloc.Job]
		if _, live := c.history.present().alloc(s.alloc.Alloc); live && !c.calls.untraceable(d, s.alloc, c.now()) && j.purgedAt.IsZero() && j.Class != system {
			c.Fail(3, "%s is complete, and %s has not exited", d.node, j.Name)
		}
		if s.forced && j.Class != system && !lists(d.ending.Forced, s.alloc.Alloc) {
			c.Fail(3, "the completion of %s does not name %s %.8s as forced", d.node, j.Name, s.alloc.Alloc)
		}
		if s.landed && j.Class == service && s.alloc.State == healthy {
			c.judgeReplacement(d, s.alloc, at)
		}
	}
}

// judgeReplacement checks that a completion waited for the replacement of a healthy copy, or else lists the job as short.
func (c *eventJudge) judgeReplacement(d *drain, old sim.Change, at time.Time) {
	whole := func(m moment) bool {
		if a, _ := m.alloc(old.Alloc); a.State == healthy {
			return false
		}
		return m.healthy(old.Job) >= m.jobs[old.Job].Count || m.count(func(a sim.Change) bool { return a.Replaces == old.Alloc && a.State == healthy }) > 0
	}
	if c.history.sometime(at.Add(-eventAge), at, whole) {
		return
	}
	if !slices.ContainsFunc(d.ending.Short, func(short *ebbv1.ShortJob) bool { return short.Job == old.Job }) {
		c.Fail(3, "%s is complete, and does not name %s as short", d.node, old.Job)
	}
	hadBad := c.history.sometime(c.began, at, func(m moment) bool {
		return m.count(func(a sim.Change) bool { return a.Job == old.Job && a.State == bad }) > 0
	})
	tooSoon := c.history.sometime(at.Add(c.Slack-d.settle), at, func(m moment) bool { _, live := m.alloc(old.Alloc); return live })
	if tooSoon && !hadBad && c.history.present().nodes[d.node].deletedAt.IsZero() && d.settle > c.Slack {
		c.Fail(3, "%s is complete, and did not wait for the replacement of %s", d.node, old.Job)
	}
}

// Checked checks a reply to drain.check.
func (c *eventJudge) Checked(nodeName string, reply *ebbv1.CheckReply) {
	if !reply.GetSafe() {
		return
	}
	c.Tally["safe check"]++
	c.gates.judgeGatedCheck(nodeName)
	if c.requests.pausedSince(c.now()) {
		if c.Tally["safe check in a pause"]++; !strings.Contains(reply.Reason, "paused") {
			c.Fail(7, "%s is said to be safe, with no word of the pause", nodeName)
		}
	}
	if d := c.requests.drains[reply.DrainId]; !d.complete() || !c.empty(d, reply.Exempt, c.now()) {
		c.Fail(3, "%s is said to be safe, and is not drained, cordoned and empty", nodeName)
	} else {
		c.judgeFreshness(d, c.now())
	}
}
