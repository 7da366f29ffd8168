package admission

import (
	"cmp"
	"maps"
	"slices"

	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Starting returns, in order, the nodes whose drains wait for their start steps.
func (q *Queues) Starting() []string { return slices.Sorted(maps.Keys(q.starting)) }

// noteStarting records whether a drain waits for its start steps. The caller saves the drain.
func (q *Queues) noteStarting(d *ebbv1.Drain, starting bool) {
	if d.HasSlot = starting; starting == q.starting[d.Node.Id] {
		return
	}
	if q.Wake(d.ScheduleId); starting {
		q.starting[d.Node.Id] = true
		q.startingIn[d.ScheduleId]++
		return
	}
	delete(q.starting, d.Node.Id)
	if q.startingIn[d.ScheduleId]--; q.startingIn[d.ScheduleId] == 0 {
		delete(q.startingIn, d.ScheduleId)
	}
}

// awaitSteps gives a drain whose turn has come its slots and its start steps, if it has such steps. It reports whether it has.
func (q *Queues) awaitSteps(d *ebbv1.Drain) bool {
	if node := q.Mirror.Node(d.Node.Id); node == nil || node.Down || rules.Urgent(d) || !q.gates.Add(d, ebbv1.StepPoint_STEP_POINT_START) {
		return false
	}
	q.occupy(SchedulesOf(d), 1)
	q.noteStarting(d, true)
	if s := q.State.Schedule(d.ScheduleId); s != nil && s.Zone != d.Zone {
		s.Zone = d.Zone
		q.SaveSchedule(s)
	}
	q.drains.SaveProgress(d)
	q.Checkpoint()
	return true
}

// startPassed starts the drains whose start steps have passed, and ends those for which one has failed.
func (q *Queues) startPassed() {
	var decided []*ebbv1.Drain
	for nodeID := range q.starting {
		if g := rules.PendingGate(q.Snapshot, nodeID, ebbv1.StepPoint_STEP_POINT_START); g == nil || state.GateIs(g, ebbv1.StepState_STEP_STATE_FAILED) {
			decided = append(decided, q.State.Drain(nodeID))
		}
	}
	slices.SortFunc(decided, func(a, b *ebbv1.Drain) int {
		return cmp.Or(cmp.Compare(a.Position, b.Position), cmp.Compare(a.Node.Id, b.Node.Id))
	})
	for _, d := range decided {
		// The steps may have taken long, so a window may have closed, or other nodes may have failed.
		switch g, wait := rules.PendingGate(q.Snapshot, d.Node.Id, ebbv1.StepPoint_STEP_POINT_START), rules.Admit(q.Snapshot, q.Candidate(d)); {
		case g != nil:
			q.drains.End(d, ebbv1.EndReason_END_REASON_STEP_FAILED, explain.GateBlocker(q.Snapshot, g).Message)
		case rules.StartPassExpired(q.Snapshot, d.Node.Id) || wait != nil && wait.Reason != rules.NodeNotMarked:
			q.requeue(d)
		case wait == nil:
			q.drains.Start(d)
		}
		q.Checkpoint()
	}
}

// requeue takes the slots from a drain that has not started. Its start steps run again when its turn has come again.
func (q *Queues) requeue(d *ebbv1.Drain) {
	q.occupy(SchedulesOf(d), -1)
	q.noteStarting(d, false)
	q.drains.SaveProgress(d)
	q.Enqueue(d)
	q.unsorted[d.ScheduleId] = true
}
