package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/internal/testenv"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// readings has the flags for each way in which a command with --cluster can read the cluster.
var readings = []struct{ name, flags string }{{"everything", " --read-all"}, {"focus", ""}}

// BenchmarkOneShot times commands with --cluster for one of 10,000 nodes. A drain is timed from its start to its first stop. The first has
// an empty data directory, and the second is for another node.
// Each time includes the time in which the simulator generates its cluster.
func BenchmarkOneShot(b *testing.B) {
	for _, reading := range readings {
		b.Run(reading.name, func(b *testing.B) {
			for b.Loop() {
				e := testenv.NewEbb(b)
				run := func(line string) *testenv.Process {
					const flags = " --cluster sim --sim-nodes %d --sim-allocs-per-node %d --sim-start-delay 200ms"
					return e.Run(strings.Fields(line + fmt.Sprintf(flags, fleetNodes, fleetAllocs) + reading.flags)...).AwaitBuild().Exits(0)
				}
				for _, drain := range [][2]string{{"first", "node-5000"}, {"second", "node-7000"}} {
					start := time.Now()
					command := run("drain " + drain[1] + " --sim-journal " + drain[0])
					b.ReportMetric(firstStop(b, e.Path(drain[0])).Sub(start).Seconds(), drain[0]+"-stop-s")
					b.ReportMetric(command.CPU().Seconds(), drain[0]+"-drain-cpu-s")
				}
				start := time.Now()
				run("plan node-5000").Says("would complete", "auth-417")
				b.ReportMetric(time.Since(start).Seconds(), "plan-s")
			}
		})
	}
}

// firstStop returns the time of the first stop in a simulator's journal.
func firstStop(tb testing.TB, path string) time.Time {
	tb.Helper()
	journal, err := os.ReadFile(path)
	testenv.Check(tb, err)
	for line := range bytes.Lines(journal) {
		var c sim.Change
		if testenv.Check(tb, json.Unmarshal(line, &c)); c.State == ebbv1.AllocState_ALLOC_STATE_STOPPING {
			return c.At
		}
	}
	tb.Fatal("the journal has no stop")
	return time.Time{}
}
