package coordinator

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func (c *Coordinator) saveSchedule(s *ebbv1.Schedule) {
	c.write(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Schedule{Schedule: s}})
}

func (c *Coordinator) saveFleet() {
	c.write(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Fleet{Fleet: c.State.Fleet}})
}

// openSchedule returns a request's schedule, which an earlier term may have made already.
func (c *Coordinator) openSchedule(r *ebbv1.DrainRequest, requestID string) *ebbv1.Schedule {
	id := state.ScheduleOf(requestID)
	if c.hasDrains(requestID) && c.State.Schedule(id) != nil {
		return c.State.Schedule(id)
	}
	s := &ebbv1.Schedule{Id: id, Concurrency: max(r.Concurrency, 1), Spacing: r.Spacing, CordonFirst: r.CordonFirst, MaxFailures: *cmp.Or(r.MaxFailures, new(uint32(1)))}
	if r.HoldUntil == ebbv1.HoldUntil_HOLD_UNTIL_RESTORED {
		s.ReturnTimeout = cmp.Or(r.ReturnTimeout, durationpb.New(rules.DefaultReturnTimeout))
	}
	c.saveSchedule(s)
	return s
}

func (c *Coordinator) hasDrains(requestID string) bool {
	id := state.ScheduleOf(requestID)
	return c.running[id] > 0 || c.next(id) != nil
}

// leaveSchedule tells the schedules of a drain that has just ended how it went.
func (c *Coordinator) leaveSchedule(d *ebbv1.Drain) {
	c.memo = memo{}
	for _, id := range schedulesOf(d) {
		s := c.State.Schedule(id)
		if s == nil || d.Phase == ebbv1.Phase_PHASE_CANCELLED {
			continue
		}
		if d.Phase == ebbv1.Phase_PHASE_FAILED {
			s.Failures, s.LastFailure = s.Failures+1, d.Node.Name+" failed"
		} else if len(d.Ending.Forced) > 0 {
			s.Failures, s.LastFailure = s.Failures+1, d.Node.Name+" was forced"
		}
		if s.ReturnTimeout != nil && d.StartedAt != nil && c.Mirror.Node(d.Node.Id).GetCordoned() {
			if s.Away == nil {
				s.Away = map[string]*timestamppb.Timestamp{}
			}
			s.Away[d.Node.Id] = timestamppb.New(c.Now.Add(s.ReturnTimeout.AsDuration()))
			c.holding.Add(id)
		} else {
			c.learn(s, d)
		}
		c.saveSchedule(s)
	}
}

// learn notes how long a drain's node has kept its place.
func (c *Coordinator) learn(s *ebbv1.Schedule, d *ebbv1.Drain) {
	if d.GetStartedAt() != nil {
		took := c.Now.Sub(d.StartedAt.AsTime())
		s.Typical = durationpb.New(((cmp.Or(s.Typical.AsDuration(), took) + took) / 2).Round(time.Millisecond))
	}
}

// awaitReturns frees the places of nodes that are back in service, gone, or overdue. The view is fresh.
func (c *Coordinator) awaitReturns() {
	for _, id := range c.holding.Take() {
		s := c.State.Schedule(id)
		for _, nodeID := range slices.Sorted(maps.Keys(s.GetAway())) {
			node, d := c.Mirror.Node(nodeID), c.State.Drain(nodeID)
			back := node == nil || !node.Cordoned && !node.Down && !node.Unready
			switch {
			case back:
				c.learn(s, d)
			case !c.Reached(s.Away[nodeID]) || s.Pause != nil || c.State.Fleet.Pause != nil:
				continue
			case d.GetPhase() != ebbv1.Phase_PHASE_FAILED:
				s.Failures, s.LastFailure = s.Failures+1, node.Name+" was not back within "+words.Duration(s.ReturnTimeout.AsDuration())
			}
			delete(s.Away, nodeID)
			c.saveSchedule(s)
		}
		if len(s.GetAway()) > 0 {
			c.holding.Add(id)
		}
		c.out.checkpoint()
	}
}
