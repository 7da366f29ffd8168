package e2e

import (
	"syscall"
	"testing"

	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/pkg/bus"
	"github.com/ebb/ebb/pkg/client"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func TestRequestsOnOneNodeEndSeparately(t *testing.T) {
	onEveryCluster(t, func(s *clusterStack) {
		s.runMixedWorkloads()
		s.cluster.Break("web", true)
		const first = "drain n1 --id first --no-deadline --ignore-system"
		s.ebb(first + " --detach").Exits(0)
		attached, waiting := s.ebb(first), s.ebb("wait first")
		s.statusSays("n1", "web needs 3 healthy to spare one, has 2")
		drainID := s.drainStatus("n1").DrainId

		s.ebb("drain n1 --ignore-system --deadline 1s --on-deadline fail --stop-batch").Exits(1).Says("does not count: stop_batch", "the deadline passed", "goes on for other requests")
		equal(s, "the drain that the failed request has left", s.ending(bus.DrainFailed).SharedDrainId, drainID)

		ebb, err := client.New(s.Context(), s.nc)
		testenv.Check(s, err)
		answer, err := ebb.Drain(s.Context(), &ebbv1.DrainRequest{Id: "second", Nodes: []string{"n1"}, IgnoreSystem: new(true)})
		testenv.Check(s, err)
		s.ebb("cancel --request second").Exits(0).Says("n1: request cancelled; the drain goes on")
		endings, err := ebb.WaitRequest(s.Context(), answer)
		testenv.Check(s, err)
		equal(s, "the ending of the cancelled request", endings[0].DrainId, s.ending(bus.DrainCancelled).DrainId)
		s.ebb("wait second").Exits(1).Says("cancelled on request")
		s.wantNode("n1", true, "report", "shipper", "web")

		// A request that does not ignore system jobs widens the drain.
		s.ebb("drain n1 --id wide --detach").Exits(0)
		ending := s.unblockDrain()
		s.wantShipperLast(ending)
		equal(s, "the requests that completed", []string{ending.Requests[0].Id, ending.Requests[1].Id}, []string{"first", "wide"})
		attached.Exits(0).Says("is not sent again", "n1: complete")
		waiting.Exits(0).Says("n1: complete")

		s.ebb(first).Exits(0)
		s.ebb("drain n2 --id first").Exits(2).Says("with other nodes or options", "ebb wait first")
		s.ebb("restore n1").Exits(0)
		s.awaitOutput("ebb events", []string{"drain.revoked"}, func() string { return s.output("events --no-follow") })
		s.ebb(first).Exits(1).Says("since put back in service")
	})
}

// The bridge is frozen, so that the request certainly reaches the coordinator before the uncordon does.
func TestADrainJustAfterAnUncordonRuns(t *testing.T) {
	onEveryCluster(t, func(s *clusterStack) {
		s.cluster.Run(report, "n1")
		old := s.ebb("drain n1")
		s.statusSays("n1", "report is batch work")
		bridge := s.services["bridge"]
		if bridge != nil {
			bridge.Signal(syscall.SIGSTOP)
		}
		s.cluster.Cordon("n1", false)
		s.request(bus.DrainRequest, `{"id":"again","nodes":["n1"],"stop_batch":true}`)
		if bridge != nil {
			bridge.Signal(syscall.SIGCONT)
		}
		old.Exits(1).Says("someone put the node back in service")
		equal(s, "the request that completed", s.completion().Requests[0].Id, "again")
	})
}

func TestOneTeamsResumeDoesNotLiftAnothersPause(t *testing.T) {
	onEveryCluster(t, func(s *clusterStack) {
		s.cluster.Run(web, "n1", "n2")
		s.ebb("pause --name freeze -m audit --requested-by finance").Exits(0)
		s.ebb("pause --name incident").Exits(0)
		drain := s.ebb("drain n1")
		drain.Says("paused")
		s.statusSays("n1", `"freeze" (audit) by finance`, `"incident"`)
		s.ebb("resume --name incident").Exits(0).Says("still paused, with 1 drain open", "ebb resume --name freeze")
		s.ebb("resume").Exits(0).Says("still paused")

		s.ebb("self-drain --node n3 --within 5m").Exits(0)
		equal(s, "the node that completed in the pause", s.completion().Node.Name, "n3")
		s.ebb("check n3").Exits(0).Says("is safe to switch off", "paused", "freeze")
		s.ebb("restore n3").Exits(0)
		s.wantNode("n1", false, "web")

		s.ebb("resume --name freeze").Exits(0).Says("resumed")
		drain.Exits(0)
		s.wantStops("web", 1)
	})
}
