// Package runner is a runner of steps without its I/O. A shell sends its reports to the coordinator, gives it the replies, and runs
// the steps that it names.
package runner

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Runner claims the steps of one roll. It starts a step only when its claim is stored, and starts no claim twice.
type Runner struct {
	report *ebbv1.RunnerReport
	steps  []*ebbv1.StepSpec
	// running and finished go by node id. A node has at most one run at a time.
	running  map[string]*ebbv1.StepRun
	finished map[string]*ebbv1.StepResult
	// started has the number of the latest run of each node's steps, in case a coordinator that has lost commits grants one again.
	started map[[2]string]uint32
}

// New returns a runner for these steps. report has the fields that are the same in all its reports.
func New(report *ebbv1.RunnerReport, steps []*ebbv1.StepSpec) *Runner {
	return &Runner{
		report: report, steps: steps, running: map[string]*ebbv1.StepRun{}, finished: map[string]*ebbv1.StepResult{}, started: map[[2]string]uint32{},
	}
}

// Effects is what the shell has to do after a reply.
type Effects struct {
	// Start has the runs to start at once. The shell calls Finished when each has ended.
	Start []*ebbv1.StepGrant
	// Kill has the reboot commands to end, since ebb no longer waits for them.
	Kill []*ebbv1.StepRun
	// Report is set if the next report has news, and should not wait.
	Report bool
}

// maxResults is how many results one report has, so that it fits in a message.
const maxResults = 100

// Report returns the next report.
func (r *Runner) Report() *ebbv1.RunnerReport {
	report := proto.CloneOf(r.report)
	for _, nodeID := range slices.Sorted(maps.Keys(r.finished))[:min(len(r.finished), maxResults)] {
		report.Results = append(report.Results, r.finished[nodeID])
	}
	return report
}

// Handle takes in the reply to the latest report.
func (r *Runner) Handle(reply *ebbv1.RollReply) (out Effects) {
	granted := func(run *ebbv1.StepRun) bool {
		return slices.ContainsFunc(reply.Granted, func(g *ebbv1.StepGrant) bool { return proto.Equal(g.Run, run) })
	}
	maps.DeleteFunc(r.finished, func(_ string, result *ebbv1.StepResult) bool { return !granted(result.Run) })
	for _, nodeID := range slices.Sorted(maps.Keys(r.running)) {
		if run := r.running[nodeID]; !granted(run) && r.spec(run).Reboots {
			out.Kill = append(out.Kill, run)
		}
	}
	for _, g := range reply.Granted {
		switch key := [2]string{g.Run.NodeId, g.Run.Step}; {
		case r.busyOn(g.Run) || r.spec(g.Run) == nil:
		case g.Run.Number <= r.started[key]:
			r.Finished(&ebbv1.StepResult{Run: g.Run, Outcome: ebbv1.StepOutcome_STEP_OUTCOME_UNKNOWN, Message: "has run, and its result was lost"})
		case g.MayStart && !r.report.Leaving:
			r.running[g.Run.NodeId], r.started[key], out.Start = g.Run, g.Run.Number, append(out.Start, g)
		default:
			r.Finished(&ebbv1.StepResult{Run: g.Run, Outcome: ebbv1.StepOutcome_STEP_OUTCOME_NOT_YET, Message: "was not started"})
			out.Report = true
		}
	}
	claims := slices.DeleteFunc(slices.Clone(reply.Due), func(run *ebbv1.StepRun) bool { return r.report.Leaving || r.busyOn(run) || r.spec(run) == nil })
	out.Report = out.Report || slices.ContainsFunc(claims, func(run *ebbv1.StepRun) bool {
		return !slices.ContainsFunc(r.report.Claims, func(old *ebbv1.StepRun) bool { return proto.Equal(old, run) })
	})
	r.report.Claims = claims
	return out
}

func (r *Runner) busyOn(run *ebbv1.StepRun) bool {
	return r.running[run.NodeId] != nil || r.finished[run.NodeId] != nil
}

// spec returns nil for a step that this runner was not given.
func (r *Runner) spec(run *ebbv1.StepRun) *ebbv1.StepSpec {
	if i := slices.IndexFunc(r.steps, func(spec *ebbv1.StepSpec) bool { return spec.Name == run.Step }); i >= 0 {
		return r.steps[i]
	}
	return nil
}

// Finished takes in the result of a run. It is reported until the coordinator has stored it.
func (r *Runner) Finished(result *ebbv1.StepResult) {
	delete(r.running, result.Run.NodeId)
	r.finished[result.Run.NodeId] = result
}

// Forget lets run numbers start again from 1, as they do when a node begins anew.
func (r *Runner) Forget() { clear(r.started) }

// Leave makes the runner claim no more steps.
func (r *Runner) Leave() { r.report.Leaving, r.report.Claims = true, nil }

// Running returns how many runs have started and not ended.
func (r *Runner) Running() int { return len(r.running) }

// Idle reports whether no step is running, and every result is stored.
func (r *Runner) Idle() bool { return len(r.running)+len(r.finished) == 0 }
