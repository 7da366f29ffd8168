package sim

import (
	"math"
	"slices"

	"github.com/ebb/ebb/internal/driver"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// placer finds nodes with capacity for new copies. It tries the nodes in turn.
type placer struct {
	inv  *inventory
	next int // the node that is tried first
	// slots, unless 0, is how many service allocs a node takes.
	slots int
}

// pickPinned chooses the node and the number of a pinned job's next copy, in place of old if there is one.
// The node is nil if no missing copy can run now.
func (p *placer) pickPinned(j *job, old *alloc) (*node, int) {
	takes := func(n *node) bool { return !n.down && (!n.cordoned || j.IgnoresCordon) }
	if old != nil {
		if !takes(old.node) {
			return nil, 0
		}
		return old.node, old.number
	}
	for number := range j.Count + j.raised {
		switch pinned := j.pinnedNodes[number]; {
		case j.hasCopy(number):
		case pinned == nil:
			return p.pick(j), number
		case takes(pinned):
			return pinned, number
		}
	}
	return nil, 0
}

// free returns how many more copies of a job fit on a node.
func (p *placer) free(n *node, j *job) int {
	free := math.MaxInt32
	if n.cordoned || n.down {
		return 0
	}
	if p.slots > 0 {
		free = p.slots
		for _, a := range n.allocs {
			if a.job.Class == ebbv1.Class_CLASS_SERVICE {
				free--
			}
		}
	}
	if j.OnePerNode && slices.ContainsFunc(n.allocs, func(a *alloc) bool { return a.job == j }) {
		return 0
	} else if j.OnePerNode {
		free = min(free, 1)
	}
	return max(free, 0)
}

// freeSlots returns how many more copies of a job fit in the cluster. It stops counting at enough.
func (p *placer) freeSlots(j *job, enough int) (freeSlots int) {
	for i := 0; i < len(p.inv.nodes) && freeSlots < enough; i++ {
		freeSlots += p.free(p.inv.nodes[(p.next+i)%len(p.inv.nodes)], j)
	}
	return min(freeSlots, enough)
}

// pick returns the next node, in round-robin order, that has capacity for a copy of the job, or nil. A node with a steering mark comes last.
func (p *placer) pick(j *job) (marked *node) {
	for range p.inv.nodes {
		n := p.inv.nodes[p.next%len(p.inv.nodes)]
		p.next++
		if p.free(n, j) > 0 && n.steeringMark == "" {
			return n
		} else if p.free(n, j) > 0 && (marked == nil || len(n.allocs) < len(marked.allocs)) {
			marked = n
		}
	}
	return marked
}

// fit returns how many of the allocs there is capacity to replace. If there is capacity for none, its error says why.
func (p *placer) fit(j *job, allocs int, surge bool) (int, error) {
	each := 1
	if surge && !j.Releases {
		each = 2
	}
	if j.IgnoresCordon && !surge {
		return allocs, nil
	}
	if j.PinnedBy != "" {
		return 0, driver.NoCapacity("it is pinned to its node")
	}
	if n := (p.freeSlots(j, allocs*each+j.unplaced) - j.unplaced) / each; n > 0 {
		return n, nil
	}
	if victim := p.victimOf(j); victim != nil && !surge {
		return 0, driver.Displaces("it would displace " + victim.job.Name)
	}
	return 0, driver.NoCapacity("no node in service has a place for it")
}

// victimOf returns the copy that a replacement of j would preempt if no node had capacity, or nil.
func (p *placer) victimOf(j *job) *alloc {
	if !j.Preempts || j.OnePerNode {
		return nil
	}
	for _, n := range p.inv.nodes {
		i := slices.IndexFunc(n.allocs, func(a *alloc) bool { return a.job.Class == ebbv1.Class_CLASS_SERVICE && !a.job.Preempts && a.counts() })
		if i >= 0 && !n.cordoned && !n.down {
			return n.allocs[i]
		}
	}
	return nil
}
