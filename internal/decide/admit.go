package decide

import (
	"cmp"
	"slices"

	"github.com/ebb/ebb/internal/drain"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func (c *Coordinator) rebuildQueues() {
	drains := c.Log.Drains()
	slices.SortStableFunc(drains, func(a, b *ebbv1.Drain) int { return cmp.Compare(a.Position, b.Position) })
	for _, d := range drains {
		if drain.Started(d) {
			c.occupy(d, 1)
		} else if drain.Open(d) {
			c.enqueue(d)
		}
	}
}

func (c *Coordinator) enqueue(d *ebbv1.Drain) {
	requestID := d.Requests[0].Id
	c.queues[requestID] = append(c.queues[requestID], d.Node.Id)
	c.dirtyQueues.Add(requestID)
	if drain.Urgent(d) {
		c.urgent.Add(d.Node.Id)
	}
}

// occupy counts a started drain in, or out of, the slots of every request that it serves.
func (c *Coordinator) occupy(d *ebbv1.Drain, n int) {
	for _, r := range d.Requests {
		if c.running[r.Id] += n; c.running[r.Id] == 0 {
			delete(c.running, r.Id)
		}
		c.dirtyQueues.Add(r.Id)
	}
}

func (c *Coordinator) hasDrains(requestID string) bool {
	return c.running[requestID] > 0 || c.next(requestID) != nil
}

// next is the drain at the head of a request's queue, or nil. Drains leave a queue
// only here, once they are no longer scheduled.
func (c *Coordinator) next(requestID string) *ebbv1.Drain {
	for queue := c.queues[requestID]; len(queue) > 0; queue = queue[1:] {
		if d := c.Log.Drain(queue[0]); d.GetPhase() == ebbv1.Phase_PHASE_SCHEDULED && d.Requests[0].Id == requestID {
			c.queues[requestID] = queue
			return d
		}
	}
	delete(c.queues, requestID)
	return nil
}

func (c *Coordinator) hasSlot(d *ebbv1.Drain) bool {
	return drain.Urgent(d) || c.running[d.Requests[0].Id] < int(d.Concurrency)
}

// admit starts the drains whose turn has come.
func (c *Coordinator) admit() {
	for _, nodeID := range c.urgent.Take() {
		if d := c.Log.Drain(nodeID); d.GetPhase() == ebbv1.Phase_PHASE_SCHEDULED && c.hasSlot(d) && !c.start(d) {
			c.urgent.Add(nodeID)
		}
	}
	for _, requestID := range c.dirtyQueues.Take() {
		for d := c.next(requestID); d != nil && c.hasSlot(d); d = c.next(requestID) {
			if !c.start(d) {
				c.dirtyQueues.Add(requestID)
				break
			}
		}
	}
}

// start takes a drain out of its queue, unless the node's last cordon has yet to be dealt with.
func (c *Coordinator) start(d *ebbv1.Drain) bool {
	defer c.out.checkpoint()
	node, hold := c.View.Node(d.Node.Id), c.Log.Hold(d.Node.Id)
	if drain.Releasing(hold) || c.Change(d.Node.Id) != ebbv1.NodeChange_NODE_CHANGE_UNSPECIFIED {
		return false
	}
	if node.Down {
		c.end(d, ebbv1.EndReason_END_REASON_NODE_DOWN, "the node is down, so nothing on it can be seen to exit; ebb has left it as it is")
		return true
	}
	if hold == nil {
		hold = &ebbv1.Hold{NodeId: node.Id, Owned: !node.Cordoned, Uncordons: node.Uncordons}
	}
	d.Phase, d.StartedAt, d.Notice = ebbv1.Phase_PHASE_CORDONING, c.stamp(), c.out.serial()
	c.StartClock(d)
	c.occupy(d, 1)
	c.order(hold, d.Id, ebbv1.StepKind_STEP_KIND_CORDON, ebbv1.Stage_STAGE_UNSPECIFIED)
	c.progress(d)
	c.out.emit(wire.DrainStarted, &ebbv1.DrainStarted{
		DrainId: d.Id, Node: d.Node, Requests: d.Requests, At: d.StartedAt, Deadline: d.Deadline, OnDeadline: d.OnDeadline,
	})
	return true
}
