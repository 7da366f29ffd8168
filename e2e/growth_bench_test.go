package e2e

import (
	"fmt"
	"strings"
	"testing"
)

// BenchmarkScaleManyDrains drains 2,000 and then 20,000 nodes at once, each with one alloc, in a cluster of twice as many.
// It fails if a service stops being ready.
func BenchmarkScaleManyDrains(b *testing.B) {
	rate := func(drained int) float64 {
		g := newLargeStack(b, oneProcess, 2*drained, 1)
		logged := len(g.services["all"].Stderr())
		took := g.drain(1, drained)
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
