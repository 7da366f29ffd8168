package e2e

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/rs/zerolog"
	"golang.org/x/time/rate"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/testenv"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
	"github.com/ebb/ebb/services/bridge"
)

// busyAtShutdown is a driver that shuts its bridge down, and keeps the bridge's loop busy until the watch has ended.
type busyAtShutdown struct {
	driver.Driver
	shutDown        context.CancelFunc
	ready, watching atomic.Bool
	tb              testing.TB
}

func (d *busyAtShutdown) Watch(ctx context.Context, report func(driver.Report)) error {
	d.watching.Store(true)
	defer d.watching.Store(false)
	return d.Driver.Watch(ctx, report)
}

// Configure is called by the loop of a leader after every input.
func (d *busyAtShutdown) Configure(*ebbv1.Policy) bool {
	if d.ready.Load() && d.watching.Load() {
		d.shutDown()
		testenv.Await(d.tb, "the end of the watch", func() bool { return !d.watching.Load() })
	}
	return false
}

func TestTheLogNamesTheStateAndBlamesNothingAtShutdown(t *testing.T) {
	t.Parallel()
	e, cluster := testenv.NewEbb(t), testenv.NewSim(t)
	e.Serve(nil, "nats").Ready().Says(`"directory":"`+e.Path(".local/state/ebb/nats"), "keeps its state")

	// The loop finds both the shutdown and the end of the watch waiting, and takes either first.
	for range 8 {
		var log strings.Builder
		ctx, cancel := context.WithCancel(t.Context())
		drv := &busyAtShutdown{Driver: cluster.Simulator(), shutDown: cancel, tb: t}
		testenv.Check(t, bridge.Run(ctx, bridge.Config{
			NATS: e.Connect(), Log: zerolog.New(zerolog.SyncWriter(&log)), Ready: func(problem error) { drv.ready.Store(problem == nil) },
			Cluster: bridge.Cluster(driver.NewLink(drv, rate.NewLimiter(100, 100))),
		}))
		if strings.Contains(log.String(), "context canceled") || !strings.Contains(log.String(), "handed over") {
			t.Fatalf("the bridge has logged:\n%s", &log)
		}
	}
}
