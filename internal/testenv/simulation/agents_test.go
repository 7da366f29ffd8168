package simulation

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ebb/ebb/internal/core/agent"
	"github.com/ebb/ebb/internal/core/coordinator"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

var agentSteps = []*ebbv1.StepSpec{
	agent.SentinelStep,
	{Name: "before", Point: ebbv1.StepPoint_STEP_POINT_START},
	{Name: "reboot", Point: ebbv1.StepPoint_STEP_POINT_EMPTY, Reboots: true},
	{Name: "verify", Point: ebbv1.StepPoint_STEP_POINT_RETURNED},
}

// fleet is the machines that run an agent. In most runs there are none.
type fleet struct {
	*world
	machines []*machine
	retries  uint32
	// failures is the probability that a run does not succeed.
	failures float64
}

// machine is one node with its agent.
type machine struct {
	*fleet
	name  string
	boots int
	off   bool
	// sentinel is written at most once in a run. With keeps, a reboot does not remove it.
	sentinel string
	keeps    bool
	// agent is nil while its process is dead. reports counts the reports that have been scheduled, of which only the last is sent.
	agent   *agent.Agent
	reports int
}

func chooseReboots(e *engine) *ebbv1.Reboots {
	return &ebbv1.Reboots{MinInterval: durationpb.New(time.Second), Steering: e.chance(0.2), Drain: chooseRollDrain(e)}
}

// install starts an agent on every node, and writes some sentinels within the given time.
func (f *fleet) install(within time.Duration) {
	f.retries, f.failures = pick[uint32](&f.engine, 0, 0, 1), pick(&f.engine, 0, 0, 0.05, 0.2)
	f.checker.AgentsInstalled(state.AgentRollID, f.policy.Reboots.Drain, agentSteps, f.retries)
	for _, name := range f.workload.nodes {
		m := &machine{fleet: f, name: name, keeps: f.chance(0.3)}
		f.machines = append(f.machines, m)
		if m.start(); f.chance(0.7) {
			f.later(pick(&f.engine, 0, f.between(0, within)), func() { m.setSentinel("reboot-required") })
		}
	}
}

func (m *machine) setSentinel(sentinel string) {
	m.note("the sentinel of %s is %q", m.name, sentinel)
	m.checker.Sentinel(m.name, sentinel != "")
	m.sentinel = sentinel
	// The agent notices at its next check.
	m.later(m.between(0, 3*time.Second), func() {
		if m.agent != nil && m.agent.SetSentinel(m.sentinel) {
			m.reportIn(0)
		}
	})
}

func (f *fleet) removeSentinel() { pick(&f.engine, f.machines...).setSentinel("") }

// killAgent kills an agent with its command, and starts it again a while later.
func (f *fleet) killAgent() {
	m := pick(&f.engine, f.machines...)
	m.stop()
	f.later(f.between(0, 15*time.Second), m.start)
}

// tend cancels the reboots, resumes them, or has the failed nodes tried again.
func (f *fleet) tend() { f.users.tend(state.AgentRollID) }

func (m *machine) start() {
	if m.agent != nil || m.off {
		return
	}
	m.agent = agent.New(&ebbv1.AgentReport{
		BootId: fmt.Sprint("boot", m.boots), Steps: agentSteps,
		Runner: &ebbv1.RunnerReport{RunnerId: m.newName("agent"), Retries: m.retries, StepTimeout: durationpb.New(20 * time.Second)},
	})
	m.agent.SetSentinel(m.sentinel)
	m.reportIn(0)
}

func (m *machine) stop() {
	if m.agent != nil {
		m.note("the agent of %s ends", m.name)
		m.agent = nil
		m.checker.AgentKilled(m.name)
	}
}

// power switches a node's machine off or on. A machine that is on is restarted.
func (f *fleet) power(name string, on bool) {
	i := slices.IndexFunc(f.machines, func(m *machine) bool { return m.name == name })
	if i < 0 {
		return
	}
	m := f.machines[i]
	if m.stop(); !m.keeps && m.sentinel != "" {
		m.setSentinel("")
	}
	if m.off = !on; on {
		m.boots++
		f.later(f.between(0, 5*time.Second), m.start)
	}
}

// reportIn schedules the next report, in place of any other.
func (m *machine) reportIn(d time.Duration) {
	m.reports++
	a, number := m.agent, m.reports
	m.after(d, func() {
		if m.agent == a && m.reports == number {
			m.report(a)
		}
	})
}

// report sends one report. It or its reply may be slow or lost.
func (m *machine) report(a *agent.Agent) {
	var reply *ebbv1.AgentReply
	for _, c := range m.leaders() {
		if c.answers() && m.elapsed >= m.natsBackAt && !m.chance(m.weather.lostReports/4) {
			out := c.loop.Handle(coordinator.AgentRead{Report: a.Report(), Caller: &ebbv1.Caller{Role: ebbv1.Role_ROLE_NODE, Name: m.name}}, c.clock())
			c.scheduleStep(out)
			reply = proto.CloneOf(out.AgentReply)
		}
	}
	delay, number := m.latency(), m.reports
	if m.chance(m.weather.lateReports / 4) {
		delay = m.between(0, 2*time.Second)
	}
	if reply == nil || reply.Error != "" || m.chance(m.weather.lostReports/4) {
		m.reportIn(delay + m.between(250*ms, 4*time.Second))
		return
	}
	m.after(delay, func() {
		// The real agent has one report on its way at a time, so a later one makes this reply count as lost.
		if m.agent != a || m.reports != number {
			return
		}
		out := a.Handle(reply)
		if out.Report {
			m.reportIn(0)
		} else {
			m.reportIn(cmp.Or(reply.ReportIn.AsDuration(), 10*time.Minute))
		}
		for _, grant := range out.Start {
			m.run(a, grant)
		}
	})
}

// run plays one step.
func (m *machine) run(a *agent.Agent, grant *ebbv1.StepGrant) {
	step := grant.Run.Step
	m.note("the agent of %s starts %s", m.name, step)
	m.publishChanges()
	m.checker.AgentStepStarted(m.name, step)
	outcome := m.chooseOutcome(m.failures)
	if step == agent.SentinelStep.Name {
		a.SetSentinel(m.sentinel)
		outcome = map[bool]ebbv1.StepOutcome{true: ebbv1.StepOutcome_STEP_OUTCOME_DONE, false: ebbv1.StepOutcome_STEP_OUTCOME_FAILED}[m.sentinel != ""]
	}
	switch {
	case step != "reboot" || outcome != ebbv1.StepOutcome_STEP_OUTCOME_DONE:
	case m.chance(m.failures):
		// The command restarts only the cluster's own agent.
		m.later(m.between(0, 4*time.Second), func() { m.workload.restartKubelet(m.name) })
	default:
		m.later(m.between(0, 4*time.Second), func() { m.workload.reboot(m.name, pick(&m.engine, 0, m.between(0, 12*time.Second)), true) })
	}
	m.later(m.between(0, 3*time.Second), func() {
		if m.agent == a {
			m.note("the agent of %s ends %s: %s", m.name, step, outcome)
			m.checker.StepEnded(state.AgentRollID, m.name, step, outcome)
			a.Finished(&ebbv1.StepResult{Run: grant.Run, Outcome: outcome, Message: "ended"})
			m.reportIn(0)
		}
	})
}

// restartKubelet makes the cluster take a node for restarted, although its machine keeps running.
func (w *workload) restartKubelet(name string) {
	if slices.Contains(w.nodes, name) && w.checker.Nomad && w.checker.IsUp(name) {
		w.note("the cluster's agent on %s restarts", name)
		w.checker.Tally["restart that is no reboot"]++
		w.cluster.Boot(name)
	}
}

// whyUnsettled has the checker judge the status of the reboots.
func (f *fleet) whyUnsettled(c *coordinatorShell) string {
	if len(f.machines) == 0 {
		return ""
	}
	return f.checker.WhyRebootsUnsettled(c.loop.Core().Rolls.Query(&ebbv1.RollQuery{RequestId: state.AgentRollID}, c.wall()))
}
