package checker

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// statusJudge checks ebb's status, and decides whether ebb has settled after the faults.
type statusJudge struct {
	records
	fleet *fleetJudge
	gates *gateJudge
}

// Status checks a reply to drain.status. It may be called at any time.
func (c *statusJudge) Status(reply *ebbv1.StatusReply) {
	for name := range c.requests.pausedUnder {
		named := func(p *ebbv1.Pause) bool { return p.Name == name }
		if c.requests.pausedSince(c.now()) && !slices.ContainsFunc(reply.Pauses, named) {
			c.Fail(7, "the status does not name every pause")
		}
	}
	for _, d := range reply.Drains {
		if d.Ending == nil {
			c.Tally["status of an open drain"]++
		}
		incomplete := func(b *ebbv1.Blocker) bool { return b.Message == "" || b.Since == nil || b.Reason == 0 }
		if d.Ending == nil && (len(d.Blockers) == 0 || slices.ContainsFunc(d.Blockers, incomplete)) {
			c.Fail(7, "the drain of %s does not say what it waits for, and since when", d.Node.Name)
		}
	}
}

// WhyUnsettled is called once the cluster has stopped changing. It returns "" if ebb has settled too, which means that every drain has ended
// or names a real blocker. Otherwise it describes what is outstanding.
func (c *statusJudge) WhyUnsettled(reply *ebbv1.StatusReply) string {
	if c.Status(reply); c.err != nil {
		return c.err.Error()
	}
	for _, r := range c.requests.stored {
		if r.answeredAt.IsZero() {
			return "request " + r.GetId() + " has no answer"
		}
	}
	if reply.MirrorProblem != "" || reply.Restoring > 0 {
		return fmt.Sprintf("%d cordons are being lifted, and the mirror's problem is %q", reply.Restoring, reply.MirrorProblem)
	}
	for _, d := range c.requests.ordered {
		n := c.history.present().nodes[d.node]
		if d.complete() && n.up && !n.cordoned {
			return d.node + " is back in service, and its completion is not revoked"
		}
		if d.ending != nil {
			continue
		}
		i := slices.IndexFunc(reply.Drains, func(s *ebbv1.DrainStatus) bool { return s.DrainId == d.id && s.Ending == nil })
		if i < 0 {
			return "the drain of " + d.node + " has no ending, and is not in the status"
		}
		if why := c.whyDrainUnsettled(d, reply.Drains[i]); why != "" {
			return fmt.Sprintf("the drain of %s %s: %v", d.node, why, reply.Drains[i].Blockers)
		}
	}
	return cmp.Or(c.unneededCopies(reply), c.whyCordonsUnsettled(reply), c.fleet.whyTriggersUnsettled(), c.gates.whyGatesUnsettled())
}

func (c *statusJudge) whyDrainUnsettled(d *drain, status *ebbv1.DrainStatus) string {
	started, n := !d.startedAt.IsZero(), c.history.present().nodes[d.node]
	var missing string
	if started && !c.requests.heldByPause(d) {
		missing = cmp.Or(c.missingBlocker(d, status), c.missingStop(d, status))
	}
	switch {
	case started && (!n.up || !n.cordoned && status.Phase != ebbv1.Phase_PHASE_CORDONING):
		return "goes on, though the node is down or back in service"
	case terminating(d.present()) || started && !c.requests.paused() && slices.ContainsFunc(d.present(), func(p *part) bool { return certainDeadlineOf(p, d.present()) != nil }):
		c.judgeDeadlineKept(d, status)
		return "has a deadline to come, or has passed it"
	case status.Blockers[0].Reason == ebbv1.BlockReason_BLOCK_REASON_WINDOW:
		return "waits for a window, which must open soon, since a request that fits in none is rejected"
	case slices.ContainsFunc(status.Blockers, func(b *ebbv1.Blocker) bool { return !c.isReal(d, b, status) }):
		return "names a blocker that is not real"
	case missing != "":
		return missing
	case started && !slices.EqualFunc(d.blocked.GetBlockers(), status.Blockers, func(a, b *ebbv1.Blocker) bool { return a.Reason == b.Reason }):
		return "has not said so on drain.blocked"
	default:
		c.Tally["settled with "+status.Blockers[0].Reason.String()]++
		return ""
	}
}

// judgeDeadlineKept checks that crashes and takeovers have not postponed a drain's deadline.
func (c *statusJudge) judgeDeadlineKept(d *drain, status *ebbv1.DrainStatus) {
	parts := d.present()
	due := func(p *part) bool { return c.requests.passed(d, certainDeadlineOf(p, parts), c.now(), true) }
	// The status of a shared drain has the deadline of its last request, unless one forces.
	if status.Deadline != nil && !status.Forced && !slices.ContainsFunc(parts, func(p *part) bool { return !due(p) }) {
		if ahead := status.Deadline.AsTime().Sub(status.StartedAt.AsTime()) - c.now().Sub(d.startedAt); ahead > c.Slack {
			c.Fail(8, "the deadline of %s has come, and ebb has it %s ahead", d.node, ahead)
		}
	}
}

func (c *statusJudge) isReal(d *drain, b *ebbv1.Blocker, status *ebbv1.DrainStatus) bool {
	m := c.history.present()
	here := func(match func(sim.Change) bool) bool {
		return m.count(func(a sim.Change) bool { return a.Node == d.node && match(a) }) > 0
	}
	// named reports whether every alloc that the blocker lists is on the node and matches.
	named := func(match func(sim.Change) bool) bool {
		return len(b.Allocs) > 0 && m.count(func(a sim.Change) bool { return a.Node == d.node && lists(b.Allocs, a.Alloc) && match(a) }) == len(b.Allocs)
	}
	owner := d.present()[0].Id
	sibling := func(match func(*drain) bool) bool {
		return slices.ContainsFunc(c.requests.ordered, func(other *drain) bool {
			return other != d && other.has(owner) != nil && match(other)
		})
	}
	switch b.Reason {
	case ebbv1.BlockReason_BLOCK_REASON_PAUSED:
		return c.requests.heldByPause(d)
	case ebbv1.BlockReason_BLOCK_REASON_QUEUED:
		return sibling(func(other *drain) bool {
			return other.has(owner).ending == nil && (!other.startedAt.IsZero() || c.requests.paused() || c.fleet.mayBeAtLimit(other))
		}) || slices.ContainsFunc(c.requests.ordered, func(other *drain) bool {
			// The drains of one trigger share a queue, although each has a request of its own.
			return other != d && d.trigger != nil && other.trigger == d.trigger && other.ending == nil && other.startedAt.IsZero() && c.fleet.mayBeAtLimit(other)
		})
	case ebbv1.BlockReason_BLOCK_REASON_LIMIT:
		return !d.running() && c.fleet.mayBeAtLimit(d)
	case ebbv1.BlockReason_BLOCK_REASON_FAILURES:
		return sibling(func(other *drain) bool {
			ending := other.has(owner).ending
			return ending.GetPhase() == ebbv1.Phase_PHASE_FAILED || len(ending.GetForced()) > 0
		})
	case ebbv1.BlockReason_BLOCK_REASON_BATCH:
		return !d.waived((*ebbv1.DrainRequest).GetStopBatch) && here(func(a sim.Change) bool { return a.Job == b.Job && m.jobs[a.Job].Class == batch })
	case ebbv1.BlockReason_BLOCK_REASON_EXIT:
		return here(func(a sim.Change) bool {
			return a.Job == b.Job && a.State == stopping && c.now().Sub(a.At) > time.Second
		})
	case ebbv1.BlockReason_BLOCK_REASON_BUDGET:
		return here(func(a sim.Change) bool { return a.Job == b.Job && c.heldByBudget(a) })
	case ebbv1.BlockReason_BLOCK_REASON_OPERATOR:
		return named(func(a sim.Change) bool { return c.calls.refusals[a.Alloc].ByWebhook })
	case ebbv1.BlockReason_BLOCK_REASON_CLUSTER_CALL:
		return named(c.calls.awaitsOperator)
	case ebbv1.BlockReason_BLOCK_REASON_PINNED:
		return !c.requests.skipsCapacity(d) && named(func(a sim.Change) bool { return m.pinned(a) && (a.State != bad || a.Running) })
	case ebbv1.BlockReason_BLOCK_REASON_RETURNS:
		return named(func(a sim.Change) bool { return c.history.mayReturn(d, a) })
	case ebbv1.BlockReason_BLOCK_REASON_NO_ROOM:
		return !c.requests.skipsCapacity(d) && !c.HasCapacity(b.Job, m.jobs[b.Job].Surge > 0)
	case ebbv1.BlockReason_BLOCK_REASON_STEP:
		return c.gates.isRealGate(d, b)
	case ebbv1.BlockReason_BLOCK_REASON_SURGE:
		return c.heldBySurge(d, b.Job)
	case ebbv1.BlockReason_BLOCK_REASON_ORDER:
		if b.Job != "" {
			return m.jobs[b.Job].PartOfEbb && m.ownJobIsShort()
		}
		return here(func(a sim.Change) bool { return c.history.waitsForOrder(a, status) })
	default:
		return false
	}
}

// WhyNotCleanedUp is WhyUnsettled for the end of a run, when every drain has been cancelled and every node restored. It also requires that none of
// ebb's cordons is left.
func (c *statusJudge) WhyNotCleanedUp(reply *ebbv1.StatusReply) string {
	if why := c.WhyUnsettled(reply); why != "" {
		return why
	}
	nodes := c.history.present().nodes
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		// A late copy of a rejected cordon request is judged again, and may be accepted after the restore.
		if n := nodes[name]; n.up && n.cordoned && n.byEbb && !c.calls.lateCordons[name] && !c.requests.mayKeepCordon(name) && (c.Signed || !c.history.changedByHand[name]) {
			return "ebb has left its cordon on " + name
		}
	}
	return ""
}
