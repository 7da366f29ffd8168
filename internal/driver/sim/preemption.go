package sim

import (
	"slices"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// victimOf is the copy whose place a replacement of j would take if no node had a free one, or nil.
func (c *Cluster) victimOf(j *job) *alloc {
	if !j.Preempts || j.OnePerNode {
		return nil
	}
	for _, n := range c.nodes {
		i := slices.IndexFunc(n.allocs, func(a *alloc) bool { return a.job.Class == ebbv1.Class_CLASS_SERVICE && !a.job.Preempts && a.counts() })
		if i >= 0 && !n.cordoned && !n.down {
			return n.allocs[i]
		}
	}
	return nil
}

// preemptFor stops a copy to make room for one of j's, and returns its node, or nil. The copy's replacement waits for a free place.
func (c *Cluster) preemptFor(j *job) *node {
	victim := c.victimOf(j)
	if victim == nil {
		return nil
	}
	victim.preempted = true
	victim.job.unplaced++
	c.stop(victim, false, false)
	return victim.node
}
