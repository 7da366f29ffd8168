package rules

import (
	"slices"
	"time"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// maxStepDelay is the longest wait before a step is run again.
const maxStepDelay = 30 * time.Second

// StepDelay returns the wait before the next run of a step that has had this many.
func StepDelay(runs uint32) time.Duration {
	return min(time.Second<<min(max(runs, 1)-1, 5), maxStepDelay)
}

// PhaseOf returns the phase in which the steps of a point run.
func PhaseOf(point ebbv1.StepPoint) ebbv1.RollPhase {
	switch point {
	case ebbv1.StepPoint_STEP_POINT_START:
		return ebbv1.RollPhase_ROLL_PHASE_STARTING
	case ebbv1.StepPoint_STEP_POINT_EMPTY:
		return ebbv1.RollPhase_ROLL_PHASE_WORKING
	default:
		return ebbv1.RollPhase_ROLL_PHASE_VERIFYING
	}
}

// StepInPhase returns the step that a node is at, or nil if its phase has no step left.
func StepInPhase(n *ebbv1.RollNode) *ebbv1.StepStatus {
	if step := state.CurrentStep(n); step != nil && PhaseOf(step.Spec.Point) == n.Phase {
		return step
	}
	return nil
}

// RollPauses returns the pauses that hold a roll.
func RollPauses(snap state.Snapshot, requestID string) []*ebbv1.Pause {
	return PausesOf(snap, &ebbv1.Drain{Requests: []*ebbv1.RequestRef{{Id: requestID}}})
}

// StepPaused reports whether a pause holds a node's next step. A pause does not keep a node that has been worked on from going back into service.
func StepPaused(snap state.Snapshot, n *ebbv1.RollNode) bool {
	return n.Phase <= ebbv1.RollPhase_ROLL_PHASE_WORKING && len(RollPauses(snap, n.RequestId)) > 0
}

// CompletionStands reports whether a roll's drain of a node has completed, and the cordon has been in place ever since.
func CompletionStands(snap state.Snapshot, n *ebbv1.RollNode) bool {
	node, hold := snap.Mirror.Node(n.Node.Id), snap.State.Hold(n.Node.Id)
	return node != nil && hold != nil && !state.Releasing(hold) && !Lifted(hold, node) && slices.Contains(hold.CompletedDrainIds, n.Drain.GetDrainId())
}

// StepSafety says whether a node's next step may start, as far as the mirror shows. For Busy it also returns the allocs that are in the way.
func StepSafety(snap state.Snapshot, n *ebbv1.RollNode) (_ Safety, busy []*ebbv1.Alloc) {
	node := snap.Mirror.Node(n.Node.Id)
	switch {
	case n.Phase == ebbv1.RollPhase_ROLL_PHASE_STARTING:
		return Safe, nil
	case !CompletionStands(snap, n):
		return BackInService, nil
	case node.Down || node.Unready:
		return NotUp, nil
	case n.Phase == ebbv1.RollPhase_ROLL_PHASE_WORKING && state.Started(snap.State.Drain(node.Id)):
		// A drain that has not started may be waiting for this node's slot.
		return DrainOpen, nil
	case n.Phase == ebbv1.RollPhase_ROLL_PHASE_WORKING && otherControlPlaneDown(snap, node):
		return ControlPlaneDown, nil
	}
	stays := Exempt(snap, StepView(snap, n))
	if busy = filter(snap.Mirror.OnNode(node.Id), func(a *ebbv1.Alloc) bool { return snap.Present(a) && !stays(a) }); len(busy) > 0 {
		return Busy, busy
	}
	return Safe, nil
}

// StepView returns a drain with the options that say which allocs may stay on a node during its steps.
func StepView(snap state.Snapshot, n *ebbv1.RollNode) *ebbv1.Drain {
	return &ebbv1.Drain{IgnoreSystem: NodeDrain(snap.State.Rolls.Get(n.RequestId), n).GetIgnoreSystem()}
}

// RisksQuorum reports whether a node is part of the control plane, and another such node is down or in a roll's slot.
func RisksQuorum(snap state.Snapshot, node *ebbv1.Node) bool {
	if !node.GetControlPlane() {
		return false
	}
	for other := range snap.State.Rolls.AllInSlots() {
		if other.Node.Id != node.Id && snap.Mirror.Node(other.Node.Id).GetControlPlane() {
			return true
		}
	}
	return otherControlPlaneDown(snap, node)
}

func otherControlPlaneDown(snap state.Snapshot, node *ebbv1.Node) bool {
	if !node.ControlPlane {
		return false
	}
	for other := range snap.Mirror.Nodes() {
		if other.Id != node.Id && other.ControlPlane && (other.Down || other.Unready) {
			return true
		}
	}
	return false
}

// Rebooted reports whether a node has restarted since its reboot step was last claimed. If the node has an agent, that has to say so too.
func Rebooted(n *ebbv1.RollNode, node *ebbv1.Node) bool {
	if n.Agent != nil && !n.Agent.Restarted {
		return false
	}
	if n.BootId != "" {
		return node.BootId != n.BootId && node.BootId != ""
	}
	return node.Restarts > n.Restarts
}

// RebootPending reports whether a roll has run the reboot step of a node, and has seen neither its failure nor the restart.
func RebootPending(n *ebbv1.RollNode, node *ebbv1.Node) bool {
	step := state.CurrentStep(n)
	return step.GetSpec().GetReboots() && step.Runs > 0 && step.State == ebbv1.StepState_STEP_STATE_WAITING && !Rebooted(n, node)
}

// NewObstacles returns what keeps work off a node now, and did not when its roll began on it.
func NewObstacles(n *ebbv1.RollNode, node *ebbv1.Node) []string {
	return filter(node.Obstacles, func(obstacle string) bool { return !slices.Contains(n.Obstacles, obstacle) })
}

// LeftCordoned reports whether a roll is done with a node that it has left cordoned for someone else, and that is still cordoned. n may be nil.
func LeftCordoned(snap state.Snapshot, n *ebbv1.RollNode) bool {
	// A node that is done has a message only if it was not restored.
	return n.GetPhase() == ebbv1.RollPhase_ROLL_PHASE_DONE && n.Message != "" && snap.Mirror.Node(n.Node.Id).GetCordoned()
}

// OutForRoll reports whether a node that holds a roll's slot has left service for it, or is about to.
func OutForRoll(snap state.Snapshot, n *ebbv1.RollNode) bool {
	return n.Phase > ebbv1.RollPhase_ROLL_PHASE_DRAINING || n.Drain != nil || state.Started(snap.State.Drain(n.Node.Id))
}
