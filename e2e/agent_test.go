package e2e

import (
	"crypto/rand"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/ebb/ebb/internal/testenv"
)

// machines runs an agent for some nodes. Each has a sentinel and a boot id of its own, and its commands wait for the test.
type machines struct {
	*clusterStack
	steps  *heldSteps
	agents map[string]*testenv.Process
	// env is added to the agents' environment.
	env []string
}

func newMachines(s *clusterStack, nodes ...string) *machines {
	m := &machines{clusterStack: s, steps: newHeldSteps(s.stack), agents: map[string]*testenv.Process{}}
	for _, node := range nodes {
		m.boot(node)
	}
	return m
}

// boot gives a machine a new boot id, and starts its agent.
func (m *machines) boot(node string) {
	m.Helper()
	testenv.Check(m, os.WriteFile(m.Path(node+".boot"), []byte(rand.Text()), 0o600))
	m.startAgent(node)
}

func (m *machines) startAgent(node string, flags ...string) *testenv.Process {
	m.Helper()
	args := []string{"agent", "--node", node, "--period", "100ms", "--sentinel-file", m.Path(node + ".sentinel"), "--boot-id-file", node + ".boot"}
	m.agents[node] = m.RunWith(m.env, slices.Concat(args, m.steps.flags("reboot", "verify"), flags)...)
	return m.agents[node]
}

func (m *machines) touch(node string) {
	m.Helper()
	testenv.Check(m, os.WriteFile(m.Path(node+".sentinel"), nil, 0o600))
	m.agents[node].Says("the node's latest reboot")
}

// powerCycle restarts a machine whose reboot command has been run.
func (m *machines) powerCycle(node string) {
	m.Helper()
	m.agents[node].Signal(syscall.SIGTERM).Exits(0)
	m.cluster.Reboot(node)
	m.boot(node)
}

func TestAgentsRebootTheirNodesInTurnThoughEbbGoesDownWithOne(t *testing.T) {
	onEveryCluster(t, func(s *clusterStack) {
		s.cluster.Run(web, "n1", "n1", "n2")
		m := newMachines(s, testenv.Nodes...)
		m.touch("n1")
		m.steps.await("reboot", "n1")
		m.touch("n2")
		s.wantNode("n1", true)

		// The machine that reboots hosts NATS and the coordinator, so nobody hears that its command has ended.
		s.services["nats"].Kill()
		s.services["coordinator"].Kill()
		m.steps.exit("reboot", "n1", 0)
		testenv.Check(s, os.Remove(s.Path("n1.sentinel")))
		m.powerCycle("n1")
		s.start("nats", "coordinator")
		m.steps.await("verify", "n1")
		s.wantNode("n1", true)
		s.wantNode("n2", false, m.workloadsOn("n2")...)
		m.steps.exit("verify", "n1", 0)

		// A restart of the agent and of the cluster's own agent is no reboot.
		m.steps.exit("reboot", "n2", 0)
		m.agents["n2"].Says("rebooting").Kill()
		s.cluster.Reboot("n2")
		m.startAgent("n2").Says("rebooting")
		s.wantNode("n2", true)
		equal(s, "the steps that ran", m.steps.started(), []string{"reboot n1", "verify n1", "reboot n2"})
		m.powerCycle("n2")
		m.steps.exit("verify", "n2", 0)
		m.agents["n2"].Says("its sentinel has outlasted the reboot")

		s.ebb("wait ebb-agent").Exits(0)
		report := s.ebb("report ebb-agent").Exits(0).Says("2 of 2 nodes done", "SENTINEL", "n2: done", "causes no other until it changes").Stdout()
		equal(s, "whether the report has n3", strings.Contains(report, "n3"), false)
		s.wantAllInService()
		fewest, _ := s.history.Extremes("web", 3)
		equal(s, "the fewest healthy copies", fewest, 2)
	})
}

func (m *machines) workloadsOn(node string) []string {
	_, workloads := m.cluster.Inspect(node)
	return workloads
}

func TestAFailedVerifyStopsTheRebootsAndIsReported(t *testing.T) {
	t.Parallel()
	s := newClusterStack(t, testenv.NewSim(t))
	m := newMachines(s, "n1", "n2")
	m.touch("n1")
	m.steps.exit("reboot", "n1", 0)
	m.touch("n2")
	testenv.Check(s, os.Remove(s.Path("n1.sentinel")))
	m.powerCycle("n1")
	m.steps.exit("verify", "n1", 3)
	m.agents["n2"].Says("reboots have stopped after a failure")
	s.ebb("report ebb-agent").Exits(1).Says("verify exited with code 3", "output of verify on n1", "ebb resume --request ebb-agent --retry-failed")
	s.ebb("events --no-follow").Exits(0).Says("roll.halted")
	s.statusSays("n1", "n1 in the roll ebb-agent: failed: verify exited with code 3")
	s.statusSays("n2", "n2 in the roll ebb-agent: queued")
	s.statusOutputSays("2 agents reporting")
	s.monitor.metricsSay("coordinator", "ebb_rolls_halted 1")
	s.wantNode("n1", true)
	s.wantNode("n2", false)

	s.ebb("resume --request ebb-agent --retry-failed").Exits(0)
	m.steps.exit("verify", "n1", 0)
	m.steps.await("reboot", "n2")
	s.wantNode("n1", false)
	m.steps.exit("reboot", "n2", 0)
}

func TestAnAgentDrainsItsNodeAtShutdownAndAtNoOtherStop(t *testing.T) {
	t.Parallel()
	s := newClusterStack(t, testenv.NewSim(t))
	s.cluster.Run(web, "n1", "n1", "n2")
	systemIs := func(state string) {
		testenv.Check(s, os.MkdirAll(s.Path("bin"), 0o700))
		testenv.Check(s, os.WriteFile(s.Path("bin/systemctl"), []byte("#!/bin/sh\necho "+state+"\nexit 1\n"), 0o700))
	}
	systemIs("degraded")
	m := newMachines(s)
	m.env = []string{"PATH=" + s.Path("bin") + ":" + os.Getenv("PATH"), "EBB_DRAIN_AT_SHUTDOWN=true", "EBB_SELF_DRAIN_FLAGS=--deadline 5m"}
	stop := func() { m.agents["n1"].Says("asked ebb to end any drain").Signal(syscall.SIGTERM).Exits(0) }
	m.boot("n1")
	stop()
	s.wantNode("n1", false, "web", "web")
	m.startAgent("n1", "--self-drain-flags", "--within 1m").Exits(2).Says("--self-drain-flags: unknown flag: --within")
	m.startAgent("n1", "--self-drain-flags", "--deadline -1m").Exits(2).Says("--self-drain-flags")

	m.startAgent("n1")
	systemIs("stopping")
	stop()
	s.wantNode("n1", true)

	// An agent that starts again in the same boot must not put a machine that is going down back in service.
	m.startAgent("n1").Says("it has not restarted after a self-drain").Kill()
	s.wantNode("n1", true)
	m.boot("n1")
	s.statusSays("n1", "since put back in service")

	// The node stays drained for an operator across a shutdown.
	s.ebb("drain n1").Exits(0)
	stop()
	m.boot("n1")
	m.agents["n1"].Says("it was not cordoned only for its shutdown")
	s.wantNode("n1", true)
	fewest, _ := s.history.Extremes("web", 3)
	equal(s, "the fewest healthy copies", fewest, 2)
}

func TestAnAgentSaysWhyItCannotWork(t *testing.T) {
	t.Parallel()
	s := newClusterStack(t, testenv.NewSim(t))
	agent := func(flags ...string) *testenv.Process {
		return s.Run(append([]string{"agent", "--node", "n1", "--reboot", "false", "--period", "100ms", "--boot-id-file", "boot"}, flags...)...)
	}
	agent().Exits(2).Says("read the boot id")
	write(t, s.Path("boot"), []byte("one\n"))
	agent("--host-root", s.Path("nowhere")).Exits(2).Says("--host-root does not have the machine's files")
	agent("--sentinel-file", "reboot-required").Exits(2).Says("not an absolute path")
	agent("--verify", " ").Exits(2).Says("--verify is empty")
	agent("--reboot-command", "true").Exits(2).Says("--reboot-command is --reboot")
	agent("--creds", "boot").Exits(2).Says("boot is not a whole credentials file")
	// A command that cannot be run does not say that a reboot is needed, or that none is.
	agent("--sentinel-command", "no-such-command").Says("cannot tell whether the node needs a reboot", "exited with code 127").Kill()
	agent("--sentinel-command", "false", "--node", "n9").Says("the node needs no reboot", `unknown node \"n9\"`).Kill()
	agent("--sentinel-command", "true", "--user", "requester").Says("the node needs a reboot", "no reboot can start").Kill()
	s.wantAllInService()
	agent("--sentinel-command", "true").Says("reboot exited with code 1")
}
