package e2e

import (
	"syscall"
	"testing"

	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// configure restarts the coordinator with a policy file.
func (s *stack) configure(policy string) {
	s.Helper()
	s.writePolicy(policy)
	s.services["coordinator"].Signal(syscall.SIGTERM).Exits(0)
	s.start("coordinator --config policy.yaml")
	s.ready()
}

func TestATriggerDrainsASickNodeAndASelfDrainSkipsTheWindow(t *testing.T) {
	onEveryCluster(t, func(s *clusterStack) {
		s.cluster.Run(web, "n1", "n2")
		s.configure("triggers:\n  - condition: Sick=True,1s\n")
		s.cluster.SetSick("n1", true)
		equal(s, "the request", s.completion().Requests[0].Message, "Sick=True")
		s.cluster.SetSick("n1", false)
		s.receive(bus.DrainRevoked, &ebbv1.DrainRevoked{})
		s.statusSays("n1", "since put back in service")
		s.wantNode("n1", false)

		s.configure(`limits: {windows: [{from: "03:00", to: "03:01"}]}`)
		s.ebb("drain n2").Exits(2).Says("no window")
		s.RunWith([]string{"NODE_NAME=n2"}, "self-drain", "--deadline", "5m").Exits(0)
		equal(s, "the request", s.completion().Requests[0].Message, "shutting down")
		s.RunWith([]string{"NODE_NAME=n2"}, "restore", "--self").Exits(0).Says("n2: in service")
		for _, stop := range nonEmpty(s, "stops of web", s.history.Stops("web")) {
			equal(s, "the healthy copies left", stop.HealthyLeft, 1)
		}
	})
}

func TestASelfDrainGivesUpAndSaysWhy(t *testing.T) {
	t.Parallel()
	s := newClusterStack(t, testenv.NewSim(t))
	s.cluster.Run(report, "n1")
	s.ebb("pause -m incident").Exits(0)
	s.ebb("status").Exits(0).Says("all drains are paused (incident)")
	s.ebb("self-drain --node n1 --deadline 1ms").Exits(3).Says("self-drain exceeded deadline")
	s.wantNode("n1", false, "report")
	s.ebb("resume").Exits(0)
	equal(t, "what was forced", jobsOf(s.completion().Forced), []string{"report"})

	s.services["nats"].Signal(syscall.SIGTERM).Exits(0)
	s.ebb("self-drain --node n2 --timeout 1s").Exits(3).Says("with the request not stored", "cannot reach NATS")
}

func TestARequestThatItsFailuresPauseEndsTheCommand(t *testing.T) {
	t.Parallel()
	s := newClusterStack(t, testenv.NewSim(t))
	s.cluster.Run(report, "n1")
	s.ebb("drain n1 n2 --id patch --deadline 1s").Exits(1).Says("1 of 2 nodes drained, and 1 wait", "n1 was forced", "ebb resume --request patch")
	s.ebb("drain n3 --id patch").Exits(2).Says("an earlier request has had the id patch")
	s.ebb("resume --request patch").Exits(0)
	s.statusSays("n2", "n2: complete")
}

func TestASelectorsNodesHaveExpectedStartTimes(t *testing.T) {
	t.Parallel()
	s := newStack(t, append(watchersAndCoordinator, simBridge)...).ready()
	s.ebb("drain -l zone=x").Exits(2).Says("no node that is up matches")
	s.ebb("drain -l zone=a --spacing 30m --detach").Exits(0).Says("node-1: scheduled", "node-4: scheduled", ", to start at ")
	s.ebb("drain node-4 --detach").Exits(0).Says("already scheduled", ", to start at ")
	s.ebb("status").Exits(0).Says("expected to start at ")
	s.ebb("cancel --all").Exits(0).Says("node-4: drain cancelled")
}
