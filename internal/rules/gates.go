package rules

import (
	"cmp"
	"slices"
	"time"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// PassLife is how long a start step or a move step counts as passed. What the step has checked or prepared may have changed after that.
	PassLife = time.Minute
	// maxRetryAfter is the longest wait that a step can ask for.
	maxRetryAfter = time.Hour
)

// GateDelay returns the wait before the next run of a gate that has had this many, and whose last run asked for at least retryAfter.
func GateDelay(runs uint32, retryAfter time.Duration) time.Duration {
	return max(StepDelay(runs), min(retryAfter, maxRetryAfter))
}

// PendingGates returns a node's gates at a point that have not passed, in order. It is not for STEP_POINT_MOVE.
func PendingGates(snap state.Snapshot, nodeID string, point ebbv1.StepPoint) []*ebbv1.Gate {
	return filter(snap.State.Gates.OfNode(nodeID), func(g *ebbv1.Gate) bool {
		return state.PointOf(g) == point && !g.Withdrawn && !state.GateIs(g, ebbv1.StepState_STEP_STATE_DONE)
	})
}

// PendingGate returns the first of those, or nil.
func PendingGate(snap state.Snapshot, nodeID string, point ebbv1.StepPoint) *ebbv1.Gate {
	return cmp.Or(PendingGates(snap, nodeID, point)...)
}

// CordonedGate returns the gate that holds the moves and the completion of a drain or a view, or nil. Force overrides it.
func CordonedGate(snap state.Snapshot, d *ebbv1.Drain) *ebbv1.Gate {
	if d.ForcedAt != nil {
		return nil
	}
	return PendingGate(snap, d.Node.GetId(), ebbv1.StepPoint_STEP_POINT_CORDONED)
}

// EmptyGate returns the gate that a node waits for after its drain has completed, or nil.
func EmptyGate(snap state.Snapshot, nodeID string) *ebbv1.Gate {
	// The latest drain of a roll's node may be someone else's, which waits for the roll's slot.
	inRoll := snap.State.Rolls.UnderWayOn(nodeID).GetPhase() == ebbv1.RollPhase_ROLL_PHASE_WORKING
	if d := snap.State.Drain(nodeID); len(snap.State.Gates.OfNode(nodeID)) == 0 || !inRoll && (d.GetPhase() != ebbv1.Phase_PHASE_COMPLETE || !EmptiesNode(snap, d)) {
		return nil
	}
	return PendingGate(snap, nodeID, ebbv1.StepPoint_STEP_POINT_EMPTY)
}

// EmptiesNode reports whether the completion of a drain or a view leaves its node empty. A pod selector may leave pods that are still needed.
func EmptiesNode(snap state.Snapshot, d *ebbv1.Drain) bool {
	return len(d.PodSelectors) == 0 || len(Remaining(snap, &ebbv1.Drain{Node: d.Node, IgnoreSystem: d.IgnoreSystem})) == 0
}

// ReturnGate returns the gate that a node waits for on its way back into service, or nil. The way begins when ebb is about to lift the cordon,
// or when someone else has lifted it. A step that still runs from before comes first, since it may be about to switch the machine off.
func ReturnGate(snap state.Snapshot, nodeID string) *ebbv1.Gate {
	if hold := snap.State.Hold(nodeID); !state.Releasing(hold) && (hold != nil || snap.Mirror.Node(nodeID).GetCordoned()) {
		return nil
	}
	for _, g := range snap.State.Gates.OfNode(nodeID) {
		if g.Withdrawn && state.PointOf(g) != ebbv1.StepPoint_STEP_POINT_START {
			return g
		}
	}
	return PendingGate(snap, nodeID, ebbv1.StepPoint_STEP_POINT_RETURNED)
}

// ReleaseHeld reports whether ebb would lift a node's cordon, and a gate keeps it from that.
func ReleaseHeld(snap state.Snapshot, nodeID string) bool {
	node, hold := snap.Mirror.Node(nodeID), snap.State.Hold(nodeID)
	return state.Releasing(hold) && node.GetCordoned() && !Lifted(hold, node) && ReturnGate(snap, nodeID) != nil
}

// ReachedGates returns the gates that a node as a whole has reached and not passed. There are two if its next drain waits for a start step while
// the node still has steps from its last.
func ReachedGates(snap state.Snapshot, nodeID string) (gates []*ebbv1.Gate) {
	switch d := snap.State.Drain(nodeID); {
	case len(snap.State.Gates.OfNode(nodeID)) == 0:
	case state.Cordoned(d):
		gates = append(gates, CordonedGate(snap, d))
	case state.Started(d):
	case state.HasSlot(d):
		gates = append(gates, PendingGate(snap, nodeID, ebbv1.StepPoint_STEP_POINT_START))
		fallthrough
	default:
		gates = append(gates, cmp.Or(ReturnGate(snap, nodeID), EmptyGate(snap, nodeID)))
	}
	return slices.DeleteFunc(gates, func(g *ebbv1.Gate) bool { return g == nil })
}

// CurrentGate returns the first of those, or nil.
func CurrentGate(snap state.Snapshot, nodeID string) *ebbv1.Gate {
	return cmp.Or(ReachedGates(snap, nodeID)...)
}

// StartPassExpired reports whether the start steps of a node have passed too long ago for its drain to start now.
func StartPassExpired(snap state.Snapshot, nodeID string) bool {
	var last *ebbv1.Gate
	for _, g := range snap.State.Gates.OfNode(nodeID) {
		if state.PointOf(g) == ebbv1.StepPoint_STEP_POINT_START && !g.Withdrawn {
			last = g
		}
	}
	return last != nil && !Passed(snap, last)
}

// Passed reports whether a gate has passed within the last PassLife. g may be nil.
func Passed(snap state.Snapshot, g *ebbv1.Gate) bool {
	return state.GateIs(g, ebbv1.StepState_STEP_STATE_DONE) && snap.Now.Before(g.Step.EndedAt.AsTime().Add(PassLife))
}

// GateHold says why a gate that has been reached may not be run now.
type GateHold int

// The answers of Evaluator.HoldOn.
const (
	MayRun GateHold = iota
	// NotReached: the gate is not the next thing that its node or its alloc waits for.
	NotReached
	GatePaused
	// OtherStepRuns: a step is still running for the same node, or for another copy of the same job.
	OtherStepRuns
	NodeNotUp
	NodeNotEmpty
)

// HoldOn says why a gate's step may not be run now, as far as the mirror shows.
func (e *Evaluator) HoldOn(g *ebbv1.Gate) GateHold {
	snap, point := e.snap, state.PointOf(g)
	node, d := snap.Mirror.Node(g.Node.Id), snap.State.Drain(g.Node.Id)
	running := func(other *ebbv1.Gate) bool {
		return other.Id != g.Id && state.GateIs(other, ebbv1.StepState_STEP_STATE_CLAIMED)
	}
	switch {
	case g.Withdrawn || node == nil:
		return NotReached
	case point == ebbv1.StepPoint_STEP_POINT_MOVE:
		return e.holdOnMove(g)
	case !slices.Contains(ReachedGates(snap, node.Id), g) || point == ebbv1.StepPoint_STEP_POINT_CORDONED && snap.Reached(d.Deadline) && d.PausedAt == nil:
		return NotReached
	case point != ebbv1.StepPoint_STEP_POINT_RETURNED && IsPaused(snap, d):
		return GatePaused
	case slices.ContainsFunc(snap.State.Gates.OfNode(node.Id), running):
		return OtherStepRuns
	case point >= ebbv1.StepPoint_STEP_POINT_EMPTY && (node.Down || node.Unready):
		return NodeNotUp
	case point == ebbv1.StepPoint_STEP_POINT_EMPTY && !stillEmpty(snap, node, d):
		return NodeNotEmpty
	default:
		return MayRun
	}
}

// stillEmpty reports whether a node has been cordoned since a drain completed on it, and has only the allocs that may stay.
func stillEmpty(snap state.Snapshot, node *ebbv1.Node, d *ebbv1.Drain) bool {
	if n := snap.State.Rolls.UnderWayOn(node.Id); n.GetPhase() == ebbv1.RollPhase_ROLL_PHASE_WORKING {
		safety, _ := StepSafety(snap, n)
		return safety == Safe
	}
	safety, _, _ := CheckNode(snap, node, d.GetId())
	return safety == StepPending
}

// FailedGate returns the gate whose failure ends the request of a view, or nil. A request that will force waits for its deadline instead.
// A move step ends it only when nothing else on the node can still move.
func FailedGate(snap state.Snapshot, v *ebbv1.Drain) *ebbv1.Gate {
	if v.OnDeadline == ebbv1.OnDeadline_ON_DEADLINE_FORCE && v.Deadline != nil || v.ForcedAt != nil || !snap.State.Gates.Has(v.Node.Id) {
		return nil
	}
	if g := CordonedGate(snap, v); state.GateIs(g, ebbv1.StepState_STEP_STATE_FAILED) {
		return g
	}
	var failed *ebbv1.Gate
	current := CurrentRank(snap, v)
	for _, a := range Remaining(snap, v) {
		switch {
		case MoveStepFailed(snap, a):
			failed = MoveGate(snap, a)
		case state.Terminating(a) || current.Includes(snap.Mirror.Job(a.JobId)):
			return nil
		}
	}
	return failed
}
