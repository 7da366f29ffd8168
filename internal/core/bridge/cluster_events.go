package bridge

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/explain"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// maxWaitingEvents bounds the events in memory. When there are more, the oldest are left out.
	maxWaitingEvents = 10_000
	// blockedTime is how long a drain has to be blocked before an event says so, unless waiting will not help.
	blockedTime = time.Minute
	// eventLife is half of the hour for which Kubernetes keeps an event. An older event is not written, and a block that lasts gets a new one.
	eventLife = 30 * time.Minute
)

// clusterEvents writes events on nodes and allocs. Nothing waits for them: it makes one call at a time, only while the rate limit has plenty
// to spare, and reports no results. The events that wait are lost when the leader changes.
type clusterEvents struct {
	*mirrorWriter
	// spare is the value from the last Idle.
	spare   bool
	waiting []driver.Event
	call    attempt
	// blocks has, by node id, the last block that was looked at.
	blocks    map[string]block
	scannedAt time.Time
}

// block identifies what a drain waits for, and roughly for how long it has.
type block struct {
	drainID string
	digest  uint64
	lasting bool
	period  int
}

func (c *clusterEvents) add(e driver.Event) {
	if c.identity.Has(ebbv1.Feature_FEATURE_NOTICES) {
		c.waiting = append(c.waiting[max(len(c.waiting)+1-maxWaitingEvents, 0):], e)
	}
}

// stopped adds the event of an alloc whose stop the cluster has accepted.
func (c *clusterEvents) stopped(d *ebbv1.Drain, stop driver.Stop) {
	e := driver.Event{Key: d.Id, Reason: driver.DrainEvicted, Node: d.Node, Alloc: &ebbv1.AllocRef{Id: stop.Alloc.Id, Name: stop.Alloc.Name}, At: c.Now}
	if e.Message = "Evicted"; stop.Forced {
		e.Reason, e.Message = driver.DrainForced, "Stopped by force, whatever its disruption budget,"
	}
	e.Message += " to drain node " + d.Node.Name
	if len(d.Requests) > 0 {
		r := d.Requests[0]
		e.Message += strings.TrimSuffix(" for request "+r.Id+explain.By(r.RequestedBy, r.Caller)+": "+r.Message, ": ")
	}
	c.add(e)
}

// track adds the event of a node that has not returned, if its drain has that.
func (c *clusterEvents) track(nodeID string) {
	if o := c.State.Drain(nodeID).GetOverdue(); o != nil {
		c.add(driver.Event{Key: o.At.AsTime().String(), Reason: driver.NodeOverdue, Node: o.Node, At: o.At.AsTime(), Message: "Request " + o.RequestId + ": " + o.Message})
	}
}

func (c *clusterEvents) tick() {
	if c.Now.Sub(c.scannedAt) < time.Second || !c.identity.Has(ebbv1.Feature_FEATURE_NOTICES) {
		return
	}
	c.scannedAt = c.Now
	blocks := map[string]block{}
	for _, nodeID := range c.State.StartedNodes() {
		d := c.State.Drain(nodeID)
		idle := c.Now.Sub(d.AdvancedAt.AsTime())
		if blocks[nodeID] = (block{d.Id, d.BlockedDigest, idle >= blockedTime, int(idle / eventLife)}); blocks[nodeID] != c.blocks[nodeID] {
			c.blocked(d, blocks[nodeID])
		}
	}
	c.blocks = blocks
}

// blocked adds the events of a drain that is blocked: one for its node, and one for each alloc of a job that a blocker names.
func (c *clusterEvents) blocked(d *ebbv1.Drain, b block) {
	blockers := slices.DeleteFunc(slices.Clone(d.ShownBlockers), func(blocker *ebbv1.Blocker) bool { return blocker.WaitingHelps && !b.lasting })
	e := driver.Event{Key: fmt.Sprint(b.drainID, " ", b.digest, b.period), Reason: driver.DrainBlocked, Node: d.Node, At: c.Now}
	var messages []string
	for _, blocker := range blockers {
		messages = append(messages, blocker.Message)
		for _, departure := range d.Departures {
			if blocker.Job != "" && departure.Alloc.Job == blocker.Job && !departure.Left {
				e.Alloc, e.Message = departure.Alloc, "The drain of node "+d.Node.Name+" waits for this pod: "+blocker.Message
				c.add(e)
			}
		}
	}
	if len(messages) > 0 {
		e.Alloc, e.Message = nil, "The drain is blocked: "+strings.Join(messages, "; ")
		c.add(e)
	}
}

func (c *clusterEvents) next() *Call {
	if !c.spare || !c.call.ready(c.Now) {
		return nil
	}
	for len(c.waiting) > 0 {
		e := c.waiting[0]
		if c.waiting = c.waiting[1:]; c.Now.Sub(e.At) < eventLife {
			return c.write(e)
		}
	}
	return nil
}

func (c *clusterEvents) write(e driver.Event) *Call {
	c.call.running = true
	return &Call{
		What: "event", NodeID: e.Node.Id, AllocID: e.Alloc.GetId(),
		do: func(ctx context.Context, drv driver.Driver) error {
			if writer, ok := drv.(driver.EventWriter); ok {
				return writer.WriteEvent(ctx, e)
			}
			return nil
		},
		done: func(err error) {
			if c.call.running = false; err != nil && !errors.Is(err, driver.ErrRefused) {
				c.call.notBefore = c.Now.Add(conditionRetryDelay)
				c.add(e)
			}
		},
	}
}
