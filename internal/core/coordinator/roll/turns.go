package roll

import (
	"cmp"
	"slices"
	"time"

	"github.com/ebb/ebb/internal/core/coordinator/runners"
	"github.com/ebb/ebb/internal/core/coordinator/txn"
	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// maxCandidates is how many of a queue's nodes are compared to find the next one.
	maxCandidates = 64
	// capacityWait is how long a roll with auto_concurrency lets all of its drains lack capacity before one gives way.
	capacityWait = 2 * time.Second
	// gaveWay is the message of such a drain's ending.
	gaveWay = "cancelled for now: the cluster has no capacity for so many nodes at a time"
)

// turns decides which node of a roll starts next, and when.
type turns struct {
	*txn.Txn
	rolls *Rolls
	// waiting has each open roll's queued nodes in order. It is rebuilt from the state when it is missing.
	waiting map[string][]*ebbv1.RollNode
	// wakeAt is when time alone may next let a node start.
	wakeAt time.Time
}

func queued(n *ebbv1.RollNode) bool { return n.Phase == ebbv1.RollPhase_ROLL_PHASE_QUEUED }

func (t *turns) queue(requestID string) []*ebbv1.RollNode {
	if _, known := t.waiting[requestID]; !known {
		t.waiting[requestID] = slices.DeleteFunc(t.State.Rolls.Nodes(requestID), func(n *ebbv1.RollNode) bool { return !queued(n) })
	}
	return t.waiting[requestID]
}

// forget has to be called when a node enters or leaves a queue other than by admit.
func (t *turns) forget(requestID string) { delete(t.waiting, requestID) }

// requeue puts a node that has not been worked on back in the queue. The steps that it has done stay done,
// except for an agent, whose sentinel may be gone by its next turn.
func (t *turns) requeue(n *ebbv1.RollNode, why string) {
	if t.rolls.freeSlot(n); n.Agent != nil && !worked(n) {
		n.Steps, n.StartedAt = nil, nil
	}
	n.Phase, n.Message, n.Drain, n.WaitUntil = ebbv1.RollPhase_ROLL_PHASE_QUEUED, why, nil, nil
	t.rolls.publish(n)
	t.forget(n.RequestId)
}

// admit starts the nodes whose turn has come.
func (t *turns) admit(roll *ebbv1.Roll) {
	if !t.wakeAt.After(t.Now) {
		t.wakeAt = time.Time{}
	}
	for id := roll.Request.Id; len(t.queue(id)) > 0; t.Checkpoint() {
		n, _ := t.next(roll)
		if n == nil || !t.rolls.queues.QuotaLeft(state.ScheduleOf(id)) {
			return
		}
		t.waiting[id] = slices.DeleteFunc(t.queue(id), func(other *ebbv1.RollNode) bool { return other == n })
		if s := t.rolls.schedule(roll); s.Zone != n.Zone {
			s.Zone = n.Zone
			t.SaveSchedule(s)
		}
		if specs := roll.Request.Steps; len(n.Steps) == 0 {
			if n.Agent != nil {
				specs = t.rolls.agents.begin(n)
			}
			for _, spec := range specs {
				n.Steps = append(n.Steps, &ebbv1.StepStatus{Spec: spec})
			}
		}
		if n.HoldsSlot, n.StartedAt = true, cmp.Or(n.StartedAt, t.Stamp()); !worked(n) {
			n.Obstacles = t.Mirror.Node(n.Node.Id).GetObstacles()
		}
		t.rolls.enter(n, ebbv1.RollPhase_ROLL_PHASE_STARTING)
		t.rolls.advanceNode(roll, n)
	}
}

func width(roll *ebbv1.Roll) int { return int(max(roll.MostNodes, roll.Request.Drain.Concurrency, 1)) }

// heldByFailures reports whether a roll's failures keep its next node from starting, whatever its other nodes do.
func (t *turns) heldByFailures(roll *ebbv1.Roll) bool {
	return rules.Halted(t.rolls.schedule(roll)) || t.heldByFailedSlots(roll)
}

func (t *turns) heldByFailedSlots(roll *ebbv1.Roll) bool {
	out := t.failedOut(roll)
	inZone := func(n *ebbv1.RollNode) bool { return n.Zone == out[0].Zone }
	return len(out) >= width(roll) || len(out) > 0 && !slices.ContainsFunc(t.queue(roll.Request.Id), inZone)
}

// HeldBy returns the failed nodes whose slots keep the next node of a roll from starting. It returns nil for any other request.
func (rs *Rolls) HeldBy(requestID string) []*ebbv1.RollNode {
	if roll := rs.State.Rolls.Get(requestID); state.RollOpen(roll) && len(rs.turns.queue(requestID)) > 0 && rs.turns.heldByFailedSlots(roll) {
		return rs.turns.failedOut(roll)
	}
	return nil
}

func (t *turns) failedOut(roll *ebbv1.Roll) []*ebbv1.RollNode {
	return slices.DeleteFunc(t.State.Rolls.InSlots(roll.Request.Id), state.UnderWay)
}

// next returns the node that may start now. Otherwise it returns why none may, or nil if the roll only waits for its own nodes.
func (t *turns) next(roll *ebbv1.Roll) (*ebbv1.RollNode, *ebbv1.Blocker) {
	id, s := roll.Request.Id, t.rolls.schedule(roll)
	out := t.State.Rolls.InSlots(id)
	beforeDrain := func(n *ebbv1.RollNode) bool { return !rules.OutForRoll(t.Snapshot, n) }
	switch pauses := rules.RollPauses(t.Snapshot, id); {
	case t.heldByFailures(roll):
		return nil, explain.RollHalted(t.Snapshot, roll, s, t.failedOut(roll), t.heldByFailedSlots(roll))
	case len(pauses) > 0:
		return nil, explain.RollPaused(pauses)
	case !forAgents(roll) && t.rolls.runners.Present(runners.Group{RequestID: id}) == nil:
		return nil, explain.NoRunner(roll)
	case len(out) >= width(roll) || len(t.queue(id)) == 0:
		return nil, nil
	case (s.Spacing.AsDuration() > 0 || t.State.Policy.GetSpacing().AsDuration() > 0) && slices.ContainsFunc(out, beforeDrain):
		// The spacing counts from the start of that node's drain.
		return nil, nil
	}
	candidates, busy := t.candidates(roll, out)
	if len(candidates) == 0 && busy != nil {
		if wait := t.rolls.reboots.wait(busy); wait.Reason != 0 {
			return nil, explain.RebootsWait(t.Snapshot, busy, wait)
		}
		return nil, explain.RollNodesBusy(t.Snapshot, busy)
	}
	n := t.choose(roll, candidates, out)
	if n == nil {
		return nil, nil
	}
	d := &ebbv1.Drain{Node: n.Node, RequestedAt: roll.RequestedAt}
	rules.Join(t.Snapshot, d, roll.Request.Drain, requestRef(roll), &ebbv1.Member{})
	if b := t.rolls.reboots.blocker(roll, n); b != nil {
		return nil, b
	}
	candidate := t.rolls.queues.RollCandidate(d, s)
	wait := rules.Admit(t.Snapshot, candidate)
	if wait == nil || wait.Reason == rules.NodeNotMarked {
		return n, nil
	}
	if !wait.Until.IsZero() && (t.wakeAt.IsZero() || wait.Until.Before(t.wakeAt)) {
		t.wakeAt = wait.Until
	}
	return nil, explain.Admission(t.Snapshot, candidate, wait)
}

// candidates returns the first queued nodes of the zone that is next, and the first of them that was passed over because it is not free.
func (t *turns) candidates(roll *ebbv1.Roll, out []*ebbv1.RollNode) (free []*ebbv1.RollNode, busy *ebbv1.RollNode) {
	queue := t.queue(roll.Request.Id)
	zone := queue[0].Zone
	if len(out) > 0 {
		zone = out[0].Zone
	} else if i := slices.IndexFunc(queue, func(n *ebbv1.RollNode) bool { return t.rolls.reboots.wait(n).Reason == 0 }); i >= 0 {
		zone = queue[i].Zone
	}
	for _, n := range queue {
		switch {
		case len(free) == maxCandidates || len(free) == 1 && roll.Ordered:
			return free, busy
		case n.Zone != zone:
		case state.Open(t.State.Drain(n.Node.Id)) || t.State.Rolls.UnderWayOn(n.Node.Id) != nil || t.State.Rolls.ClaimedOn(n.Node.Id) != nil ||
			t.rolls.reboots.wait(n).Reason != 0 || rules.RisksQuorum(t.Snapshot, t.Mirror.Node(n.Node.Id)):
			busy = cmp.Or(busy, n)
		default:
			free = append(free, n)
		}
	}
	return free, busy
}

// choose returns the candidate that would be empty soonest, given what the draining nodes already ask of each budget.
// With auto_concurrency it returns nil unless a budget would otherwise be idle, and no drain lacks capacity.
func (t *turns) choose(roll *ebbv1.Roll, candidates, out []*ebbv1.RollNode) *ebbv1.RollNode {
	var undrained []string
	for _, n := range out {
		if n.Phase <= ebbv1.RollPhase_ROLL_PHASE_DRAINING {
			undrained = append(undrained, n.Node.Id)
		}
	}
	extra := roll.Request.AutoConcurrency && len(undrained) > 0
	// The capacity check has yet to run for a node that is not cordoned.
	unproven := func(nodeID string) bool {
		return !state.Cordoned(t.State.Drain(nodeID)) || rules.LacksCapacity(t.Snapshot, nodeID)
	}
	if len(candidates) == 0 || extra && slices.ContainsFunc(undrained, unproven) {
		return nil
	}
	var best *ebbv1.RollNode
	var least rules.Cost
	pending := rules.PendingMoves(t.Snapshot, undrained)
	for _, n := range candidates {
		if cost := pending.CostOf(n.Node.Id); (cost.UsesIdleBudget || !extra) && (best == nil || cost.Compare(least) < 0) {
			best, least = n, cost
		}
	}
	return best
}

// giveWay ends a wait that auto_concurrency has caused: several nodes are draining, none can go on for lack of capacity, and none is about
// to return. The newest goes back into service and into the queue, and the roll takes fewer nodes from then on.
func (t *turns) giveWay(roll *ebbv1.Roll, n *ebbv1.RollNode) {
	d := t.State.Drain(n.Node.Id)
	if !roll.Request.AutoConcurrency || roll.Steering && rules.MaySteerByCordons(t.Snapshot, roll) || !state.Cordoned(d) || len(d.Requests) > 1 || rules.IsPaused(t.Snapshot, d) {
		return
	}
	others := slices.DeleteFunc(t.State.Rolls.InSlots(n.RequestId), state.RollNodeEnded)
	mayGoOn := func(other *ebbv1.RollNode) bool {
		drain := t.State.Drain(other.Node.Id)
		return other.Phase != ebbv1.RollPhase_ROLL_PHASE_DRAINING || !state.Cordoned(drain) || drain.StartedAt.AsTime().After(d.StartedAt.AsTime()) ||
			t.Now.Before(drain.AdvancedAt.AsTime().Add(capacityWait)) || !rules.LacksCapacity(t.Snapshot, other.Node.Id)
	}
	if len(others) > 1 && !slices.ContainsFunc(others, mayGoOn) {
		roll.MostNodes = uint32(len(others) - 1)
		t.SaveRoll(roll)
		t.rolls.drains.Cancel(d, gaveWay, false)
	}
}
