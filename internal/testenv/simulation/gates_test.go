package simulation

import (
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ebb/ebb/internal/core/coordinator"
	"github.com/ebb/ebb/internal/core/runner"
	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// manner is how the receiver of a step behaves.
type manner string

const (
	prompt   manner = "prompt"
	slow     manner = "slow"
	flapping manner = "flapping"
	silent   manner = "silent"
	refusing manner = "refusing"
)

// gates has the policy's steps, what they call, and the step runners.
type gates struct {
	*world
	specs   []*ebbv1.StepSpec
	manners map[string]manner
	// runners has a nil entry for a process that is dead.
	runners []*runner.Runner
	// opened is set once every receiver is prompt.
	opened bool
}

// chooseSteps gives the policy some steps.
func (g *gates) chooseSteps() {
	g.manners = map[string]manner{}
	for point := ebbv1.StepPoint_STEP_POINT_START; point <= ebbv1.StepPoint_STEP_POINT_RETURNED; point++ {
		for range pick(&g.engine, 0, 1, 1, 2) {
			step := &ebbv1.PolicyStep{
				Spec: &ebbv1.StepSpec{Name: g.newName("step"), Point: point}, Selector: pick(&g.engine, "", "", "", "zone=1"),
				Retries: pick[uint32](&g.engine, 0, 0, 1), Repeatable: g.chance(0.7),
			}
			g.policy.Steps, g.specs = append(g.policy.Steps, step), append(g.specs, step.Spec)
			// Most start steps let their drains begin, so that the other points are reached.
			if g.manners[step.Spec.Name] = pick(&g.engine, prompt, prompt, slow, flapping, silent, refusing); point < ebbv1.StepPoint_STEP_POINT_MOVE && g.chance(0.6) {
				g.manners[step.Spec.Name] = prompt
			}
		}
	}
	g.note("the steps are %v", g.manners)
	g.runners = make([]*runner.Runner, pick(&g.engine, 1, 1, 2))
	for i := range g.runners {
		g.startRunner(i)
	}
}

// guard may give a job a step or a window.
func (g *gates) guard(job *sim.Job) {
	for _, spec := range g.specs {
		if spec.Point == ebbv1.StepPoint_STEP_POINT_MOVE && g.chance(0.5) {
			job.BeforeMove = spec.Name
		}
	}
	if len(g.specs) > 0 && g.chance(0.04) {
		job.BeforeMove = "misspelt"
	}
	// A run begins at midnight UTC on a Tuesday.
	if len(g.specs) > 0 && !g.clocksJump && g.chance(0.2) {
		if job.Window = "tue 01:01-05:00 Europe/Berlin"; g.chance(0.5) {
			g.checker.WindowClosed(job.Name, 0, time.Minute)
		} else {
			job.Window = "mon 22:00-00:01; 00:02-04:00"
			g.checker.WindowClosed(job.Name, time.Minute, 2*time.Minute)
		}
	}
}

func (g *gates) startRunner(i int) {
	g.runners[i] = runner.NewForPolicy(&ebbv1.RunnerReport{RunnerId: g.newName("steprunner")})
	g.runners[i].SetSteps(g.specs)
	g.report(i, g.runners[i])
}

// killRunner kills a step runner, and starts another a while later.
func (g *gates) killRunner() {
	if i := g.IntN(len(g.runners)); g.runners[i] != nil {
		g.note("step runner %d is killed", i)
		g.runners[i] = nil
		g.checker.StepRunnerKilled(i)
		g.later(g.between(0, 15*time.Second), func() { g.startRunner(i) })
	}
}

// report sends one report, and schedules the next. A report or its reply may be slow or lost.
func (g *gates) report(i int, r *runner.Runner) {
	if g.runners[i] != r {
		return
	}
	var reply *ebbv1.GateReply
	for _, c := range g.leaders() {
		if c.answers() && g.elapsed >= g.natsBackAt && !g.chance(g.weather.lostReports/4) {
			out := c.loop.Handle(coordinator.GateRunnerRead{Report: r.GateReport()}, c.clock())
			c.scheduleStep(out)
			reply = proto.CloneOf(out.GateReply)
		}
	}
	delay, rest := g.latency(), g.between(100*ms, 400*ms)
	if g.chance(g.weather.lateReports / 4) {
		delay = g.between(0, 2*time.Second)
	}
	if reply == nil || g.chance(g.weather.lostReports/4) {
		g.after(delay+2*rest, func() { g.report(i, r) })
		return
	}
	g.after(delay, func() {
		if g.runners[i] != r {
			return
		}
		out := r.Handle(reply)
		for _, run := range out.Kill {
			g.checker.GateEnded(run, ebbv1.StepOutcome_STEP_OUTCOME_UNKNOWN)
		}
		for _, grant := range out.Start {
			g.run(i, r, grant)
		}
		if out.Report {
			rest = 0
		} else if !reply.Busy {
			rest = time.Second
		}
		g.after(rest, func() { g.report(i, r) })
	})
}

// run plays one run of a step.
func (g *gates) run(i int, r *runner.Runner, grant *ebbv1.StepGrant) {
	result, takes := &ebbv1.StepResult{Run: grant.Run, Outcome: ebbv1.StepOutcome_STEP_OUTCOME_DONE, Message: "ended"}, g.between(0, 500*ms)
	m := g.manners[grant.Run.Step]
	switch {
	case g.opened:
		m = prompt
	case m == slow:
		takes = g.between(time.Second, 20*time.Second)
	case m == silent:
		result.Outcome, takes = ebbv1.StepOutcome_STEP_OUTCOME_NOT_YET, 10*time.Second
	case m == flapping && g.chance(0.6):
		result.Outcome, result.RetryAfter = ebbv1.StepOutcome_STEP_OUTCOME_NOT_YET, durationpb.New(pick(&g.engine, 0, g.between(0, 8*time.Second)))
	case m == refusing:
		result.Outcome = g.chooseOutcome(0.7)
	}
	g.note("the %s %s starts on %s %.8s, with the key %.8s", m, grant.Run.Step, grant.NodeName, grant.Alloc.GetId(), grant.Run.GateId)
	g.publishChanges()
	g.checker.GateStarted(i, grant)
	g.checker.Tally["run of a "+string(m)+" gate"]++
	g.after(takes, func() {
		if g.runners[i] == r {
			g.note("%s ends on %s: %s", grant.Run.Step, grant.NodeName, result.Outcome)
			g.checker.GateEnded(grant.Run, result.Outcome)
			r.Finished(result)
		}
	})
}

// open lets the deadlines meet the gates as they are, and then makes every receiver prompt.
func (g *gates) open() {
	if len(g.specs) > 0 {
		g.pass(pick(&g.engine, 0, 70*time.Second, 130*time.Second), g.failed)
		g.ask()
		g.opened = true
	}
}

// retryReturns restores each node again whose returned step has failed, as its status advises.
func (g *gates) retryReturns(c *coordinatorShell) {
	for _, name := range g.workload.nodes {
		if len(g.specs) == 0 {
			return
		}
		for _, d := range c.loop.Core().Reporter.Status(&ebbv1.StatusQuery{Node: name}, c.wall()).Drains {
			for _, gate := range d.Gates {
				if gate.Step.Spec.Point == ebbv1.StepPoint_STEP_POINT_RETURNED && gate.Step.State == ebbv1.StepState_STEP_STATE_FAILED && (d.Restoring || !d.Cordoned) {
					g.users.send(wire.NodeRestore, &ebbv1.RestoreRequest{Id: g.users.nextID(), Nodes: []string{name}})
				}
			}
		}
	}
}
