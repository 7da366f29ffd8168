package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// The scenarios here run on every kind of cluster, which holds the simulator to the real ones.

type clusterKind struct {
	name  string
	start func(testing.TB) testenv.Cluster
}

// clusterKinds has the real ones too, under the build tag.
var clusterKinds = []clusterKind{{"sim", func(tb testing.TB) testenv.Cluster { return testenv.NewSim(tb) }}}

var (
	web     = testenv.Workload{Name: "web", StopDelay: 300 * time.Millisecond, Breakable: true}
	report  = testenv.Workload{Name: "report", Class: ebbv1.Class_CLASS_BATCH, StopDelay: 300 * time.Millisecond}
	shipper = testenv.Workload{Name: "shipper", Class: ebbv1.Class_CLASS_SYSTEM, StopDelay: 300 * time.Millisecond}
)

// stage is a site whose bridge drives a cluster.
type stage struct {
	*site
	cluster testenv.Cluster
	history *testenv.History
}

func newStage(t testing.TB, c testenv.Cluster) *stage {
	t.Helper()
	s := newSite(t, watchersAndCoordinator...)
	if bridge := c.StartBridge(s.Ebb); bridge != nil {
		s.services["bridge"] = bridge
	}
	return &stage{site: s.ready(), cluster: c, history: c.History()}
}

func onEveryCluster(t *testing.T, scenario func(s *stage)) {
	t.Helper()
	t.Parallel()
	for _, kind := range clusterKinds {
		t.Run(kind.name, func(t *testing.T) {
			t.Parallel()
			scenario(newStage(t, kind.start(t)))
		})
	}
}

// crowd puts a service, batch work and a system job on n1.
func (s *stage) crowd() {
	s.cluster.Run(web, "n1", "n1", "n2")
	s.cluster.Run(report, "n1")
	s.cluster.Run(shipper)
}

// awaitInService waits until ebb has seen the end of a cordon that was not its own. A drain that starts sooner takes
// the cordon over, and is cancelled by its lifting. A restore is refused until then, and afterwards changes nothing.
func (s *stage) awaitInService(node string) {
	s.Helper()
	testenv.Await(s, "ebb to see "+node+" in service", func() bool {
		restore := s.ebb("restore " + node).Forget()
		testenv.Await(s, "ebb restore to exit", restore.Exited)
		return strings.Contains(restore.Stdout()+restore.Stderr(), "is in service already")
	})
}

func (s *stage) wantNode(node string, cordoned bool, workloads ...string) {
	s.Helper()
	isCordoned, live := s.cluster.Inspect(node)
	equal(s, "whether "+node+" is cordoned", isCordoned, cordoned)
	equal(s, "what runs on "+node, live, workloads)
}

// completion waits for one, and asks the cluster at that moment what a subscriber would be switching off.
func (s *stage) completion() *ebbv1.DrainEnded {
	s.Helper()
	ending := s.ending(bus.DrainComplete)
	s.wantNode(ending.Node.Name, true, jobsOf(ending.Exempt)...)
	return ending
}

// wantStops compares how many healthy copies each stop of a workload left.
func (s *stage) wantStops(workload string, healthyLeft ...int) {
	s.Helper()
	testenv.Await(s, "the cluster's events", func() bool { return len(s.history.Stops(workload)) >= len(healthyLeft) })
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
func (s *stage) wantShipperLast(ending *ebbv1.DrainEnded) {
	s.Helper()
	if slices.Contains(jobsOf(ending.Exempt), "shipper") {
		s.wantStops("shipper")
		return
	}
	s.wantStops("shipper", 2)
	equal(s, "what was beside the shipper when it was stopped", s.history.Stops("shipper")[0].Beside, nil)
}

func TestANormalDrain(t *testing.T) {
	onEveryCluster(t, func(s *stage) {
		s.crowd()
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
		s.hear(bus.DrainRevoked, revoked)
		equal(s, "the drain revoked", revoked.DrainId, ending.DrainId)
		s.history.AwaitLive("shipper", "n1", 1)
		s.noMoreEndings()
	})
}

// stall starts a drain of n1 that moves one copy of web, and waits for a replacement that does not start.
func (s *stage) stall() *testenv.Process {
	s.Helper()
	s.crowd()
	s.cluster.Break("web", true)
	drain := s.ebb("drain n1")
	s.history.AwaitLive("web", "n1", 1)
	s.statusSays("n1", "web needs 3 healthy to spare one, has 2")
	return drain
}

func TestADeadlineThatForces(t *testing.T) {
	onEveryCluster(t, func(s *stage) {
		drain := s.stall()
		s.ebb("drain n1 --update --deadline 1s --on-deadline force --detach").Exits(0).Says("already scheduled")
		ending := s.completion()
		drain.Exits(0).Says("forced:", "web has 1 of 3 healthy")
		equal(s, "deadline_reached", ending.DeadlineReached, true)
		equal(s, "what was forced", jobsOf(ending.Forced), []string{"report", "web"})
		s.wantStops("web", 2, 1)
		s.wantShipperLast(ending)
		s.noMoreEndings()
	})
}

func TestADeadlineThatFails(t *testing.T) {
	onEveryCluster(t, func(s *stage) {
		drain := s.stall()
		s.ebb("drain n1 --update --deadline 1s --on-deadline fail").Exits(1)
		equal(s, "the reason", s.ending(bus.DrainFailed).Reason, ebbv1.EndReason_END_REASON_DEADLINE)
		drain.Exits(1).Says("the deadline passed")
		s.noMoreEndings()
		s.wantNode("n1", true, "report", "shipper", "web")
		s.wantStops("web", 2)
	})
}

func TestACancelledDrain(t *testing.T) {
	onEveryCluster(t, func(s *stage) {
		drain := s.stall()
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

func TestAPersonWhoUncordonsWins(t *testing.T) {
	onEveryCluster(t, func(s *stage) {
		drain := s.stall()
		s.cluster.Cordon("n1", false)
		equal(s, "the reason", s.ending(bus.DrainCancelled).Reason, ebbv1.EndReason_END_REASON_UNCORDONED)
		drain.Exits(1)
		s.wantNode("n1", false, "report", "shipper", "web")

		// Their own cordon is theirs to lift.
		s.cluster.Cordon("n3", true)
		s.ebb("drain n3 --now").Exits(0)
		s.ebb("restore n3").Exits(2).Says("ebb did not cordon n3")
	})
}

func TestBatchWorkIsStoppedOnRequest(t *testing.T) {
	onEveryCluster(t, func(s *stage) {
		s.cluster.Run(report, "n1")
		s.ebb("drain n1 --stop-batch").Exits(0)
		equal(s, "what was forced", jobsOf(s.completion().Forced), nil)
		s.wantStops("report", 0)
	})
}

func TestTwoNodesShareOneBudget(t *testing.T) {
	onEveryCluster(t, func(s *stage) {
		s.cluster.Run(web, "n1", "n2")
		// Else the first replacement may land on the second node before its cordon.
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

func TestADrainOutlastsARestartOfTheClustersServer(t *testing.T) {
	onEveryCluster(t, func(s *stage) {
		drain := s.stall()
		s.cluster.Outage(func() { s.statusSays("n1", "the mirror of the cluster is stale", "cannot reach") })
		s.cluster.Break("web", false)
		s.cluster.Finish("report")
		s.wantShipperLast(s.completion())
		drain.Exits(0)
		s.wantStops("web", 2, 2)
		s.noMoreEndings()
	})
}
