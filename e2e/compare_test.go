//go:build realcluster

package e2e

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// settleTime is the wait before each timed drain, so that the cluster's controllers have finished with the previous one.
const settleTime = 2 * time.Second

// benchCluster is a real cluster on which drainers are timed.
type benchCluster interface {
	testenv.Cluster
	Submit(copies int, workloads ...testenv.Workload)
	// peer asks the cluster's usual drainer to empty nodes, and returns a wait for it to have finished.
	peer(r *ebbv1.DrainRequest) (finish func())
	// cordonNow cordons a node without waiting for the effect. stop stops an alloc as soon as the cluster allows.
	cordonNow(node string)
	stop(alloc testenv.Change) error
}

// comparison is a set of workloads on which drainers are timed. Each workload can spare one copy.
type comparison struct {
	testing.TB
	benchCluster
	tracker   *testenv.AllocTracker
	copies    int
	workloads []testenv.Workload
}

// newComparison returns once the workloads are healthy.
func newComparison(tb testing.TB, c benchCluster, workloads, copies int, like testenv.Workload) *comparison {
	r := &comparison{TB: tb, benchCluster: c, tracker: c.History().Tracker(), copies: copies}
	for i := range workloads {
		like.Name = fmt.Sprint("service-", i+1)
		r.workloads = append(r.workloads, like)
	}
	c.Submit(copies, r.workloads...)
	for r.fewest() < copies {
		r.tracker.Next()
	}
	return r
}

// fewest returns the lowest number of healthy copies that any workload has now.
func (r *comparison) fewest() int {
	fewest := r.copies
	for _, w := range r.workloads {
		fewest = min(fewest, r.tracker.Healthy[w.Name])
	}
	return fewest
}

// drainer prepares a drain. The preparation is not timed. kubectl cannot be started in advance, so its start-up is timed.
type drainer func(*comparison, *ebbv1.DrainRequest) timedDrain

// timedDrain is one prepared drain. If set, react is called after start and after each event.
type timedDrain struct {
	start, react, finish func()
	// surges is set if the drain must never reduce the number of healthy copies.
	surges bool
}

func peer(r *comparison, request *ebbv1.DrainRequest) timedDrain {
	var finish func()
	return timedDrain{start: func() { finish = r.peer(request) }, finish: func() { finish() }}
}

// floor is the lower bound for any drainer: a loop on the cluster's events, with no bus and nothing stored.
func floor(r *comparison, request *ebbv1.DrainRequest) timedDrain {
	node, told := request.Nodes[0], map[string]string{}
	var calls sync.WaitGroup
	start := func() {
		deadline := time.Now().Add(request.Deadline.AsDuration())
		r.cordonNow(node)
		sleep(r.Context(), time.Until(deadline))
	}
	react := func() {
		for _, a := range r.tracker.Allocs {
			if a.Node != node || a.State != testenv.Healthy || r.tracker.Healthy[a.Workload] < r.copies || r.tracker.Allocs[told[a.Workload]].State == testenv.Healthy {
				continue
			}
			told[a.Workload] = a.Alloc
			calls.Go(func() {
				if err := r.stop(a); err != nil {
					r.Error(err)
				}
			})
		}
	}
	return timedDrain{start: start, react: react, finish: calls.Wait}
}

// ebb runs as six processes, as it does under compose. They are killed after each drain, so that they slow no other drainer.
func ebb(r *comparison, request *ebbv1.DrainRequest) timedDrain {
	s := newClusterStack(r, r.benchCluster)
	h := s.prepareDrain(request)
	surges := len(r.workloads) > 0 && r.workloads[0].Surge != ""
	return timedDrain{surges: surges, start: h.start, finish: func() {
		h.finish()
		for _, service := range s.services {
			service.Kill()
		}
	}}
}

func (s *clusterStack) prepareDrain(request *ebbv1.DrainRequest) timedDrain {
	data, err := proto.Marshal(request)
	testenv.Check(s, err)
	return timedDrain{
		start: func() { testenv.Check(s, s.nc.Publish(string(bus.DrainRequest), data)) },
		finish: func() {
			for range request.Nodes {
				s.completion()
			}
		},
	}
}

// drainResult is the outcome of a timedDrain, according to the cluster's events.
type drainResult struct {
	// firstStop and done count from the request. The drain is done when the nodes are empty, and every workload has exactly its count of healthy
	// copies.
	firstStop, done time.Duration
	fewest, moved   int
}

func (r *comparison) time(h timedDrain, nodes ...string) (l drainResult) {
	sleep(r.Context(), settleTime)
	r.tracker.CatchUp()
	draining, left := map[string]bool{}, map[string]bool{}
	for _, node := range nodes {
		draining[node] = true
	}
	for id, a := range r.tracker.Allocs {
		if draining[a.Node] {
			left[id] = true
		}
	}
	l.fewest, l.moved = r.copies, len(left)
	start := time.Now()
	for h.start(); len(left) > 0 || r.fewest() < r.copies || h.surges && len(r.tracker.Allocs) > r.copies*len(r.workloads); {
		if h.react != nil {
			h.react()
		}
		c := r.tracker.Next()
		if l.done, l.fewest = c.At.Sub(start), min(l.fewest, r.fewest()); c.State == testenv.Stopping && l.firstStop == 0 {
			l.firstStop = l.done
		}
		if c.State == testenv.Exited {
			delete(left, c.Alloc)
		} else if draining[c.Node] {
			left[c.Alloc] = true
		}
	}
	h.finish()
	if l.fewest < r.copies-1 || h.surges && l.fewest < r.copies {
		r.Errorf("the budget was broken: a workload had %d of %d healthy", l.fewest, r.copies)
	}
	return l
}
