package admission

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

// OpenSchedule returns a request's schedule. It creates one, unless an earlier leader has done so.
func (q *Queues) OpenSchedule(r *ebbv1.DrainRequest, requestID string) *ebbv1.Schedule {
	id := state.ScheduleOf(requestID)
	if (q.Running(id) || q.Next(id) != nil) && q.State.Schedule(id) != nil {
		return q.State.Schedule(id)
	}
	s := &ebbv1.Schedule{Id: id, Concurrency: max(r.Concurrency, 1), Spacing: r.Spacing, CordonFirst: r.CordonFirst, MaxFailures: *cmp.Or(r.MaxFailures, new(uint32(1)))}
	if r.HoldUntil == ebbv1.HoldUntil_HOLD_UNTIL_RESTORED {
		s.ReturnTimeout = cmp.Or(r.ReturnTimeout, durationpb.New(rules.DefaultReturnTimeout))
	}
	q.SaveSchedule(s)
	return s
}

// Ended frees the slots of a drain that has just ended, or keeps them until its node is restored. It also counts a failure.
func (q *Queues) Ended(d *ebbv1.Drain) {
	if q.Wake(d.ScheduleId); d.StartedAt != nil {
		q.occupy(d, -1)
	}
	for _, id := range SchedulesOf(d) {
		s := q.State.Schedule(id)
		if s == nil || d.Phase == ebbv1.Phase_PHASE_CANCELLED {
			continue
		}
		if d.Phase == ebbv1.Phase_PHASE_FAILED {
			s.Failures, s.LastFailure = s.Failures+1, d.Node.Name+" failed"
		} else if len(d.Ending.Forced) > 0 {
			s.Failures, s.LastFailure = s.Failures+1, d.Node.Name+" was forced"
		}
		if s.ReturnTimeout != nil && d.StartedAt != nil && q.Mirror.Node(d.Node.Id).GetCordoned() {
			if s.Away == nil {
				s.Away = map[string]*timestamppb.Timestamp{}
			}
			s.Away[d.Node.Id] = timestamppb.New(q.Now.Add(s.ReturnTimeout.AsDuration()))
			q.holding[id] = true
		} else {
			q.noteDuration(s, d)
		}
		q.SaveSchedule(s)
	}
}

// noteDuration records how long a drain's node has kept its slot.
func (q *Queues) noteDuration(s *ebbv1.Schedule, d *ebbv1.Drain) {
	if d.GetStartedAt() != nil {
		took := q.Now.Sub(d.StartedAt.AsTime())
		s.Typical = durationpb.New(((cmp.Or(s.Typical.AsDuration(), took) + took) / 2).Round(time.Millisecond))
	}
}

// AwaitReturns frees the slots of nodes that are back in service, deleted or overdue. The mirror must be fresh.
func (q *Queues) AwaitReturns() {
	for _, id := range state.TakeSorted(&q.holding) {
		s := q.State.Schedule(id)
		for _, nodeID := range slices.Sorted(maps.Keys(s.GetAway())) {
			node, d := q.Mirror.Node(nodeID), q.State.Drain(nodeID)
			back := node == nil || !node.Cordoned && !node.Down && !node.Unready
			switch {
			case back:
				q.noteDuration(s, d)
			case !q.Reached(s.Away[nodeID]) || s.Pause != nil || q.State.Fleet.Pause != nil:
				continue
			case d.GetPhase() != ebbv1.Phase_PHASE_FAILED:
				s.Failures, s.LastFailure = s.Failures+1, node.Name+" was not back within "+words.Duration(s.ReturnTimeout.AsDuration())
			}
			delete(s.Away, nodeID)
			q.SaveSchedule(s)
		}
		if len(s.GetAway()) > 0 {
			q.holding[id] = true
		}
		q.Checkpoint()
	}
}
