package simulation

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ebb/ebb/internal/core/coordinator"
	"github.com/ebb/ebb/internal/core/runner"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

var allSteps = []*ebbv1.StepSpec{
	{Name: "only-if", Point: ebbv1.StepPoint_STEP_POINT_START, Skips: true},
	{Name: "before", Point: ebbv1.StepPoint_STEP_POINT_START},
	{Name: "exec", Point: ebbv1.StepPoint_STEP_POINT_EMPTY},
	{Name: "reboot", Point: ebbv1.StepPoint_STEP_POINT_EMPTY, Reboots: true},
	{Name: "verify", Point: ebbv1.StepPoint_STEP_POINT_RETURNED},
}

// roller is a person who requests a roll, and keeps a runner going for it.
type roller struct {
	*world
	request *ebbv1.RollRequest
	retries uint32
	// failures is the probability that a run does not succeed.
	failures float64
	// runner is nil while its process is dead.
	runner *runner.Runner
}

func chooseRollDrain(e *engine) *ebbv1.DrainRequest {
	return &ebbv1.DrainRequest{
		Concurrency: e.Uint32N(4), MaxFailures: new(e.Uint32N(3)), ReturnTimeout: durationpb.New(e.between(10*time.Second, 60*time.Second)),
		Deadline: durationpb.New(e.between(5*time.Second, 50*time.Second)), StopBatch: new(e.chance(0.7)), IgnoreSystem: new(e.chance(0.2)),
		OnDeadline: pick(e, ebbv1.OnDeadline_ON_DEADLINE_UNSPECIFIED, ebbv1.OnDeadline_ON_DEADLINE_FORCE), OneAtATimeBy: pick(e, "", "", "zone"),
	}
}

// chooseOutcome returns how a command ends that does not succeed with the given probability.
func (e *engine) chooseOutcome(failures float64) ebbv1.StepOutcome {
	if e.chance(failures) {
		return pick(e, ebbv1.StepOutcome_STEP_OUTCOME_NOT_YET, ebbv1.StepOutcome_STEP_OUTCOME_FAILED, ebbv1.StepOutcome_STEP_OUTCOME_UNKNOWN)
	}
	return ebbv1.StepOutcome_STEP_OUTCOME_DONE
}

func (u *users) roll() {
	d := chooseRollDrain(&u.engine)
	r := &ebbv1.RollRequest{Id: u.nextID(), Drain: d, All: u.chance(0.7), AutoConcurrency: d.Concurrency == 0 && u.chance(0.7)}
	if !r.All {
		d.Nodes = slices.Concat(u.workload.someNodes(), u.workload.someNodes())
	}
	r.Steps = slices.DeleteFunc(slices.Clone(allSteps), func(*ebbv1.StepSpec) bool { return u.chance(0.3) })
	ro := &roller{world: u.world, request: r, retries: pick[uint32](&u.engine, 0, 0, 1, 2), failures: pick(&u.engine, 0, 0.05, 0.2)}
	u.rollers = append(u.rollers, ro)
	u.checker.RollRequested(r, ro.retries)
	u.send(wire.RollRequest, r)
	ro.start()
}

// killRunner kills the runner of a roll with its commands, and starts another a while later.
func (u *users) killRunner() {
	if len(u.rollers) == 0 {
		return
	}
	if ro := pick(&u.engine, u.rollers...); ro.runner != nil {
		u.note("the runner of %s is killed", ro.request.Id)
		ro.runner = nil
		u.checker.RunnerKilled(ro.request.Id)
		u.later(u.between(0, 15*time.Second), ro.start)
	}
}

func (u *users) tendRoll() {
	if len(u.rollers) > 0 {
		u.tend(pick(&u.engine, u.rollers...).request.Id)
	}
}

// tend cancels a roll, resumes it, or has its failed nodes tried again.
func (u *users) tend(rollID string) {
	if u.chance(0.25) {
		u.send(wire.DrainCancel, &ebbv1.CancelRequest{Id: u.nextID(), RequestId: rollID})
	} else {
		u.send(wire.DrainResume, &ebbv1.ResumeRequest{Id: u.nextID(), RequestId: rollID, RetryFailed: u.chance(0.7)})
	}
}

// updateRoll changes how a roll drains a node, or all of its nodes. Sometimes another request has just joined that node's drain.
func (u *users) updateRoll() {
	r := &ebbv1.RollRequest{Id: state.AgentRollID}
	if len(u.rollers) > 0 && (len(u.fleet.machines) == 0 || u.chance(0.5)) {
		r = pick(&u.engine, u.rollers...).request
	}
	nodes := u.checker.DrainingFor(r.Id)
	if len(nodes) == 0 || u.chance(0.1) {
		nodes = u.workload.someNodes()
	}
	if nodes = nodes[u.IntN(len(nodes)):]; u.chance(0.2) {
		u.drainNodes(nodes[:1])
	}
	unsetOrNot := func() *bool { return pick(&u.engine, nil, new(true), new(false)) }
	d := &ebbv1.DrainRequest{
		Deadline: durationpb.New(u.between(ms, 50*time.Second)), StopBatch: unsetOrNot(), NoRoomCheck: unsetOrNot(),
		OnDeadline: pick(&u.engine, ebbv1.OnDeadline_ON_DEADLINE_UNSPECIFIED, ebbv1.OnDeadline_ON_DEADLINE_FORCE, ebbv1.OnDeadline_ON_DEADLINE_FAIL),
	}
	switch {
	case r.Id != state.AgentRollID && u.chance(0.5):
		if d.IgnoreSystem = new(r.Drain.GetIgnoreSystem() != u.chance(0.15)); u.chance(0.5) {
			d.Deadline = r.Drain.Deadline
		}
	case u.chance(0.2):
		d.Nodes, d.Now, d.Deadline, d.OnDeadline = nodes, true, nil, 0
	case u.chance(0.4):
		d.Nodes, d.Deadline = nodes, nil
	default:
		d.Nodes = nodes
	}
	if !d.Now && u.chance(0.1) {
		d.NoDeadline, d.Deadline, d.OnDeadline = true, nil, 0
	}
	u.send(wire.RollRequest, &ebbv1.RollRequest{Id: u.nextID(), UpdateOf: r.Id, Drain: d})
}

func (ro *roller) start() {
	ro.runner = runner.New(&ebbv1.RunnerReport{
		RequestId: ro.request.Id, RunnerId: ro.newName("runner"), Retries: ro.retries, StepTimeout: durationpb.New(20 * time.Second),
	}, ro.request.Steps)
	ro.report(ro.runner)
}

// report sends one report, and schedules the next. A report or its reply may be slow or lost.
func (ro *roller) report(r *runner.Runner) {
	if ro.runner != r {
		return
	}
	var reply *ebbv1.RollReply
	for _, c := range ro.leaders() {
		if c.answers() && ro.elapsed >= ro.natsBackAt && !ro.chance(ro.weather.lostReports/4) {
			reply = c.hear(r.Report())
		}
	}
	delay, rest := ro.latency(), ro.between(100*ms, 400*ms)
	if ro.chance(ro.weather.lateReports / 4) {
		delay = ro.between(0, 2*time.Second)
	}
	if reply == nil || reply.Error != "" || ro.chance(ro.weather.lostReports/4) {
		ro.after(delay+2*rest, func() { ro.report(r) })
		return
	}
	ro.after(delay, func() {
		if ro.runner != r {
			return
		}
		out := r.Handle(reply)
		for _, grant := range out.Start {
			ro.run(r, grant)
		}
		if out.Report {
			rest = 0
		} else if len(reply.Nodes) == 0 && r.Idle() {
			// Nothing is under way, so the run need not pay for frequent reports.
			rest = 2 * time.Second
		}
		ro.after(rest, func() { ro.report(r) })
	})
}

// hear gives the coordinator a runner's report, and returns its reply.
func (c *coordinatorShell) hear(report *ebbv1.RunnerReport) *ebbv1.RollReply {
	out := c.loop.Handle(coordinator.RunnerRead{Report: report}, c.clock())
	c.scheduleStep(out)
	return proto.CloneOf(out.RunnerReply)
}

// run plays one command.
func (ro *roller) run(r *runner.Runner, grant *ebbv1.StepGrant) {
	node, step := grant.NodeName, grant.Run.Step
	ro.note("%s starts %s on %s", ro.request.Id, step, node)
	ro.publishChanges()
	ro.checker.StepStarted(ro.request.Id, node, step)
	outcome := ro.chooseOutcome(ro.failures)
	if step == "reboot" && (outcome == ebbv1.StepOutcome_STEP_OUTCOME_DONE || outcome == ebbv1.StepOutcome_STEP_OUTCOME_UNKNOWN) && !ro.chance(ro.failures) {
		ro.later(ro.between(0, 4*time.Second), func() { ro.workload.reboot(node, pick(&ro.engine, 0, ro.between(0, 12*time.Second)), true) })
	}
	ro.later(ro.between(0, 3*time.Second), func() {
		if ro.runner != r {
			return
		}
		if step == "exec" && ro.chance(0.3) {
			// The patch restarts the node's agent as its last act.
			ro.workload.reboot(node, 0, false)
		}
		ro.note("%s ends %s on %s: %s", ro.request.Id, step, node, outcome)
		ro.checker.StepEnded(ro.request.Id, node, step, outcome)
		r.Finished(&ebbv1.StepResult{Run: grant.Run, Outcome: outcome, Message: "ended"})
	})
}

// reboot restarts a node. The cluster sees it go down only if it stays away for a while.
// stray is set unless ebb is certain to be able to tell the boot from a later one.
func (w *workload) reboot(name string, away time.Duration, stray bool) {
	boot := func() {
		if slices.Contains(w.nodes, name) {
			w.note("%s boots", name)
			w.checker.Booted(name, stray)
			w.cluster.Boot(name)
			w.fleet.power(name, true)
		}
	}
	if away == 0 || !slices.Contains(w.nodes, name) {
		boot()
		return
	}
	w.checker.NodeUp(name, false)
	w.cluster.Kill(name)
	w.fleet.power(name, false)
	w.later(away, boot)
}

// whyRollsUnsettled has the checker judge each roll's status, and the marks in the cluster.
func (w *world) whyRollsUnsettled(c *coordinatorShell) string {
	for _, ro := range w.users.rollers {
		reply := c.loop.Core().Rolls.Query(&ebbv1.RollQuery{RequestId: ro.request.Id}, c.wall())
		if why := w.checker.WhyRollUnsettled(ro.request.Id, reply); why != "" {
			return "the roll " + ro.request.Id + " " + why
		}
	}
	return cmp.Or(w.fleet.whyUnsettled(c), w.checker.WhyStillSteering(w.cluster.Marked()))
}
