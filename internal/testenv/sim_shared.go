package testenv

import (
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/driver"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// SharedSim is a Sim whose bridges are processes. It stays in the test's process, and so outlives them.
type SharedSim struct {
	*Sim
	url string

	// The simulator has one watch, which is passed on to any number of bridges.
	mu       sync.Mutex
	identity *driver.Identity
	nodes    map[string]*ebbv1.Node
	jobs     map[string]*ebbv1.Job
	allocs   map[string]*ebbv1.Alloc
	watches  map[chan driver.Report]bool
}

// watchBuffer is how far a bridge may fall behind before its watch is ended, as a real cluster would end it.
const watchBuffer = 4096

// NewSharedSim returns a simulated cluster that is served on loopback.
func NewSharedSim(tb testing.TB) *SharedSim {
	s := &SharedSim{Sim: NewSim(tb), watches: map[chan driver.Report]bool{}}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /watch", s.serveWatch)
	mux.HandleFunc("POST /{call}", s.serveCall)
	server := httptest.NewServer(mux)
	tb.Cleanup(server.Close)
	s.url = server.URL

	var running sync.WaitGroup
	tb.Cleanup(running.Wait)
	running.Go(func() { s.watch(tb.Context()) })
	return s
}

// AddNodes adds more nodes to those in Nodes.
func (s *SharedSim) AddNodes(names ...string) { s.cluster.AddNodes(names...) }

// StartBridge implements Cluster. The process is the test's own program, which Main turns into a bridge.
func (s *SharedSim) StartBridge(e *Ebb) *Service {
	s.tb.Helper()
	self, err := os.Executable()
	Check(s.tb, err)
	return e.serve(self, []string{simVariable + "=" + s.url}, "bridge")
}

func (s *SharedSim) watch(ctx context.Context) {
	for ctx.Err() == nil {
		_ = s.cluster.Watch(ctx, s.broadcast)
		s.mu.Lock()
		s.identity = nil
		for watch := range s.watches {
			s.end(watch)
		}
		s.mu.Unlock()
		select {
		case <-ctx.Done():
		case <-time.After(pollInterval):
		}
	}
}

func (s *SharedSim) end(watch chan driver.Report) {
	close(watch)
	delete(s.watches, watch)
}

// broadcast applies a report to the cached state and sends it to every watch. It ignores deletions, since a Sim deletes no nodes or jobs.
func (s *SharedSim) broadcast(r driver.Report) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.Full != nil {
		s.identity, s.nodes, s.jobs, s.allocs = r.Full, map[string]*ebbv1.Node{}, map[string]*ebbv1.Job{}, map[string]*ebbv1.Alloc{}
	}
	for _, n := range r.Nodes {
		s.nodes[n.Id] = n
	}
	for _, j := range r.Jobs {
		s.jobs[j.Id] = j
	}
	for _, a := range r.Allocs {
		if s.allocs[a.Id] = a; a.State == ebbv1.AllocState_ALLOC_STATE_EXITED {
			delete(s.allocs, a.Id)
		}
	}
	for watch := range s.watches {
		select {
		case watch <- r:
		default:
			s.end(watch)
		}
	}
}

// subscribe returns a watch that starts with a full report, or nil during an outage.
func (s *SharedSim) subscribe() chan driver.Report {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.identity == nil {
		return nil
	}
	watch := make(chan driver.Report, watchBuffer)
	watch <- driver.Report{
		Full: s.identity, Nodes: slices.Collect(maps.Values(s.nodes)), Jobs: slices.Collect(maps.Values(s.jobs)), Allocs: slices.Collect(maps.Values(s.allocs)),
	}
	s.watches[watch] = true
	return watch
}

func (s *SharedSim) serveWatch(w http.ResponseWriter, _ *http.Request) {
	watch := s.subscribe()
	if watch == nil {
		http.Error(w, "cannot reach the simulator", http.StatusServiceUnavailable)
		return
	}
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.watches, watch)
	}()
	for r := range watch {
		if json.NewEncoder(w).Encode(r) != nil || http.NewResponseController(w).Flush() != nil {
			return
		}
	}
}

func (s *SharedSim) serveCall(w http.ResponseWriter, r *http.Request) {
	var c simCall
	var found driver.Inspection
	err := json.NewDecoder(r.Body).Decode(&c)
	switch call := r.PathValue("call"); {
	case err != nil:
	case call == "inspect":
		found, err = s.cluster.Inspect(r.Context(), c.Node)
	case call == "cordon":
		err = s.cluster.SetCordon(r.Context(), c.Node, c.DrainID, c.Cordoned)
	case call == "stop":
		c.Stop.CheckCapacity = false // The kind of an error would not reach the bridge.
		err = s.cluster.Stop(r.Context(), c.Stop)
	case call == "mark":
		err = s.cluster.Mark(r.Context(), c.Drain)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	_ = json.NewEncoder(w).Encode(found)
}
