package e2e

import (
	"slices"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/testenv"
)

// BenchmarkNextStop times the path from a replacement turning healthy to the next stop, as the
// simulator sees it, through separate processes and a NATS server that syncs every write.
func BenchmarkNextStop(b *testing.B) {
	var pauses []time.Duration
	for b.Loop() {
		s := newClusterStack(b, testenv.NewSim(b))
		s.cluster.Run(testenv.Workload{Name: "web"}, slices.Repeat([]string{"n1"}, 101)...)
		s.ebb("drain n1 --detach").Exits(0)
		s.completion()
		for _, stop := range s.history.Stops("web")[1:] {
			pauses = append(pauses, stop.SinceHealthy)
		}
	}
	slices.Sort(pauses)
	b.ReportMetric(pauses[len(pauses)/2].Seconds()*1000, "median-ms")
	b.ReportMetric(pauses[len(pauses)-1].Seconds()*1000, "worst-ms")
}

// BenchmarkSchedule times one request for every node of a cluster, from the command to the answer.
func BenchmarkSchedule(b *testing.B) {
	for _, nodes := range []string{"2500", "5000", "10000"} {
		b.Run(nodes, func(b *testing.B) {
			e := testenv.NewEbb(b)
			e.Serve(nil, "--cluster", "sim", "--sim-nodes", nodes, "--sim-allocs-per-node", "0").Ready()
			for b.Loop() {
				e.Run("drain", "-l", "pool=default", "--spacing", "1m", "--detach").Exits(0)
				b.StopTimer()
				e.Run("cancel", "--all").Exits(0)
				b.StartTimer()
			}
		})
	}
}
