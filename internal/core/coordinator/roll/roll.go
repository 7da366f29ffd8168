// Package roll is the part of the coordinator that takes the nodes of a roll through their steps, drains and restores.
// It stores the name, point and state of each step. What a step does is known only to its runner.
// A roll has its own queue, and gives a node a drain only at its turn, so that a node which is skipped is never cordoned.
package roll

import (
	"slices"
	"strconv"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/core/coordinator/admission"
	"github.com/ebb/ebb/internal/core/coordinator/gates"
	"github.com/ebb/ebb/internal/core/coordinator/lifecycle"
	"github.com/ebb/ebb/internal/core/coordinator/runners"
	"github.com/ebb/ebb/internal/core/coordinator/txn"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// DrainFunc gives a node that has no open drain a scheduled one.
type DrainFunc func(node *ebbv1.Node, r *ebbv1.DrainRequest, ref *ebbv1.RequestRef, scheduleID string) *ebbv1.Drain

// Rolls runs every roll.
type Rolls struct {
	*txn.Txn
	queues   *admission.Queues
	drains   *lifecycle.Drains
	cordons  *lifecycle.Cordons
	newDrain DrainFunc
	// waits reports whether the drain of the node with this id waits for something of unknown length.
	waits    func(nodeID string) bool
	gates    *gates.Gates
	runners  *runners.Runners
	steps    *steps
	turns    *turns
	steering *steering
	agents   *agents
	reboots  *reboots
}

// New returns the Rolls of a new leader. SetDrainFunc and SetWaitsFunc have to be called next.
func New(t *txn.Txn, queues *admission.Queues, drains *lifecycle.Drains, cordons *lifecycle.Cordons, gates *gates.Gates) *Rolls {
	rs := &Rolls{Txn: t, queues: queues, drains: drains, cordons: cordons, runners: runners.New(t), gates: gates}
	rs.steps = &steps{Txn: t, rolls: rs}
	rs.turns = &turns{Txn: t, rolls: rs, waiting: map[string][]*ebbv1.RollNode{}}
	rs.steering = &steering{Txn: t, rolls: rs}
	rs.agents = &agents{Txn: t, rolls: rs, byNode: map[string]*agent{}, unread: map[string]bool{}}
	rs.reboots = &reboots{Txn: t, rolls: rs}
	drains.OnEnding(rs.drainEnded)
	return rs
}

// SetDrainFunc sets how a node gets its drain.
func (rs *Rolls) SetDrainFunc(newDrain DrainFunc) { rs.newDrain = newDrain }

// SetWaitsFunc sets how a roll learns that a node's drain waits for something of unknown length.
func (rs *Rolls) SetWaitsFunc(waits func(nodeID string) bool) { rs.waits = waits }

// Open stores a new roll of these nodes. Those in down are skipped. The roll itself is written last, so that a partial run leaves no roll.
func (rs *Rolls) Open(r *ebbv1.RollRequest, caller *ebbv1.Caller, nodes, down []*ebbv1.Node) {
	r = proto.CloneOf(r)
	r.Drain = rules.RollDrain(r)
	rs.forgetNodes(r.Id)
	for i, node := range slices.Concat(nodes, down) {
		n := &ebbv1.RollNode{
			RequestId: r.Id, Node: state.NodeRef(node), Phase: ebbv1.RollPhase_ROLL_PHASE_QUEUED, At: rs.Stamp(),
			Position: uint32(i), Zone: node.Labels[r.Drain.OneAtATimeBy],
		}
		if i >= len(nodes) {
			n.Phase, n.Message, n.EndedAt = ebbv1.RollPhase_ROLL_PHASE_SKIPPED, "it was down when the roll was requested", rs.Stamp()
		}
		rs.SaveRollNode(n)
		rs.Checkpoint()
	}
	roll := &ebbv1.Roll{
		Request: r, RequestedAt: rs.Stamp(), State: ebbv1.RollState_ROLL_STATE_RUNNING, Ordered: len(r.Drain.Nodes) > 0,
		Mark: strconv.FormatUint(rs.Serial(), 36), SteerAfter: 1, Caller: caller,
	}
	if r.Drain.Nodes = nil; r.AutoConcurrency {
		// The other half is left to take the work, and is not hit by a patch that turns out to be bad.
		roll.MostNodes = uint32(min(max(len(nodes)/2, 1), rules.MaxRollConcurrency))
	}
	rs.queues.OpenSchedule(r.Drain, r.Id)
	rs.SaveRoll(roll)
	rs.turns.forget(r.Id)
}

// Advance takes the nodes that hold a slot as far as they can go. With a stale mirror it only takes in the results of steps.
func (rs *Rolls) Advance(fresh bool) {
	rs.reboots.followPolicy()
	rs.agents.store()
	for _, id := range rs.State.Rolls.IDs() {
		roll := rs.State.Rolls.Get(id)
		if rs.steps.takeResults(roll); !fresh {
			continue
		}
		for _, n := range rs.State.Rolls.InSlots(id) {
			rs.advanceNode(roll, n)
			rs.Checkpoint()
		}
	}
}

// Admit starts the nodes whose turn has come, and steers. Other drains have to be admitted first, or a roll would take every slot that it frees.
// Both share one quota. The mirror must be fresh.
func (rs *Rolls) Admit() {
	ids := rs.State.Rolls.IDs()
	for _, id := range ids {
		if roll := rs.State.Rolls.Get(id); state.RollOpen(roll) {
			rs.turns.admit(roll)
			rs.noteState(roll)
			rs.queues.AdmitMore()
		}
	}
	for _, id := range ids {
		rs.steering.decide(rs.State.Rolls.Get(id))
	}
	rs.steering.syncCordons()
}

// NextWake returns when time alone may next let a node start, or zero.
func (rs *Rolls) NextWake() time.Time { return rs.turns.wakeAt }

// noteState halts, continues or ends a roll, as its nodes require.
func (rs *Rolls) noteState(roll *ebbv1.Roll) {
	id, next := roll.Request.Id, ebbv1.RollState_ROLL_STATE_RUNNING
	switch {
	case slices.ContainsFunc(rs.State.Rolls.InSlots(id), state.UnderWay):
	case len(rs.turns.queue(id)) == 0 && (!forAgents(roll) || !rs.turns.heldByFailures(roll)):
		next = rs.outcome(roll)
	case rs.turns.heldByFailures(roll):
		next = ebbv1.RollState_ROLL_STATE_HALTED
	}
	if next == roll.State {
		return
	}
	if roll.State = next; !state.RollOpen(roll) {
		roll.EndedAt = rs.Stamp()
		rs.turns.forget(id)
	}
	rs.SaveRoll(roll)
	rs.steering.decide(roll)
	if next == ebbv1.RollState_ROLL_STATE_HALTED {
		rs.Emit(wire.RollHalted, rs.Status(roll))
	} else if !state.RollOpen(roll) {
		rs.Emit(wire.RollEnded, rs.Status(roll))
	}
	rs.Checkpoint()
}

// outcome returns the state of a roll that has ended on all its nodes.
func (rs *Rolls) outcome(roll *ebbv1.Roll) ebbv1.RollState {
	switch counts := rs.count(roll); {
	case counts.Failed > 0 || rules.Halted(rs.schedule(roll)):
		return ebbv1.RollState_ROLL_STATE_FAILED
	case counts.Cancelled > 0:
		return ebbv1.RollState_ROLL_STATE_CANCELLED
	default:
		return ebbv1.RollState_ROLL_STATE_COMPLETE
	}
}

func (rs *Rolls) schedule(roll *ebbv1.Roll) *ebbv1.Schedule {
	return rs.State.Schedule(state.ScheduleOf(roll.Request.Id))
}

// Expire removes the rolls that ended before the cutoff and hold no slot, and the nodes that belong to no roll.
func (rs *Rolls) Expire(cutoff time.Time) {
	rs.reboots.expire()
	rolls := rs.State.Rolls
	for _, id := range rolls.IDsWithNodes() {
		roll := rolls.Get(id)
		if roll != nil && (forAgents(roll) || state.RollOpen(roll) || roll.EndedAt.AsTime().After(cutoff) || len(rolls.InSlots(id)) > 0) {
			continue
		}
		rs.Write(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Roll{Roll: &ebbv1.Roll{Request: &ebbv1.RollRequest{Id: id}}}, Removed: true})
		rs.forgetNodes(id)
		rs.runners.Forget(runners.Group{RequestID: id})
	}
}

func (rs *Rolls) forgetNodes(id string) {
	for _, n := range rs.State.Rolls.Nodes(id) {
		rs.forgetNode(n)
		rs.Checkpoint()
	}
}

func (rs *Rolls) forgetNode(n *ebbv1.RollNode) {
	rs.Write(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_RollNode{RollNode: &ebbv1.RollNode{RequestId: n.RequestId, Node: n.Node}}, Removed: true})
}
