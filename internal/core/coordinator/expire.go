package coordinator

import (
	"slices"
	"time"

	"github.com/ebb/ebb/internal/limits"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	expireInterval = time.Minute
	// maxDeleted is how many drains of deleted nodes are kept. An autoscaler never uses a node twice.
	maxDeleted = 10_000
)

func (c *Coordinator) forgetDrain(d *ebbv1.Drain) {
	c.Write(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Drain{Drain: &ebbv1.Drain{Node: d.Node}}, Removed: true})
	c.Checkpoint()
}

func (c *Coordinator) expire() {
	cutoff := c.Now.Add(-limits.Retention)
	c.Rolls.Expire(cutoff)
	var deleted []*ebbv1.Drain
	for _, d := range c.State.Drains() {
		switch {
		case state.Open(d) || c.State.Hold(d.Node.Id) != nil:
		case d.Ending.EndedAt.AsTime().Before(cutoff):
			c.forgetDrain(d)
		case c.Mirror.Node(d.Node.Id) == nil && c.Mirror.Fresh(c.Now):
			deleted = append(deleted, d)
		}
	}
	slices.SortStableFunc(deleted, func(a, b *ebbv1.Drain) int { return a.Ending.EndedAt.AsTime().Compare(b.Ending.EndedAt.AsTime()) })
	for _, d := range deleted[:max(len(deleted)-maxDeleted, 0)] {
		c.forgetDrain(d)
	}
	for _, r := range c.State.Rejections.All() {
		if r.Rejected.At.AsTime().Before(cutoff) {
			c.Write(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Rejection{Rejection: &ebbv1.Rejection{Number: r.Number}}, Removed: true})
			c.Checkpoint()
		}
	}
}
