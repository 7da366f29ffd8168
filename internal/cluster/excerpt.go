package cluster

import (
	"maps"
	"slices"
	"time"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Excerpt is a view of its own with every node, and these jobs, and all the work that draining these nodes depends on.
// It is nil if that is more allocs than the limit. The records are shared.
func (v *View) Excerpt(nodeIDs, jobIDs []string, limit int) *View {
	x := NewView()
	x.Head, x.nodes, x.nodeIDs = v.Head, maps.Clone(v.nodes), slices.Clone(v.nodeIDs)
	for name, ids := range v.byName {
		x.byName[name] = slices.Clone(ids)
	}
	var add func(allocs []*ebbv1.Alloc)
	addJob := func(id string) {
		if x.jobs[id] == nil {
			if x.jobs[id] = v.Job(id); x.jobs[id].Class == ebbv1.Class_CLASS_SERVICE {
				add(v.OfJob(id))
			}
		}
	}
	add = func(allocs []*ebbv1.Alloc) {
		// Asking for a job's allocs may change the slice of a node's.
		for _, a := range slices.Clone(allocs) {
			if x.allocs[a.Id] != nil || len(x.allocs) > limit {
				continue
			}
			x.list(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Alloc{Alloc: a}})
			addJob(a.JobId)
			for _, id := range a.BudgetIds {
				if budget := v.budgets[id]; budget != nil && x.budgets[id] == nil {
					x.budgets[id] = budget
					add(v.OfBudget(id))
				}
			}
		}
	}
	for _, id := range nodeIDs {
		add(v.OnNode(id))
	}
	for _, id := range jobIDs {
		if v.Job(id).Class == ebbv1.Class_CLASS_SERVICE {
			addJob(id)
		}
	}
	if len(x.allocs) > limit {
		return nil
	}
	return x
}

// Vouch makes an excerpt fresh at now, as no bridge will.
func (v *View) Vouch(now time.Time) { v.heardAt = now }
