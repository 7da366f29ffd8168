package scenario

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/core/agent"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// bootTime is how long a machine of a fleetRig is down when it reboots.
const bootTime = 20 * time.Second

// fleetRig is a cluster with an agent on each node.
type fleetRig struct {
	*rig
	machines map[string]*machine
	nodes    []string
	// rebooted has a node's name for each run of its reboot command.
	rebooted []string
}

// machine is one node with its agent, whose steps take no time.
type machine struct {
	name, sentinel string
	boots          int
	// agent is nil while its process does not run. It reports next at reportAt, or never if that is zero.
	agent    *agent.Agent
	reportAt time.Time
	reply    *ebbv1.AgentReply
	// upAt is set while the machine is down.
	upAt time.Time
	// do, if set, replaces what a step does.
	do           map[string]func() ebbv1.StepOutcome
	keepSentinel bool
	ignoreSystem bool
}

func newAgentFleet(t *testing.T, size int) *fleetRig {
	t.Helper()
	r, nodes := newFleet(t, size)
	f := &fleetRig{rig: r, nodes: nodes, machines: map[string]*machine{}}
	for _, name := range nodes {
		f.machines[name] = &machine{name: name, do: map[string]func() ebbv1.StepOutcome{}}
		f.startAgent(name)
	}
	f.work(time.Second)
	return f
}

func (f *fleetRig) startAgent(name string) {
	m := f.machines[name]
	m.agent, m.reportAt = agent.New(&ebbv1.AgentReport{
		BootId: fmt.Sprint("boot-", m.boots), IgnoreSystem: m.ignoreSystem, Runner: &ebbv1.RunnerReport{RunnerId: f.now.String()},
		Steps: []*ebbv1.StepSpec{
			agent.SentinelStep,
			{Name: "before", Point: ebbv1.StepPoint_STEP_POINT_START},
			{Name: "reboot", Point: ebbv1.StepPoint_STEP_POINT_EMPTY, Reboots: true},
			{Name: "verify", Point: ebbv1.StepPoint_STEP_POINT_RETURNED},
		},
	}), f.now
	m.agent.SetSentinel(m.sentinel)
}

// touch writes the sentinel of some nodes, and has their agents notice it.
func (f *fleetRig) touch(names ...string) {
	for _, name := range names {
		f.setSentinel(name, f.now.String())
	}
}

func (f *fleetRig) setSentinel(name, sentinel string) {
	m := f.machines[name]
	m.sentinel, m.reportAt = sentinel, f.now
	m.agent.SetSentinel(sentinel)
}

// powerOff takes a machine down for a time.
func (f *fleetRig) powerOff(name string, d time.Duration) {
	m := f.machines[name]
	if m.agent, m.upAt = nil, f.now.Add(d); !m.keepSentinel {
		m.sentinel = ""
	}
	f.Kill(name)
}

// work lets time pass with the agents at work.
func (f *fleetRig) work(d time.Duration) {
	for end := f.now.Add(d); f.now.Before(end); f.pass(tick) {
		for _, name := range f.nodes {
			m := f.machines[name]
			if !m.upAt.IsZero() && !m.upAt.After(f.now) {
				m.upAt, m.boots = time.Time{}, m.boots+1
				f.Boot(name)
				f.startAgent(name)
			}
			if m.agent != nil && !m.reportAt.IsZero() && !m.reportAt.After(f.now) && f.coordinator != nil {
				f.exchange(m)
			}
		}
	}
}

func (f *fleetRig) exchange(m *machine) {
	m.reply = proto.CloneOf(f.coordinator.Rolls.HearAgent(m.agent.Report(), &ebbv1.Caller{Role: ebbv1.Role_ROLE_NODE, Name: m.name}, f.now))
	if m.reply.Error != "" {
		m.agent = nil
		return
	}
	out := m.agent.Handle(m.reply)
	if m.reportAt = f.now.Add(m.reply.ReportIn.AsDuration()); out.Report || len(out.Start) > 0 {
		m.reportAt = f.now
	} else if m.reply.ReportIn == nil {
		m.reportAt = time.Time{}
	}
	for _, grant := range out.Start {
		if outcome := f.runStep(m, grant.Run.Step); m.agent != nil {
			m.agent.Finished(&ebbv1.StepResult{Run: grant.Run, Outcome: outcome, Message: "ended"})
		}
	}
}

func (f *fleetRig) runStep(m *machine, step string) ebbv1.StepOutcome {
	if step == "reboot" {
		if f.rebooted = append(f.rebooted, m.name); !slices.Contains(f.cordoned(), m.name) {
			f.Errorf("%s reboots while it is in service", m.name)
		}
	}
	switch {
	case m.do[step] != nil:
		return m.do[step]()
	case step == "reboot":
		f.powerOff(m.name, bootTime)
	case step == agent.SentinelStep.Name:
		if m.agent.SetSentinel(m.sentinel); m.sentinel == "" {
			return stepFailed
		}
	}
	return stepDone
}

func (f *fleetRig) reboots() *ebbv1.RollReply {
	return f.coordinator.Rolls.Query(&ebbv1.RollQuery{RequestId: state.AgentRollID}, f.now)
}

// reboot returns a node's latest reboot, or nil.
func (f *fleetRig) reboot(name string) *ebbv1.RollNode {
	for _, n := range f.reboots().Nodes {
		if n.Node.Name == name {
			return n
		}
	}
	return nil
}

func (f *fleetRig) workUntil(what string, done func() bool) {
	f.Helper()
	for limit := f.now.Add(3 * time.Hour); !done(); f.work(time.Second) {
		if f.now.After(limit) {
			f.Fatalf("gave up waiting for %s: %v", what, f.reboots())
		}
	}
}

func (f *fleetRig) awaitPhase(name string, phase ebbv1.RollPhase) {
	f.Helper()
	f.workUntil(name+" to be in "+phase.String(), func() bool { return f.reboot(name).GetPhase() == phase })
}

// awaitState waits until the agents' roll has halted or ended, which must be in this state.
func (f *fleetRig) awaitState(want ebbv1.RollState) {
	f.Helper()
	f.work(2 * time.Second)
	f.workUntil("the end of the reboots", func() bool { return f.reboots().Roll.State != ebbv1.RollState_ROLL_STATE_RUNNING })
	if f.reboots().Roll.State != want {
		f.Fatalf("the roll is not %s: %v", want, f.reboots())
	}
}

func (f *fleetRig) wantRebooted(names ...string) {
	f.Helper()
	f.equal("the reboots", f.rebooted, names)
}
