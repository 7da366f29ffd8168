package e2e

import (
	"slices"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// The scenarios here run on every kind of cluster, which checks that the simulator behaves like the real ones.

type clusterKind struct {
	name  string
	start func(testing.TB) testenv.Cluster
}

// clusterKinds also has Nomad and Kubernetes under the build tag realcluster.
var clusterKinds = []clusterKind{{"sim", func(tb testing.TB) testenv.Cluster { return testenv.NewSim(tb) }}}

var (
	web     = testenv.Workload{Name: "web", StopDelay: 300 * time.Millisecond, Breakable: true}
	report  = testenv.Workload{Name: "report", Class: ebbv1.Class_CLASS_BATCH, StopDelay: 300 * time.Millisecond}
	shipper = testenv.Workload{Name: "shipper", Class: ebbv1.Class_CLASS_SYSTEM, StopDelay: 300 * time.Millisecond}
)

// clusterStack is a stack whose bridge drives a cluster.
type clusterStack struct {
	*stack
	cluster testenv.Cluster
	history *testenv.History
}

// on pairs the stack with a cluster. The caller starts the bridge.
func (s *stack) on(c testenv.Cluster) *clusterStack {
	return &clusterStack{stack: s, cluster: c, history: c.History()}
}

func newClusterStack(t testing.TB, c testenv.Cluster) *clusterStack {
	t.Helper()
	s := newStack(t, watchersAndCoordinator...)
	if bridge := c.StartBridge(s.Ebb); bridge != nil {
		s.services["bridge"] = bridge
	}
	return s.ready().on(c)
}

func onEveryCluster(t *testing.T, scenario func(s *clusterStack)) {
	t.Helper()
	t.Parallel()
	for _, kind := range clusterKinds {
		t.Run(kind.name, func(t *testing.T) {
			t.Parallel()
			scenario(newClusterStack(t, kind.start(t)))
		})
	}
}

// runMixedWorkloads puts a service, batch work and a system job on n1.
func (s *clusterStack) runMixedWorkloads() {
	s.cluster.Run(web, "n1", "n1", "n2")
	s.cluster.Run(report, "n1")
	s.cluster.Run(shipper)
}

func (s *clusterStack) wantNode(node string, cordoned bool, workloads ...string) {
	s.Helper()
	isCordoned, live := s.cluster.Inspect(node)
	equal(s, "whether "+node+" is cordoned", isCordoned, cordoned)
	equal(s, "what runs on "+node, live, workloads)
}

// completion waits for a drain to complete, and checks in the cluster that the node is then safe to switch off.
func (s *clusterStack) completion() *ebbv1.DrainEnded {
	s.Helper()
	ending := s.ending(bus.DrainComplete)
	s.wantNode(ending.Node.Name, true, jobsOf(ending.Exempt)...)
	return ending
}

// wantStops compares how many healthy copies each stop of a workload left.
func (s *clusterStack) wantStops(workload string, healthyLeft ...int) {
	s.Helper()
	testenv.Await(s, "the cluster's events about "+workload, func() bool { return s.history.Knows(workload) && len(s.history.Stops(workload)) >= len(healthyLeft) })
	var got []int
	for _, stop := range s.history.Stops(workload) {
		got = append(got, stop.HealthyLeft)
		if !stop.Cordoned {
			s.Errorf("%s was stopped on %s, which was not cordoned", workload, stop.Node)
		}
	}
	equal(s, "the healthy copies left by each stop of "+workload, got, healthyLeft)
}

// wantShipperLast checks that the system job was stopped on an otherwise empty node, or else is named as staying.
func (s *clusterStack) wantShipperLast(ending *ebbv1.DrainEnded) {
	s.Helper()
	if slices.Contains(jobsOf(ending.Exempt), "shipper") {
		s.wantStops("shipper")
		return
	}
	s.wantStops("shipper", 2)
	equal(s, "what was beside the shipper when it was stopped", s.history.Stops("shipper")[0].OthersOnNode, nil)
}

func TestANormalDrain(t *testing.T) {
	onEveryCluster(t, func(s *clusterStack) {
		s.runMixedWorkloads()
		drain := s.ebb("drain n1 --meta ticket=OPS-7")
		s.history.AwaitLive("web", "n1", 0)
		s.statusSays("n1", "report is batch work, and may finish")
		s.noMoreEndings()
		s.wantNode("n1", true, "report", "shipper")

		s.cluster.Finish("report")
		ending := s.completion()
		drain.Exits(0).Says("n1: complete")
		s.wantStops("web", 2, 2)
		s.wantStops("report")
		s.wantShipperLast(ending)
		s.history.AwaitHealthy("web", 3)
		equal(s, "the meta", ending.Requests[0].Meta, map[string]string{"ticket": "OPS-7"})
		equal(s, "what was forced or left short", len(ending.Forced)+len(ending.Short), 0)

		s.ebb("restore n1").Exits(0).Says("n1: in service")
		revoked := &ebbv1.DrainRevoked{}
		s.receive(bus.DrainRevoked, revoked)
		equal(s, "the drain revoked", revoked.DrainId, ending.DrainId)
		s.history.AwaitLive("shipper", "n1", 1)
		s.noMoreEndings()
	})
}

func TestADeadlineThatForces(t *testing.T) {
	onEveryCluster(t, func(s *clusterStack) {
		drain := s.startBlockedDrain()
		s.ebb("drain n1 --update --deadline 1s --on-deadline force --detach").Exits(0).Says("already scheduled")
		ending := s.completion()
		drain.Exits(0).Says("forced:", "web had 1 of 3 healthy")
		equal(s, "deadline_reached", ending.DeadlineReached, true)
		equal(s, "what was forced", jobsOf(ending.Forced), []string{"report", "web"})
		s.wantStops("web", 2, 1)
		s.wantShipperLast(ending)
		s.noMoreEndings()
	})
}

func TestADeadlineThatFails(t *testing.T) {
	onEveryCluster(t, func(s *clusterStack) {
		drain := s.startBlockedDrain()
		s.ebb("drain n1 --update --deadline 1s --on-deadline fail").Exits(1)
		equal(s, "the reason", s.ending(bus.DrainFailed).Reason, ebbv1.EndReason_END_REASON_DEADLINE)
		drain.Exits(1).Says("the deadline passed")
		s.noMoreEndings()
		s.wantNode("n1", true, "report", "shipper", "web")
		s.wantStops("web", 2)
	})
}

func TestACancelledDrain(t *testing.T) {
	onEveryCluster(t, func(s *clusterStack) {
		drain := s.startBlockedDrain()
		s.ebb("cancel n1").Exits(0).Says("n1: drain cancelled; in service")
		equal(s, "the reason", s.ending(bus.DrainCancelled).Reason, ebbv1.EndReason_END_REASON_CANCELLED)
		drain.Exits(1)
		s.cluster.Break("web", false)
		s.history.AwaitHealthy("web", 3)
		s.noMoreEndings()
		s.wantNode("n1", false, "report", "shipper", "web")
		s.wantStops("web", 2)
	})
}

func TestAManualUncordonCancelsTheDrain(t *testing.T) {
	onEveryCluster(t, func(s *clusterStack) {
		drain := s.startBlockedDrain()
		s.cluster.Cordon("n1", false)
		equal(s, "the reason", s.ending(bus.DrainCancelled).Reason, ebbv1.EndReason_END_REASON_UNCORDONED)
		drain.Exits(1)
		s.wantNode("n1", false, "report", "shipper", "web")

		// ebb does not lift a cordon that a person placed.
		s.cluster.Cordon("n3", true)
		s.ebb("drain n3 --now").Exits(0)
		s.ebb("restore n3").Exits(2).Says("ebb did not cordon n3")
	})
}

func TestBatchWorkIsStoppedOnRequest(t *testing.T) {
	onEveryCluster(t, func(s *clusterStack) {
		s.cluster.Run(report, "n1")
		s.ebb("drain n1 --stop-batch").Exits(0)
		equal(s, "what was forced", jobsOf(s.completion().Forced), nil)
		s.wantStops("report", 0)
	})
}

func TestTwoNodesShareOneBudget(t *testing.T) {
	onEveryCluster(t, func(s *clusterStack) {
		s.cluster.Run(web, "n1", "n2")
		// Without these cordons, the first replacement could be placed on the second node before ebb cordons it.
		s.cluster.Cordon("n1", true)
		s.cluster.Cordon("n2", true)
		drain := s.ebb("drain n1 n2 --concurrency 2")
		s.completion()
		s.completion()
		drain.Exits(0).Says("2 of 2 nodes drained")
		s.wantStops("web", 1, 1)
		s.wantNode("n3", false, "web", "web")
	})
}

func TestADrainSurvivesARestartOfTheClustersServer(t *testing.T) {
	onEveryCluster(t, func(s *clusterStack) {
		drain := s.startBlockedDrain()
		s.cluster.Outage(func() { s.statusSays("n1", "the mirror of the cluster is stale", "cannot reach") })
		s.releaseWorkloads()
		s.wantShipperLast(s.completion())
		drain.Exits(0)
		s.wantStops("web", 2, 2)
		s.noMoreEndings()
	})
}
