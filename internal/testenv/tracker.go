package testenv

import (
	"time"
)

// AllocTracker reads a history one change at a time, for a benchmark that has to react to each event at once. A history can have only one
// tracker.
type AllocTracker struct {
	history *History
	read    int
	// Allocs has the last change of each alloc that has not exited. Healthy counts the healthy allocs of each workload.
	Allocs  map[string]Change
	Healthy map[string]int
}

// Tracker returns a tracker that starts at the beginning of the history.
func (h *History) Tracker() *AllocTracker {
	return &AllocTracker{history: h, Allocs: map[string]Change{}, Healthy: map[string]int{}}
}

// Next waits for a change of an alloc, counts it and returns it.
func (c *AllocTracker) Next() Change {
	c.history.tb.Helper()
	for {
		if change, ok := c.take(); ok {
			return change
		}
		select {
		case <-c.history.added:
		case <-time.After(Timeout):
			c.history.tb.Fatal("gave up waiting for an event of the cluster")
		}
	}
}

// CatchUp counts every change that has been recorded so far.
func (c *AllocTracker) CatchUp() {
	for _, ok := c.take(); ok; {
		_, ok = c.take()
	}
}

func (c *AllocTracker) take() (Change, bool) {
	c.history.mu.Lock()
	defer c.history.mu.Unlock()
	for c.read < len(c.history.changes) {
		change := c.history.changes[c.read]
		if c.read++; change.Alloc == "" {
			continue
		}
		if c.Allocs[change.Alloc].State == Healthy {
			c.Healthy[change.Workload]--
		}
		if c.Allocs[change.Alloc] = change; change.State == Healthy {
			c.Healthy[change.Workload]++
		} else if change.State == Exited {
			delete(c.Allocs, change.Alloc)
		}
		return change, true
	}
	return Change{}, false
}
