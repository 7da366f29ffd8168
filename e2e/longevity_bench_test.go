package e2e

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/pkg/bus"
	"github.com/ebb/ebb/pkg/client"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// These benchmarks print tables to stdout, since go test truncates a benchmark's log.

const mebibyte = 1 << 20

// BenchmarkFlood sends 100,000 junk requests, twice, while a deadline passes every half second. Lateness is the time from the deadline until a
// subscriber receives drain.failed.
func BenchmarkFlood(b *testing.B) {
	const flood, drains = 100_000, 60
	for b.Loop() {
		// With no nodewatcher, each drain makes no progress until its deadline.
		s := newStack(b, "jobwatcher", "deadline", "coordinator", fmt.Sprint("bridge --cluster sim --sim-nodes ", 4*drains)).ready()
		c := newBulkRequester(s, bus.DrainAccepted, bus.DrainRejected, bus.DrainFailed)
		for round, junk := range []int{0, flood, flood} {
			var mu sync.Mutex
			var late []time.Duration
			ended, goal := 0, int64(c.junkSent+junk)
			endings, err := s.nc.Subscribe(wire.DrainFailed, func(msg *nats.Msg) {
				mu.Lock()
				defer mu.Unlock()
				ending := &ebbv1.DrainEnded{}
				if err := proto.Unmarshal(msg.Data, ending); err != nil || ending.Reason != ebbv1.EndReason_END_REASON_DEADLINE {
					b.Errorf("a drain ended with %v (%v)", ending, err)
					return
				}
				allowed, _ := time.ParseDuration(ending.Requests[0].Message)
				if ended++; junk == 0 || c.rejected.Load() < goal {
					late = append(late, time.Since(ending.StartedAt.AsTime().Add(allowed)))
				}
			})
			testenv.Check(b, err)
			c.request(drains, func(i int) string {
				allowed := time.Second + time.Duration(i)*time.Second/2
				return fmt.Sprintf(`{"nodes":["node-%d"],"deadline":"%s","message":"%[2]s","on_deadline":"fail"}`, round*drains+i+1, allowed)
			})
			start := time.Now()
			c.junk(junk)
			c.awaitRejections()
			took := time.Since(start)
			testenv.Await(b, "every deadline", func() bool {
				mu.Lock()
				defer mu.Unlock()
				return ended == drains
			})
			testenv.Check(b, endings.Unsubscribe())
			if slices.Sort(late); len(late) == 0 {
				b.Fatal("no deadline was acted on during the flood")
			}
			fmt.Printf("after %d junk requests, the last %d in %.0fs: %d deadlines late by %s median, %s at worst\n",
				c.junkSent, junk, took.Seconds(), len(late), late[len(late)/2].Round(time.Millisecond), late[len(late)-1].Round(time.Millisecond))
			printFootprint(s)
		}
	}
}

// BenchmarkLongLife runs 100,000 drains, each with a request of its own, through processes that are never restarted.
// One half of the cluster is drained and restored, and then the other, so with one alloc a node, each drain moves two.
// Run it with -timeout 0.
func BenchmarkLongLife(b *testing.B) {
	for allocs, name := range []string{"empty", "loaded"} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				longLife(b, allocs)
			}
		})
	}
}

func longLife(b *testing.B, allocsPerNode int) {
	b.Helper()
	const half = 250
	s := bareStack(b)
	s.start(append(watchersAndCoordinator, "nats",
		fmt.Sprintf("bridge --cluster sim --sim-nodes %d --sim-allocs-per-node %d --sim-start-delay 0 --api-rate 1e6", 2*half, allocsPerNode))...)
	s.nc = s.ready().Connect()
	c := newBulkRequester(s)
	operator, err := client.New(b.Context(), s.nc)
	testenv.Check(b, err)
	start, done, copies := time.Now(), 0, map[int]*stack{}
	for _, goal := range []int{10_000, 50_000, 100_000} {
		for ; done < goal; done += half {
			var nodes []string
			for i := range half {
				nodes = append(nodes, fmt.Sprint("node-", (done+i)%(2*half)+1))
			}
			c.request(half, func(i int) string { return fmt.Sprintf(`{"id":"request-%d","nodes":[%q]}`, done+i, nodes[i]) })
			testenv.Await(b, "the drains to complete", func() bool { return c.completed.Load() == int64(done+half) })
			_, err := operator.Restore(b.Context(), &ebbv1.RestoreRequest{Nodes: nodes})
			testenv.Check(b, err)
		}
		fmt.Printf("after %d drains, in %.0fs\n", done, time.Since(start).Seconds())
		printFootprint(s)
		copies[done] = copyData(s)
	}
	for name := range s.services {
		s.services[name].Kill()
	}
	for _, drains := range slices.Sorted(maps.Keys(copies)) {
		fmt.Printf("restarted after %d drains\n", drains)
		printStartUp(copies[drains])
	}
}

func printFootprint(s *stack) {
	s.Helper()
	for _, name := range slices.Sorted(maps.Keys(s.services)) {
		// Go aims its next collection at twice what the last one left.
		fmt.Printf("  %-12s heap %6.1f MiB  resident %6.1f MiB  goroutines %3.0f  unready %d times\n", name,
			s.monitor.metric(name, "go_memstats_next_gc_bytes")/2/mebibyte, s.monitor.metric(name, "process_resident_memory_bytes")/mebibyte,
			s.monitor.metric(name, "go_goroutines"), strings.Count(s.services[name].Stderr(), "not ready"))
	}
	js := s.storage.jetStream()
	defer js.Conn().Close()
	disk := diskUse(s)
	for _, stream := range []wire.Stream{wire.Requests, wire.Allocs, wire.Nodes, wire.Mirror, wire.Log, wire.Events} {
		info, err := streams.Info(s.Context(), js, stream)
		testenv.Check(s, err)
		fmt.Printf("  %-12s disk %6.1f MiB  messages %7d  consumers %d\n", stream, disk[string(stream)], info.State.Msgs, info.State.Consumers)
	}
	fmt.Printf("  %-12s disk %6.1f MiB  files %.0f  state records and tombstones %d\n", "all", disk["all"], disk["files"], s.storage.count(wire.Log, wire.LogState[0]))
}

// diskUse is the MiB that each stream takes in all accounts together, their sum, and the number of files.
func diskUse(s *stack) map[string]float64 {
	use, stream := map[string]float64{}, regexp.MustCompile(`/streams/(\w+)/`)
	// NATS may remove files during the walk. Those are skipped.
	_ = filepath.Walk(s.Path("."), func(path string, info fs.FileInfo, err error) error {
		if name := stream.FindStringSubmatch(path); err == nil && name != nil && !info.IsDir() {
			size := float64(info.Size()) / mebibyte
			use[name[1]], use["all"], use["files"] = use[name[1]]+size, use["all"]+size, use["files"]+1
		}
		return nil
	})
	return use
}

// copyData returns a new stack with a copy of the data, on which to time restarts. Restarting the original would hide a leak.
func copyData(s *stack) *stack {
	s.Helper()
	copied := bareStack(s.TB)
	testenv.Await(s, "a copy of the data during which no file was removed", func() bool {
		testenv.Check(s, os.RemoveAll(copied.Path(".")))
		return os.CopyFS(copied.Path("."), os.DirFS(s.Path("."))) == nil
	})
	return copied
}

func printStartUp(s *stack) {
	s.Helper()
	printRestart(s, "nats", "is ready", func(p *testenv.Service) { p.Ready() })
	printRestart(s, "coordinator", "leads", func(p *testenv.Service) { p.Says("leading") })
	printFootprint(s)
	s.terminate("coordinator")
	s.terminate("nats")
}

// printRestart leaves the service running. Its first start, which follows what looks like a crash, does not count.
func printRestart(s *stack, service, what string, await func(*testenv.Service)) {
	s.Helper()
	s.start(service)
	await(s.services[service])
	var took []time.Duration
	for range 3 {
		s.terminate(service)
		start := time.Now()
		s.start(service)
		await(s.services[service])
		took = append(took, time.Since(start).Round(10*time.Millisecond))
	}
	fmt.Printf("  %-12s %s in %v, having used %.2fs of CPU\n", service, what, took, s.monitor.metric(service, "process_cpu_seconds_total"))
}
