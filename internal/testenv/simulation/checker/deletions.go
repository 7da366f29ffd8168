package checker

import (
	"slices"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
)

// NodeDeleted records that a node is about to be deleted from the cluster.
func (c *Checker) NodeDeleted(name string) {
	if d := c.open(name); d != nil {
		d.seenEmpty = c.seenEmpty(d)
	}
	c.editNode(name, func(n *node) { n.up, n.deletedAt = false, c.now() })
}

// MirrorDeleted records that the mirror stream was deleted, so that ebb has lost what it had seen.
func (c *Checker) MirrorDeleted() {
	c.mirroredAt = time.Time{}
	for _, d := range c.ordered {
		d.seenEmpty = false
	}
}

// seenEmpty reports whether ebb is certain to have seen d's node become empty: one watch has run since before d started, the bridge
// has stopped something for d, and the mirror has caught up with the last alloc's exit.
func (c *Checker) seenEmpty(d *drain) bool {
	down := func(m moment) bool { return !m.nodes[d.node].up }
	occupied := func(m moment) bool { return m.count(func(a sim.Change) bool { return a.Node == d.node }) > 0 }
	// The mirror keeps an alloc whose record vanished, because ebb never saw it exit.
	vanished := func(m moment) bool {
		return m.count(func(a sim.Change) bool { return a.Node == d.node && (down(m) || !m.jobs[a.Job].purgedAt.IsZero()) }) > 0
	}
	return len(d.stops) > 0 && c.relistedAt.Before(d.startedAt) && !c.changedByHand[d.node] &&
		!c.since(c.mirroredAt, occupied) && !c.since(d.startedAt, down) && !slices.ContainsFunc(c.moments, vanished)
}

// judgeDeletedEmpty checks that a node whose drain completed was empty before it was deleted. An alloc that was placed just before the
// deletion is excused, because node updates can arrive ahead of alloc updates.
func (c *eventJudge) judgeDeletedEmpty(d *drain, deletedAt time.Time) {
	c.Tally["completion of a deleted node"]++
	emptied := func(m moment) bool {
		n := m.nodes[d.node]
		return n.up && m.count(func(a sim.Change) bool {
			stays := d.ignoredSystem && m.jobs[a.Job].Class == system
			unseen := slices.ContainsFunc(c.history.placements, func(l sim.Change) bool { return l.Alloc == a.Alloc && deletedAt.Sub(l.At) < maxNodeLead })
			return a.Node == d.node && !stays && !unseen && !c.calls.untraceable(d, a, deletedAt)
		}) == 0
	}
	if !c.history.sometime(d.startedAt.Add(-eventAge), deletedAt, emptied) {
		c.Fail(3, "%s is complete, and was deleted before it was empty", d.node)
	}
}
