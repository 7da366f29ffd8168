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

// breather comes before each timed drain, so that the cluster's controllers have finished with the last.
const breather = 2 * time.Second

// course is a real cluster on which drainers are timed.
type course interface {
	testenv.Cluster
	Submit(copies int, workloads ...testenv.Workload)
	// peer asks the cluster's usual drainer to empty nodes, and returns a wait for it to have finished.
	peer(r *ebbv1.DrainRequest) (finish func())
	// shut cordons a node, and stop stops an alloc as soon as the cluster allows.
	shut(node string)
	stop(alloc testenv.Change) error
}

// race is workloads on a course, each of which can spare one copy.
type race struct {
	testing.TB
	course
	census    *testenv.Census
	copies    int
	workloads []testenv.Workload
}

// newRace returns once the workloads are healthy.
func newRace(tb testing.TB, c course, workloads, copies int, like testenv.Workload) *race {
	r := &race{TB: tb, course: c, census: c.History().Census(), copies: copies}
	for i := range workloads {
		like.Name = fmt.Sprint("service-", i+1)
		r.workloads = append(r.workloads, like)
	}
	c.Submit(copies, r.workloads...)
	for r.fewest() < copies {
		r.census.Next()
	}
	return r
}

// fewest is the healthy copies of the workload that has the fewest now.
func (r *race) fewest() int {
	fewest := r.copies
	for _, w := range r.workloads {
		fewest = min(fewest, r.census.Healthy[w.Name])
	}
	return fewest
}

// A drainer gets ready, which is not timed. kubectl cannot, so its start is.
type drainer func(*race, *ebbv1.DrainRequest) heat

// heat is one drain. If set, react is called after start and after each event.
type heat struct {
	start, react, finish func()
	// surges is set if it is to keep every copy.
	surges bool
}

func peer(r *race, request *ebbv1.DrainRequest) heat {
	var finish func()
	return heat{start: func() { finish = r.peer(request) }, finish: func() { finish() }}
}

// floor is the least that a drainer can do: a loop on the cluster's events, with no bus and nothing stored.
func floor(r *race, request *ebbv1.DrainRequest) heat {
	node, told := request.Nodes[0], map[string]string{}
	var calls sync.WaitGroup
	start := func() {
		deadline := time.Now().Add(request.Deadline.AsDuration())
		r.shut(node)
		pause(r.Context(), time.Until(deadline))
	}
	react := func() {
		for _, a := range r.census.Allocs {
			if a.Node != node || a.State != testenv.Healthy || r.census.Healthy[a.Workload] < r.copies || r.census.Allocs[told[a.Workload]].State == testenv.Healthy {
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
	return heat{start: start, react: react, finish: calls.Wait}
}

// ebb is six processes, as compose runs it. They run only for their own heat, and so slow no other.
func ebb(r *race, request *ebbv1.DrainRequest) heat {
	s := newStage(r, r.course)
	h := s.heat(request)
	surges := len(r.workloads) > 0 && r.workloads[0].Surge != ""
	return heat{surges: surges, start: h.start, finish: func() {
		h.finish()
		for _, service := range s.services {
			service.Kill()
		}
	}}
}

func (s *stage) heat(request *ebbv1.DrainRequest) heat {
	data, err := proto.Marshal(request)
	testenv.Check(s, err)
	return heat{
		start: func() { testenv.Check(s, s.nc.Publish(string(bus.DrainRequest), data)) },
		finish: func() {
			for range request.Nodes {
				s.completion()
			}
		},
	}
}

// lap is how a heat went, by the cluster's events.
type lap struct {
	// firstStop and done count from the request. It is done when the nodes are empty, and every workload is whole and has nothing extra.
	firstStop, done time.Duration
	fewest, moved   int
}

func (r *race) time(h heat, nodes ...string) (l lap) {
	pause(r.Context(), breather)
	r.census.CatchUp()
	draining, left := map[string]bool{}, map[string]bool{}
	for _, node := range nodes {
		draining[node] = true
	}
	for id, a := range r.census.Allocs {
		if draining[a.Node] {
			left[id] = true
		}
	}
	l.fewest, l.moved = r.copies, len(left)
	start := time.Now()
	for h.start(); len(left) > 0 || r.fewest() < r.copies || h.surges && len(r.census.Allocs) > r.copies*len(r.workloads); {
		if h.react != nil {
			h.react()
		}
		c := r.census.Next()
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
