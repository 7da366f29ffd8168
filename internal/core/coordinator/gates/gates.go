// Package gates is the part of the coordinator that keeps a gate for each step of the policy that a drain has to pass.
// It stores the name, point and state of each step. What a step does is known only to the step runner.
package gates

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/ebb/ebb/internal/core/coordinator/runners"
	"github.com/ebb/ebb/internal/core/coordinator/txn"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Gates adds and removes gates, grants their claims, and acts on their results.
type Gates struct {
	*txn.Txn
	runners *runners.Runners
	// inspecting has the nodes that are being inspected for a claim.
	inspecting map[string]bool
	// searches goes by the name of a step.
	searches map[string]search
}

// New returns the Gates of a new leader.
func New(t *txn.Txn) *Gates {
	gs := &Gates{Txn: t, runners: runners.New(t), inspecting: map[string]bool{}, searches: map[string]search{}}
	// The last leader may have ordered an inspection for any of these.
	for _, nodeID := range t.State.Gates.NodeIDs() {
		if rules.PendingGate(t.Snapshot, nodeID, ebbv1.StepPoint_STEP_POINT_EMPTY) != nil {
			gs.inspecting[nodeID] = true
		}
	}
	return gs
}

func (gs *Gates) newID(drainID string) string {
	id := sha256.Sum256(fmt.Appendf(nil, "%s %d", drainID, gs.Serial()))
	return fmt.Sprintf("%x", id[:16])
}

func (gs *Gates) add(d *ebbv1.Drain, spec *ebbv1.StepSpec, a *ebbv1.Alloc) {
	g := &ebbv1.Gate{Id: gs.newID(d.Id), Node: d.Node, DrainId: d.Id, Step: &ebbv1.StepStatus{Spec: spec}, Position: gs.Serial()}
	if a == nil {
		g.Request = d.Requests[0]
	} else {
		g.Alloc, g.JobId, g.Step.State, g.Since = gs.Ref(a), a.JobId, ebbv1.StepState_STEP_STATE_DUE, gs.Stamp()
	}
	gs.SaveGate(g)
}

// withdraw removes a gate. A step that is running is left to finish, and the node's next step waits for that.
func (gs *Gates) withdraw(g *ebbv1.Gate) {
	if !state.GateIs(g, ebbv1.StepState_STEP_STATE_CLAIMED) {
		gs.Write(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Gate{Gate: &ebbv1.Gate{Id: g.Id, Node: g.Node}}, Removed: true})
	} else if !g.Withdrawn {
		g.Withdrawn = true
		gs.SaveGate(g)
	}
}

// Withdraw removes a node's gates at these points.
func (gs *Gates) Withdraw(nodeID string, points ...ebbv1.StepPoint) {
	for _, g := range gs.State.Gates.OfNode(nodeID) {
		if slices.Contains(points, state.PointOf(g)) {
			gs.withdraw(g)
		}
	}
}

// Add gives a drain's node a gate for each step of a point, in place of any that it has there. It reports whether there are such steps.
func (gs *Gates) Add(d *ebbv1.Drain, point ebbv1.StepPoint) bool {
	gs.Withdraw(d.Node.Id, point)
	steps := gs.State.Policy.StepsAt(point, gs.Mirror.Node(d.Node.Id))
	for _, step := range steps {
		gs.add(d, step.Spec, nil)
	}
	return len(steps) > 0
}

// Cordoned adds the gates of a drain that has just seen its cordon. Steps that have passed under the same cordon are not run again.
func (gs *Gates) Cordoned(d *ebbv1.Drain) {
	// A machine drains itself once more as it reboots.
	if d.OnlyShuttingDown && len(gs.State.Hold(d.Node.Id).GetCompletedDrainIds()) > 0 {
		return
	}
	for _, point := range []ebbv1.StepPoint{ebbv1.StepPoint_STEP_POINT_CORDONED, ebbv1.StepPoint_STEP_POINT_EMPTY} {
		if !slices.ContainsFunc(gs.State.Gates.OfNode(d.Node.Id), func(g *ebbv1.Gate) bool { return state.PointOf(g) == point && !g.Withdrawn && g.Step.Runs > 0 }) {
			gs.Add(d, point)
		}
		gs.Retry(d.Node.Id, point)
	}
	gs.Add(d, ebbv1.StepPoint_STEP_POINT_RETURNED)
}

// Retry lets a node's failed step at a point run again, and reports whether there is one. The gate gets a new id, since a receiver may remember
// its answer to the old one.
func (gs *Gates) Retry(nodeID string, point ebbv1.StepPoint) bool {
	g := rules.PendingGate(gs.Snapshot, nodeID, point)
	if !state.GateIs(g, ebbv1.StepState_STEP_STATE_FAILED) {
		return false
	}
	gs.withdraw(g)
	gs.SaveGate(&ebbv1.Gate{
		Id: gs.newID(g.DrainId), Node: g.Node, DrainId: g.DrainId, Request: g.Request, Position: g.Position, Since: gs.Stamp(),
		Step: &ebbv1.StepStatus{Spec: g.Step.Spec, State: ebbv1.StepState_STEP_STATE_DUE},
	})
	return true
}

// RetryMoves lets the failed move steps of a node run again, once the node has been synced.
func (gs *Gates) RetryMoves(nodeID string) {
	for _, g := range gs.State.Gates.OfAllocsOn(nodeID) {
		if state.GateIs(g, ebbv1.StepState_STEP_STATE_FAILED) {
			gs.withdraw(g)
			gs.Checkpoint()
		}
	}
}

// Sync removes the gates that a node has no use for, adds those that its allocs lack, and makes the one that it has reached due.
// The mirror must be fresh.
func (gs *Gates) Sync(nodeID string) {
	for _, g := range slices.Concat(gs.State.Gates.OfNode(nodeID), gs.State.Gates.OfAllocsOn(nodeID)) {
		if !gs.wanted(g) {
			gs.withdraw(g)
			gs.Checkpoint()
		}
	}
	if d := gs.State.Drain(nodeID); state.Cordoned(d) && len(gs.State.Policy.GetSteps()) > 0 {
		for _, a := range rules.Remaining(gs.Snapshot, d) {
			if step, _ := rules.MoveStep(gs.Snapshot, a); step != nil && !state.Terminating(a) && gs.State.Gates.OfAlloc(a.Id) == nil {
				gs.add(d, step.Spec, a)
				gs.Checkpoint()
			}
		}
	}
	for _, g := range rules.ReachedGates(gs.Snapshot, nodeID) {
		if state.GateIs(g, ebbv1.StepState_STEP_STATE_UNSPECIFIED) {
			g.Step.State, g.Since = ebbv1.StepState_STEP_STATE_DUE, gs.Stamp()
			gs.SaveGate(g)
		}
	}
}

func (gs *Gates) wanted(g *ebbv1.Gate) bool {
	d, point := gs.State.Drain(g.Node.Id), state.PointOf(g)
	switch {
	case gs.Mirror.Node(g.Node.Id) == nil || gs.State.Policy.Step(g.Step.Spec.Name, point) == nil:
		return false
	case point == ebbv1.StepPoint_STEP_POINT_START:
		return state.HasSlot(d) && d.Id == g.DrainId && !state.Started(d)
	case point == ebbv1.StepPoint_STEP_POINT_RETURNED:
		return gs.State.Hold(g.Node.Id) != nil || rules.PendingGate(gs.Snapshot, g.Node.Id, point) != nil
	case point != ebbv1.StepPoint_STEP_POINT_MOVE:
		// These are withdrawn when the cordon ends.
		return true
	}
	a := gs.Mirror.Alloc(g.Alloc.Id)
	expired := state.GateIs(g, ebbv1.StepState_STEP_STATE_DONE) && !rules.Passed(gs.Snapshot, g)
	// A move in flight keeps its gate, which holds the steps of the job's other copies.
	return !state.Terminating(a) && (gs.State.InFlight(a.Id) || state.Open(d) && rules.MoveGate(gs.Snapshot, a) == g && !expired)
}

// StateLost fails the steps that may have run on an empty node in commits that are lost, so that none runs twice.
func (gs *Gates) StateLost(message string) {
	for _, nodeID := range gs.State.Gates.NodeIDs() {
		if g := rules.PendingGate(gs.Snapshot, nodeID, ebbv1.StepPoint_STEP_POINT_EMPTY); g != nil && !state.GateIs(g, ebbv1.StepState_STEP_STATE_CLAIMED) {
			g.Step.State, g.Step.EndedAt, g.Step.Message = ebbv1.StepState_STEP_STATE_FAILED, gs.Stamp(), message
			gs.SaveGate(g)
			gs.Checkpoint()
		}
	}
}
