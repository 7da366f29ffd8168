package testenv

import (
	"time"
)

// Census follows a history as it is made, for a benchmark that has to answer each event at once.
// A history may have one.
type Census struct {
	history *History
	read    int
	// Allocs has the last change of each that has yet to exit, and Healthy the number of such copies of each workload.
	Allocs  map[string]Change
	Healthy map[string]int
}

// Census starts at the history's beginning.
func (h *History) Census() *Census {
	return &Census{history: h, Allocs: map[string]Change{}, Healthy: map[string]int{}}
}

// Next waits for a change of an alloc, counts it and returns it.
func (c *Census) Next() Change {
	c.history.tb.Helper()
	for {
		if change, ok := c.take(); ok {
			return change
		}
		select {
		case <-c.history.added:
		case <-time.After(Patience):
			c.history.tb.Fatal("gave up waiting for an event of the cluster")
		}
	}
}

// CatchUp counts all that has been heard.
func (c *Census) CatchUp() {
	for _, ok := c.take(); ok; {
		_, ok = c.take()
	}
}

func (c *Census) take() (Change, bool) {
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
