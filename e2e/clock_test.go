package e2e

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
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

func startSkewedCoordinator(s *stack) *skewedCoordinator {
	k := &skewedCoordinator{registry: prometheus.NewRegistry()}
	ready := k.board.Add("coordinator")
	s.RunInProcess(func(ctx context.Context, nc *nats.Conn) error {
		ctx = service.WithWallClock(ctx, func() time.Time { return time.Now().Add(time.Duration(k.ahead.Load())) })
		return coordinator.Run(ctx, coordinator.Config{NATS: nc, Ready: ready, Metrics: k.registry})
	})
	return k
}

func pageSays(s *stack, pages http.Handler, path, text string) {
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
	s := newStack(t, "nodewatcher", "jobwatcher", "deadline").on(c)
	k := startSkewedCoordinator(s.stack)
	c.StartBridge(s.Ebb)
	s.ready()
	drain := s.startBlockedDrain()
	deadline := func() time.Time { return s.drainStatus("n1").Deadline.AsTime() }
	before := deadline()

	k.ahead.Store(int64(48 * time.Hour))
	pageSays(s.stack, promhttp.HandlerFor(k.registry, promhttp.HandlerOpts{}), "/metrics", `ebb_clock_jumps_total{service="coordinator"} 1`)
	pageSays(s.stack, k.board.Handler(), "/readyz", "the bridge's clock is over 5s from this one")
	s.statusSays("n1", "the coordinator's clock went 48h forward", "the bridge's clock")
	equal(t, "how far the deadline has moved", deadline().Sub(before).Round(time.Minute), 48*time.Hour)

	k.ahead.Store(0)
	s.statusSays("n1", "the coordinator's clock went 48h back")
	pageSays(s.stack, k.board.Handler(), "/readyz", "coordinator: ready")
	equal(t, "how far the deadline has moved in all", deadline().Sub(before).Round(time.Minute), 0)
	s.releaseWorkloads()
	equal(t, "what was forced", jobsOf(s.completion().Forced), nil)
	drain.Exits(0)
	s.wantStops("web", 2, 2)
}
