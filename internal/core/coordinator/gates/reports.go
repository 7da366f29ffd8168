package gates

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/ebb/ebb/internal/core/coordinator/runners"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// maxRunning is how many runs there may be at a time. It keeps a reply within a message.
	maxRunning = 96
	// maxRunningOfStep is the same for one step, so that a step that never answers does not hold up the others.
	maxRunningOfStep = 24
)

// runSlots counts runs against those limits.
type runSlots struct {
	total  int
	byStep map[string]int
}

func (s *runSlots) hasSlot(step string) bool {
	return s.total < maxRunning && s.byStep[step] < maxRunningOfStep
}

func (s *runSlots) take(step string) {
	s.total++
	s.byStep[step]++
}

func (gs *Gates) running() *runSlots {
	slots := &runSlots{byStep: map[string]int{}}
	for _, g := range gs.State.Gates.Claimed() {
		slots.take(g.Step.Spec.Name)
	}
	return slots
}

func hasStep(steps []*ebbv1.StepSpec, name string, point ebbv1.StepPoint) bool {
	return slices.ContainsFunc(steps, func(spec *ebbv1.StepSpec) bool { return spec.Name == name && spec.Point == point })
}

// Hear takes in a runner's report for the next step, and returns what is stored now. The reply shares memory with the state.
func (gs *Gates) Hear(report *ebbv1.GateReport, now time.Time) *ebbv1.GateReply {
	err := errors.New("the report has no runner")
	if report.Runner != nil {
		err = rules.CheckRunnerReport(report.Runner)
	}
	if err != nil {
		return &ebbv1.GateReply{Error: err.Error()}
	}
	gs.SetTime(now)
	gs.runners.Hear(runners.Group{}, report.Runner, report.Steps...)
	reply := &ebbv1.GateReply{Busy: gs.State.Gates.Active() || gs.State.Started() > 0}
	eval, trusted := rules.NewEvaluator(gs.Snapshot, gs.State.InFlight), gs.Mirror.Fresh(now) && !gs.State.Damage.GetPending()
	for _, g := range gs.State.Gates.Claimed() {
		if g.Step.RunnerId != report.Runner.RunnerId {
			continue
		}
		// The runner may learn of its claim long after it was stored, so the gate is checked once more.
		reply.Granted = append(reply.Granted, &ebbv1.StepGrant{
			Run: runOf(g, false), MayStart: trusted && eval.HoldOn(g) == rules.MayRun && hasStep(report.Steps, g.Step.Spec.Name, state.PointOf(g)),
			NodeName: g.Node.Name, NodeAddress: gs.Mirror.Node(g.Node.Id).GetAddress(), NodeProviderId: g.Node.ProviderId,
			DrainId: g.DrainId, Request: gs.requestOf(g), Alloc: g.Alloc,
		})
	}
	if trusted {
		reply.Due = gs.claimable(eval, report.Steps)
	}
	return reply
}

// maxChecked is how many of a step's gates are checked for one report. A mass drain can have one for every alloc.
const maxChecked = 200

// search is the search for those gates of one step that could be run.
type search struct {
	// found has the ids of the gates that the last reply offered, and left those that have yet to be checked in this pass.
	found, left []string
}

// claimable returns the runs of these steps that could be granted now.
func (gs *Gates) claimable(eval *rules.Evaluator, steps []*ebbv1.StepSpec) (runs []*ebbv1.StepRun) {
	slots, jobs := gs.running(), map[string]bool{}
	for _, step := range gs.State.Policy.GetSteps() {
		name := step.Spec.GetName()
		if !hasStep(steps, name, step.Spec.GetPoint()) || !slots.hasSlot(name) {
			continue
		}
		s, found := gs.searches[name], []string(nil)
		check := func(id string) {
			g := gs.State.Gates.Get(id)
			if gs.due(g) && slots.hasSlot(name) && !jobs[g.JobId] && !slices.Contains(found, id) && eval.HoldOn(g) == rules.MayRun {
				runs, found, jobs[g.JobId] = append(runs, runOf(g, true)), append(found, id), g.JobId != ""
				slots.take(name)
			}
		}
		for _, id := range s.found {
			check(id)
		}
		if len(s.left) == 0 {
			s.left = gs.dueInTurn(name)
		}
		for n := 0; n < maxChecked && len(s.left) > 0 && slots.hasSlot(name); n, s.left = n+1, s.left[1:] {
			check(s.left[0])
		}
		gs.searches[name] = search{found, s.left}
	}
	return runs
}

// dueInTurn returns the ids of a step's gates that are due. Those that have had the fewest runs come first, so that gates which keep answering
// "not yet" leave turns for the others.
func (gs *Gates) dueInTurn(step string) (ids []string) {
	due := slices.DeleteFunc(slices.Collect(gs.State.Gates.Runnable(step)), func(g *ebbv1.Gate) bool { return !gs.due(g) })
	slices.SortFunc(due, func(a, b *ebbv1.Gate) int {
		return cmp.Or(cmp.Compare(a.Step.Runs, b.Step.Runs), state.ByPosition(a, b))
	})
	for _, g := range due {
		ids = append(ids, g.Id)
	}
	return ids
}

// LacksRunner reports whether no runner that is present has this step. The runners get some time to find a new leader.
func (gs *Gates) LacksRunner(name string, point ebbv1.StepPoint) bool {
	return gs.Now.Sub(gs.runners.Began) > runners.PresentFor &&
		!slices.ContainsFunc(gs.runners.AllPresent(runners.Group{}), func(r *runners.Runner) bool { return hasStep(r.Steps, name, point) })
}
