//go:build realcluster

package e2e

import (
	"flag"
	"fmt"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ebb/ebb/internal/testenv"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

var (
	rounds    = flag.Int("rounds", 5, "how often BenchmarkSideBySide and BenchmarkRoll time each drainer")
	chartFile = flag.String("chart", "", "where BenchmarkSideBySide draws its results, as SVG")
)

var drainers = []struct {
	name string
	drainer
}{{"peer", peer}, {"floor", floor}, {"ebb", ebb}}

// podStop is how long a pod takes to exit.
const podStop = 200 * time.Millisecond

// BenchmarkSideBySide times three drainers on the same work: the cluster's usual drainer, a minimal loop, and ebb.
// The drainers take turns. Each is timed from its request until the node is empty and every replacement is healthy.
func BenchmarkSideBySide(b *testing.B) {
	var results []row
	for _, work := range []struct {
		cluster           string
		newCluster        func(testing.TB) benchCluster
		workloads, copies int
		start, stop       time.Duration
		surge             string
	}{
		{"Nomad", newNomadBench, 1, 8, 0, 0, ""},
		{"Nomad", newNomadBench, 10, 2, 0, 0, ""},
		{"Nomad", newNomadBench, 10, 2, 10 * time.Second, 0, ""},
		{"Nomad", newNomadBench, 1, 8, 0, 0, "100%"},
		{"Kubernetes", newKubernetesBench, 1, 8, 2 * time.Second, podStop, ""},
		{"Kubernetes", newKubernetesBench, 10, 2, 2 * time.Second, podStop, ""},
		{"Kubernetes", newKubernetesBench, 10, 2, 10 * time.Second, podStop, ""},
		{"Kubernetes", newKubernetesBench, 1, 8, 2 * time.Second, podStop, "100%"},
	} {
		name := fmt.Sprintf("%s %dx%d %s", work.cluster, work.workloads, work.copies, work.start)
		if work.surge != "" {
			name += " surge"
		}
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				c := work.newCluster(b)
				c.Cordon("n2", true)
				c.Cordon("n3", true)
				r := newComparison(b, c, work.workloads, work.copies, testenv.Workload{StartDelay: work.start, StopDelay: work.stop, Surge: work.surge})
				result := r.backAndForth(name)
				b.Log(table([]row{result}))
				results = append(results, result)
			}
		})
	}
	charted := results
	b.Run("Nomad deadline", func(b *testing.B) {
		for b.Loop() {
			results = append(results, lateness(b))
		}
	})
	fmt.Print(table(results))
	if *chartFile != "" {
		drawChart(b, *chartFile, charted)
	}
}

// backAndForth moves all the work from n1 to n2 and back, by each drainer in turn.
func (r *comparison) backAndForth(name string) row {
	result := newRow(name, r.copies)
	from, to := "n1", "n2"
	for range *rounds {
		for i, d := range drainers {
			r.Cordon(to, false)
			l := r.time(d.drainer(r, &ebbv1.DrainRequest{Nodes: []string{from}}), from)
			result.add(i, l.done, l.fewest)
			from, to = to, from
		}
	}
	return result
}

// lateness is how long after its drain's deadline batch work is told to stop.
func lateness(b *testing.B) row {
	const deadline = 3 * time.Second
	r, result := newComparison(b, newNomadBench(b), 0, 1, testenv.Workload{}), newRow("Nomad stop after a deadline", 0)
	r.Cordon("n2", true)
	r.Cordon("n3", true)
	for turn := range *rounds * len(drainers) {
		r.Cordon("n1", false)
		batch := testenv.Workload{Name: fmt.Sprint("batch-", turn), Class: ebbv1.Class_CLASS_BATCH}
		r.Submit(1, batch)
		r.History().AwaitHealthy(batch.Name, 1)
		i := turn % len(drainers)
		l := r.time(drainers[i].drainer(r, &ebbv1.DrainRequest{Nodes: []string{"n1"}, Deadline: durationpb.New(deadline)}), "n1")
		result.add(i, l.firstStop-deadline, 0)
		_, _, err := r.benchCluster.(nomadBench).API.Jobs().Deregister(batch.Name, false, nil)
		testenv.Check(b, err)
	}
	return result
}
