package driver

import (
	"slices"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Focus limits a watch to the work on a few nodes. Such a watch still reports every node. Of the rest, it reports at least:
//
//   - every alloc on a covered node, including those that arrive later
//   - the jobs in JobIDs, and ebb's own jobs
//   - the job and the budgets of each alloc that it reports
//   - every copy of those jobs that are services, and every alloc under those budgets
//
// So a covered node and the budgets of its allocs look the same as in a watch of everything. Other nodes may look emptier than they are.
type Focus struct {
	// Names has nodes as a person gave them. NodeIDs and JobIDs have what the stored state is about.
	Names, NodeIDs, JobIDs []string
	// MinOthers is the fewest other nodes that have to be in service. With fewer, the watch reports everything.
	MinOthers int
}

// Focuser is a driver whose watch can leave out the work that does not concern a focus.
type Focuser interface {
	// SetFocus sets the focus of the next watch. With nil, that watch reports everything.
	SetFocus(*Focus)
}

// Cover returns the ids of the nodes to cover, given all of the cluster's nodes. It returns nil if the watch has to report everything.
func (f *Focus) Cover(nodes []*ebbv1.Node) map[string]bool {
	if f == nil {
		return nil
	}
	covered, others := map[string]bool{}, 0
	state.AddAll(covered, f.NodeIDs)
	for _, node := range nodes {
		if slices.ContainsFunc(f.Names, func(name string) bool { return state.MayName(name, node) }) {
			covered[node.Id] = true
		} else if !covered[node.Id] && state.InService(node) {
			others++
		}
	}
	if others < f.MinOthers {
		return nil
	}
	return covered
}
