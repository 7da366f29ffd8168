package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/pkg/bus"
)

func TestAFullStreamOfRequestsRefusesMoreAndEmptiesItself(t *testing.T) {
	t.Parallel()
	// Until a bridge has read the cluster, no request for a drain is answered.
	s := newStack(t, watchersAndCoordinator...)
	s.statusOutputSays("no drains")
	s.storage.editStream("EBB_REQUESTS", func(info *jetstream.StreamInfo) { info.Config.MaxBytes = 16 << 10 })
	send := func(i int) string {
		return s.request(bus.DrainRequest, fmt.Sprintf(`{"id":"r%d","nodes":["node-1"],"message":"%s"}`, i, strings.Repeat("x", 900)))
	}
	stored := 0
	for !strings.Contains(send(stored), "maximum bytes exceeded") {
		stored++
	}
	s.monitor.reportsNotReady("coordinator", "the stream EBB_REQUESTS is full")
	s.statusOutputSays("the stream EBB_REQUESTS is full")
	s.monitor.metricsSay("coordinator", fmt.Sprintf(`ebb_input_lag_messages{stream="EBB_REQUESTS"} %d`, stored))

	s.start(simBridge)
	equal(t, "the requests in the ending", len(s.ending(bus.DrainComplete).Requests), stored)
	s.ready()
	s.ebb("drain node-2").Exits(0)
}

func TestALimitThatStopsCommitsIsNamedAndLosesNothing(t *testing.T) {
	t.Parallel()
	s := newClusterStack(t, testenv.NewSim(t))
	drain := s.startBlockedDrain()
	limit := func(stream string, bytes int32) {
		s.storage.editStream(stream, func(info *jetstream.StreamInfo) { info.Config.MaxMsgSize = bytes })
	}
	standby := s.Serve(nil, "coordinator").Ready()

	limit("EBB_LOG", 1)
	s.monitor.reportsNotReady("coordinator", "commit to EBB_LOG")
	s.monitor.metricsSay("coordinator", `ebb_leader{service="coordinator"} 0`)
	standby.Says("commit to EBB_LOG").Kill()
	s.statusOutputSays("no coordinator is answering", "commit to EBB_LOG", "exceeds maximum")
	s.joinDrain("meanwhile")
	// The Go client retries until a coordinator answers.
	c, ctx := s.client("observer")
	answered := make(chan error, 1)
	go func() {
		_, err := c.Status(ctx, nil)
		answered <- err
	}()
	s.statusOutputSays("commit to EBB_LOG")
	limit("EBB_LOG", -1)
	testenv.Check(t, <-answered)
	s.awaitJoined("meanwhile")

	limit("EBB_MIRROR", 1)
	s.monitor.reportsNotReady("coordinator", "the mirror of the cluster is stale")
	s.statusOutputSays("bridge is not ready: commit to EBB_MIRROR", "exceeds maximum")
	s.monitor.mirrorAgeExceeds(2)
	limit("EBB_MIRROR", -1)
	s.unblockDrain()
	drain.Exits(0)
}
