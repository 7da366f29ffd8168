package coordinator

import (
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Watchers repeat themselves, so a report that cannot be judged soon is dropped.
const (
	reportLife = 2 * time.Second
	maxReports = 10_000
)

// Report is a message from a watcher.
type Report struct {
	Message proto.Message
	// LastCancel is, for a NodesDue, the sequence of the last cancel or pause stored when it was read.
	LastCancel uint64
	At         time.Time
}

// Report takes in a watcher's message.
func (c *Coordinator) Report(r Report) {
	c.reports = append(c.reports[max(len(c.reports)-maxReports, 0):], r)
}

// takeReports offers each report to the handlers, which say whether they have dealt with it.
func (c *Coordinator) takeReports(handlers ...func(Report) bool) {
	c.reports = slices.DeleteFunc(c.reports, func(r Report) bool { return c.Now.Sub(r.At) > reportLife })
	for _, handle := range handlers {
		c.reports = slices.DeleteFunc(c.reports, handle)
	}
}

// behind reports whether the view has yet to reach what a watcher saw.
func (c *Coordinator) behind(mirrorSequence uint64) bool { return c.Mirror.Sequence < mirrorSequence }

func (c *Coordinator) nodesChanged(r Report) bool {
	m, ok := r.Message.(*ebbv1.NodesChanged)
	if !ok || c.behind(m.MirrorSequence) {
		return false
	}
	for _, node := range m.Nodes {
		if node.Change == rules.NodeChange(c.Snapshot, node.NodeId) {
			c.nodeChanged(node.NodeId, node.Change)
		} else if alert := rules.AlertFor(c.Snapshot, node.NodeId); node.Change == alert.Change {
			c.alerted(node.NodeId, alert)
		}
		c.out.checkpoint()
	}
	return true
}

func (c *Coordinator) nodeChanged(nodeID string, change ebbv1.NodeChange) {
	d, hold := c.State.Drain(nodeID), c.State.Hold(nodeID)
	switch change {
	case ebbv1.NodeChange_NODE_CHANGE_CORDONED:
		hold.Owned = hold.Owned && !c.Mirror.Result(hold.Step.Serial).FoundCordoned
		hold.Seen = true
		c.clearStep(hold)
		if state.Started(d) {
			c.begin(d)
		}
		c.dirtyQueues.Add(d.GetScheduleId())
	case ebbv1.NodeChange_NODE_CHANGE_UNCORDONED:
		const message = "someone put the node back in service"
		c.revoke(hold, message)
		c.dropHold(nodeID)
		c.stopRetrying(nodeID)
		if cordons(d) || state.Open(d) && c.State.Alarm(nodeID).GetDrainId() == d.Id {
			c.end(d, ebbv1.EndReason_END_REASON_UNCORDONED, message)
		}
	case ebbv1.NodeChange_NODE_CHANGE_DOWN:
		c.end(d, ebbv1.EndReason_END_REASON_NODE_DOWN, "the node went down")
	case ebbv1.NodeChange_NODE_CHANGE_DELETED:
		if hold != nil {
			c.dropHold(nodeID)
		}
		if state.Open(d) {
			c.endDeleted(d)
		}
	default:
	}
}

// endDeleted ends the drain of a node that was deleted. An autoscaler deletes a node as soon as it is empty.
func (c *Coordinator) endDeleted(d *ebbv1.Drain) {
	if !rules.DeletedEmpty(c.Snapshot, d) {
		c.end(d, ebbv1.EndReason_END_REASON_NODE_DELETED, "the node was deleted from the cluster")
		return
	}
	for _, departure := range d.Departures {
		departure.Left = true
	}
	message := "the node was emptied, and then deleted from the cluster"
	if d.PodSelector != "" {
		message = "the node had no pod that matches " + d.PodSelector + ", and was then deleted from the cluster"
	}
	c.end(d, ebbv1.EndReason_END_REASON_EMPTY, message)
}

func (c *Coordinator) allocsMigrated(r Report) bool {
	m, ok := r.Message.(*ebbv1.AllocsMigrated)
	if !ok || c.behind(m.MirrorSequence) {
		return false
	}
	for _, migrated := range m.Allocs {
		d, a := c.State.Drain(migrated.NodeId), c.Mirror.Alloc(migrated.AllocId)
		departure := departureOf(d, migrated.AllocId)
		// Allocs also leave the mirror when their node dies, and that is no exit.
		if departure == nil || departure.Left || c.Present(a) || rules.NodeChange(c.Snapshot, migrated.NodeId) != ebbv1.NodeChange_NODE_CHANGE_UNSPECIFIED {
			continue
		}
		departure.Left, departure.LeftAt, departure.Unconfirmed = true, c.stamp(), a != nil
		c.progress(d)
		c.out.checkpoint()
	}
	return true
}

func departureOf(d *ebbv1.Drain, allocID string) *ebbv1.Departure {
	for _, departure := range d.GetDepartures() {
		if departure.Alloc.Id == allocID {
			return departure
		}
	}
	return nil
}

func (c *Coordinator) nodesDue(r Report) bool {
	m, ok := r.Message.(*ebbv1.NodesDue)
	if !ok || c.out.head.RequestCursor < r.LastCancel || c.waitingForMirror() {
		return false
	}
	for _, nodeID := range m.NodeIds {
		d := c.State.Drain(nodeID)
		// A report from before the due time has not waited for the cancels that were stored since.
		if !state.Started(d) || !c.Reached(d.DueAt) || r.At.Before(d.DueAt.AsTime()) {
			continue
		}
		c.dirtyNodes.Add(nodeID)
		if c.atDeadline(d) {
			c.deadlineReached(d)
		} else {
			c.lastCall(d)
		}
		c.out.checkpoint()
	}
	return true
}

// lastCall forces the allocs that would otherwise not have exited when their machine goes away.
func (c *Coordinator) lastCall(d *ebbv1.Drain) {
	for departure, at := range rules.LatestStops(c.Snapshot, d) {
		if !departure.Overdue && !c.Now.Before(at) {
			departure.Overdue, d.DeadlineReached = true, true
			c.forceMoves(d)
			c.progress(d)
		}
	}
}

func (c *Coordinator) atDeadline(d *ebbv1.Drain) bool {
	return c.Reached(d.DueAt) && d.ForcedAt == nil && d.Phase != ebbv1.Phase_PHASE_SETTLING && c.Reached(d.Deadline)
}

func (c *Coordinator) deadlineReached(d *ebbv1.Drain) {
	remaining := len(rules.Remaining(c.Snapshot, d))
	if d.OnDeadline == ebbv1.OnDeadline_ON_DEADLINE_FORCE {
		d.ForcedAt, d.DeadlineReached = c.stamp(), d.DeadlineReached || remaining > 0
		c.forceMoves(d)
		c.progress(d)
		return
	}
	before := c.Snapshot
	before.Now = d.Deadline.AsTime().Add(-time.Nanosecond)
	d.DeadlineReached = true
	c.end(d, ebbv1.EndReason_END_REASON_DEADLINE,
		fmt.Sprintf("the deadline passed with %s left; %s", words.Count(remaining, "alloc"), explain.Blockers(before, d)[0].Message))
}
