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

// BenchmarkCrowded drains 50 of 200 nodes with 3,000 pods, each time on a new control plane. kubectl
// cordons them all and then takes one at a time; ebb does the same, and then takes them all at once.
// The scheduler and the controllers have the raised rate limits of a large cluster. Calls are counted from the request on.
func BenchmarkCrowded(b *testing.B) {
	setUp := func(b *testing.B) (*comparison, *testenv.Kubernetes, *ebbv1.DrainRequest) {
		k := testenv.NewKubernetes(b, testenv.KubernetesOptions{Nodes: 200})
		r := newComparison(b, kubernetesBench{k, b}, 300, 10, testenv.Workload{StartDelay: 2 * time.Second, StopDelay: podStop})
		sleep(b.Context(), 10*time.Second)
		return r, k, &ebbv1.DrainRequest{Nodes: k.Nodes[:50], CordonFirst: true}
	}
	report := func(b *testing.B, l drainResult) {
		b.ReportMetric(l.done.Seconds(), "drain-s")
		b.ReportMetric(float64(l.moved), "pods")
		b.ReportMetric(float64(l.fewest), "fewest-of-10")
	}
	b.Run("kubectl", func(b *testing.B) {
		for b.Loop() {
			r, _, request := setUp(b)
			report(b, r.time(peer(r, request), request.Nodes...))
		}
	})
	for _, concurrency := range []uint32{1, 50} {
		b.Run(fmt.Sprintf("ebb %d at a time", concurrency), func(b *testing.B) {
			for b.Loop() {
				r, k, request := setUp(b)
				request.Concurrency = concurrency
				s := newClusterStack(b, k)
				before := len(k.Audit.Requests())
				report(b, r.time(s.prepareDrain(request), request.Nodes...))
				b.ReportMetric(float64(len(k.Audit.Requests())-before)/float64(podRequests(k)["eviction 201"]), "calls/eviction")
				total := 0.0
				for _, service := range s.services {
					total += service.PeakMiB()
				}
				b.ReportMetric(s.services["bridge"].PeakMiB(), "bridge-MiB")
				b.ReportMetric(total, "all-MiB")
			}
		})
	}
}
