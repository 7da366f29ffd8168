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

// Status judges a reply to drain.status, at any time.
func (c *Checker) Status(reply *ebbv1.StatusReply) {
	for _, d := range reply.Drains {
		mute := func(b *ebbv1.Blocker) bool { return b.Message == "" || b.Since == nil || b.Reason == 0 }
		if d.Ending == nil && (len(d.Blockers) == 0 || slices.ContainsFunc(d.Blockers, mute)) {
			c.Fail(7, "the drain of %s does not say what it waits for, and since when", d.Node.Name)
		}
	}
}

// Unrest says why ebb has yet to come to rest in a cluster that has, or is empty.
// At rest, every drain has ended or names a blocker that is real.
func (c *Checker) Unrest(reply *ebbv1.StatusReply) string {
	c.Status(reply)
	for _, r := range c.stored {
		if r.answeredAt.IsZero() {
			return "request " + r.GetId() + " has no answer"
		}
	}
	if reply.MirrorProblem != "" || reply.Restoring > 0 {
		return fmt.Sprintf("%d cordons are being lifted, and the mirror's problem is %q", reply.Restoring, reply.MirrorProblem)
	}
	for _, d := range c.ordered {
		n := c.present().nodes[d.node]
		if d.ending.GetPhase() == ebbv1.Phase_PHASE_COMPLETE && !d.revoked && n.up && !n.cordoned {
			return d.node + " is back in service, and its completion stands"
		}
		if d.ending != nil {
			continue
		}
		i := slices.IndexFunc(reply.Drains, func(s *ebbv1.DrainStatus) bool { return s.DrainId == d.id && s.Ending == nil })
		if i < 0 {
			return "the drain of " + d.node + " has no ending, and is not in the status"
		}
		if why := c.restless(d, reply.Drains[i]); why != "" {
			return fmt.Sprintf("the drain of %s %s: %v", d.node, why, reply.Drains[i].Blockers)
		}
	}
	return c.outliving(reply)
}

func (c *Checker) restless(d *drain, status *ebbv1.DrainStatus) string {
	started, n := !d.startedAt.IsZero(), c.present().nodes[d.node]
	var undone string
	if started && !c.paused() {
		undone = cmp.Or(c.unnamed(d, status), c.neglected(d, status))
	}
	switch {
	case started && (!n.up || !n.cordoned && status.Phase != ebbv1.Phase_PHASE_CORDONING):
		return "goes on, though the node is down or back in service"
	case started && !c.paused() && (len(d.deadlines) > 0 || !d.terminatesAt.IsZero()):
		c.judgeLateness(d, status)
		return "has a deadline to come, or has passed it"
	case slices.ContainsFunc(status.Blockers, func(b *ebbv1.Blocker) bool { return !c.real(d, b, status) }):
		return "names a blocker that is not real"
	case undone != "":
		return undone
	case started && !slices.EqualFunc(d.blocked.GetBlockers(), status.Blockers, func(a, b *ebbv1.Blocker) bool { return a.Reason == b.Reason }):
		return "has not said so on drain.blocked"
	default:
		c.Tally["at rest with "+status.Blockers[0].Reason.String()]++
		return ""
	}
}

// judgeLateness holds a drain to the deadline that it was given, whatever has died since.
func (c *Checker) judgeLateness(d *drain, status *ebbv1.DrainStatus) {
	if status.Deadline != nil && d.terminatesAt.IsZero() && !status.Forced && c.due(d, c.now(), true) {
		if ahead := status.Deadline.AsTime().Sub(status.StartedAt.AsTime()) - c.now().Sub(d.startedAt); ahead > c.Slack {
			c.Fail(8, "the deadline of %s has come, and ebb has it %s ahead", d.node, ahead)
		}
	}
}

func (c *Checker) real(d *drain, b *ebbv1.Blocker, status *ebbv1.DrainStatus) bool {
	m := c.present()
	here := func(match func(sim.Change) bool) bool {
		return m.count(func(a sim.Change) bool { return a.Node == d.node && match(a) }) > 0
	}
	// Each alloc that the blocker names is on the node, and is as it says.
	named := func(match func(sim.Change) bool) bool {
		return len(b.Allocs) > 0 && m.count(func(a sim.Change) bool { return a.Node == d.node && lists(b.Allocs, a.Alloc) && match(a) }) == len(b.Allocs)
	}
	sibling := func(match func(*drain) bool) bool {
		return slices.ContainsFunc(c.ordered, func(other *drain) bool {
			return other != d && slices.Contains(other.requestIDs, d.first.GetId()) && match(other)
		})
	}
	switch b.Reason {
	case ebbv1.BlockReason_BLOCK_REASON_PAUSED:
		return c.paused()
	case ebbv1.BlockReason_BLOCK_REASON_QUEUED:
		return sibling(func(other *drain) bool { return other.ending == nil && (!other.startedAt.IsZero() || c.paused()) })
	case ebbv1.BlockReason_BLOCK_REASON_FAILURES:
		return sibling(func(other *drain) bool {
			return other.ending.GetPhase() == ebbv1.Phase_PHASE_FAILED || len(other.ending.GetForced()) > 0
		})
	case ebbv1.BlockReason_BLOCK_REASON_BATCH:
		return !d.stopBatch && here(func(a sim.Change) bool { return a.Job == b.Job && m.jobs[a.Job].Class == batch })
	case ebbv1.BlockReason_BLOCK_REASON_EXIT:
		return here(func(a sim.Change) bool {
			return a.Job == b.Job && a.State == stopping && c.now().Sub(a.At) > time.Second
		})
	case ebbv1.BlockReason_BLOCK_REASON_BUDGET:
		return here(func(a sim.Change) bool { return a.Job == b.Job && c.heldByBudget(a) })
	case ebbv1.BlockReason_BLOCK_REASON_OPERATOR:
		return named(func(a sim.Change) bool { return c.refusals[a.Alloc].ByWebhook })
	case ebbv1.BlockReason_BLOCK_REASON_CLUSTER_CALL:
		return named(c.awaitsOperator)
	case ebbv1.BlockReason_BLOCK_REASON_PINNED:
		return !d.waivesRoom && named(func(a sim.Change) bool { return m.pinned(a) && (a.State != bad || a.Running) })
	case ebbv1.BlockReason_BLOCK_REASON_RETURNS:
		return named(func(a sim.Change) bool { return c.mayReturn(d, a) })
	case ebbv1.BlockReason_BLOCK_REASON_NO_ROOM:
		return !d.waivesRoom && !c.HasRoom(b.Job, m.jobs[b.Job].Surge > 0)
	case ebbv1.BlockReason_BLOCK_REASON_SURGE:
		return c.heldBySurge(d, b.Job)
	case ebbv1.BlockReason_BLOCK_REASON_ORDER:
		if b.Job != "" {
			return m.jobs[b.Job].PartOfEbb && m.ownJobIsShort()
		}
		return here(func(a sim.Change) bool { return c.waitsForTurn(a, status) })
	default:
		return false
	}
}

// Untidy is Unrest for when every drain has been cancelled and every node restored: ebb must have left no cordon behind.
func (c *Checker) Untidy(reply *ebbv1.StatusReply) string {
	if why := c.Unrest(reply); why != "" {
		return why
	}
	nodes := c.present().nodes
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		if n := nodes[name]; n.up && n.cordoned && n.byEbb && !c.strayed[name] && (c.Signed || !c.touched[name]) {
			return "ebb has left its cordon on " + name
		}
	}
	return ""
}
