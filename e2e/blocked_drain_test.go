package e2e

import (
	"strings"

	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// unblockDrain lets the drain of startBlockedDrain continue, and checks that it ends exactly once.
func (s *clusterStack) unblockDrain() *ebbv1.DrainEnded {
	s.Helper()
	s.ready()
	testenv.Await(s, "the subscriber to reconnect", func() bool { return s.nc.Flush() == nil })
	s.releaseWorkloads()
	ending := s.completion()
	s.wantStops("web", 2, 2)
	s.noMoreEndings()
	return ending
}

// joinDrain stores a request that joins the drain of n1, and so is named in its ending.
func (s *stack) joinDrain(id string) {
	s.Helper()
	if reply := s.request(bus.DrainRequest, `{"id":"`+id+`","nodes":["n1"]}`); strings.Contains(reply, "error") {
		s.Fatalf("the request was not stored: %s", reply)
	}
}

// awaitJoined waits until the drain of n1 has these requests.
func (s *stack) awaitJoined(ids ...string) {
	s.Helper()
	for _, id := range ids {
		testenv.Await(s, "the request "+id, func() bool {
			return strings.Contains(s.ebb("status n1 --timeout 2m").Exits(0).HideOutput().Stdout(), "request "+id+"\n")
		})
	}
}

// startBlockedDrain starts a drain of n1 that moves one copy of web, and waits for a replacement that does not start.
func (s *clusterStack) startBlockedDrain() *testenv.Process {
	s.Helper()
	s.runMixedWorkloads()
	s.cluster.Break("web", true)
	drain := s.ebb("drain n1")
	s.history.AwaitLive("web", "n1", 1)
	s.statusSays("n1", "web needs 3 healthy to spare one, has 2")
	return drain
}

// releaseWorkloads removes what blocks the drain of startBlockedDrain.
func (s *clusterStack) releaseWorkloads() {
	s.cluster.Break("web", false)
	s.cluster.Finish("report")
}
