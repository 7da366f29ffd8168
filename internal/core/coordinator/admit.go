package coordinator

import (
	"cmp"
	"slices"
	"time"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// admit starts the drains whose turn has come.
func (c *Coordinator) admit() {
	for _, nodeID := range c.urgent.Take() {
		if d := c.State.Drain(nodeID); d.GetPhase() == ebbv1.Phase_PHASE_SCHEDULED && rules.Urgent(d) && (rules.PauseOf(c.Snapshot, d) != nil || !c.start(d)) {
			c.urgent.Add(nodeID)
		}
	}
	if !c.admitAt.IsZero() && !c.Now.Before(c.admitAt) {
		c.admitAt = time.Time{}
		c.wakeQueues()
	}
	// Where a limit is shared, the oldest request has the first claim on it.
	heads := []*ebbv1.Drain{}
	for _, scheduleID := range c.dirtyQueues.Take() {
		if d := c.next(scheduleID); d != nil {
			heads = append(heads, d)
		}
	}
	slices.SortFunc(heads, func(a, b *ebbv1.Drain) int { return cmp.Compare(a.Position, b.Position) })
	for _, head := range heads {
		for d := head; d != nil && c.mayStart(d); d = c.next(head.ScheduleId) {
			if !c.start(d) {
				c.dirtyQueues.Add(head.ScheduleId)
				break
			}
		}
	}
}

func (c *Coordinator) mayStart(d *ebbv1.Drain) bool {
	wait := rules.Admit(c.Snapshot, c.turn(d))
	if wait == nil {
		return c.cordonAhead(c.State.Schedule(d.ScheduleId))
	}
	if !wait.Until.IsZero() && (c.admitAt.IsZero() || wait.Until.Before(c.admitAt)) {
		c.admitAt = wait.Until
	}
	return false
}

// cordonAhead cordons all of a schedule's nodes if it asks for that, and reports whether the cluster shows them so.
func (c *Coordinator) cordonAhead(s *ebbv1.Schedule) bool {
	if !s.GetCordonFirst() {
		return true
	}
	waiting, begun := c.cordoning[s.Id]
	if !begun {
		waiting = slices.Clone(c.queues[s.Id])
	}
	c.cordoning[s.Id] = slices.DeleteFunc(waiting, func(nodeID string) bool {
		d, node := c.State.Drain(nodeID), c.Mirror.Node(nodeID)
		if !queuedIn(d, s.Id) || node == nil || node.Down {
			return true
		}
		if !d.CordonedAhead && c.settled(nodeID) {
			d.CordonedAhead = true
			c.saveDrain(d)
			c.cordon(d)
			c.out.checkpoint()
		}
		return d.CordonedAhead && !state.Cordoning(c.State.Hold(nodeID))
	})
	if len(c.cordoning[s.Id]) > 0 {
		return false
	}
	delete(c.cordoning, s.Id)
	s.CordonFirst = false
	c.saveSchedule(s)
	return true
}

// settled reports whether all that has happened to a node, and to its last cordon, has been dealt with.
func (c *Coordinator) settled(nodeID string) bool {
	return !state.Releasing(c.State.Hold(nodeID)) && rules.NodeChange(c.Snapshot, nodeID) == ebbv1.NodeChange_NODE_CHANGE_UNSPECIFIED &&
		rules.AlertFor(c.Snapshot, nodeID).Change != ebbv1.NodeChange_NODE_CHANGE_CLEARED
}

func (c *Coordinator) cordon(d *ebbv1.Drain) {
	node, hold := c.Mirror.Node(d.Node.Id), c.State.Hold(d.Node.Id)
	if hold == nil {
		hold = &ebbv1.Hold{NodeId: node.Id, Owned: !node.Cordoned || node.LateCordon, Uncordons: node.Uncordons, ForShutdown: true}
	}
	hold.ForShutdown = hold.ForShutdown && d.OnlyShuttingDown
	c.order(hold, d.Id, ebbv1.StepKind_STEP_KIND_CORDON, ebbv1.Stage_STAGE_UNSPECIFIED)
}

// start takes a drain out of its queue, unless its node has yet to settle.
func (c *Coordinator) start(d *ebbv1.Drain) bool {
	defer c.out.checkpoint()
	if !c.settled(d.Node.Id) {
		return false
	}
	if c.Mirror.Node(d.Node.Id).Down {
		c.end(d, ebbv1.EndReason_END_REASON_NODE_DOWN, "the node is down, so nothing on it can be seen to exit; ebb has left it as it is")
		return true
	}
	d.Phase, d.StartedAt, d.Notice = ebbv1.Phase_PHASE_CORDONING, c.stamp(), c.out.serial()
	rules.StartClock(c.Snapshot, d)
	c.occupy(d, 1)
	c.noteStart(d)
	c.cordon(d)
	c.progress(d)
	c.out.emit(wire.DrainStarted, &ebbv1.DrainStarted{
		DrainId: d.Id, Node: d.Node, Requests: d.Requests, At: d.StartedAt, Deadline: d.Deadline, OnDeadline: d.OnDeadline,
	})
	return true
}

// noteStart keeps what spacings and zones go by.
func (c *Coordinator) noteStart(d *ebbv1.Drain) {
	c.memo = memo{}
	if s := c.State.Schedule(d.ScheduleId); s != nil {
		// One that has jumped the queue does not move the request to its zone.
		if s.LastStartedAt = d.StartedAt; !rules.Urgent(d) {
			s.Zone = d.Zone
		}
		c.saveSchedule(s)
	}
	if c.State.Policy.GetSpacing().AsDuration() > 0 {
		c.State.Fleet.LastStartedAt = d.StartedAt
		c.saveFleet()
	}
}
