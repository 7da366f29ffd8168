package roll

import (
	"cmp"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/core/coordinator/runners"
	"github.com/ebb/ebb/internal/core/coordinator/txn"
	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// maxOutputBytes is how much of a failed run's output is kept.
	maxOutputBytes = 2000
	// rebootGrace is how long a reboot command may go on after its machine has restarted. ssh can hang on a connection that is gone.
	rebootGrace = 10 * time.Second
)

// steps grants claims, and acts on results.
type steps struct {
	*txn.Txn
	rolls *Rolls
}

// groupOf names the runners that can run a node's steps.
func groupOf(n *ebbv1.RollNode) runners.Group {
	if n.Agent != nil {
		return runners.Group{RequestID: n.RequestId, NodeID: n.Node.Id}
	}
	return runners.Group{RequestID: n.RequestId}
}

// runOf names the latest run of a step, or with next the one after it.
func runOf(n *ebbv1.RollNode, step *ebbv1.StepStatus, next bool) *ebbv1.StepRun {
	run := &ebbv1.StepRun{NodeId: n.Node.Id, Step: step.Spec.Name, Number: step.Runs}
	if next {
		run.Number++
	}
	return run
}

// takeResults acts on the results for the claims that are stored, and on the claims that have lapsed.
func (s *steps) takeResults(roll *ebbv1.Roll) {
	for _, n := range s.State.Rolls.Claimed(roll.Request.Id) {
		step := state.CurrentStep(n)
		if r, result := s.rolls.runners.Result(groupOf(n), step.RunnerId, runOf(n, step, false)); result != nil {
			s.adoptLimits(roll, n, r)
			s.finish(roll, n, step, result)
			s.Checkpoint()
		}
	}
}

// due returns the run that a runner may claim on a node, if there is one.
func (*steps) due(n *ebbv1.RollNode) []*ebbv1.StepRun {
	if step := rules.StepInPhase(n); step.GetState() == ebbv1.StepState_STEP_STATE_DUE {
		return []*ebbv1.StepRun{runOf(n, step, true)}
	}
	return nil
}

// granted returns a runner's stored claim on a node, if it has one.
func (s *steps) granted(n *ebbv1.RollNode, runnerID string) []*ebbv1.StepGrant {
	step := state.CurrentStep(n)
	if step.GetState() != ebbv1.StepState_STEP_STATE_CLAIMED || step.RunnerId != runnerID {
		return nil
	}
	// The runner may learn of its claim long after it was stored, so the node is checked once more.
	return []*ebbv1.StepGrant{{
		Run: runOf(n, step, false), NodeName: n.Node.Name, NodeAddress: s.Mirror.Node(n.Node.Id).GetAddress(),
		MayStart: state.UnderWay(n) && !s.State.Damage.GetPending() && s.Mirror.Fresh(s.Now) &&
			!rules.StepPaused(s.Snapshot, n) && explain.StepSafety(s.Snapshot, n) == "",
	}}
}

// stepLimits is the stored retries and time limit of a runner.
type stepLimits interface {
	GetRetries() uint32
	GetStepTimeout() *durationpb.Duration
}

func limitsOf(roll *ebbv1.Roll, n *ebbv1.RollNode) stepLimits {
	if n.Agent != nil {
		return n.Agent
	}
	return roll
}

// adoptLimits takes the retries and the time limit from a runner. A command that is run again can so allow what the first did not.
// r may be nil. The caller saves the node.
func (s *steps) adoptLimits(roll *ebbv1.Roll, n *ebbv1.RollNode, r *runners.Runner) {
	switch {
	case r == nil:
	case n.Agent != nil:
		n.Agent.Retries, n.Agent.StepTimeout = r.Retries, r.StepTimeout
	case roll.Retries != r.Retries || !proto.Equal(roll.StepTimeout, r.StepTimeout):
		roll.Retries, roll.StepTimeout = r.Retries, r.StepTimeout
		s.SaveRoll(roll)
	}
}

// finish acts on the end of a run.
func (s *steps) finish(roll *ebbv1.Roll, n *ebbv1.RollNode, step *ebbv1.StepStatus, result *ebbv1.StepResult) {
	outcome := result.Outcome
	if outcome != ebbv1.StepOutcome_STEP_OUTCOME_DONE {
		step.Message, step.Output = words.Clip(result.Message, maxMessageBytes), words.Tail(result.Output, maxOutputBytes)
	}
	if outcome != ebbv1.StepOutcome_STEP_OUTCOME_NOT_YET {
		step.NotYetSince = nil
	}
	switch timeout := limitsOf(roll, n).GetStepTimeout().AsDuration(); {
	case state.RollNodeEnded(n):
		// The roll was cancelled while the step ran, so the result is only for the report.
		if step.State, step.EndedAt = ebbv1.StepState_STEP_STATE_FAILED, s.Stamp(); outcome == ebbv1.StepOutcome_STEP_OUTCOME_DONE && !step.Spec.Reboots {
			step.State = ebbv1.StepState_STEP_STATE_DONE
		} else if step.Spec.Reboots && outcome != ebbv1.StepOutcome_STEP_OUTCOME_FAILED {
			step.State = ebbv1.StepState_STEP_STATE_WAITING
		}
		s.rolls.publish(n)
	case step.Spec.Reboots && (outcome == ebbv1.StepOutcome_STEP_OUTCOME_DONE || outcome == ebbv1.StepOutcome_STEP_OUTCOME_UNKNOWN):
		step.State = ebbv1.StepState_STEP_STATE_WAITING
		s.rolls.enter(n, ebbv1.RollPhase_ROLL_PHASE_REBOOTING)
	case outcome == ebbv1.StepOutcome_STEP_OUTCOME_DONE:
		s.done(n, step, n.Phase)
	case n.Agent != nil && n.Drain == nil && (outcome == ebbv1.StepOutcome_STEP_OUTCOME_NOT_YET || outcome == ebbv1.StepOutcome_STEP_OUTCOME_UNKNOWN && step.Spec.Skips):
		step.State = ebbv1.StepState_STEP_STATE_WAITING
		s.rolls.reboots.yield(n, yieldFor, step.Spec.Name+" "+step.Message)
	case outcome == ebbv1.StepOutcome_STEP_OUTCOME_NOT_YET && (timeout == 0 || step.NotYetSince == nil || s.Now.Sub(step.NotYetSince.AsTime()) < timeout):
		step.NotYetSince = cmp.Or(step.NotYetSince, s.Stamp())
		s.runAgain(n, step)
	case outcome == ebbv1.StepOutcome_STEP_OUTCOME_NOT_YET:
		step.Message, step.NotYetSince = `still answered "not yet" after `+words.Duration(timeout), nil
		s.failed(roll, n, step)
	case outcome == ebbv1.StepOutcome_STEP_OUTCOME_FAILED && step.Spec.Skips:
		step.State, step.EndedAt = ebbv1.StepState_STEP_STATE_FAILED, s.Stamp()
		s.rolls.end(n, ebbv1.RollPhase_ROLL_PHASE_SKIPPED, step.Spec.Name+" "+step.Message)
	default:
		s.failed(roll, n, step)
	}
}

func (s *steps) done(n *ebbv1.RollNode, step *ebbv1.StepStatus, phase ebbv1.RollPhase) {
	step.State, step.EndedAt, step.RetryAt, step.Output = ebbv1.StepState_STEP_STATE_DONE, cmp.Or(step.EndedAt, s.Stamp()), nil, ""
	s.rolls.enter(n, phase)
}

func (s *steps) runAgain(n *ebbv1.RollNode, step *ebbv1.StepStatus) {
	step.State, step.RetryAt = ebbv1.StepState_STEP_STATE_WAITING, timestamppb.New(s.Now.Add(rules.StepDelay(step.Runs)))
	s.rolls.enter(n, rules.PhaseOf(step.Spec.Point))
}

func (s *steps) failed(roll *ebbv1.Roll, n *ebbv1.RollNode, step *ebbv1.StepStatus) {
	if step.Failures++; step.Failures <= limitsOf(roll, n).GetRetries() {
		s.runAgain(n, step)
		return
	}
	step.State, step.EndedAt = ebbv1.StepState_STEP_STATE_FAILED, s.Stamp()
	s.rolls.fail(n, step.Spec.Name+" "+step.Message)
}

// advance grants the claim on a node's step once that is safe.
func (s *steps) advance(roll *ebbv1.Roll, n *ebbv1.RollNode, node *ebbv1.Node) {
	step := rules.StepInPhase(n)
	// A reboot is judged by the machine, even if its command has failed or still runs.
	rebooted := step.Spec.Reboots && step.Runs > 0 && (step.NotYetSince == nil || step.State == ebbv1.StepState_STEP_STATE_CLAIMED) &&
		rules.Rebooted(n, node) && !node.Down && !node.Unready
	switch {
	case step.State == ebbv1.StepState_STEP_STATE_CLAIMED && rebooted && step.RetryAt == nil:
		step.RetryAt = timestamppb.New(s.Now.Add(rebootGrace))
		s.SaveRollNode(n)
	case rebooted && (step.State != ebbv1.StepState_STEP_STATE_CLAIMED || s.Reached(step.RetryAt)):
		s.dropCheck(n)
		s.done(n, step, n.Phase)
	case step.State == ebbv1.StepState_STEP_STATE_WAITING && s.Reached(step.RetryAt):
		step.State, step.RetryAt = ebbv1.StepState_STEP_STATE_DUE, nil
		s.rolls.publish(n)
	case step.State == ebbv1.StepState_STEP_STATE_DUE:
		s.grant(roll, n, node, step)
	}
}

func (s *steps) grant(roll *ebbv1.Roll, n *ebbv1.RollNode, node *ebbv1.Node, step *ebbv1.StepStatus) {
	claimant := s.rolls.runners.Claimant(groupOf(n), runOf(n, step, true))
	if claimant == nil && n.Agent != nil && !s.rolls.agents.present(n.Node.Id) {
		s.dropCheck(n)
		s.awaitAgent(roll, n)
		return
	}
	if claimant == nil || rules.StepPaused(s.Snapshot, n) {
		s.dropCheck(n)
		s.rolls.stopWaiting(n)
		return
	}
	if why := explain.StepSafety(s.Snapshot, n); why != "" {
		s.dropCheck(n)
		s.rolls.await(roll, n, why)
		return
	}
	if n.Phase == ebbv1.RollPhase_ROLL_PHASE_WORKING && !s.inspected(roll, n, step) {
		return
	}
	if step.Spec.Reboots {
		if n.BootId, n.Restarts = node.BootId, node.Restarts; n.Agent != nil {
			n.Agent.BootId, n.Agent.Restarted = s.rolls.agents.byNode[n.Node.Id].BootId, false
		}
	}
	if step.NotYetSince != nil {
		// The time for which the step was due, as in a pause, does not count against its limit.
		step.NotYetSince = timestamppb.New(step.NotYetSince.AsTime().Add(s.Now.Sub(n.At.AsTime())))
	}
	s.adoptLimits(roll, n, claimant)
	step.State, step.Runs, step.RunnerId, step.StartedAt = ebbv1.StepState_STEP_STATE_CLAIMED, step.Runs+1, claimant.RunnerId, cmp.Or(step.StartedAt, s.Stamp())
	s.rolls.enter(n, n.Phase)
}

// awaitAgent waits for the agent of a node whose step is due. A node that is still in service gives its slot to the next one instead.
func (s *steps) awaitAgent(roll *ebbv1.Roll, n *ebbv1.RollNode) {
	if n.Drain != nil {
		s.rolls.await(roll, n, "its agent is not reporting")
	} else if s.rolls.agents.silence(n.Node.Id) > runners.PresentFor {
		s.rolls.reboots.yield(n, 0, "its agent was not reporting")
	}
}

// inspected has the bridge ask the cluster itself whether a node is cordoned and empty. It reports whether that is so.
func (s *steps) inspected(roll *ebbv1.Roll, n *ebbv1.RollNode, step *ebbv1.StepStatus) bool {
	if s.rolls.cordons.Inspected(n.Node.Id, n.DrainId, step.Spec.Reboots) {
		return true
	}
	s.rolls.await(roll, n, explain.Unconfirmed(s.Snapshot, n.Node.Id))
	return false
}

// dropCheck withdraws a node's inspection.
func (s *steps) dropCheck(n *ebbv1.RollNode) {
	if n.Phase == ebbv1.RollPhase_ROLL_PHASE_WORKING {
		s.rolls.cordons.EndInspection(n.Node.Id)
	}
}

// awaitRestart waits for the machine after its reboot step. If the machine stays up, the step has failed, and may be retried.
func (s *steps) awaitRestart(roll *ebbv1.Roll, n *ebbv1.RollNode, node *ebbv1.Node) {
	step, up := state.CurrentStep(n), !node.Down && !node.Unready
	switch timeout := words.Duration(roll.Request.Drain.ReturnTimeout.AsDuration()); {
	case up && rules.Rebooted(n, node):
		s.done(n, step, ebbv1.RollPhase_ROLL_PHASE_WORKING)
	case !s.Reached(n.WaitUntil):
		s.rolls.await(roll, n, "waiting for the node to restart"+explain.RebootCommand(step))
	case up && (n.Agent == nil || !n.Agent.Restarted && s.rolls.agents.present(n.Node.Id)):
		step.Message = strings.TrimSuffix("did not restart the node within "+timeout+"; it "+step.Message, "; it ")
		s.failed(roll, n, step)
	default:
		step.State, step.EndedAt = ebbv1.StepState_STEP_STATE_FAILED, s.Stamp()
		s.rolls.failOverdue(n, explain.NotBack(n, up)+" within "+timeout+" of its reboot")
	}
}
