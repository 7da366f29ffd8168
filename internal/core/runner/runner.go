// Package runner is a runner of steps without its I/O. A shell sends its reports to the coordinator, gives it the replies, and runs
// the steps that it names.
package runner

import (
	"cmp"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Runner claims the steps of one roll, or those of the policy. It starts a step only when its claim is stored, and starts no claim twice.
type Runner struct {
	report *ebbv1.RunnerReport
	steps  []*ebbv1.StepSpec
	// running and finished go by subjectOf.
	running  map[string]*ebbv1.StepRun
	finished map[string]*ebbv1.StepResult
	// started has the number of the latest run of each subject's steps, in case a coordinator that has lost commits grants one again.
	// earlier has the older half of those numbers for a runner of the policy, which has no end to its gates.
	started, earlier map[[2]string]uint32
	forPolicy        bool
}

// maxRemembered is how many gates a runner of the policy remembers at least.
const maxRemembered = 10_000

// subjectOf returns the id of what a run is for: a gate, or a node of a roll. Each has at most one run at a time.
func subjectOf(run *ebbv1.StepRun) string { return cmp.Or(run.GateId, run.NodeId) }

// New returns a runner for these steps of a roll. report has the fields that are the same in all its reports.
func New(report *ebbv1.RunnerReport, steps []*ebbv1.StepSpec) *Runner {
	return &Runner{
		report: report, steps: steps, running: map[string]*ebbv1.StepRun{}, finished: map[string]*ebbv1.StepResult{}, started: map[[2]string]uint32{},
	}
}

// NewForPolicy returns a runner for the policy's steps. It has none until SetSteps is called.
func NewForPolicy(report *ebbv1.RunnerReport) *Runner {
	r := New(report, nil)
	r.forPolicy = true
	return r
}

// SetSteps replaces the runner's steps. A run that has started goes on.
func (r *Runner) SetSteps(steps []*ebbv1.StepSpec) { r.steps = steps }

// GateReport returns the next report of a runner of the policy.
func (r *Runner) GateReport() *ebbv1.GateReport {
	return &ebbv1.GateReport{Runner: r.Report(), Steps: r.steps}
}

// Reply is a RollReply or a GateReply.
type Reply interface {
	GetDue() []*ebbv1.StepRun
	GetGranted() []*ebbv1.StepGrant
}

// Effects is what the shell has to do after a reply.
type Effects struct {
	// Start has the runs to start at once. The shell calls Finished when each has ended.
	Start []*ebbv1.StepGrant
	// Kill has the reboot commands and the runs of the policy's steps to end, since ebb no longer waits for them.
	Kill []*ebbv1.StepRun
	// Report is set if the next report has news, and should not wait.
	Report bool
}

// maxResults is how many results one report has, so that it fits in a message.
const maxResults = 100

// Report returns the next report.
func (r *Runner) Report() *ebbv1.RunnerReport {
	report := proto.CloneOf(r.report)
	for _, id := range slices.Sorted(maps.Keys(r.finished))[:min(len(r.finished), maxResults)] {
		report.Results = append(report.Results, r.finished[id])
	}
	return report
}

// Handle takes in the reply to the latest report.
func (r *Runner) Handle(reply Reply) (out Effects) {
	granted := func(run *ebbv1.StepRun) bool {
		return slices.ContainsFunc(reply.GetGranted(), func(g *ebbv1.StepGrant) bool { return SameRun(g.Run, run) })
	}
	maps.DeleteFunc(r.finished, func(_ string, result *ebbv1.StepResult) bool { return !granted(result.Run) })
	for _, id := range slices.Sorted(maps.Keys(r.running)) {
		if run := r.running[id]; !granted(run) && (r.forPolicy || r.spec(run).Reboots) {
			out.Kill = append(out.Kill, run)
		}
	}
	if r.forPolicy && len(r.started) >= maxRemembered {
		r.earlier, r.started = r.started, map[[2]string]uint32{}
	}
	for _, g := range reply.GetGranted() {
		switch key := [2]string{subjectOf(g.Run), g.Run.Step}; {
		case r.busyOn(g.Run) || r.spec(g.Run) == nil && !r.forPolicy:
		case g.Run.Number <= max(r.started[key], r.earlier[key]):
			r.Finished(&ebbv1.StepResult{Run: g.Run, Outcome: ebbv1.StepOutcome_STEP_OUTCOME_UNKNOWN, Message: "has run, and its result was lost"})
		case g.MayStart && !r.report.Leaving && r.spec(g.Run) != nil:
			r.running[subjectOf(g.Run)], r.started[key], out.Start = g.Run, g.Run.Number, append(out.Start, g)
		default:
			r.Finished(&ebbv1.StepResult{Run: g.Run, Outcome: ebbv1.StepOutcome_STEP_OUTCOME_NOT_YET, Message: "was not started"})
			out.Report = true
		}
	}
	claims := slices.DeleteFunc(slices.Clone(reply.GetDue()), func(run *ebbv1.StepRun) bool { return r.report.Leaving || r.busyOn(run) || r.spec(run) == nil })
	out.Report = out.Report || slices.ContainsFunc(claims, func(run *ebbv1.StepRun) bool {
		return !slices.ContainsFunc(r.report.Claims, func(old *ebbv1.StepRun) bool { return SameRun(old, run) })
	})
	r.report.Claims = claims
	return out
}

// SameRun reports whether a and b name the same run.
func SameRun(a, b *ebbv1.StepRun) bool {
	return a.GetGateId() == b.GetGateId() && a.GetNodeId() == b.GetNodeId() && a.GetStep() == b.GetStep() && a.GetNumber() == b.GetNumber()
}

func (r *Runner) busyOn(run *ebbv1.StepRun) bool {
	return r.running[subjectOf(run)] != nil || r.finished[subjectOf(run)] != nil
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
	delete(r.running, subjectOf(result.Run))
	r.finished[subjectOf(result.Run)] = result
}

// Forget lets run numbers start again from 1, as they do when a node begins anew.
func (r *Runner) Forget() { clear(r.started) }

// Leave makes the runner claim no more steps.
func (r *Runner) Leave() { r.report.Leaving, r.report.Claims = true, nil }

// Running returns how many runs have started and not ended.
func (r *Runner) Running() int { return len(r.running) }

// Idle reports whether no step is running, and every result is stored.
func (r *Runner) Idle() bool { return len(r.running)+len(r.finished) == 0 }
