package rules

import (
	"slices"
	"time"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// MoveStep returns the step that has to pass before an alloc moves, or nil. known is false if its job names a step that the policy does not have.
func MoveStep(snap state.Snapshot, a *ebbv1.Alloc) (step *state.Step, known bool) {
	name := snap.Mirror.Job(a.JobId).BeforeMove
	if name == "" {
		return nil, true
	}
	if step = snap.State.Policy.Step(name, ebbv1.StepPoint_STEP_POINT_MOVE); step == nil || step.Covers(snap.Mirror.Node(a.NodeId)) {
		return step, step != nil
	}
	return nil, true
}

// MoveGate returns the gate of an alloc's move step in the present drain of its node, or nil.
func MoveGate(snap state.Snapshot, a *ebbv1.Alloc) *ebbv1.Gate {
	g := snap.State.Gates.OfAlloc(a.Id)
	if g == nil || g.DrainId != snap.State.Drain(a.NodeId).GetId() {
		return nil
	}
	if step, _ := MoveStep(snap, a); step == nil || step.Spec.Name != g.Step.Spec.Name {
		return nil
	}
	return g
}

// MoveStepFailed reports whether an alloc stays on its draining node because its move step has failed.
func MoveStepFailed(snap state.Snapshot, a *ebbv1.Alloc) bool {
	return state.GateIs(MoveGate(snap, a), ebbv1.StepState_STEP_STATE_FAILED) && !state.Terminating(a) && !Forced(snap.State.Drain(a.NodeId), a.Id)
}

// WindowOpening returns the first time from now at which a job's window is open. It is now for a job that has none.
func WindowOpening(job *ebbv1.Job, now time.Time) (time.Time, error) {
	if job.Window == "" {
		return now, nil
	}
	windows, err := state.ParseWindows(job.Window)
	if err != nil {
		return time.Time{}, err
	}
	return windows.Opening(now, new(time.Duration)), nil
}

func (e *Evaluator) outsideWindow(job *ebbv1.Job) bool {
	if job.Window == "" {
		return false
	}
	closed, known := e.windowClosed[job.Window]
	if !known {
		opening, _ := WindowOpening(job, e.snap.Now)
		closed = !opening.Equal(e.snap.Now)
		e.windowClosed[job.Window] = closed
	}
	return closed
}

// gateObstacles returns the gates and windows that hold an alloc, apart from a move step that has yet to pass. Force overrides them all.
func (e *Evaluator) gateObstacles(a *ebbv1.Alloc) Denial {
	snap, d := e.snap, e.snap.State.Drain(a.NodeId)
	if !state.Cordoned(d) || Forced(d, a.Id) {
		return 0
	}
	_, known := MoveStep(snap, a)
	return NodeGated.unless(CordonedGate(snap, d) == nil) | UnknownStep.unless(known) |
		StepFailed.unless(!MoveStepFailed(snap, a)) | OutsideWindow.unless(!e.outsideWindow(snap.Mirror.Job(a.JobId)))
}

func (e *Evaluator) allGated(allocs []*ebbv1.Alloc) bool {
	return !slices.ContainsFunc(allocs, func(a *ebbv1.Alloc) bool { return e.gateObstacles(a) == 0 || e.inFlight(a.Id) })
}

// passedStep reports whether an alloc on a draining node has no move step, has just passed it, or is forced.
func (e *Evaluator) passedStep(a *ebbv1.Alloc) bool {
	step, _ := MoveStep(e.snap, a)
	return step == nil || Passed(e.snap, MoveGate(e.snap, a)) || Forced(e.snap.State.Drain(a.NodeId), a.Id)
}

// holdOnMove is HoldOn for a move step. A job's copies take their steps one at a time, and a copy that has passed moves before the next is asked.
// Otherwise one copy's step could hand its role to a copy that is about to be stopped.
func (e *Evaluator) holdOnMove(g *ebbv1.Gate) GateHold {
	snap, a := e.snap, e.snap.Mirror.Alloc(g.Alloc.Id)
	switch {
	case state.Terminating(a) || e.inFlight(a.Id) || MoveGate(snap, a).GetId() != g.Id || Forced(snap.State.Drain(a.NodeId), a.Id):
		return NotReached
	case OtherCopyInStep(snap, g) != nil:
		return OtherStepRuns
	case e.checkBeforeStep(a) != 0 && !e.mayOffer(a):
		return NotReached
	default:
		return MayRun
	}
}

// OtherCopyInStep returns another gate of g's job whose step is running, or has passed for a copy that is not stopping yet. It may return nil.
func OtherCopyInStep(snap state.Snapshot, g *ebbv1.Gate) *ebbv1.Gate {
	for _, other := range snap.State.Gates.ClaimedOrDone(g.JobId) {
		a := snap.Mirror.Alloc(other.Alloc.Id)
		leaving := !state.Terminating(a) && (snap.State.InFlight(a.Id) || Passed(snap, other) && MoveGate(snap, a) == other)
		if other.Id != g.Id && (leaving || state.GateIs(other, ebbv1.StepState_STEP_STATE_CLAIMED)) {
			return other
		}
	}
	return nil
}

// Overrides returns the gates and the window that the forced stop of an alloc overrides.
func (e *Evaluator) Overrides(a *ebbv1.Alloc) []*ebbv1.OverriddenGate {
	job, overridden := e.snap.Mirror.Job(a.JobId), NotPassed(e.snap, a.NodeId, ebbv1.StepPoint_STEP_POINT_CORDONED)
	if step, known := MoveStep(e.snap, a); !known || step != nil && !Passed(e.snap, MoveGate(e.snap, a)) {
		overridden = append(overridden, &ebbv1.OverriddenGate{Step: job.BeforeMove, Point: ebbv1.StepPoint_STEP_POINT_MOVE, Job: job.Name})
	}
	if e.outsideWindow(job) {
		overridden = append(overridden, &ebbv1.OverriddenGate{Point: ebbv1.StepPoint_STEP_POINT_MOVE, Job: job.Name, Window: job.Window})
	}
	return overridden
}

// NotPassed returns each of a node's gates at a point that has not passed.
func NotPassed(snap state.Snapshot, nodeID string, point ebbv1.StepPoint) (gates []*ebbv1.OverriddenGate) {
	for _, g := range PendingGates(snap, nodeID, point) {
		gates = append(gates, &ebbv1.OverriddenGate{Step: g.Step.Spec.Name, Point: point})
	}
	return gates
}

// StartOverrides returns the start steps that a drain overrides if it starts now.
func StartOverrides(snap state.Snapshot, d *ebbv1.Drain) (overridden []*ebbv1.OverriddenGate) {
	if d.HasSlot {
		return NotPassed(snap, d.Node.Id, ebbv1.StepPoint_STEP_POINT_START)
	}
	for _, step := range snap.State.Policy.StepsAt(ebbv1.StepPoint_STEP_POINT_START, snap.Mirror.Node(d.Node.Id)) {
		overridden = append(overridden, &ebbv1.OverriddenGate{Step: step.Spec.Name, Point: step.Spec.Point})
	}
	return overridden
}
