package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// StepName names a gate's step, and the alloc if it is for one.
func StepName(g *ebbv1.Gate) string {
	if g.Alloc != nil {
		return "the step " + g.Step.Spec.Name + " for " + g.Alloc.Name
	}
	return "the step " + g.Step.Spec.Name
}

// GateBlocker describes a gate that has been reached, and has not passed. A step that is asked again keeps the message of its last answer.
func GateBlocker(snap state.Snapshot, g *ebbv1.Gate) *ebbv1.Blocker {
	step, name := g.Step, StepName(g)
	b := waitFor(ebbv1.BlockReason_BLOCK_REASON_STEP, cmp.Or(step.StartedAt, g.Since, timestamppb.New(snap.Now)), "waiting for "+name)
	if b.Step, b.Point = step.Spec.Name, step.Spec.Point; g.Alloc != nil {
		b.Job, b.Allocs = g.Alloc.Job, []*ebbv1.AllocRef{g.Alloc}
	}
	if step.State == ebbv1.StepState_STEP_STATE_FAILED {
		b.Message, b.Since, b.WaitingHelps = name+" has failed: it "+step.Message, step.EndedAt, false
		return b
	}
	if step.Message != "" {
		b.Message += ", which " + step.Message
	}
	if step.State == ebbv1.StepState_STEP_STATE_CLAIMED {
		return b
	}
	switch rules.NewEvaluator(snap, snap.State.InFlight).HoldOn(g) {
	case rules.GatePaused:
		return Pause(rules.PausesOf(snap, snap.State.Drain(g.Node.Id)))
	case rules.NodeNotUp:
		b.Message = name + " waits for the node to be up"
	case rules.NodeNotEmpty:
		b.Message = name + " runs only while the node is cordoned and empty"
	case rules.OtherStepRuns:
		if other := rules.OtherCopyInStep(snap, g); other != nil && step.Runs == 0 {
			b.Message = name + " runs after that for " + other.Alloc.Name
		} else if other == nil {
			b.Message = name + " runs when the node's previous step has ended"
		}
	default:
		if detail := snap.Mirror.Result(snap.State.Hold(g.Node.Id).GetStep().GetSerial()).GetDetail(); detail != "" && b.Point == ebbv1.StepPoint_STEP_POINT_EMPTY {
			b.Message = name + " cannot run yet: " + detail
		} else if !snap.Reached(step.RetryAt) {
			b.Until = step.RetryAt
		}
	}
	return b
}

// IsGate reports whether a blocker is a step or a window.
func IsGate(b *ebbv1.Blocker) bool {
	return slices.Contains([]ebbv1.BlockReason{
		ebbv1.BlockReason_BLOCK_REASON_STEP, ebbv1.BlockReason_BLOCK_REASON_RUNNER, ebbv1.BlockReason_BLOCK_REASON_JOB_WINDOW, ebbv1.BlockReason_BLOCK_REASON_WINDOW,
	}, b.Reason)
}

// AtDeadline says what a drain was waiting for when it failed: its first blocker, and the first few of its gates.
func AtDeadline(blockers []*ebbv1.Blocker) string {
	messages := []string{blockers[0].Message}
	for _, b := range blockers[1:] {
		if IsGate(b) && len(messages) < maxNamed {
			messages = append(messages, b.Message)
		}
	}
	return strings.Join(messages, "; also, ")
}

// Unconfirmed says why the inspection of a drained node has not confirmed that it is empty.
func Unconfirmed(snap state.Snapshot, nodeID string) string {
	return cmp.Or(snap.Mirror.Result(snap.State.Hold(nodeID).GetStep().GetSerial()).GetDetail(), "the cluster has not confirmed that the node is empty")
}

// NoStepRunner says that no step runner has this step, and what to do.
func NoStepRunner(step string) string {
	return "no step runner has the step " + step + "; run 'ebb serve steprunner' with the same policy as the coordinator"
}

// moveGateBlocker explains the gate or the window that denies an alloc's stop. It returns nil if the denial has another cause.
func moveGateBlocker(snap state.Snapshot, d *ebbv1.Drain, a *ebbv1.Alloc, denial rules.Denial, since *timestamppb.Timestamp) *ebbv1.Blocker {
	job, g := snap.Mirror.Job(a.JobId), rules.MoveGate(snap, a)
	switch {
	case denial.Has(rules.UnknownStep):
		return withAllocs(snap, unknownStepBlocker(snap, job, since), a)
	case denial.Has(rules.OutsideWindow):
		return withAllocs(snap, WindowBlocker(snap, job, d, since), a)
	case g.GetStep().GetNotYetSince() != nil && (denial.Has(rules.AwaitsStep) || awaitsOffer(snap, g)):
		return GateBlocker(snap, g)
	case !denial.Has(rules.AwaitsStep) || rules.RefusalOf(d, a) != nil:
		// A step passes again and again while the cluster refuses the stop. That refusal is what the drain waits for.
		return nil
	case g == nil || state.GateIs(g, ebbv1.StepState_STEP_STATE_DONE):
		// The gate is about to be added.
		spec := &ebbv1.StepSpec{Name: job.BeforeMove, Point: ebbv1.StepPoint_STEP_POINT_MOVE}
		return GateBlocker(snap, &ebbv1.Gate{Node: d.Node, Alloc: snap.Ref(a), Step: &ebbv1.StepStatus{Spec: spec}})
	default:
		return GateBlocker(snap, g)
	}
}

// awaitsOffer reports whether only a gate keeps its alloc from being offered a stop under a closed budget.
func awaitsOffer(snap state.Snapshot, g *ebbv1.Gate) bool {
	return rules.NewEvaluator(snap, snap.State.InFlight).HoldOn(g) == rules.MayRun
}

func unknownStepBlocker(snap state.Snapshot, job *ebbv1.Job, since *timestamppb.Timestamp) *ebbv1.Blocker {
	var names []string
	for _, step := range snap.State.Policy.GetSteps() {
		if step.Spec.GetPoint() == ebbv1.StepPoint_STEP_POINT_MOVE {
			names = append(names, step.Spec.Name)
		}
	}
	problem := "the policy has no step of that name; it moves once the name is corrected, and the policy's move steps are " + words.List(names)
	if step := snap.State.Policy.StepNamed(job.BeforeMove); step != nil {
		problem = "that step is at " + words.Enum(step.Spec.Point) + ", and not at move"
	} else if len(names) == 0 {
		problem = "the policy has no step of that name, nor any move step; it moves once ebb's --config file has that step"
	}
	return &ebbv1.Blocker{
		Reason: ebbv1.BlockReason_BLOCK_REASON_STEP, Since: since, Point: ebbv1.StepPoint_STEP_POINT_MOVE, Job: job.Name,
		Message: fmt.Sprintf("%s names the step %q in ebb.before-move, and %s", snap.JobWords(job.Name), words.Clip(job.BeforeMove, 80), problem),
	}
}

// WindowBlocker describes a job's window that is closed, or is not valid.
func WindowBlocker(snap state.Snapshot, job *ebbv1.Job, d *ebbv1.Drain, since *timestamppb.Timestamp) *ebbv1.Blocker {
	b := &ebbv1.Blocker{Reason: ebbv1.BlockReason_BLOCK_REASON_JOB_WINDOW, Since: since, Job: job.Name}
	opening, err := rules.WindowOpening(job, snap.Now)
	if err != nil {
		b.Message = fmt.Sprintf("%s does not move until its ebb.window is corrected: %q %s", snap.JobWords(job.Name), words.Clip(job.Window, 80), err)
		return b
	}
	b.Message = fmt.Sprintf("%s moves only in its window (%s), which opens at %s", snap.JobWords(job.Name), job.Window, words.Time(opening.In(snap.Now.Location())))
	if b.Until, b.WaitingHelps = timestamppb.New(opening), d.Deadline == nil || opening.Before(d.Deadline.AsTime()); !b.WaitingHelps {
		b.Message += ", after the deadline"
	}
	return b
}

// gateRemedies returns the commands that run a failed step again on a node whose drain has ended.
func gateRemedies(snap state.Snapshot, d *ebbv1.Drain, b *ebbv1.Blocker) []*ebbv1.WayOut {
	command := []string{"ebb", "restore", argument(snap, d.Node)}
	if b.Point == ebbv1.StepPoint_STEP_POINT_EMPTY {
		if command[1] = "drain"; d.IgnoreSystem {
			command = append(command, "--ignore-system")
		}
		if failsByRequest(snap, d) {
			command = append(command, "--on-deadline", "fail")
		}
	}
	if b.Reason != ebbv1.BlockReason_BLOCK_REASON_STEP || b.WaitingHelps || words.Printable(command[2]) != command[2] {
		return nil
	}
	return []*ebbv1.WayOut{{What: "run the step again", Command: words.Command(command...)}}
}

// Overridden names a gate or a window that a drain has overridden.
func Overridden(cluster string, gate *ebbv1.OverriddenGate) string {
	switch {
	case gate.Step == "":
		return "the window of " + words.Job(cluster, gate.Job)
	case gate.Job != "":
		return "the step " + gate.Step + " of " + words.Job(cluster, gate.Job)
	default:
		return "the step " + gate.Step + " (at " + words.Enum(gate.Point) + ")"
	}
}

// PlannedStep says in a plan when a step would run. job is set for a move step.
func PlannedStep(snap state.Snapshot, spec *ebbv1.StepSpec, job string) *ebbv1.Blocker {
	when := map[ebbv1.StepPoint]string{
		ebbv1.StepPoint_STEP_POINT_START:    "before the cordon",
		ebbv1.StepPoint_STEP_POINT_CORDONED: "before the first move",
		ebbv1.StepPoint_STEP_POINT_MOVE:     "before each move of " + snap.JobWords(job),
		ebbv1.StepPoint_STEP_POINT_EMPTY:    "once the node is empty",
		ebbv1.StepPoint_STEP_POINT_RETURNED: "before the cordon is lifted",
	}[spec.Point]
	return &ebbv1.Blocker{
		Reason: ebbv1.BlockReason_BLOCK_REASON_STEP, WaitingHelps: true, Step: spec.Name, Point: spec.Point, Job: job, Message: "the step " + spec.Name + " has to pass " + when,
	}
}

// GateWarnings names the jobs on the node of a new request that would not move before its deadline, because of their ebb.before-move or ebb.window.
func GateWarnings(snap state.Snapshot, d *ebbv1.Drain) (warnings []string) {
	if len(d.PodSelectors) > 0 || d.TimeAllowed != nil && d.TimeAllowed.AsDuration() == 0 {
		return nil
	}
	expected := &ebbv1.Drain{Deadline: d.Deadline}
	if d.Deadline == nil && d.TimeAllowed != nil {
		expected.Deadline = timestamppb.New(snap.Now.Add(d.TimeAllowed.AsDuration()))
	}
	for _, a := range snap.Mirror.OnNode(d.Node.Id) {
		job := snap.Mirror.Job(a.JobId)
		var b *ebbv1.Blocker
		if _, known := rules.MoveStep(snap, a); !known {
			b = unknownStepBlocker(snap, job, nil)
		} else if opening, _ := rules.WindowOpening(job, snap.Now); !opening.Equal(snap.Now) {
			b = WindowBlocker(snap, job, expected, nil)
		}
		if b == nil || b.WaitingHelps || rules.Exempt(snap, d)(a) {
			continue
		}
		if d.OnDeadline == ebbv1.OnDeadline_ON_DEADLINE_FORCE && expected.Deadline != nil {
			b.Message += "; the deadline will force it to move regardless"
		}
		if !slices.Contains(warnings, b.Message) {
			warnings = append(warnings, b.Message)
		}
	}
	return warnings
}
