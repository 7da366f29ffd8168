package plan

import (
	"cmp"
	"crypto/rand"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/rules"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"

	"github.com/ebb/ebb/internal/core/coordinator"
	"github.com/ebb/ebb/internal/core/runner"
)

// NewRoll is New for a roll. Its steps all succeed, and together take its step_time on each node.
func NewRoll(c *coordinator.Coordinator, request *ebbv1.RollRequest, now time.Time) (*Planner, error) {
	if request.UpdateOf != "" {
		return nil, errors.New("an update of a roll has no plan")
	}
	p, err := New(c, rules.RollDrain(request), now)
	if err != nil {
		return nil, err
	}
	r := proto.CloneOf(request)
	// The plan covers every node, so it does not stop after failures. One step stands for all, since none of them changes the cluster.
	r.Id, r.Drain = "plan-"+rand.Text(), cmp.Or(r.Drain, &ebbv1.DrainRequest{})
	r.Drain.MaxFailures, r.Steps = new(uint32), []*ebbv1.StepSpec{{Name: "steps", Point: ebbv1.StepPoint_STEP_POINT_EMPTY}}
	p.roll = &rollRunner{DryRun: p.DryRun, request: r, runner: runner.New(&ebbv1.RunnerReport{RequestId: r.Id, RunnerId: "plan"}, r.Steps)}
	p.record.roll = r
	return p, nil
}

// rollRunner plays the runner of a roll in a plan.
type rollRunner struct {
	coordinator.DryRun
	request *ebbv1.RollRequest
	runner  *runner.Runner
	// running has the steps that have started, in order of their ends.
	running []runningStep
}

type runningStep struct {
	run *ebbv1.StepRun
	end time.Time
}

// report exchanges one report with the coordinator, and says whether another has to follow at once. r is nil in the plan of a drain.
func (r *rollRunner) report() (again bool) {
	if r == nil {
		return false
	}
	for ; len(r.running) > 0 && !r.running[0].end.After(r.Now); r.running = r.running[1:] {
		r.runner.Finished(&ebbv1.StepResult{Run: r.running[0].run, Outcome: ebbv1.StepOutcome_STEP_OUTCOME_DONE})
	}
	out := r.runner.Handle(r.Rolls.Exchange(r.runner.Report()))
	for _, grant := range out.Start {
		r.running = append(r.running, runningStep{grant.Run, r.Now.Add(r.request.StepTime.AsDuration())})
	}
	return out.Report || len(out.Start) > 0
}

// nextEnd returns when a step next ends, or zero.
func (r *rollRunner) nextEnd() time.Time {
	if r == nil || len(r.running) == 0 {
		return time.Time{}
	}
	return r.running[0].end
}
