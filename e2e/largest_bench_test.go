//go:build realcluster

package e2e

import (
	"context"
	"flag"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	appsv1 "k8s.io/client-go/kubernetes/typed/apps/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	policyv1 "k8s.io/client-go/kubernetes/typed/policy/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

var sizePercent = flag.Int("size", 100, "the size of the clusters of the Largest benchmarks, in percent")

// BenchmarkLargestKubernetes runs on a real control plane with 5,000 nodes and 150,000 pods, of which 20 nodes and 600 pods can change.
// That is the most that Kubernetes supports. Each drainer empties two of the 20 nodes, one at a time, and the audit log counts its calls.
func BenchmarkLargestKubernetes(b *testing.B) {
	const nodes, liveNodes, copies, drained = 5000, 20, 10, 2
	for b.Loop() {
		k := testenv.NewKubernetes(b, testenv.KubernetesOptions{Nodes: liveNodes, BackgroundNodes: nodes**sizePercent/100 - liveNodes})
		r := newComparison(b, kubernetesBench{k, b}, liveNodes*testenv.PodsPerNode/copies, copies, testenv.Workload{StartDelay: 2 * time.Second, StopDelay: podStop})
		reportDrain := func(name string, h timedDrain, nodes []string) {
			before := len(k.Audit.Requests())
			result := r.time(h, nodes...)
			calls := k.Audit.Requests()[before:]
			b.ReportMetric(result.done.Seconds(), name+"-drain-s")
			b.ReportMetric(float64(len(calls))/float64(result.moved), name+"-calls/move")
			b.Logf("%s moved %d pods in %s with %v", name, result.moved, result.done, countCalls(calls))
		}

		// kubectl has ebb's credentials, so that it sees the whole cluster and the audit log has its calls.
		var kubectl *testenv.Process
		reportDrain("kubectl", timedDrain{
			start: func() {
				kubectl = k.StartKubectl(append([]string{"drain", "--kubeconfig", "ebb.json"}, k.Nodes[:drained]...)...)
			},
			finish: func() { kubectl.Exits(0) },
		}, k.Nodes[:drained])

		s := timeFirstRead(b, k.Env, "--cluster kubernetes", func() { fetchKubernetes(b, k) }).on(k)
		request := &ebbv1.DrainRequest{Nodes: k.Nodes[drained : 2*drained], CordonFirst: true}
		// The usual check of a completion would make the API server read every pod.
		reportDrain("ebb", timedDrain{start: s.prepareDrain(request).start, finish: func() {
			for range request.Nodes {
				s.ending(bus.DrainComplete)
			}
		}}, request.Nodes)
		for name, service := range s.services {
			b.ReportMetric(service.PeakMiB(), name+"-MiB")
			service.Kill()
		}

		r.tracker.CatchUp()
		start := time.Now()
		command := testenv.NewEbb(b).RunWith(k.Env, "drain", k.Nodes[2*drained], "--cluster", "kubernetes")
		first := r.tracker.Next()
		for first.State != testenv.Stopping {
			first = r.tracker.Next()
		}
		b.ReportMetric(first.At.Sub(start).Seconds(), "command-first-move-s")
		b.ReportMetric(command.PeakMiB(), "command-MiB")
		command.Kill()
	}
}

// timeFirstRead starts ebb as six processes, and times it from the bridge's start until every service is ready. It compares that with the
// mean time of fetch, which runs before and after it.
func timeFirstRead(b *testing.B, env []string, flags string, fetch func()) *stack {
	b.Helper()
	timed := func(work func()) float64 {
		start := time.Now()
		work()
		return time.Since(start).Seconds()
	}
	s := bareStack(b)
	for _, name := range append(watchersAndCoordinator, "nats") {
		s.start(name + " --pprof")
	}
	s.subscribe()
	before := timed(fetch)
	large, profiled := &largeStack{stack: s}, func() {}
	read := timed(func() {
		s.services["bridge"] = s.Serve(env, strings.Fields("bridge --pprof "+flags)...)
		s.services["bridge"].Await("an HTTP server", func() bool {
			status, _ := s.services["bridge"].Get("/healthz")
			return status != 0
		})
		profiled = large.profile()
		// One service may have been ready before another had caught up.
		s.ready().ready()
	})
	b.ReportMetric(large.cpuSeconds(), "first-read-cpu-s")
	profiled()
	after := timed(fetch)
	b.Logf("fetching took %.1fs and %.1fs, and the first read %.1fs", before, after, read)
	b.ReportMetric(read, "first-read-s")
	b.ReportMetric(2*read/(before+after), "first-read/fetch")
	return s
}

// BenchmarkLargestNomad reads a mock of Nomad that has 10,000 nodes, and 300,000 allocs in 10,000 jobs.
// The rate of calls is unlimited, since a bridge with no stored state reads each node and each job once.
func BenchmarkLargestNomad(b *testing.B) {
	for b.Loop() {
		nodes := 10_000 * *sizePercent / 100
		address := testenv.NewNomad(b, testenv.NomadOptions{Nodes: 1}).Enlarge(nodes)
		s := timeFirstRead(b, []string{"NOMAD_ADDR=" + address}, "--cluster nomad --api-rate 1e9", func() { fetchNomad(b, address) })
		b.ReportMetric(s.services["bridge"].PeakMiB(), "bridge-MiB")
		// The last node has allocs from all over the list.
		equal(b, "the jobs that ebb knows of on the last node", strings.Count(s.output(fmt.Sprint("plan node-", nodes-1)), "at least 29 of 30 healthy"), 30)
	}
}

// countCalls counts requests by their verb, resource and answer.
func countCalls(requests []testenv.Request) map[string]int {
	counts := map[string]int{}
	for _, r := range requests {
		counts[fmt.Sprint(r.Verb, " ", filepath.Join(r.ObjectRef.Resource, r.ObjectRef.Subresource), " ", r.ResponseStatus.Code)]++
	}
	return counts
}

// fetchKubernetes reads and decodes the pages of the lists that are not empty, as ebb does, and keeps nothing.
func fetchKubernetes(tb testing.TB, k *testenv.Kubernetes) {
	config, err := clientcmd.BuildConfigFromFlags("", filepath.Join(k.Dir, "ebb.json"))
	testenv.Check(tb, err)
	config.QPS, config.ContentType = -1, runtime.ContentTypeProtobuf
	core, apps, policy := corev1.NewForConfigOrDie(config), appsv1.NewForConfigOrDie(config), policyv1.NewForConfigOrDie(config)
	lists, ctx := errgroup.WithContext(tb.Context())
	lists.Go(func() error { return fetchPages(ctx, core.Nodes().List) })
	lists.Go(func() error { return fetchPages(ctx, core.Pods("").List) })
	lists.Go(func() error { return fetchPages(ctx, apps.Deployments("").List) })
	lists.Go(func() error { return fetchPages(ctx, apps.ReplicaSets("").List) })
	lists.Go(func() error { return fetchPages(ctx, policy.PodDisruptionBudgets("").List) })
	testenv.Check(tb, lists.Wait())
}

func fetchPages[L metav1.ListInterface](ctx context.Context, list func(context.Context, metav1.ListOptions) (L, error)) error {
	for options := (metav1.ListOptions{Limit: 500}); ; {
		page, err := list(ctx, options)
		if err != nil || page.GetContinue() == "" {
			return err
		}
		options.Continue = page.GetContinue()
	}
}

// fetchNomad reads the lists, and each job and node, one request at a time. It decodes only their ids, and keeps nothing.
func fetchNomad(tb testing.TB, address string) {
	client, err := api.NewClient(&api.Config{Address: address, TLSConfig: &api.TLSConfig{}})
	testenv.Check(tb, err)
	for _, list := range []string{"allocation", "job", "node"} {
		for q := (&api.QueryOptions{Namespace: api.AllNamespacesNamespace, PerPage: 2000}); ; {
			var page []struct{ ID string }
			meta, err := client.Raw().Query("/v1/"+list+"s", &page, q)
			testenv.Check(tb, err)
			for i := 0; list != "allocation" && i < len(page); i++ {
				_, err := client.Raw().Query("/v1/"+list+"/"+page[i].ID, &page[i], nil)
				testenv.Check(tb, err)
			}
			if q.NextToken = meta.NextToken; q.NextToken == "" {
				break
			}
		}
	}
}
