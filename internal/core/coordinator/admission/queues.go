// Package admission is the part of the coordinator that decides when a scheduled drain starts.
package admission

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/core/coordinator/gates"
	"github.com/ebb/ebb/internal/core/coordinator/lifecycle"
	"github.com/ebb/ebb/internal/core/coordinator/txn"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Queues holds each schedule's waiting drains, and counts the slots that its started drains take.
type Queues struct {
	*txn.Txn
	drains  *lifecycle.Drains
	cordons *lifecycle.Cordons
	gates   *gates.Gates

	// These go by schedule id. queues has the waiting nodes in order, and running counts the drains that have their slots.
	queues  map[string][]string
	running map[string]int
	// cordoning has the waiting nodes that may still lack the early cordon of cordon_first.
	cordoning map[string][]string
	// holding has the schedules whose drained nodes keep their slots, and dirty those to look at in the next Admit.
	holding, dirty map[string]bool
	// unsorted has the schedules that have taken over drains from other queues, and whose queues are out of order.
	unsorted map[string]bool
	// quota bounds the starts of the present step, and cutShort has the schedules that it has held back.
	quota    txn.Quota
	cutShort map[string]bool

	// starting has the nodes whose drains have their slots, and wait for their start steps. startingIn counts them by schedule id.
	starting   map[string]bool
	startingIn map[string]int
	// urgent has the nodes whose drains skip the queue.
	urgent map[string]bool
	// admitAt is when time alone may next let a drain start.
	admitAt time.Time
	cache   cache
}

// New returns empty queues. Load has to be called next.
func New(t *txn.Txn, gates *gates.Gates) *Queues {
	return &Queues{
		Txn: t, queues: map[string][]string{}, running: map[string]int{}, cordoning: map[string][]string{},
		holding: map[string]bool{}, dirty: map[string]bool{}, urgent: map[string]bool{}, unsorted: map[string]bool{},
		gates: gates, cutShort: map[string]bool{}, starting: map[string]bool{}, startingIn: map[string]int{},
	}
}

// Load sets the parts that start drains, and fills the queues from the state.
func (q *Queues) Load(ds *lifecycle.Drains, cordons *lifecycle.Cordons) {
	q.drains, q.cordons = ds, cordons
	drains := q.State.Drains()
	slices.SortStableFunc(drains, func(a, b *ebbv1.Drain) int { return cmp.Compare(a.Position, b.Position) })
	for _, d := range drains {
		switch {
		case state.Started(d):
			q.occupy(SchedulesOf(d), 1)
		case state.HasSlot(d):
			q.occupy(SchedulesOf(d), 1)
			q.noteStarting(d, true)
			q.Expedite(d)
			q.drains.Touch(d.Node.Id)
		case state.Open(d):
			q.Enqueue(d)
			q.drains.Touch(d.Node.Id)
		}
	}
	for _, id := range q.State.ScheduleIDs() {
		if len(q.State.Schedule(id).Away) > 0 {
			q.holding[id] = true
		}
	}
}

// Enqueue puts a scheduled drain at the end of its queue.
func (q *Queues) Enqueue(d *ebbv1.Drain) {
	q.queues[d.ScheduleId] = append(q.queues[d.ScheduleId], d.Node.Id)
	q.Wake(d.ScheduleId)
	q.Expedite(d)
}

// MoveToFront moves the drain that was enqueued last to the head of its queue.
func (q *Queues) MoveToFront(d *ebbv1.Drain) {
	queue := q.queues[d.ScheduleId]
	d.Position, q.queues[d.ScheduleId] = 0, slices.Insert(queue[:len(queue)-1], 0, d.Node.Id)
}

// Expedite lets a drain skip its queue, if it is urgent.
func (q *Queues) Expedite(d *ebbv1.Drain) {
	if rules.Urgent(d) {
		q.urgent[d.Node.Id] = true
	}
}

// Joined counts a drain that has its slot against the schedule of a request that has just joined it.
func (q *Queues) Joined(scheduleID string) { q.running[scheduleID]++ }

// Running reports whether a schedule has a drain that has its slot.
func (q *Queues) Running(scheduleID string) bool { return q.running[scheduleID] > 0 }

// Holding returns, in order, the schedules that wait for drained nodes to be restored.
func (q *Queues) Holding() []string { return slices.Sorted(maps.Keys(q.holding)) }

// Waiting returns, in order, the schedules that may have drains in their queues.
func (q *Queues) Waiting() []string { return slices.Sorted(maps.Keys(q.queues)) }

// NextAdmission returns when time alone may next let a drain start, or zero.
func (q *Queues) NextAdmission() time.Time { return q.admitAt }

// Wake has a queue looked at in the next Admit.
func (q *Queues) Wake(scheduleID string) { q.dirty[scheduleID] = true }

// WakeAll has every queue looked at in the next Admit.
func (q *Queues) WakeAll() { state.AddAll(q.dirty, q.Waiting()) }

// SchedulesOf returns the schedule that a drain waits in, and those of the requests that have joined it.
func SchedulesOf(d *ebbv1.Drain) []string {
	ids := []string{d.ScheduleId}
	for _, r := range d.Requests {
		if id := state.ScheduleOf(r.Id); id != d.ScheduleId {
			ids = append(ids, id)
		}
	}
	return ids
}

// occupy takes a slot (n = 1) or frees one (n = -1) in each of these schedules.
func (q *Queues) occupy(scheduleIDs []string, n int) {
	for _, id := range scheduleIDs {
		if q.running[id] += n; q.running[id] == 0 {
			delete(q.running, id)
		}
		q.dirty[id] = true
	}
	if n < 0 && q.State.Policy.GetMaxDraining() != nil {
		q.WakeAll()
	}
}

func queuedIn(d *ebbv1.Drain, scheduleID string) bool {
	return d.GetPhase() == ebbv1.Phase_PHASE_SCHEDULED && !d.HasSlot && d.ScheduleId == scheduleID
}

// Next returns the drain at the head of a queue, or nil. Drains leave a queue only here, once they are no longer scheduled.
func (q *Queues) Next(scheduleID string) *ebbv1.Drain {
	if q.unsorted[scheduleID] {
		delete(q.unsorted, scheduleID)
		slices.SortStableFunc(q.queues[scheduleID], func(a, b string) int {
			return cmp.Compare(q.State.Drain(a).GetPosition(), q.State.Drain(b).GetPosition())
		})
	}
	for queue := q.queues[scheduleID]; len(queue) > 0; queue = queue[1:] {
		if d := q.State.Drain(queue[0]); queuedIn(d, scheduleID) {
			q.queues[scheduleID] = queue
			return d
		}
	}
	delete(q.queues, scheduleID)
	delete(q.cordoning, scheduleID)
	return nil
}

// cache keeps the answers that need a walk over many nodes, for one revision of the Txn.
type cache struct {
	revision uint64
	// starts has expected start times, by drain id.
	starts map[string]*timestamppb.Timestamp
	// cordoned has, by schedule id, how many nodes a trigger keeps cordoned and how many it may.
	cordoned map[string][2]int
}

func (q *Queues) cached() cache {
	if q.cache.starts == nil || q.cache.revision != q.Revision {
		q.cache = cache{q.Revision, map[string]*timestamppb.Timestamp{}, map[string][2]int{}}
	}
	return q.cache
}

func (q *Queues) slotsTaken(scheduleID string) int {
	return q.running[scheduleID] + len(q.State.Schedule(scheduleID).GetAway())
}

// nodesOut counts the other nodes that are draining, held until restored or in a roll's slot. A node can be several of these.
// A node that has a slot and has yet to leave service counts only with reserved.
func (q *Queues) nodesOut(but string, reserved bool) int {
	held := map[string]bool{}
	for id := range q.holding {
		for nodeID := range q.State.Schedule(id).GetAway() {
			held[nodeID] = true
		}
	}
	for n := range q.State.Rolls.AllInSlots() {
		if reserved || rules.OutForRoll(q.Snapshot, n) {
			held[n.Node.Id] = true
		}
	}
	if reserved {
		maps.Copy(held, q.starting)
	}
	maps.DeleteFunc(held, func(nodeID string, _ bool) bool { return nodeID == but || state.Started(q.State.Drain(nodeID)) })
	return q.State.Started() + len(held)
}

// RollCandidate is Candidate for a node that would take a slot of the roll with this schedule. The roll keeps to its own concurrency and zones.
func (q *Queues) RollCandidate(d *ebbv1.Drain, s *ebbv1.Schedule) rules.Candidate {
	t := rules.Candidate{Drain: d, Schedule: s, InRoll: true}
	if q.State.Policy.GetMaxDraining() != nil {
		t.FleetOut = q.nodesOut(d.Node.Id, true)
	}
	return t
}

// Candidate gathers what a drain's admission depends on.
func (q *Queues) Candidate(d *ebbv1.Drain) rules.Candidate {
	t := rules.Candidate{Drain: d, Schedule: q.State.Schedule(d.ScheduleId), Out: q.slotsTaken(d.ScheduleId), Starting: q.startingIn[d.ScheduleId]}
	if d.HasSlot {
		t.Out, t.Starting = t.Out-t.Starting, 0
	}
	if t.InRoll = q.State.Rolls.Get(state.RequestOf(d.ScheduleId)) != nil; q.State.Policy.GetMaxDraining() != nil {
		// Two nodes that have their slots must not wait for each other.
		t.FleetOut = q.nodesOut(d.Node.Id, !t.InRoll && !d.HasSlot)
	}
	trigger := q.State.Policy.TriggerOf(d.ScheduleId)
	// A tag can ask for the drain of a node that is out of service already. That drain cordons nothing more.
	if trigger == nil || trigger.Tag != nil && rules.OutOfService(q.Snapshot, d.Node.Id) {
		return t
	}
	counts, known := q.cached().cordoned[d.ScheduleId]
	if !known {
		counts = q.countCordoned(trigger)
		q.cached().cordoned[d.ScheduleId] = counts
	}
	if t.Cordoned, t.MaxCordoned = counts[0], counts[1]; q.keepsCordoned(trigger, d.Node.Id) {
		t.Cordoned--
	}
	return t
}

func (q *Queues) keepsCordoned(t *state.Trigger, nodeID string) bool {
	hold := q.State.Hold(nodeID)
	return q.State.Alarm(nodeID).GetTrigger() == t.Name && (hold != nil && !hold.Undrained || q.starting[nodeID])
}

func (q *Queues) countCordoned(t *state.Trigger) [2]int {
	cordoned, covered := 0, 0
	for _, id := range q.Mirror.NodeIDs() {
		if t.Covers(q.Mirror.Node(id)) {
			covered++
		}
		if q.keepsCordoned(t, id) {
			cordoned++
		}
	}
	return [2]int{cordoned, state.ShareOf(t.MaxCordoned, covered)}
}

// ExpectedStart estimates when a scheduled drain will start. It returns nil for any other drain.
func (q *Queues) ExpectedStart(d *ebbv1.Drain) *timestamppb.Timestamp {
	if d.Phase != ebbv1.Phase_PHASE_SCHEDULED || d.HasSlot {
		return nil
	}
	if _, known := q.cached().starts[d.Id]; !known {
		var queue []*ebbv1.Drain
		for _, nodeID := range q.queues[d.ScheduleId] {
			if other := q.State.Drain(nodeID); queuedIn(other, d.ScheduleId) {
				queue = append(queue, other)
			}
		}
		for i, start := range rules.ExpectedStarts(q.Snapshot, q.State.Schedule(d.ScheduleId), queue, q.slotsTaken(d.ScheduleId)) {
			q.cached().starts[queue[i].Id] = start
		}
	}
	return q.cached().starts[d.Id]
}
