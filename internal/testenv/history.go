package testenv

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"
)

// State is the state of an alloc or a node, simplified so that it is the same for every kind of cluster.
type State string

// The states of an alloc, then those of a node.
const (
	Starting State = "starting"
	Healthy  State = "healthy"
	Stopping State = "stopping"
	Exited   State = "exited"

	Cordoned  State = "cordoned"
	InService State = "in service"
)

// Change is one event of a cluster. Workload and Alloc are empty for an event about a node.
type Change struct {
	// Index is the cluster's own order of writes.
	Index                 uint64
	Node, Workload, Alloc string
	// Name is the pod's name, on Kubernetes.
	Name  string
	State State
	// At is when the test received the event.
	At time.Time
}

// History records a cluster's own events. It shares no code with ebb's drivers, so it is an independent check on them.
type History struct {
	tb      testing.TB
	mu      sync.Mutex
	changes []Change
	added   chan struct{}
}

// shownChanges is how many of the last changes a failed test shows.
const shownChanges = 100

func newHistory(tb testing.TB) *History {
	h := &History{tb: tb, added: make(chan struct{}, 1)}
	tb.Cleanup(func() {
		if tb.Failed() {
			changes := h.Changes()
			for _, c := range changes[max(len(changes)-shownChanges, 0):] {
				tb.Log(c.At.Format(time.StampMilli), c.Node, c.Workload, c.Alloc, c.State)
			}
		}
	})
	return h
}

func (h *History) add(c Change) {
	h.mu.Lock()
	defer h.mu.Unlock()
	c.At = time.Now()
	h.changes = append(h.changes, c)
	select {
	case h.added <- struct{}{}:
	default:
	}
}

// snapshot has the last change of each alloc and node.
type snapshot map[string]Change

func (s snapshot) count(match func(Change) bool) int {
	n := 0
	for _, c := range s {
		if c.Alloc != "" && match(c) {
			n++
		}
	}
	return n
}

func (s snapshot) healthy(workload string) int {
	return s.count(func(c Change) bool { return c.Workload == workload && c.State == Healthy })
}

// replay calls visit with each change of state and the snapshot before that change. It returns the final snapshot.
func (h *History) replay(visit func(c Change, before snapshot)) snapshot {
	h.mu.Lock()
	changes := slices.Clone(h.changes)
	h.mu.Unlock()
	slices.SortStableFunc(changes, func(a, b Change) int { return cmp.Compare(a.Index, b.Index) })
	s := snapshot{}
	for _, c := range changes {
		if key := cmp.Or(c.Alloc, c.Node); s[key].State != c.State && s[key].State != Exited {
			visit(c, s)
			s[key] = c
		}
	}
	return s
}

func (h *History) now() snapshot { return h.replay(func(Change, snapshot) {}) }

// Healthy is how many healthy copies a workload has now.
func (h *History) Healthy(workload string) int { return h.now().healthy(workload) }

// Knows reports whether the history has any alloc of a workload.
func (h *History) Knows(workload string) bool {
	return h.now().count(func(c Change) bool { return c.Workload == workload }) > 0
}

// AwaitHealthy waits until a workload has exactly n healthy copies.
func (h *History) AwaitHealthy(workload string, n int) {
	h.tb.Helper()
	Await(h.tb, fmt.Sprintf("%d healthy copies of %s", n, workload), func() bool { return h.Healthy(workload) == n })
}

// AwaitLive waits until a node has exactly n copies of a workload that have not exited.
func (h *History) AwaitLive(workload, node string, n int) {
	h.tb.Helper()
	Await(h.tb, fmt.Sprintf("%d copies of %s on %s", n, workload, node), func() bool {
		return h.now().count(func(c Change) bool { return c.Workload == workload && c.Node == node && c.State != Exited }) == n
	})
}

// Extremes returns the fewest healthy copies that a workload has had, and the most copies that were starting or healthy at once. Both are
// measured from the time when it first had count healthy copies. The test fails if that never happened.
func (h *History) Extremes(workload string, count int) (fewest, most int) {
	fewest, reached := count, false
	look := func(s snapshot) {
		if reached = reached || s.healthy(workload) >= count; reached {
			fewest = min(fewest, s.healthy(workload))
			most = max(most, s.count(func(c Change) bool { return c.Workload == workload && (c.State == Starting || c.State == Healthy) }))
		}
	}
	look(h.replay(func(_ Change, before snapshot) { look(before) }))
	if !reached {
		h.tb.Fatalf("%s never had %d healthy copies", workload, count)
	}
	return fewest, most
}

// Changes returns every change of state, in the cluster's order.
func (h *History) Changes() (changes []Change) {
	h.replay(func(c Change, _ snapshot) { changes = append(changes, c) })
	return changes
}

// Lifetime is the time from an alloc's first event to its exit. Until is zero if the alloc has not exited.
type Lifetime struct {
	Workload, Node string
	From, Until    time.Time
}

// Lifetimes returns the lifetime of every alloc, by its id.
func (h *History) Lifetimes() map[string]Lifetime {
	lifetimes := map[string]Lifetime{}
	h.replay(func(c Change, _ snapshot) {
		if c.Alloc == "" {
			return
		}
		lifetime := cmp.Or(lifetimes[c.Alloc], Lifetime{Workload: c.Workload, Node: c.Node, From: c.At})
		if c.State == Exited {
			lifetime.Until = c.At
		}
		lifetimes[c.Alloc] = lifetime
	})
	return lifetimes
}

// Stop describes the moment at which an alloc was told to stop.
type Stop struct {
	Workload, Node string
	At             time.Time
	Cordoned       bool
	// HealthyLeft counts the workload's other healthy copies.
	HealthyLeft int
	// OthersOnNode names the other workloads that were still on the node.
	OthersOnNode []string
	// SinceHealthy is the time since a copy of the workload last became healthy.
	SinceHealthy time.Duration
}

// Stops lists the stops of a workload, in order.
func (h *History) Stops(workload string) []Stop {
	var stops []Stop
	var healthyAt time.Time
	h.replay(func(c Change, before snapshot) {
		if c.Workload == workload && c.State == Healthy {
			healthyAt = c.At
		}
		if c.Workload != workload || c.State != Stopping {
			return
		}
		stop := Stop{Workload: workload, Node: c.Node, At: c.At, Cordoned: before[c.Node].State == Cordoned, HealthyLeft: before.healthy(workload)}
		if before[c.Alloc].State == Healthy {
			stop.HealthyLeft--
		}
		for _, other := range before {
			if other.Alloc != "" && other.Node == c.Node && other.Workload != workload && other.State != Exited {
				stop.OthersOnNode = append(stop.OthersOnNode, other.Workload)
			}
		}
		stop.OthersOnNode, stop.SinceHealthy = slices.Compact(sorted(stop.OthersOnNode)), c.At.Sub(healthyAt)
		stops = append(stops, stop)
	})
	return stops
}

func cordonState(cordoned bool) State {
	if cordoned {
		return Cordoned
	}
	return InService
}
