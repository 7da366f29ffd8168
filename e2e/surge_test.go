package e2e

import (
	"testing"

	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/pkg/bus"
)

// single has opted in to surge.
var single = testenv.Workload{Name: "api", Surge: "1", StopDelay: web.StopDelay, Breakable: true}

// wantExtremes compares the fewest healthy copies that a workload of this count has had, and the most that ran at once.
func (s *clusterStack) wantExtremes(workload string, count, fewest, most int) {
	s.Helper()
	gotFewest, gotMost := s.history.Extremes(workload, count)
	equal(s, "the fewest healthy and the most running copies of "+workload, []int{gotFewest, gotMost}, []int{fewest, most})
}

func (s *clusterStack) awaitCount(workload string, count int) {
	s.Helper()
	testenv.Await(s, "the count of "+workload, func() bool { return s.cluster.Count(workload) == count })
}

// awaitSurgeEnd waits until no surge for a node is left.
func (s *clusterStack) awaitSurgeEnd(node string) {
	s.Helper()
	testenv.Await(s, "the end of the surge", func() bool { return !s.drainStatus(node).Surging })
}

func TestASingleCopyIsReplacedBeforeItStopsThroughACancelAndACrash(t *testing.T) {
	onEveryCluster(t, func(s *clusterStack) {
		s.cluster.Run(single, "n1")
		s.cluster.Run(testenv.Workload{Name: "db", Surge: "yes"}, "n1")
		s.cluster.Break("api", true)
		s.ebb("drain n1 --detach").Exits(0)
		s.statusSays("n1", "waiting for an extra copy of", "is not ready yet")
		equal(s, "the count", s.cluster.Count("api"), 2)
		s.ebb("cancel n1").Exits(0)
		s.ending(bus.DrainCancelled)
		s.awaitSurgeEnd("n1")
		equal(s, "the count", s.cluster.Count("api"), 1)

		drain := s.ebb("drain n1")
		s.awaitCount("api", 2)
		s.services["coordinator"].Kill()
		if bridge := s.services["bridge"]; bridge != nil {
			bridge.Kill()
			s.services["bridge"] = s.cluster.StartBridge(s.Ebb)
		}
		s.start("coordinator")
		s.cluster.Break("api", false)
		equal(s, "what is short", len(s.completion().Short), 0)
		equal(s, "the count", s.cluster.Count("api"), 1)
		drain.Exits(0)
		s.history.AwaitHealthy("api", 1)
		s.wantExtremes("api", 1, 1, 2)
		s.wantExtremes("db", 1, 0, 1)
	})
}

func TestNothingStopsUntilThereIsCapacityAndThenEachCopyMovesOnce(t *testing.T) {
	onEveryCluster(t, func(s *clusterStack) {
		s.cluster.Run(testenv.Workload{Name: "apart", OnePerNode: true}, "n1", "n2")
		s.cluster.Cordon("n3", true)
		drain := s.ebb("drain n1")
		s.statusSays("n1", "there is no capacity to replace", "--no-room-check", "waiting will not help")
		s.wantStops("apart")
		s.cluster.Cordon("n3", false)
		s.completion()
		drain.Exits(0)
		s.wantStops("apart", 1)

		// n2 and n3 are drained in turn, and only n1 is left. It can take one copy of apart.
		s.ebb("restore n1").Exits(0)
		s.cluster.Run(web, "n2", "n2", "n3")
		drain = s.ebb("drain n2 n3 --cordon-first")
		s.completion()
		s.statusSays("n3", "there is no capacity to replace")
		s.ebb("drain n3 --update --no-room-check --settle 0s").Exits(0).Says("apart had 1 of 2 healthy")
		drain.Exits(0)
		s.wantStops("web", 2, 2, 2)
	})
}
