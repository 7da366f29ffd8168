//go:build realcluster

package e2e

import (
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/ebb/ebb/internal/testenv"
)

func TestARollOnKubernetesSteersByTaintsAndRemovesThemAfterACrash(t *testing.T) {
	t.Parallel()
	k := testenv.NewKubernetes(t, testenv.KubernetesOptions{})
	k.Run(web, "n2", "n2", "n2")
	k.Kubectl("taint", "node", "n3", "theirs=kept:PreferNoSchedule")
	s := bareStack(t).on(k)
	s.Env = k.Env
	taints := func(node string) string {
		return k.Kubectl("get", "node", node, "-o", "jsonpath={.spec.taints[*].key}")
	}
	steps := newHeldSteps(s.stack)
	roll := s.roll("n1 n2 n3 --id december --cluster kubernetes --show-output", append(steps.flags("exec"), "--before", `echo "at $EBB_NODE_ADDRESS"`))
	steps.await("exec", "n1")
	testenv.Await(t, "the taint on n3", func() bool { return taints("n3") == "theirs ebb.roll-pending" })
	steps.exit("exec", "n1", 0)
	steps.await("exec", "n2")
	s.wantNode("n1", false, "web", "web", "web")
	roll.Says("n1: before| at 127.0.0.1").Kill()

	s.ebb("cancel --request december --cluster kubernetes").Exits(0)
	equal(t, "the taints of n1", taints("n1"), "")
	equal(t, "the taints of n3", taints("n3"), "theirs")
	s.ebb("restore --all --cluster kubernetes").Exits(0).Says("n2: in service")
	s.wantAllInService()
}

func TestARollWithNothingDeployedTakesAnotherFlagFromASecondTerminal(t *testing.T) {
	t.Parallel()
	k := testenv.NewKubernetes(t, testenv.KubernetesOptions{})
	s := bareStack(t).on(k)
	s.Env = k.Env
	s.rollPastBatchWork("--cluster kubernetes")
}

func TestARollOnKubernetesWaitsUntilANodeCanTakeWork(t *testing.T) {
	s, k := onKubernetes(t)
	steps := newHeldSteps(s.stack)
	roll := s.roll("n1 n2", steps.flags("exec"))
	steps.await("exec", "n1")
	k.Kubectl("taint", "node", "n1", "network-agent-not-ready:NoSchedule")
	steps.exit("exec", "n1", 0)
	roll.Says("n1: the node cannot take work because of the taint network-agent-not-ready")
	equal(t, "the steps that ran", steps.started(), []string{"exec n1"})
	k.Kubectl("taint", "node", "n1", "network-agent-not-ready-")
	steps.exit("exec", "n2", 0)
	roll.Exits(0)
}

func TestARollOnNomadSteersByCordonsUntilWorkLacksANode(t *testing.T) {
	s, n := onNomad(t)
	n.Run(web, "n2", "n2", "n2")
	cordoned := func(want bool) func() bool {
		return func() bool { return n.Node("n3").SchedulingEligibility == api.NodeSchedulingIneligible == want }
	}
	steps := newHeldSteps(s.stack)
	roll := s.roll("n1 n2 n3 --show-output", append(steps.flags("exec"), "--before", `echo "at $EBB_NODE_ADDRESS"`))
	steps.await("exec", "n1")
	s.wantNode("n3", false)
	steps.exit("exec", "n1", 0)
	steps.await("exec", "n2")
	s.wantNode("n1", false, "web", "web", "web")
	s.wantNode("n3", true)

	job := n.NewJob(report)
	n.Register(job.Constrain(api.NewConstraint("${node.unique.name}", "=", "n3")))
	testenv.Await(t, "n3 to take work again", cordoned(false))
	s.history.AwaitHealthy("report", 1)
	n.Finish("report")
	steps.exit("exec", "n2", 0)
	steps.exit("exec", "n3", 0)
	roll.Exits(0).Says("n1: before| at 127.0.0.1")
	s.wantAllInService()
}

// A package upgrade often restarts the agent as its last act, and the servers see that only after the command has returned.
func TestOnNomadAnAgentThatIsStillRestartingIsNotTakenForTheReboot(t *testing.T) {
	s, n := onNomad(t)
	steps := newHeldSteps(s.stack)
	roll := s.roll("n1", steps.flags("exec", "reboot", "verify"))
	steps.await("exec", "n1")
	n.Agents.Kill("n1")
	steps.exit("exec", "n1", 0)
	roll.Says("the node's agent does not answer")
	equal(t, "the steps that ran", steps.started(), []string{"exec n1"})
	n.Agents.Start("n1")
	steps.exit("reboot", "n1", 0)
	roll.Says("n1: waiting for its restart")
	s.ebb("status").Exits(0).Says("waiting for its restart")
	n.Reboot("n1")
	steps.exit("verify", "n1", 0)
	roll.Exits(0)
}
