package plan

import (
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/core/coordinator"
	"github.com/ebb/ebb/internal/core/runner"
	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// gateRunner plays the step runner in a plan. Every step passes at once.
type gateRunner struct {
	coordinator.DryRun
	runner *runner.Runner
}

func newGateRunner(run coordinator.DryRun) *gateRunner {
	var steps []*ebbv1.StepSpec
	for _, step := range run.State.Policy.GetSteps() {
		steps = append(steps, step.Spec)
	}
	r := &gateRunner{run, runner.NewForPolicy(&ebbv1.RunnerReport{RunnerId: "plan"})}
	r.runner.SetSteps(steps)
	return r
}

// report exchanges one report with the coordinator, and says whether another has to follow at once.
func (r *gateRunner) report() (again bool) {
	if len(r.State.Policy.GetSteps()) == 0 {
		return false
	}
	out := r.runner.Handle(r.Gates.Hear(r.runner.GateReport(), r.Now))
	for _, grant := range out.Start {
		r.runner.Finished(&ebbv1.StepResult{Run: grant.Run, Outcome: ebbv1.StepOutcome_STEP_OUTCOME_DONE})
	}
	return out.Report || len(out.Start) > 0
}

// plannedGate copies a gate for a plan, in which no run is under way or has to be waited for.
func plannedGate(g *ebbv1.Gate) *ebbv1.Gate {
	if g = proto.CloneOf(g); state.GateIs(g, ebbv1.StepState_STEP_STATE_CLAIMED, ebbv1.StepState_STEP_STATE_WAITING) {
		g.Step.State, g.Step.RetryAt = ebbv1.StepState_STEP_STATE_DUE, nil
	}
	return g
}

// warnOfWaitingGates names the steps that are holding the drains of these nodes now. The plan takes them to pass too.
func (r *recorder) warnOfWaitingGates(snap state.Snapshot, nodeIDs []string) {
	for _, id := range nodeIDs {
		for _, g := range slices.Concat(snap.State.Gates.OfNode(id), snap.State.Gates.OfAllocsOn(id)) {
			if !g.Withdrawn && g.Step.NotYetSince != nil {
				r.warn(g.Node.Name + " is held now by " + explain.StepName(g) + ", which " + g.Step.Message)
			}
		}
	}
}

// noteSteps lists the steps that a drain has to pass for its node as a whole.
func (r *recorder) noteSteps(d *ebbv1.Drain, e *entry) {
	for point := ebbv1.StepPoint_STEP_POINT_START; point <= ebbv1.StepPoint_STEP_POINT_RETURNED; point++ {
		skipped := point == ebbv1.StepPoint_STEP_POINT_MOVE || point == ebbv1.StepPoint_STEP_POINT_EMPTY && len(d.PodSelectors) > 0 ||
			point == ebbv1.StepPoint_STEP_POINT_START && (rules.Urgent(d) || d.StartedAt.AsTime().Before(r.began)) ||
			point == ebbv1.StepPoint_STEP_POINT_CORDONED && r.Reached(d.Deadline)
		for _, step := range r.State.Policy.StepsAt(point, r.Mirror.Node(d.Node.Id)) {
			if !skipped {
				e.addGate(explain.PlannedStep(r.Snapshot, step.Spec, ""))
			}
		}
	}
}

// noteMoveGates lists the step that an alloc has to pass, and its job's window if that is closed. e is nil for another request's node.
func (r *recorder) noteMoveGates(d *ebbv1.Drain, a *ebbv1.Alloc, e *entry) {
	job := r.Mirror.Job(a.JobId)
	if r.Reached(d.Deadline) {
		return
	}
	if step, _ := rules.MoveStep(r.Snapshot, a); step != nil {
		e.addGate(explain.PlannedStep(r.Snapshot, step.Spec, job.Name))
	}
	if job.Window == "" {
		return
	}
	r.windows[job.Id] = time.Time{}
	if opening, err := rules.WindowOpening(job, r.Now); err == nil && opening.After(r.Now) {
		e.addGate(explain.WindowBlocker(r.Snapshot, job, d, nil))
	}
}

func (e *entry) addGate(b *ebbv1.Blocker) {
	if e != nil && !slices.ContainsFunc(e.Gates, func(other *ebbv1.Blocker) bool { return other.Message == b.Message }) {
		e.Gates = append(e.Gates, b)
	}
}

// nextWindow returns when the window of a job that has allocs to move next opens, or zero.
func (r *recorder) nextWindow() (next time.Time) {
	for jobID := range r.windows {
		draining := func(a *ebbv1.Alloc) bool { return state.Cordoned(r.State.Drain(a.NodeId)) }
		// A job that is stuck for another reason would have its window open every week, for ever.
		opening, _ := rules.WindowOpening(r.Mirror.Job(jobID), r.Now)
		if opening.After(r.Now) && opening.Sub(r.began) < maxWindowWait && slices.ContainsFunc(r.Mirror.OfJob(jobID), draining) {
			if r.windows[jobID] = opening; next.IsZero() || opening.Before(next) {
				next = opening
			}
		}
	}
	return next
}

// maxWindowWait is how far ahead a plan waits for the windows of jobs.
const maxWindowWait = 365 * 24 * time.Hour

// openedWindows returns the jobs whose windows have opened since nextWindow found them closed.
func (r *recorder) openedWindows() (jobIDs []string) {
	for _, jobID := range slices.Sorted(maps.Keys(r.windows)) {
		if opening := r.windows[jobID]; !opening.IsZero() && !opening.After(r.Now) {
			jobIDs, r.windows[jobID] = append(jobIDs, jobID), time.Time{}
		}
	}
	return jobIDs
}
