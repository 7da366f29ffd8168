package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// These benchmarks build their cluster once, and are meant for -benchtime 1x.

const fleetNodes, fleetAllocs = 10_000, 30

// BenchmarkScaleMassDrain drains 1,000 of 10,000 nodes at once, with everything in one process.
func BenchmarkScaleMassDrain(b *testing.B) {
	const drained = 1000
	for b.Loop() {
		start := time.Now()
		g := newLargeStack(b, oneProcess, fleetNodes, fleetAllocs)
		b.ReportMetric(time.Since(start).Seconds(), "first-read-s")
		cpu := g.cpuSeconds()
		took := g.drain(1, drained)
		b.ReportMetric(g.cpuSeconds()-cpu, "drain-cpu-s")
		g.verifyBudgets(drained * fleetAllocs)
		b.ReportMetric(took.Seconds(), "drain-s")
		b.ReportMetric(drained*fleetAllocs/took.Seconds(), "allocs/s")
		b.ReportMetric(g.services["all"].PeakMiB(), "peak-MiB")
	}
}

// BenchmarkScaleNextStop times the path from a replacement turning healthy to the next stop, while 500 nodes drain 100 at a time.
// With no start delay every job is always waiting for ebb. With one, and starts that are spread out, only some are.
func BenchmarkScaleNextStop(b *testing.B) {
	const drained, atOnce = 500, 100
	for _, startDelay := range []time.Duration{0, 3 * time.Second} {
		b.Run("start delay "+startDelay.String(), func(b *testing.B) {
			for b.Loop() {
				g := newLargeStack(b, sixProcesses, fleetNodes, fleetAllocs, "--sim-start-delay", startDelay.String())
				request := &ebbv1.DrainRequest{Concurrency: atOnce, Spacing: durationpb.New(2 * startDelay / atOnce)}
				took := g.drainWith(request, fleetNodes-drained+1, drained)
				pauses := g.verifyBudgets(drained * fleetAllocs)
				b.ReportMetric(milliseconds(percentile(pauses, 50)), "p50-ms")
				b.ReportMetric(milliseconds(percentile(pauses, 99)), "p99-ms")
				b.ReportMetric(drained*fleetAllocs/took.Seconds(), "allocs/s")
			}
		})
	}
}

// BenchmarkScaleOneNode compares the median of 31 drains of one node, at 10,000 nodes and at 1,000.
func BenchmarkScaleOneNode(b *testing.B) {
	median := func(nodes int) time.Duration {
		g := newLargeStack(b, sixProcesses, nodes, fleetAllocs)
		var times []time.Duration
		for i := range 31 {
			times = append(times, g.drain(nodes-2*i, 1))
			g.verifyBudgets(fleetAllocs)
		}
		for _, service := range g.services {
			service.Kill()
		}
		slices.Sort(times)
		return percentile(times, 50)
	}
	for b.Loop() {
		small, large := median(fleetNodes/10), median(fleetNodes)
		b.ReportMetric(milliseconds(small), "small-ms")
		b.ReportMetric(milliseconds(large), "large-ms")
		b.ReportMetric(large.Seconds()/small.Seconds(), "ratio")
	}
}

// BenchmarkScaleIdle watches all six processes for two minutes, in which Go collects garbage and NATS writes its index once each.
// It first waits for the index to exist.
func BenchmarkScaleIdle(b *testing.B) {
	const watched = 2 * time.Minute
	for b.Loop() {
		g := newLargeStack(b, sixProcesses, fleetNodes, fleetAllocs)
		use := func() (cpu, disk float64) { return g.cpuSeconds(), diskUse(g.stack)["all"] }
		sleep(b.Context(), watched+15*time.Second)
		cpuBefore, diskBefore := use()
		sleep(b.Context(), watched)
		cpu, disk := use()
		b.ReportMetric(100*(cpu-cpuBefore)/watched.Seconds(), "%-of-a-core")
		b.ReportMetric((disk-diskBefore)*1024, "disk-growth-KiB")
	}
}

var restartable = append([]string{"bridge"}, watchersAndCoordinator...)

// BenchmarkScaleRestart restarts each service at 300,000 allocs.
func BenchmarkScaleRestart(b *testing.B) {
	for b.Loop() {
		g := newLargeStack(b, sixProcesses, fleetNodes, fleetAllocs)
		for _, name := range restartable {
			b.ReportMetric(g.restart(name).Seconds(), name+"-s")
		}
	}
}

// BenchmarkScaleTwoMillion drains 10 of 6,100 nodes with 2,000,800 allocs, and restarts each service. A service's peak memory is the higher of
// its peaks before and after the restart. The bridge's includes the simulator.
func BenchmarkScaleTwoMillion(b *testing.B) {
	const nodes, allocsPerNode, drained = 6100, 328, 10
	for b.Loop() {
		start := time.Now()
		g := newLargeStack(b, sixProcesses, nodes, allocsPerNode)
		b.ReportMetric(time.Since(start).Seconds(), "first-read-s")
		b.ReportMetric(g.drain(1, drained).Seconds(), "drain-s")
		g.verifyBudgets(drained * allocsPerNode)
		if log := g.services["bridge"].Stderr(); strings.Count(log, "leading") != 1 {
			b.Errorf("the bridge did not lead throughout:\n%s", log)
		}
		for _, name := range restartable {
			peak := g.services[name].PeakMiB()
			b.ReportMetric(g.restart(name).Seconds(), name+"-s")
			b.ReportMetric(max(peak, g.services[name].PeakMiB()), name+"-MiB")
		}
		b.ReportMetric(g.services["nats"].PeakMiB(), "nats-MiB")
	}
}
