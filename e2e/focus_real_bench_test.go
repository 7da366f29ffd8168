//go:build realcluster

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/ebb/ebb/internal/testenv"
)

// firstStopOf starts a drain of n1 with an empty data directory, and calls measure at its first stop. It then lets the drain
// finish, and lifts the cordon.
func firstStopOf(b *testing.B, c testenv.Cluster, env []string, flags string, measure func(took time.Duration)) {
	b.Helper()
	moved := testenv.Workload{Name: fmt.Sprint("web", len(c.History().Changes()))}
	c.Run(moved, "n1", "n2")
	start := time.Now()
	drain := testenv.NewEbb(b).RunWith(env, strings.Fields("drain n1 "+flags)...)
	drain.Await("the first stop", func() bool { return len(c.History().Stops(moved.Name)) > 0 })
	measure(c.History().Stops(moved.Name)[0].At.Sub(start))
	drain.Exits(0)
	c.Cordon("n1", false)
}

// BenchmarkNomadOneShot counts what a drain with --cluster reads up to its first stop, while the rest of the cluster grows.
// The other jobs are placed on a node whose agent is dead, so that they start no processes.
func BenchmarkNomadOneShot(b *testing.B) {
	const copies = 10
	for b.Loop() {
		nomad := testenv.NewNomad(b, testenv.NomadOptions{Nodes: 4, Timed: true, Config: map[string]string{
			"server": "server {\n heartbeat_grace = \"1h\"\n event_buffer_size = 100\n}",
			"n4":     "client {\n cpu_total_compute = 1000000\n memory_total_mb = 1000000\n disk_total_mb = 1000000\n disk_free_mb = 1000000\n}",
		}})
		nomad.Agents.Kill("n4")
		registered := 0
		for _, jobs := range []int{50, 500} {
			nomad.Cordon("n4", false)
			for ; registered < jobs; registered++ {
				job := nomad.NewJob(testenv.Workload{Name: fmt.Sprint("other", registered)})
				group := job.Constrain(api.NewConstraint("${node.unique.name}", "=", "n4")).TaskGroups[0]
				group.Count, group.Update, group.EphemeralDisk = new(copies), &api.UpdateStrategy{MaxParallel: new(0)}, &api.EphemeralDisk{SizeMB: new(101)}
				nomad.Register(job)
				testenv.Await(b, "the allocs of "+*job.ID, func() bool {
					return len(nomad.Allocs(*job.ID, func(*api.AllocationListStub) bool { return true })) == copies
				})
			}
			nomad.Cordon("n4", true)
			for _, reading := range readings {
				meter, name := nomad.Meter(), fmt.Sprint(reading.name, "-", jobs*copies, "-allocs")
				firstStopOf(b, nomad, meter.Env, "--cluster nomad"+reading.flags, func(took time.Duration) {
					b.ReportMetric(took.Seconds(), name+"-s")
					b.ReportMetric(float64(len(meter.Paths())), name+"-requests")
					b.ReportMetric(float64(meter.Bytes())/1024, name+"-KiB")
				})
			}
		}
	}
}

// BenchmarkKubernetesOneShot is the same for Kubernetes, where the API server's audit log counts the lists.
func BenchmarkKubernetesOneShot(b *testing.B) {
	const copies = 10
	for b.Loop() {
		k := testenv.NewKubernetes(b, testenv.KubernetesOptions{Nodes: 16})
		submitted := 0
		for _, deployments := range []int{20, 200} {
			for i, node := range k.Nodes {
				k.Cordon(node, i < len(testenv.Nodes))
			}
			var others []testenv.Workload
			for ; submitted < deployments; submitted++ {
				others = append(others, testenv.Workload{Name: fmt.Sprint("other", submitted)})
			}
			k.Submit(copies, others...)
			k.Kubectl("wait", "deployments", "--all", "--for=condition=Available", "--timeout", testenv.Timeout.String())
			for i, node := range k.Nodes {
				k.Cordon(node, i >= len(testenv.Nodes))
			}
			for _, reading := range readings {
				before, name := len(k.Audit.Requests()), fmt.Sprint(reading.name, "-", deployments*copies, "-pods")
				firstStopOf(b, k, k.Env, "--cluster kubernetes"+reading.flags, func(took time.Duration) {
					// The watch's probe lists one node.
					lists := slices.DeleteFunc(k.Audit.Requests()[before:], func(r testenv.Request) bool { return r.Verb != "list" || !strings.Contains(r.RequestURI, "limit=500") })
					b.ReportMetric(took.Seconds(), name+"-s")
					b.ReportMetric(float64(len(lists)), name+"-pages")
				})
			}
		}
	}
}
