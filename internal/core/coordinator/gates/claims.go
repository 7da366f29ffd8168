package gates

import (
	"cmp"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/core/coordinator/runners"
	"github.com/ebb/ebb/internal/core/runner"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// These bound what a gate keeps of its last run.
const (
	maxMessageBytes = 400
	maxOutputBytes  = 2000
)

// Inspector has the bridge ask the cluster whether a node is still empty. The lifecycle part implements it.
type Inspector interface {
	Inspected(nodeID, drainID string, confirmBoot bool) bool
	EndInspection(nodeID string)
}

// runOf names the latest run of a gate, or with next the one after it.
func runOf(g *ebbv1.Gate, next bool) *ebbv1.StepRun {
	run := &ebbv1.StepRun{GateId: g.Id, NodeId: g.Node.Id, Step: g.Step.Spec.Name, Number: g.Step.Runs}
	if next {
		run.Number++
	}
	return run
}

// due reports whether a gate's next run may be claimed, unless something holds it.
func (gs *Gates) due(g *ebbv1.Gate) bool {
	return state.GateIs(g, ebbv1.StepState_STEP_STATE_DUE) || state.GateIs(g, ebbv1.StepState_STEP_STATE_WAITING) && gs.Reached(g.Step.RetryAt)
}

// TakeResults acts on the runs that have ended, and returns the nodes whose gates have passed, failed or gone.
func (gs *Gates) TakeResults() (nodeIDs []string) {
	for _, g := range gs.State.Gates.Claimed() {
		if r, result := gs.runners.Result(runners.Group{}, g.Step.RunnerId, runOf(g, false)); result != nil {
			gs.finish(g, result, gs.runners.JustBack(r))
			nodeIDs = append(nodeIDs, g.Node.Id)
			gs.Checkpoint()
		}
	}
	return nodeIDs
}

// finish acts on the end of a run. late is set if the result may have waited out an outage.
func (gs *Gates) finish(g *ebbv1.Gate, result *ebbv1.StepResult, late bool) {
	step, defined := g.Step, &ebbv1.PolicyStep{}
	if known := gs.State.Policy.StepNamed(step.Spec.Name); known != nil {
		defined = known.PolicyStep
	}
	step.Message, step.Output = words.Clip(result.Message, maxMessageBytes), words.Tail(result.Output, maxOutputBytes)
	step.State, step.RetryAt = ebbv1.StepState_STEP_STATE_WAITING, timestamppb.New(gs.Now.Add(rules.GateDelay(step.Runs, result.RetryAfter.AsDuration())))
	switch {
	case result.Outcome == ebbv1.StepOutcome_STEP_OUTCOME_DONE:
		// A pass counts only for a while, so it must not look newer than it is.
		if gs.end(g, ebbv1.StepState_STEP_STATE_DONE); late {
			step.EndedAt = g.ClaimedAt
		}
	case result.Outcome == ebbv1.StepOutcome_STEP_OUTCOME_NOT_YET || result.Outcome == ebbv1.StepOutcome_STEP_OUTCOME_UNKNOWN && defined.Repeatable:
		step.NotYetSince = cmp.Or(step.NotYetSince, gs.Stamp())
	default:
		if step.Failures++; step.Failures > defined.Retries {
			gs.end(g, ebbv1.StepState_STEP_STATE_FAILED)
		}
	}
	if gs.SaveGate(g); g.Withdrawn {
		gs.withdraw(g)
	}
}

func (gs *Gates) end(g *ebbv1.Gate, as ebbv1.StepState) {
	g.Step.State, g.Step.EndedAt, g.Step.RetryAt, g.Step.NotYetSince = as, gs.Stamp(), nil, nil
	event := proto.CloneOf(g)
	event.Request = gs.requestOf(g)
	if as == ebbv1.StepState_STEP_STATE_DONE {
		gs.Emit(wire.GatePassed, event)
	} else {
		gs.Emit(wire.GateFailed, event)
	}
}

func (gs *Gates) requestOf(g *ebbv1.Gate) *ebbv1.RequestRef {
	if d := gs.State.Drain(g.Node.Id); g.Request == nil && d.GetId() == g.DrainId {
		return d.Requests[0]
	}
	return g.Request
}

// Grant stores the claims that runners have asked for, where that is safe. The mirror must be fresh.
func (gs *Gates) Grant(inspector Inspector) {
	eval, running, inspecting := rules.NewEvaluator(gs.Snapshot, gs.State.InFlight), gs.running(), map[string]bool{}
	for _, r := range gs.runners.Claimants(runners.Group{}) {
		for _, claim := range r.Claims {
			g := gs.State.Gates.Get(claim.GateId)
			if !gs.due(g) || !runner.SameRun(claim, runOf(g, true)) || !running.hasSlot(claim.Step) || eval.HoldOn(g) != rules.MayRun {
				continue
			}
			// The mirror can lag, and this step may switch the machine off.
			if state.PointOf(g) == ebbv1.StepPoint_STEP_POINT_EMPTY && !inspector.Inspected(g.Node.Id, gs.State.Drain(g.Node.Id).Id, false) {
				inspecting[g.Node.Id] = true
				continue
			}
			step := g.Step
			step.State, step.Runs, step.RunnerId, step.StartedAt = ebbv1.StepState_STEP_STATE_CLAIMED, step.Runs+1, r.RunnerId, cmp.Or(step.StartedAt, gs.Stamp())
			g.ClaimedAt = gs.Stamp()
			gs.SaveGate(g)
			running.take(claim.Step)
			gs.Checkpoint()
		}
	}
	for _, nodeID := range slices.Sorted(maps.Keys(gs.inspecting)) {
		if !inspecting[nodeID] {
			inspector.EndInspection(nodeID)
			gs.Checkpoint()
		}
	}
	gs.inspecting = inspecting
}
