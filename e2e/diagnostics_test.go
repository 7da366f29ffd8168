package e2e

import (
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// These helpers check what an operator sees when something is wrong.

// reportsNotReady waits until a process's /readyz and its metrics both say that a service is not ready.
func (s *stack) reportsNotReady(service, why string) {
	s.Helper()
	s.notReady(service, why)
	s.metricsSay(service, `ebb_ready{service="`+service+`"} 0`)
}

// statusOutputSays waits until the output of ebb status contains all of the texts, whether or not the command gets an answer.
func (s *stack) statusOutputSays(texts ...string) {
	s.Helper()
	var output string
	defer func() {
		if s.Failed() {
			s.Log(output)
		}
	}()
	testenv.Await(s, "ebb status to say "+strings.Join(texts, " and "), func() bool {
		status := s.ebb("status --timeout 3s").HideOutput()
		testenv.Await(s, "ebb status to exit", status.Exited)
		output = status.Stdout() + status.Stderr()
		return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(output, text) })
	})
}

// mirrorAgeExceeds waits until the metric behind the stale mirror alert exceeds a value.
func (s *stack) mirrorAgeExceeds(seconds float64) {
	s.Helper()
	testenv.Await(s, "the mirror to age", func() bool {
		_, page := s.services["coordinator"].Get("/metrics")
		_, rest, _ := strings.Cut(page, "\n"+`ebb_mirror_age_seconds{service="coordinator"} `)
		value, _, _ := strings.Cut(rest, "\n")
		age, _ := strconv.ParseFloat(value, 64)
		return age > seconds
	})
}

// terminate stops services as an operator would.
func (s *stack) terminate(services ...string) {
	s.Helper()
	for _, name := range services {
		s.services[name].Signal(syscall.SIGTERM)
	}
	for _, name := range services {
		s.services[name].Exits(0)
		delete(s.services, name)
	}
}

// unblockDrain lets the drain of startBlockedDrain continue, and checks that it ends exactly once.
func (s *clusterStack) unblockDrain() *ebbv1.DrainEnded {
	s.Helper()
	s.ready()
	testenv.Await(s, "the subscriber to reconnect", func() bool { return s.nc.Flush() == nil })
	s.cluster.Break("web", false)
	s.cluster.Finish("report")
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
