package rules

import (
	"slices"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Safety says whether a node may be switched off, or why not.
type Safety int

// The answers of CheckNode.
const (
	NeverDrained Safety = iota
	DrainOpen
	DrainIncomplete
	BackInService
	OtherDrain
	Busy
	// StepPending: the node is empty, and has yet to pass a step of the policy.
	StepPending
	// NotUp and ControlPlaneDown are answers of StepSafety only.
	NotUp
	ControlPlaneDown
	Safe
)

// CheckNode says whether a node is safe to switch off now. If drainID is set, the completion of that drain must still stand.
// For Busy and Safe it also returns the allocs on the node: those that make it busy, and those that are meant to stay.
func CheckNode(snap state.Snapshot, node *ebbv1.Node, drainID string) (_ Safety, busy, exempt []*ebbv1.Alloc) {
	d, hold := snap.State.Drain(node.Id), snap.State.Hold(node.Id)
	switch {
	case d == nil:
		return NeverDrained, nil, nil
	case state.Open(d):
		return DrainOpen, nil, nil
	case d.Phase != ebbv1.Phase_PHASE_COMPLETE:
		return DrainIncomplete, nil, nil
	case d.Revoked || !OutOfService(snap, node.Id) || state.Releasing(hold) || Lifted(hold, node):
		return BackInService, nil, nil
	case drainID != "" && !slices.Contains(hold.CompletedDrainIds, drainID):
		return OtherDrain, nil, nil
	}
	// The drain's pod selector is ignored: the pods that it left on the node are still needed.
	stays := Exempt(snap, &ebbv1.Drain{IgnoreSystem: d.IgnoreSystem})
	for _, a := range snap.Mirror.OnNode(node.Id) {
		if snap.Present(a) && stays(a) {
			exempt = append(exempt, a)
		} else if snap.Present(a) {
			busy = append(busy, a)
		}
	}
	if len(busy) > 0 {
		return Busy, busy, exempt
	}
	if PendingGate(snap, node.Id, ebbv1.StepPoint_STEP_POINT_EMPTY) != nil {
		return StepPending, nil, exempt
	}
	return Safe, nil, exempt
}

// AwaitedEmptyStep returns the step that may yet make a node safe whose drain has completed, or "". safety is the answer of CheckNode.
func AwaitedEmptyStep(snap state.Snapshot, node *ebbv1.Node, drainID string, safety Safety) string {
	g, completed := PendingGate(snap, node.Id, ebbv1.StepPoint_STEP_POINT_EMPTY), snap.State.Hold(node.Id).GetCompletedDrainIds()
	// The step goes on when a later drain has completed too.
	later := safety == DrainOpen && slices.Contains(completed, drainID)
	if safety != StepPending && !later || state.GateIs(g, ebbv1.StepState_STEP_STATE_FAILED) {
		return ""
	}
	return g.GetStep().GetSpec().GetName()
}
