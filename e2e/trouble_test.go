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

// These are the places where an operator looks on a bad day.

// troubled waits until a process's /readyz and its metrics both say that a service is not ready.
func (s *site) troubled(service, why string) {
	s.Helper()
	s.notReady(service, why)
	s.metricsSay(service, `ebb_ready{service="`+service+`"} 0`)
}

// statusTells waits until ebb status says all of this, whether or not it gets an answer.
func (s *site) statusTells(texts ...string) {
	s.Helper()
	var output string
	defer func() {
		if s.Failed() {
			s.Log(output)
		}
	}()
	testenv.Await(s, "ebb status to say "+strings.Join(texts, " and "), func() bool {
		status := s.ebb("status --timeout 3s").Forget()
		testenv.Await(s, "ebb status to exit", status.Exited)
		output = status.Stdout() + status.Stderr()
		return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(output, text) })
	})
}

// mirrorAgeExceeds waits for the metric that the alert on a stale mirror goes by.
func (s *site) mirrorAgeExceeds(seconds float64) {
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
func (s *site) terminate(services ...string) {
	s.Helper()
	for _, name := range services {
		s.services[name].Signal(syscall.SIGTERM)
	}
	for _, name := range services {
		s.services[name].Exits(0)
		delete(s.services, name)
	}
}

// unstall lets the drain of stall go on, and checks that it ends once, as on any other day.
func (s *stage) unstall() *ebbv1.DrainEnded {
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

// join stores a request that joins the drain of n1, and so is named in its ending.
func (s *site) join(id string) {
	s.Helper()
	if reply := s.request(bus.DrainRequest, `{"id":"`+id+`","nodes":["n1"]}`); strings.Contains(reply, "error") {
		s.Fatalf("the request was not stored: %s", reply)
	}
}

// joined waits until the drain of n1 has these requests.
func (s *site) joined(ids ...string) {
	s.Helper()
	for _, id := range ids {
		testenv.Await(s, "the request "+id, func() bool {
			return strings.Contains(s.ebb("status n1 --timeout 2m").Exits(0).Forget().Stdout(), "request "+id+"\n")
		})
	}
}
