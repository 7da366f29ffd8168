package e2e

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// BenchmarkScaleManyDrains drains 2,000 and then 20,000 nodes at once, each with one alloc, in a cluster of twice as many.
// It fails if a service stops being ready.
func BenchmarkScaleManyDrains(b *testing.B) {
	rate := func(drained int) float64 {
		g := newLargeStack(b, oneProcess, 2*drained, 1)
		logged := len(g.services["all"].Stderr())
		lateness := g.timeDeadlines(2 * drained)
		took := g.drain(1, drained)
		b.ReportMetric(lateness().Seconds(), fmt.Sprint(drained, "-late-s"))
		g.verifyBudgets(drained)
		if log := g.services["all"].Stderr()[logged:]; strings.Contains(log, "not ready") {
			b.Errorf("a service was not ready during %d drains:\n%s", drained, linesWith(log, "not ready"))
		}
		b.ReportMetric(took.Seconds(), fmt.Sprint(drained, "-s"))
		b.ReportMetric(g.services["all"].PeakMiB(), fmt.Sprint(drained, "-MiB"))
		g.services["all"].Kill()
		return float64(drained) / took.Seconds()
	}
	for b.Loop() {
		few := rate(2000)
		b.ReportMetric(100*rate(20_000)/few, "%-of-the-rate")
	}
}

func linesWith(text, part string) (lines string) {
	for line := range strings.Lines(text) {
		if strings.Contains(line, part) {
			lines += line
		}
	}
	return lines
}

// timeDeadlines starts a drain every two seconds that fails at once at its deadline, on the nodes from node-last down. It returns what stops
// that, and gives the longest time from a deadline until a subscriber had the ending.
func (g *largeStack) timeDeadlines(last int) (stop func() time.Duration) {
	var worst atomic.Int64
	endings, err := g.nc.Subscribe(string(bus.DrainFailed), func(msg *nats.Msg) {
		ending := &ebbv1.DrainEnded{}
		if err := proto.Unmarshal(msg.Data, ending); err != nil || ending.Reason != ebbv1.EndReason_END_REASON_DEADLINE {
			g.Errorf("a drain ended with %v (%v)", ending, err)
		}
		worst.Store(max(worst.Load(), int64(time.Since(ending.StartedAt.AsTime()))))
	})
	testenv.Check(g, err)
	ctx, cancel := context.WithCancel(g.Context())
	go func() {
		for node := last; ctx.Err() == nil; node-- {
			if err := g.nc.Publish(string(bus.DrainRequest), fmt.Appendf(nil, `{"nodes":["node-%d"],"deadline":"1ms","on_deadline":"fail"}`, node)); err != nil {
				g.Error(err)
			}
			sleep(ctx, 2*time.Second)
		}
	}()
	return func() time.Duration {
		cancel()
		testenv.Check(g, endings.Unsubscribe())
		if worst.Load() == 0 {
			g.Fatal("no deadline was acted on")
		}
		return time.Duration(worst.Load())
	}
}
