package checker

import (
	"slices"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
)

// Idle reports whether a node is up and cordoned, and runs nothing but system jobs.
func (c *Checker) Idle(nodeName string) bool {
	m := c.present()
	return m.nodes[nodeName].up && m.nodes[nodeName].cordoned &&
		m.count(func(a sim.Change) bool { return a.Node == nodeName && m.jobs[a.Job].Class != system }) == 0
}

// NodeDeleted notes that a node is about to be deleted from the cluster.
func (c *Checker) NodeDeleted(name string) {
	if d := c.open(name); d != nil {
		d.seenEmpty = c.seenEmpty(d)
	}
	c.editNode(name, func(n *node) { n.up, n.deletedAt = false, c.now() })
}

// Mirrored notes that a bridge has stored all that it was told up to some time.
func (c *Checker) Mirrored(at time.Time) { c.mirroredAt = later(c.mirroredAt, at) }

// MirrorDeleted notes that ebb has lost what it had seen of the cluster.
func (c *Checker) MirrorDeleted() {
	c.mirroredAt = time.Time{}
	for _, d := range c.ordered {
		d.seenEmpty = false
	}
}

// seenEmpty reports whether ebb is certain to have seen d's node emptied: one watch has run since before d
// started, the bridge has acted for d, and it has stored its news of a time since which the node has had no alloc.
func (c *Checker) seenEmpty(d *drain) bool {
	disturbed := func(m moment) bool { return !m.nodes[d.node].up }
	occupied := func(m moment) bool { return m.count(func(a sim.Change) bool { return a.Node == d.node }) > 0 }
	// The mirror keeps an alloc that vanished, which nobody saw exit.
	vanished := func(m moment) bool {
		return m.count(func(a sim.Change) bool { return a.Node == d.node && (disturbed(m) || !m.jobs[a.Job].purgedAt.IsZero()) }) > 0
	}
	return len(d.stops) > 0 && c.relistedAt.Before(d.startedAt) && !c.touched[d.node] &&
		!c.sometime(c.mirroredAt, c.now(), occupied) && !c.sometime(d.startedAt, c.now(), disturbed) && !slices.ContainsFunc(c.moments, vanished)
}

// judgeDeletedEmpty holds the completion of a deleted node to its having been emptied first. An alloc that
// landed just before the deletion is excused, since the news of nodes can overtake that of allocs.
func (c *Checker) judgeDeletedEmpty(d *drain, deletedAt time.Time) {
	c.Tally["completion of a deleted node"]++
	emptied := func(m moment) bool {
		n := m.nodes[d.node]
		return n.up && m.count(func(a sim.Change) bool {
			stays := d.ignoreSystem && m.jobs[a.Job].Class == system
			unseen := slices.ContainsFunc(c.landings, func(l sim.Change) bool { return l.Alloc == a.Alloc && deletedAt.Sub(l.At) < overtaking })
			return a.Node == d.node && !stays && !unseen && !c.untraceable(d, a, deletedAt)
		}) == 0
	}
	if !c.sometime(d.startedAt.Add(-wordAge), deletedAt, emptied) {
		c.Fail(3, "%s is complete, and was deleted before it was empty", d.node)
	}
}
