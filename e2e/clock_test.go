package e2e

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ebb/ebb/internal/service"
	"github.com/ebb/ebb/internal/service/health"
	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/services/coordinator"
)

// skewedCoordinator is a coordinator in the test's process, with a clock that can be set.
type skewedCoordinator struct {
	ahead    atomic.Int64
	board    health.Board
	registry *prometheus.Registry
}

func (s *stack) startSkewedCoordinator() *skewedCoordinator {
	k := &skewedCoordinator{registry: prometheus.NewRegistry()}
	ctx := service.WithWallClock(s.Context(), func() time.Time { return time.Now().Add(time.Duration(k.ahead.Load())) })
	config := coordinator.Config{NATS: s.Connect(s.As("ebb")), Ready: k.board.Add("coordinator"), Metrics: k.registry}
	var running sync.WaitGroup
	running.Go(func() {
		if err := coordinator.Run(ctx, config); err != nil {
			s.Error(err)
		}
	})
	s.Cleanup(func() {
		config.NATS.Close()
		running.Wait()
	})
	return k
}

func (s *stack) pageSays(pages http.Handler, path, text string) {
	s.Helper()
	testenv.Await(s, path+" to say "+text, func() bool {
		page := httptest.NewRecorder()
		pages.ServeHTTP(page, httptest.NewRequestWithContext(s.Context(), http.MethodGet, path, nil))
		return strings.Contains(page.Body.String(), text)
	})
}

func TestAClockThatJumpsPastADeadlineForcesNothing(t *testing.T) {
	t.Parallel()
	c := testenv.NewSim(t)
	s := &clusterStack{stack: newStack(t, "nodewatcher", "jobwatcher", "deadline"), cluster: c, history: c.History()}
	k := s.startSkewedCoordinator()
	c.StartBridge(s.Ebb)
	s.ready()
	drain := s.startBlockedDrain()
	deadline := func() time.Time {
		var status struct {
			Drains []struct{ Deadline time.Time }
		}
		testenv.Check(t, json.Unmarshal([]byte(s.ebb("status n1 --json").Exits(0).Stdout()), &status))
		return status.Drains[0].Deadline
	}
	before := deadline()

	k.ahead.Store(int64(48 * time.Hour))
	s.pageSays(promhttp.HandlerFor(k.registry, promhttp.HandlerOpts{}), "/metrics", `ebb_clock_jumps_total{service="coordinator"} 1`)
	s.pageSays(k.board.Handler(), "/readyz", "the bridge's clock is over 5s from this one")
	s.statusSays("n1", "the coordinator's clock went 48h forward", "the bridge's clock")
	equal(t, "how far the deadline has moved", deadline().Sub(before).Round(time.Minute), 48*time.Hour)

	k.ahead.Store(0)
	s.statusSays("n1", "the coordinator's clock went 48h back")
	s.pageSays(k.board.Handler(), "/readyz", "coordinator: ready")
	equal(t, "how far the deadline has moved in all", deadline().Sub(before).Round(time.Minute), 0)
	s.cluster.Break("web", false)
	s.cluster.Finish("report")
	equal(t, "what was forced", jobsOf(s.completion().Forced), nil)
	drain.Exits(0)
	s.wantStops("web", 2, 2)
}
