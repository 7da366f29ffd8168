package admission

import (
	"cmp"
	"maps"
	"slices"
	"strings"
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
	if q.Wake(d.ScheduleId); d.StartedAt != nil || d.HasSlot {
		q.occupy(SchedulesOf(d), -1)
	}
	q.noteStarting(d, false)
	for _, id := range SchedulesOf(d) {
		q.noteEnding(id, d.Ending)
	}
}

// Left does the same for one request that has left a drain. If the drain was in that request's queue, it moves to the next request's.
func (q *Queues) Left(d *ebbv1.Drain, ending *ebbv1.DrainEnded, wasFirst bool) {
	ids := []string{state.ScheduleOf(ending.Requests[0].Id)}
	if wasFirst && d.HasSlot {
		// The drain has its slot by the limits of the request that has left. It waits for its turn in the next request's queue.
		q.occupy(slices.Compact(slices.Sorted(slices.Values(append(SchedulesOf(d), ids...)))), -1)
		q.noteStarting(d, false)
		q.drains.Touch(d.Node.Id)
	}
	if wasFirst {
		// A trigger's request has two schedules.
		ids = slices.Compact(append(ids, d.ScheduleId))
		d.ScheduleId, d.Position, d.Zone = state.ScheduleOf(d.Requests[0].Id), d.Members[0].Position, d.Members[0].Zone
	}
	if state.HasSlot(d) {
		q.occupy(ids, -1)
	} else if q.Wake(d.ScheduleId); wasFirst {
		q.Enqueue(d)
		q.unsorted[d.ScheduleId] = true
	}
	for _, id := range ids {
		q.Wake(id)
		q.noteEnding(id, ending)
	}
}

func (q *Queues) noteEnding(scheduleID string, ending *ebbv1.DrainEnded) {
	s, node := q.State.Schedule(scheduleID), ending.Node
	if s == nil || ending.Phase == ebbv1.Phase_PHASE_CANCELLED {
		return
	}
	failed := ending.Phase == ebbv1.Phase_PHASE_FAILED
	if failed {
		s.Failures, s.LastFailure = s.Failures+1, node.Name+" failed"
	} else if len(ending.Forced) > 0 {
		s.Failures, s.LastFailure = s.Failures+1, node.Name+" was forced"
	}
	if s.ReturnTimeout != nil && ending.StartedAt != nil && q.Mirror.Node(node.Id).GetCordoned() {
		if s.Away == nil {
			s.Away = map[string]*timestamppb.Timestamp{}
		}
		s.Away[node.Id], q.holding[scheduleID] = timestamppb.New(q.Now.Add(s.ReturnTimeout.AsDuration())), true
		if failed {
			s.FailedIds = append(s.FailedIds, node.Id)
		}
	} else {
		q.noteDuration(s, ending.StartedAt)
	}
	q.SaveSchedule(s)
}

// noteDuration records how long a drain's node has kept its slot.
func (q *Queues) noteDuration(s *ebbv1.Schedule, startedAt *timestamppb.Timestamp) {
	if startedAt != nil {
		took := q.Now.Sub(startedAt.AsTime())
		s.Typical = durationpb.New(((cmp.Or(s.Typical.AsDuration(), took) + took) / 2).Round(time.Millisecond))
	}
}

// AwaitReturns frees the slots of nodes that are back in service or deleted. A node that is overdue counts as failed, once, and keeps its slot.
// The mirror must be fresh.
func (q *Queues) AwaitReturns() {
	for _, id := range state.TakeSorted(&q.holding) {
		s := q.State.Schedule(id)
		paused := len(state.Pauses(s))+len(state.Pauses(q.State.Fleet)) > 0
		for _, nodeID := range slices.Sorted(maps.Keys(s.GetAway())) {
			switch node, failed := q.Mirror.Node(nodeID), slices.Index(s.FailedIds, nodeID); {
			case node == nil || !node.Cordoned && !node.Down && !node.Unready:
				if delete(s.Away, nodeID); failed >= 0 {
					s.FailedIds = slices.Delete(s.FailedIds, failed, failed+1)
				} else {
					q.noteDuration(s, q.State.Drain(nodeID).GetStartedAt())
				}
			case q.Reached(s.Away[nodeID]) && !paused && failed < 0:
				late := "was not back within " + words.Duration(s.ReturnTimeout.AsDuration())
				s.Failures, s.LastFailure, s.FailedIds = s.Failures+1, node.Name+" "+late, append(s.FailedIds, nodeID)
				q.EmitOverdue(state.NodeRef(node), strings.TrimPrefix(id, state.ScheduleOf("")), "the node "+late)
				q.SaveSchedule(s)
				q.Checkpoint()
				continue
			default:
				continue
			}
			q.SaveSchedule(s)
		}
		if len(s.GetAway()) > 0 {
			q.holding[id] = true
		}
		q.Checkpoint()
	}
}
