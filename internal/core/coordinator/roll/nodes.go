package roll

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// These bound what a node's record keeps, so that a reply has space for every node that is under way.
const (
	maxMessageBytes = 400
	maxForcedListed = 5
)

// publish saves a node whose phase or step has changed, and emits it.
func (rs *Rolls) publish(n *ebbv1.RollNode) {
	n.At = rs.Stamp()
	rs.SaveRollNode(n)
	rs.Emit(wire.RollNode, n)
}

func (rs *Rolls) enter(n *ebbv1.RollNode, phase ebbv1.RollPhase) {
	n.Phase, n.Message, n.WaitUntil = phase, "", nil
	if step := rules.StepInPhase(n); step != nil && step.State == ebbv1.StepState_STEP_STATE_UNSPECIFIED {
		step.State = ebbv1.StepState_STEP_STATE_DUE
	}
	rs.publish(n)
}

// end ends a roll on a node. A node that failed or was cancelled after it had left service keeps its slot.
func (rs *Rolls) end(n *ebbv1.RollNode, phase ebbv1.RollPhase, message string) {
	rs.steps.dropCheck(n)
	if n.Steered {
		rs.steering.syncedAt = time.Time{}
	}
	keeps := phase >= ebbv1.RollPhase_ROLL_PHASE_FAILED && n.Drain.GetStartedAt() != nil && (n.Drain.Phase != ebbv1.Phase_PHASE_CANCELLED || rs.keptCordon(n))
	if phase == ebbv1.RollPhase_ROLL_PHASE_FAILED {
		n.FailedIn = n.Phase
	}
	n.Phase, n.Message, n.WaitUntil, n.EndedAt = phase, words.Clip(message, maxMessageBytes), nil, rs.Stamp()
	if !keeps {
		rs.freeSlot(n)
	} else if n.HoldsSlot {
		n.Unavailable = explain.Unavailable(rs.Mirror.Node(n.Node.Id), n)
	}
	rs.publish(n)
}

// keptCordon reports whether a node stays cordoned although it has no drain any more.
func (rs *Rolls) keptCordon(n *ebbv1.RollNode) bool {
	hold := rs.State.Hold(n.Node.Id)
	return hold != nil && !state.Releasing(hold) && !state.Open(rs.State.Drain(n.Node.Id))
}

func (rs *Rolls) freeSlot(n *ebbv1.RollNode) {
	n.HoldsSlot, n.Unavailable = false, ""
	rs.queues.WakeAll()
}

// fail ends a roll on a node, and counts that against its max_failures, unless the node has been counted for being forced.
func (rs *Rolls) fail(n *ebbv1.RollNode, message string) {
	if s := rs.State.Schedule(state.ScheduleOf(n.RequestId)); s != nil {
		if s.LastFailure = n.Node.Name + " failed"; len(n.Drain.GetForced()) == 0 {
			s.Failures++
		}
		rs.SaveSchedule(s)
	}
	rs.end(n, ebbv1.RollPhase_ROLL_PHASE_FAILED, message)
}

// failOverdue is fail for a node that has not returned.
func (rs *Rolls) failOverdue(n *ebbv1.RollNode, message string) {
	rs.EmitOverdue(n.Node, n.RequestId, message)
	rs.fail(n, message)
}

// away reports whether a roll that waits for a node waits for it to return, and not for the roll's work on it to begin.
func away(n *ebbv1.RollNode, node *ebbv1.Node) bool {
	return n.Phase == ebbv1.RollPhase_ROLL_PHASE_RESTORING || n.Phase > ebbv1.RollPhase_ROLL_PHASE_DRAINING && (node.GetDown() || node.GetUnready())
}

// await records what a node waits for in the cluster, and fails the node if it has waited for the roll's return_timeout.
func (rs *Rolls) await(roll *ebbv1.Roll, n *ebbv1.RollNode, why string) {
	timeout, why := roll.Request.Drain.ReturnTimeout.AsDuration(), words.Clip(why, maxMessageBytes)
	switch {
	case rs.Reached(n.WaitUntil) && away(n, rs.Mirror.Node(n.Node.Id)):
		rs.failOverdue(n, why+" after "+words.Duration(timeout))
	case rs.Reached(n.WaitUntil):
		rs.fail(n, why+" after "+words.Duration(timeout))
	case n.WaitUntil == nil || n.Message != why:
		n.Message, n.WaitUntil = why, cmp.Or(n.WaitUntil, timestamppb.New(rs.Now.Add(timeout)))
		rs.SaveRollNode(n)
	}
}

// awaitGate waits for a step of the policy, and fails the node if that step has failed. The time of a pause does not count against the wait.
func (rs *Rolls) awaitGate(roll *ebbv1.Roll, n *ebbv1.RollNode, g *ebbv1.Gate) {
	switch why := explain.GateBlocker(rs.Snapshot, g); {
	case state.GateIs(g, ebbv1.StepState_STEP_STATE_FAILED):
		rs.fail(n, why.Message)
	case why.Reason == ebbv1.BlockReason_BLOCK_REASON_PAUSED:
		rs.stopWaiting(n)
	default:
		rs.await(roll, n, why.Message)
	}
}

// noteStartGate says on a node why its drain has not begun, if a step of the policy is the cause.
func (rs *Rolls) noteStartGate(n *ebbv1.RollNode) {
	why := ""
	if g := rules.PendingGate(rs.Snapshot, n.Node.Id, ebbv1.StepPoint_STEP_POINT_START); g.GetStep().GetMessage() != "" {
		why = words.Clip("not cordoned yet: "+explain.GateBlocker(rs.Snapshot, g).Message, maxMessageBytes)
	}
	if n.Message != why {
		n.Message = why
		rs.SaveRollNode(n)
	}
}

// stopWaiting undoes await.
func (rs *Rolls) stopWaiting(n *ebbv1.RollNode) {
	if n.WaitUntil != nil {
		n.Message, n.WaitUntil = "", nil
		rs.SaveRollNode(n)
	}
}

// advanceNode takes a node that holds a slot as far as it can go.
func (rs *Rolls) advanceNode(roll *ebbv1.Roll, n *ebbv1.RollNode) {
	for phase := ebbv1.RollPhase_ROLL_PHASE_UNSPECIFIED; phase != n.Phase && n.HoldsSlot; {
		node := rs.Mirror.Node(n.Node.Id)
		switch phase = n.Phase; {
		case state.RollNodeEnded(n):
			rs.watchEnded(n, node)
		case rs.reboots.giveUpTurn(roll, n):
		case phase == ebbv1.RollPhase_ROLL_PHASE_DRAINING:
			rs.noteStartGate(n)
			rs.turns.giveWay(roll, n)
		case node == nil:
			rs.deleted(n)
		case phase > ebbv1.RollPhase_ROLL_PHASE_DRAINING && phase < ebbv1.RollPhase_ROLL_PHASE_RESTORING && !rules.CompletionStands(rs.Snapshot, n):
			rs.fail(n, "someone put the node back in service before the roll had finished with it")
		case n.Agent != nil && rs.Reached(n.WaitUntil) && rs.agents.expected(n.Node.Id):
			// The time may have run out while ebb was away, and the node may be back.
		case phase == ebbv1.RollPhase_ROLL_PHASE_WORKING && rules.EmptyGate(rs.Snapshot, node.Id) != nil:
			rs.awaitGate(roll, n, rules.EmptyGate(rs.Snapshot, node.Id))
		case phase == ebbv1.RollPhase_ROLL_PHASE_REBOOTING:
			rs.steps.awaitRestart(roll, n, node)
		case rules.StepInPhase(n) != nil:
			rs.steps.advance(roll, n, node)
		case phase == ebbv1.RollPhase_ROLL_PHASE_STARTING:
			rs.drain(roll, n, node)
		case phase == ebbv1.RollPhase_ROLL_PHASE_RESTORING:
			rs.restore(roll, n, node)
		case node.Down || node.Unready:
			rs.await(roll, n, "the node is not up")
		case state.CurrentStep(n) != nil:
			rs.enter(n, ebbv1.RollPhase_ROLL_PHASE_VERIFYING)
		default:
			rs.enter(n, ebbv1.RollPhase_ROLL_PHASE_RESTORING)
		}
	}
}

// watchEnded frees the slot of a node that has ended, once it is back in service or deleted. Until then it records why the node can take no work.
func (rs *Rolls) watchEnded(n *ebbv1.RollNode, node *ebbv1.Node) {
	cause := explain.Unavailable(node, n)
	if step := state.CurrentStep(n); cause == "" && n.Unavailable != "" && restartedLate(n, node) {
		step.EndedAt = rs.Stamp()
	}
	switch {
	case node == nil || cause == "" && !node.Cordoned:
		rs.freeSlot(n)
		rs.SaveRollNode(n)
	case cause != n.Unavailable:
		n.Unavailable = cause
		rs.SaveRollNode(n)
	}
}

// restartedLate reports whether a node that failed in its reboot has restarted since. node may be nil.
func restartedLate(n *ebbv1.RollNode, node *ebbv1.Node) bool {
	return n.FailedIn == ebbv1.RollPhase_ROLL_PHASE_REBOOTING && node != nil && !node.Down && !node.Unready && rules.Rebooted(n, node)
}

// worked reports whether a step has been claimed on a node since its drain.
func worked(n *ebbv1.RollNode) bool {
	return slices.ContainsFunc(n.Steps, func(step *ebbv1.StepStatus) bool {
		return step.Spec.Point > ebbv1.StepPoint_STEP_POINT_START && step.Runs > 0
	})
}

// deleted ends a roll on a node that has left the cluster. That is a failure only if a step may have caused it: an autoscaler also deletes empty nodes.
func (rs *Rolls) deleted(n *ebbv1.RollNode) {
	if worked(n) {
		rs.fail(n, "the node was deleted from the cluster")
	} else {
		rs.end(n, ebbv1.RollPhase_ROLL_PHASE_SKIPPED, "it was deleted from the cluster")
	}
}

// drain gives a node its drain. If someone else has asked for one in the meantime, that drain may be waiting for the node's slot.
// So the node gives up its slot, unless it is tried again and has been cordoned since its first drain.
func (rs *Rolls) drain(roll *ebbv1.Roll, n *ebbv1.RollNode, node *ebbv1.Node) {
	switch {
	case !state.Open(rs.State.Drain(node.Id)):
		n.DrainId = rs.newDrain(node, rules.NodeDrain(roll, n), nodeRequestRef(roll, n), state.ScheduleOf(n.RequestId)).Id
		rs.enter(n, ebbv1.RollPhase_ROLL_PHASE_DRAINING)
	case rules.CompletionStands(rs.Snapshot, n):
		rs.enter(n, ebbv1.RollPhase_ROLL_PHASE_WORKING)
	default:
		rs.turns.requeue(n, "it has a drain that someone else requested")
	}
}

func requestRef(roll *ebbv1.Roll) *ebbv1.RequestRef {
	d := roll.Request.Drain
	return &ebbv1.RequestRef{Id: roll.Request.Id, Message: d.Message, Meta: d.Meta, RequestedBy: d.RequestedBy, At: proto.CloneOf(roll.RequestedAt), Caller: roll.Caller}
}

// nodeRequestRef is requestRef for one node's drain, for which the node's own agent may have asked.
func nodeRequestRef(roll *ebbv1.Roll, n *ebbv1.RollNode) *ebbv1.RequestRef {
	ref := requestRef(roll)
	if n.Agent != nil {
		ref.At, ref.Caller = proto.CloneOf(n.Agent.At), n.Agent.Caller
	}
	return ref
}

// drainEnded takes a node on from the ending of its roll's request, in the same commit. The request's schedule has counted any failure.
func (rs *Rolls) drainEnded(ending *ebbv1.DrainEnded) {
	n := rs.State.Rolls.UnderWayOn(ending.Node.Id)
	if n.GetPhase() != ebbv1.RollPhase_ROLL_PHASE_DRAINING || !state.HasRequest(ending.Requests, n.RequestId) {
		return
	}
	n.Cluster = ending.Cluster
	n.Moved, n.Forced = n.Moved+ending.AllocsLeft, n.Forced+uint32(len(ending.Forced))
	if ending.StartedAt != nil {
		n.DrainTime = durationpb.New(n.DrainTime.AsDuration() + ending.EndedAt.AsTime().Sub(ending.StartedAt.AsTime()))
	}
	// A node that is drained again after a failure has been out of service since its first drain.
	if ending.StartedAt != nil || n.Drain == nil {
		n.Drain = &ebbv1.DrainEnded{
			DrainId: ending.DrainId, Phase: ending.Phase, Reason: ending.Reason, StartedAt: ending.StartedAt, EndedAt: ending.EndedAt,
			DeadlineReached: ending.DeadlineReached, AllocsLeft: ending.AllocsLeft, Forced: slices.Clone(ending.Forced[:min(len(ending.Forced), maxForcedListed)]),
		}
	}
	switch {
	case ending.Phase == ebbv1.Phase_PHASE_COMPLETE:
		rs.enter(n, ebbv1.RollPhase_ROLL_PHASE_WORKING)
	case ending.Phase == ebbv1.Phase_PHASE_CANCELLED && (ending.Message == gaveWay || ending.Message == turnOver):
		rs.turns.requeue(n, ending.Message)
	case ending.Phase == ebbv1.Phase_PHASE_CANCELLED:
		rs.end(n, ebbv1.RollPhase_ROLL_PHASE_CANCELLED, ending.Message)
	case rs.reboots.retryLater(n, "its drain failed: "+ending.Message):
	default:
		rs.end(n, ebbv1.RollPhase_ROLL_PHASE_FAILED, "its drain failed: "+ending.Message)
	}
}

// restore lifts a node's cordon, unless someone else has a use for it, and waits until the node can take work.
func (rs *Rolls) restore(roll *ebbv1.Roll, n *ebbv1.RollNode, node *ebbv1.Node) {
	if rules.CompletionStands(rs.Snapshot, n) {
		if why := rs.lift(n, "the roll has finished with the node"); why != "" {
			rs.end(n, ebbv1.RollPhase_ROLL_PHASE_DONE, "it stays cordoned, since "+why)
			return
		}
	}
	hold := rs.State.Hold(node.Id)
	switch obstacles, gate := rules.NewObstacles(n, node), rules.ReturnGate(rs.Snapshot, node.Id); {
	case gate != nil:
		rs.awaitGate(roll, n, gate)
	case state.Releasing(hold):
		rs.await(roll, n, strings.TrimSuffix("the cordon has not been lifted: "+rs.Mirror.Result(hold.Step.Serial).GetDetail(), ": "))
	case node.Down || node.Unready:
		rs.await(roll, n, "the node is not up")
	case node.Cordoned:
		rs.end(n, ebbv1.RollPhase_ROLL_PHASE_DONE, "someone has cordoned it again")
	case len(obstacles) > 0:
		rs.await(roll, n, "the node cannot take work because of "+words.List(obstacles))
	default:
		rs.end(n, ebbv1.RollPhase_ROLL_PHASE_DONE, "")
	}
}

// lift restores a node whose completion stands, or returns why its cordon has to stay.
func (rs *Rolls) lift(n *ebbv1.RollNode, message string) (why string) {
	d, hold := rs.State.Drain(n.Node.Id), rs.State.Hold(n.Node.Id)
	switch {
	case !hold.Owned:
		return "ebb did not place its cordon"
	case hold.Requested != nil:
		return explain.CordonedOnRequest
	case !hold.ForRoll || state.Open(d) && (!d.OnlyShuttingDown || d.TerminatesAt != nil):
		return "another request has drained it too"
	case rs.Mirror.Node(n.Node.Id).ClusterDraining:
		return explain.Drainer(rs.Snapshot) + " is at work on it"
	case state.Open(d):
		// The machine asked for this drain as it shut down for its reboot.
		rs.drains.End(d, ebbv1.EndReason_END_REASON_CANCELLED, "cancelled: the node is back from its shutdown")
	}
	rs.cordons.Restore(hold, message)
	return ""
}
