package coordinator

import (
	"fmt"
	"hash/fnv"
	"maps"
	"slices"
	"time"

	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	sweepInterval = time.Second
	// quietWait is how long a drain may stand still before drain.blocked says why,
	// unless it is plain sooner that waiting will not help.
	quietWait = 5 * time.Second
	// maxNewStalls keeps a sweep well within the lease.
	maxNewStalls = 1000
)

// Tally counts the open drains by phase, and those that stand still by each reason that they have.
type Tally struct {
	Phases  map[ebbv1.Phase]int
	Blocked map[ebbv1.BlockReason]int
}

// stall is why a drain stands still.
type stall struct {
	reasons  []ebbv1.BlockReason
	hopeless bool
}

// sweep does what no input calls for: it speaks up for drains that stand still, and forgets old records.
func (c *Coordinator) sweep() {
	if c.Now.Sub(c.sweptAt) < sweepInterval || c.out.unstored {
		return
	}
	c.sweptAt = c.Now
	maps.DeleteFunc(c.stalled, func(nodeID string, _ stall) bool { return !state.Started(c.State.Drain(nodeID)) })
	for _, nodeID := range c.rota.Next(c.State) {
		// The health of a job also changes with nodes that this drain hears nothing of.
		c.dirtyNodes.Add(nodeID)
		c.announceBlockers(c.State.Drain(nodeID))
	}
	c.announceNewStalls()
	c.dirtySurges.Add(c.State.Surges.JobIDs()...)
	if c.Mirror.Fresh(c.Now) {
		c.awaitReturns()
	}
	for _, scheduleID := range slices.Sorted(maps.Keys(c.queues)) {
		// Limits change with the size of the cluster, and windows with the wall clock.
		c.dirtyQueues.Add(scheduleID)
		if d := c.next(scheduleID); d != nil && c.blockers(d)[0].Reason != ebbv1.BlockReason_BLOCK_REASON_QUEUED {
			c.announceBlockers(d)
		}
	}
	c.tally()
	c.retireRequests()
	if c.Now.Sub(c.expiredAt) >= expireInterval {
		c.expiredAt = c.Now
		c.expire()
	}
}

func (c *Coordinator) tally() {
	c.Tally = Tally{Phases: c.State.OpenPhases(), Blocked: map[ebbv1.BlockReason]int{}}
	for _, stall := range c.stalled {
		for _, reason := range stall.reasons {
			c.Tally.Blocked[reason]++
		}
	}
}

// announceNewStalls does not wait for their turn.
func (c *Coordinator) announceNewStalls() {
	room := maxNewStalls
	for _, nodeID := range c.State.StartedNodes() {
		if _, known := c.stalled[nodeID]; !known && room > 0 && c.standsStill(c.State.Drain(nodeID)) {
			c.announceBlockers(c.State.Drain(nodeID))
			room--
		}
	}
}

func (c *Coordinator) standsStill(d *ebbv1.Drain) bool {
	return min(c.Now.Sub(d.AdvancedAt.AsTime()), c.Now.Sub(c.began)) >= quietWait
}

func (c *Coordinator) announceBlockers(d *ebbv1.Drain) {
	blockers := c.blockers(d)
	digest, hopeless, reasons := fnv.New64a(), false, map[ebbv1.BlockReason]bool{}
	for _, b := range blockers {
		_, _ = fmt.Fprintln(digest, b.Reason.Number(), b.Job, b.WaitingHelps)
		hopeless, reasons[b.Reason] = hopeless || !b.WaitingHelps, true
	}
	if !c.standsStill(d) && !hopeless {
		delete(c.stalled, d.Node.Id)
		return
	}
	c.stalled[d.Node.Id] = stall{slices.Collect(maps.Keys(reasons)), hopeless}
	if digest.Sum64() == d.BlockedDigest {
		return
	}
	d.BlockedDigest = digest.Sum64()
	c.saveDrain(d)
	c.out.emit(wire.DrainBlocked, &ebbv1.DrainBlocked{DrainId: d.Id, Node: d.Node, At: c.stamp(), Blockers: blockers})
	c.out.checkpoint()
}
