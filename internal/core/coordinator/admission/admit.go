package admission

import (
	"cmp"
	"slices"
	"time"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Admit starts the drains whose turn has come. It takes the quota for all starts of a step, so each step calls it only once.
func (q *Queues) Admit() {
	q.quota = q.NewQuota()
	clear(q.cutShort)
	q.AdmitMore()
}

// AdmitMore is Admit for the drains that were added later in the same step. It uses what is left of the quota.
func (q *Queues) AdmitMore() {
	for _, nodeID := range state.TakeSorted(&q.urgent) {
		d := q.State.Drain(nodeID)
		if d.GetPhase() == ebbv1.Phase_PHASE_SCHEDULED && rules.Urgent(d) && (rules.IsPaused(q.Snapshot, d) || !q.quota.Left() || !q.drains.Start(d)) {
			q.urgent[nodeID] = true
		}
	}
	q.startPassed()
	if !q.admitAt.IsZero() && !q.Now.Before(q.admitAt) {
		q.admitAt = time.Time{}
		q.WakeAll()
	}
	// If several queues wait for one limit, the oldest request goes first.
	heads := []*ebbv1.Drain{}
	for _, scheduleID := range state.TakeSorted(&q.dirty) {
		q.preferOutOfService(scheduleID)
		if d := q.Next(scheduleID); d != nil {
			heads = append(heads, d)
		}
	}
	slices.SortFunc(heads, func(a, b *ebbv1.Drain) int { return cmp.Compare(a.Position, b.Position) })
	for _, head := range heads {
		for d := head; d != nil && q.mayStart(d); d = q.Next(head.ScheduleId) {
			if !q.QuotaLeft(head.ScheduleId) || !q.awaitSteps(d) && !q.drains.Start(d) {
				q.dirty[head.ScheduleId] = true
				break
			}
		}
	}
}

// QuotaLeft reports whether this step may start another of a schedule's nodes. If not, the schedule is CutShort.
func (q *Queues) QuotaLeft(scheduleID string) bool {
	if !q.quota.Left() {
		q.cutShort[scheduleID] = true
	}
	return !q.cutShort[scheduleID]
}

// CutShort reports whether the last step would have started more of a schedule's drains, but for its quota.
func (q *Queues) CutShort(scheduleID string) bool { return q.cutShort[scheduleID] }

// preferOutOfService puts a node that is out of service already at the head of the queue of a tag's trigger. It counts against max_cordoned,
// so it would wait forever behind a node that waits for that limit.
func (q *Queues) preferOutOfService(scheduleID string) {
	if t := q.State.Policy.TriggerOf(scheduleID); t == nil || t.Tag == nil {
		return
	}
	queue := q.queues[scheduleID]
	if i := slices.IndexFunc(queue, func(nodeID string) bool {
		return rules.OutOfService(q.Snapshot, nodeID) && queuedIn(q.State.Drain(nodeID), scheduleID)
	}); i > 0 {
		nodeID := queue[i]
		q.queues[scheduleID] = slices.Insert(slices.Delete(queue, i, i+1), 0, nodeID)
	}
}

func (q *Queues) mayStart(d *ebbv1.Drain) bool {
	wait := rules.Admit(q.Snapshot, q.Candidate(d))
	if wait == nil {
		return q.cordonAhead(q.State.Schedule(d.ScheduleId))
	}
	if !wait.Until.IsZero() && (q.admitAt.IsZero() || wait.Until.Before(q.admitAt)) {
		q.admitAt = wait.Until
	}
	return false
}

// cordonAhead cordons all nodes of a schedule that has cordon_first, and reports whether the cluster shows all those cordons.
func (q *Queues) cordonAhead(s *ebbv1.Schedule) bool {
	if !s.GetCordonFirst() {
		return true
	}
	waiting, begun := q.cordoning[s.Id]
	if !begun {
		waiting = slices.Clone(q.queues[s.Id])
	}
	q.cordoning[s.Id] = slices.DeleteFunc(waiting, func(nodeID string) bool {
		d, node := q.State.Drain(nodeID), q.Mirror.Node(nodeID)
		if !queuedIn(d, s.Id) || node == nil || node.Down {
			return true
		}
		if !d.CordonedAhead && q.drains.UpToDate(nodeID) {
			d.CordonedAhead = true
			q.SaveDrain(d)
			q.cordons.Place(d)
			q.Checkpoint()
		}
		return d.CordonedAhead && !state.Cordoning(q.State.Hold(nodeID))
	})
	if len(q.cordoning[s.Id]) > 0 {
		return false
	}
	delete(q.cordoning, s.Id)
	s.CordonFirst = false
	q.SaveSchedule(s)
	return true
}

// Started takes the slots of a drain that has just started, and records the time and the zone for the next start.
func (q *Queues) Started(d *ebbv1.Drain) {
	if !d.HasSlot {
		q.occupy(SchedulesOf(d), 1)
	}
	q.noteStarting(d, false)
	if s := q.State.Schedule(d.ScheduleId); s != nil {
		// A drain that has skipped the queue does not change the request's current zone.
		if s.LastStartedAt = d.StartedAt; !rules.Urgent(d) {
			s.Zone = d.Zone
		}
		q.SaveSchedule(s)
	}
	if q.State.Policy.GetSpacing().AsDuration() > 0 {
		q.State.Fleet.LastStartedAt = d.StartedAt
		q.SaveFleet()
	}
}
