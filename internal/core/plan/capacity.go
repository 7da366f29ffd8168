package plan

import (
	"cmp"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// hosts chooses the nodes for replacements, as a scheduler would that knows only CPU and memory.
type hosts struct {
	mirror *state.Mirror
	// candidates has the plan's nodes, and as many of the others as the plan has counted the allocs of.
	candidates []string
	used       map[string]*load
	// next is where in candidates the last search ended.
	next int
	// uncounted is a node in service whose allocs were not counted, or "". Such a cluster is so large that capacity is assumed.
	uncounted string
}

type load struct{ cpu, memory, allocs int64 }

// MaxSpare is how many nodes outside a plan are considered for its replacements.
const MaxSpare = 500

// newHosts counts what the nodes of the whole mirror run. The plan's own mirror has only the allocs that its drains depend on.
func newHosts(whole, planned *state.Mirror, nodeIDs []string) *hosts {
	h := &hosts{mirror: planned, used: map[string]*load{}}
	count := func(nodeID string) {
		h.candidates, h.used[nodeID] = append(h.candidates, nodeID), &load{}
		for _, a := range whole.OnNode(nodeID) {
			h.used[nodeID].add(resourcesOf(whole, a), 1)
		}
	}
	for _, id := range nodeIDs {
		if h.used[id] == nil {
			count(id)
		}
	}
	spare := 0
	for node := range whole.Nodes() {
		if h.used[node.Id] != nil || !state.InService(node) {
			continue
		}
		if spare++; spare > MaxSpare {
			h.uncounted = node.Id
			break
		}
		count(node.Id)
	}
	return h
}

func resourcesOf(mirror *state.Mirror, a *ebbv1.Alloc) *ebbv1.Resources {
	return cmp.Or(a.Resources, mirror.Job(a.JobId).Resources)
}

func (l *load) add(r *ebbv1.Resources, n int64) {
	if l != nil {
		l.cpu, l.memory, l.allocs = l.cpu+n*int64(r.GetCpu()), l.memory+n*int64(r.GetMemoryMib()), l.allocs+n
	}
}

// note counts an alloc that is placed (n = 1) or has exited (n = -1).
func (h *hosts) note(a *ebbv1.Alloc, n int64) { h.used[a.NodeId].add(resourcesOf(h.mirror, a), n) }

// compared is how many nodes with capacity are compared for one copy. A real scheduler also looks at only some.
const compared = 16

// pick returns the node for a copy like a, or "" if none has capacity. It prefers a node that has no steering mark, and then the emptiest.
func (h *hosts) pick(a *ebbv1.Alloc) string {
	var best *ebbv1.Node
	needs, unmarked := resourcesOf(h.mirror, a), 0
	for i := 0; i < len(h.candidates) && unmarked < compared; i++ {
		h.next = (h.next + 1) % len(h.candidates)
		node := h.mirror.Node(h.candidates[h.next])
		// A control plane node that has a taint takes no ordinary work.
		if !state.InService(node) || node.ControlPlane && len(node.Obstacles) > 0 || !h.used[node.Id].fits(needs, node.Resources) {
			continue
		}
		if node.SteeringMark == "" {
			unmarked++
		}
		if best == nil || cmp.Or(cmp.Compare(len(node.SteeringMark), len(best.SteeringMark)), cmp.Compare(h.used[node.Id].allocs, h.used[best.Id].allocs)) < 0 {
			best = node
		}
	}
	if unmarked == 0 {
		return cmp.Or(h.uncounted, best.GetId())
	}
	return best.Id
}

func (l *load) fits(needs, offered *ebbv1.Resources) bool {
	return offered == nil || l.cpu+int64(needs.GetCpu()) <= int64(offered.Cpu) && l.memory+int64(needs.GetMemoryMib()) <= int64(offered.MemoryMib)
}
