package scenario

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ebb/ebb/internal/core/runner"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// stepRunner runs the policy's steps. Each run takes stepTime, and passes unless answers has another outcome.
type stepRunner struct {
	*rig
	// runner is nil while the process is dead.
	runner *runner.Runner
	// answers goes by "STEP" or by "STEP NODE".
	answers              map[string]ebbv1.StepOutcome
	stepTime, retryAfter time.Duration
	running              []runningStep
	// ran has "TIME STEP NODE" for each run, and keys its idempotency key.
	ran, keys []string
}

// steps puts a policy in force that has these steps, each written as "NAME, at: POINT", and starts a step runner. A step calls a server unless it names
// a command.
func (r *rig) steps(rest string, steps ...string) *stepRunner {
	r.Helper()
	for i, step := range steps {
		if steps[i] = "{name: " + step + "}"; !strings.Contains(step, "command:") {
			steps[i] = "{name: " + step + `, http: {url: "http://127.0.0.1:1"}}`
		}
	}
	r.reload("steps: [" + strings.Join(steps, ", ") + "]\n" + rest)
	r.stepRunner = &stepRunner{rig: r, answers: map[string]ebbv1.StepOutcome{}, stepTime: 2 * time.Second}
	r.stepRunner.restart()
	r.pass(6 * time.Second)
	return r.stepRunner
}

func (s *stepRunner) restart() {
	var specs []*ebbv1.StepSpec
	for _, step := range s.policy.Steps {
		specs = append(specs, step.Spec)
	}
	s.runner, s.running = runner.NewForPolicy(&ebbv1.RunnerReport{RunnerId: s.now.String()}), nil
	s.runner.SetSteps(specs)
}

// report exchanges one report with the coordinator, and says whether another has to follow at once.
func (s *stepRunner) report() (again bool) {
	if s == nil || s.runner == nil {
		return false
	}
	for ; len(s.running) > 0 && !s.running[0].end.After(s.now); s.running = s.running[1:] {
		run, outcome := s.running[0], stepDone
		for _, key := range []string{run.Run.Step, run.Run.Step + " " + run.NodeName} {
			if answer, set := s.answers[key]; set {
				outcome = answer
			}
		}
		s.runner.Finished(&ebbv1.StepResult{Run: run.Run, Outcome: outcome, Message: "answered so", RetryAfter: durationpb.New(s.retryAfter)})
	}
	if s.coordinatorLoop == nil {
		return false
	}
	report := s.runner.GateReport()
	out := s.runner.Handle(proto.CloneOf(s.coordinator.Gates.Hear(report, s.now)))
	for _, grant := range out.Start {
		s.running, s.keys = append(s.running, runningStep{grant, s.now.Add(s.stepTime)}), append(s.keys, grant.Run.GateId)
		s.ran = append(s.ran, fmt.Sprintf("%s %s %s", s.now.Sub(s.began), grant.Run.Step, grant.NodeName))
	}
	if out.Report {
		s.report()
	}
	return out.Report || len(report.Runner.Results)+len(out.Start) > 0
}

func (s *stepRunner) wantRuns(want ...string) {
	s.Helper()
	s.equal("the runs of steps", s.ran, want)
}

// count returns how many runs have "STEP NODE".
func (s *stepRunner) count(run string) int {
	return len(slices.DeleteFunc(slices.Clone(s.ran), func(line string) bool { return !strings.HasSuffix(line, " "+run) }))
}

// wantNoGates checks that the log has kept no gate.
func (s *stepRunner) wantNoGates() {
	s.Helper()
	s.equal("the nodes that have gates", len(s.coordinator.State.Gates.NodeIDs()), 0)
}
