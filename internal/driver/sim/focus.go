package sim

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// A fleet has no storage but the mirror. With a focus, the mirror has only the jobs that a focus has ever included, and
// the fleet generates the others again at each start. Only a drain changes a job, so those are as they were.

// generatedPrefix begins the version of each node in such a mirror. The number of allocs that were generated for a node follows.
const generatedPrefix = "generated:"

// generatedPerNode returns that number, or false if the mirror has the whole fleet.
func generatedPerNode(stored *state.Mirror) (int, bool) {
	for node := range stored.Nodes() {
		number, found := strings.CutPrefix(node.Version, generatedPrefix)
		n, err := strconv.Atoi(number)
		return n, found && err == nil
	}
	return 0, false
}

// SetFocus implements driver.Focuser.
func (f *Fleet) SetFocus(focus *driver.Focus) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.focus = focus
}

// Watch implements driver.Driver. A focus limits only the first report, since all later changes come from calls about what that has.
func (f *Fleet) Watch(ctx context.Context, report func(driver.Report)) error {
	full, err := f.snapshot(func(r *driver.Report) {
		if f.kept != nil {
			r.Covered = f.focus.Cover(r.Nodes)
		}
		if r.Covered == nil {
			f.listWork(r)
		} else {
			f.listFocus(r)
		}
	})
	if err != nil {
		return err
	}
	// Nomad lists nodes in this order too. A mirror then appends each to its index.
	slices.SortFunc(full.Nodes, func(a, b *ebbv1.Node) int { return strings.Compare(a.Id, b.Id) })
	return f.follow(ctx, full, report)
}

func (f *Fleet) listFocus(r *driver.Report) {
	version := generatedPrefix + strconv.Itoa(f.allocsPerNode)
	// A cordoned node's system alloc is not generated again.
	stores := func(n *node) bool { return n.cordoned || r.Covered[n.id] }
	for i, n := range f.inv.nodes {
		if n.origin, r.Nodes[i].Version = version, version; stores(n) {
			for _, a := range n.allocs {
				f.kept[a.job] = true
			}
		}
	}
	for _, j := range f.inv.jobs {
		if !f.kept[j] {
			continue
		}
		r.Jobs = append(r.Jobs, j.record())
		for _, a := range j.allocs {
			if j.Class == ebbv1.Class_CLASS_SERVICE || stores(a.node) {
				r.Allocs = append(r.Allocs, a.record())
			}
		}
	}
}
