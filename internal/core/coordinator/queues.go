package coordinator

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func (c *Coordinator) rebuildQueues() {
	drains := c.State.Drains()
	slices.SortStableFunc(drains, func(a, b *ebbv1.Drain) int { return cmp.Compare(a.Position, b.Position) })
	for _, d := range drains {
		if state.Started(d) {
			c.occupy(d, 1)
		} else if state.Open(d) {
			c.enqueue(d)
			c.dirtyNodes.Add(d.Node.Id)
		}
	}
	for _, id := range c.State.ScheduleIDs() {
		if len(c.State.Schedule(id).Away) > 0 {
			c.holding.Add(id)
		}
	}
}

func (c *Coordinator) enqueue(d *ebbv1.Drain) {
	c.queues[d.ScheduleId] = append(c.queues[d.ScheduleId], d.Node.Id)
	c.dirtyQueues.Add(d.ScheduleId)
	if rules.Urgent(d) {
		c.urgent.Add(d.Node.Id)
	}
}

func (c *Coordinator) wakeQueues() {
	for id := range c.queues {
		c.dirtyQueues.Add(id)
	}
}

// schedulesOf is the schedule that a drain waits in, and those of the requests that have joined it.
func schedulesOf(d *ebbv1.Drain) []string {
	ids := []string{d.ScheduleId}
	for _, r := range d.Requests {
		if id := state.ScheduleOf(r.Id); id != d.ScheduleId {
			ids = append(ids, id)
		}
	}
	return ids
}

// occupy counts a started drain in, or out of, the places of every schedule that it serves.
func (c *Coordinator) occupy(d *ebbv1.Drain, n int) {
	for _, id := range schedulesOf(d) {
		if c.running[id] += n; c.running[id] == 0 {
			delete(c.running, id)
		}
		c.dirtyQueues.Add(id)
	}
	if n < 0 && c.State.Policy.GetMaxDraining() != nil {
		c.wakeQueues()
	}
}

func queuedIn(d *ebbv1.Drain, scheduleID string) bool {
	return d.GetPhase() == ebbv1.Phase_PHASE_SCHEDULED && d.ScheduleId == scheduleID
}

// next is the drain at the head of a queue, or nil. Drains leave a queue only here, once they are no longer scheduled.
func (c *Coordinator) next(scheduleID string) *ebbv1.Drain {
	for queue := c.queues[scheduleID]; len(queue) > 0; queue = queue[1:] {
		if d := c.State.Drain(queue[0]); queuedIn(d, scheduleID) {
			c.queues[scheduleID] = queue
			return d
		}
	}
	delete(c.queues, scheduleID)
	delete(c.cordoning, scheduleID)
	return nil
}

// memo keeps what takes a walk over many nodes to work out, until something changes.
type memo struct {
	starts map[string]*timestamppb.Timestamp // by drain id
	// By schedule id: the nodes that a trigger keeps cordoned, and the most that it may.
	cordoned map[string][2]int
}

func (c *Coordinator) taken(scheduleID string) int {
	return c.running[scheduleID] + len(c.State.Schedule(scheduleID).GetAway())
}

// turn gathers what a drain's admission depends on.
func (c *Coordinator) turn(d *ebbv1.Drain) rules.Candidate {
	t := rules.Candidate{Drain: d, Schedule: c.State.Schedule(d.ScheduleId), Out: c.taken(d.ScheduleId), FleetOut: c.State.Started()}
	for id := range c.holding {
		t.FleetOut += len(c.State.Schedule(id).GetAway())
	}
	trigger := c.State.Policy.TriggerOf(d.ScheduleId)
	if trigger == nil {
		return t
	}
	counts, known := c.memo.cordoned[d.ScheduleId]
	if !known {
		if counts = c.countCordoned(trigger); c.memo.cordoned == nil {
			c.memo.cordoned = map[string][2]int{}
		}
		c.memo.cordoned[d.ScheduleId] = counts
	}
	if t.Cordoned, t.MaxCordoned = counts[0], counts[1]; c.keepsCordoned(trigger, d.Node.Id) {
		t.Cordoned--
	}
	return t
}

func (c *Coordinator) keepsCordoned(t *state.Trigger, nodeID string) bool {
	return c.State.Alarm(nodeID).GetTrigger() == t.Name && c.State.Hold(nodeID) != nil
}

func (c *Coordinator) countCordoned(t *state.Trigger) [2]int {
	cordoned, covered := 0, 0
	for _, id := range c.Mirror.NodeIDs() {
		if t.Covers(c.Mirror.Node(id)) {
			covered++
		}
		if c.keepsCordoned(t, id) {
			cordoned++
		}
	}
	return [2]int{cordoned, state.ShareOf(t.MaxCordoned, covered)}
}

// expectedStart is nil unless the drain is scheduled.
func (c *Coordinator) expectedStart(d *ebbv1.Drain) *timestamppb.Timestamp {
	if d.Phase != ebbv1.Phase_PHASE_SCHEDULED {
		return nil
	}
	if _, known := c.memo.starts[d.Id]; !known {
		if c.memo.starts == nil {
			c.memo.starts = map[string]*timestamppb.Timestamp{}
		}
		var queue []*ebbv1.Drain
		for _, nodeID := range c.queues[d.ScheduleId] {
			if other := c.State.Drain(nodeID); queuedIn(other, d.ScheduleId) {
				queue = append(queue, other)
			}
		}
		for i, start := range rules.ExpectedStarts(c.Snapshot, c.State.Schedule(d.ScheduleId), queue, c.taken(d.ScheduleId)) {
			c.memo.starts[queue[i].Id] = start
		}
	}
	return c.memo.starts[d.Id]
}
