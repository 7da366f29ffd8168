package state

import (
	"maps"
	"slices"
	"time"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Subset returns a separate mirror with every node, these jobs, and all the jobs and allocs that draining these nodes depends on. It returns nil if
// that is more allocs than the limit. The two mirrors share their records.
func (m *Mirror) Subset(nodeIDs, jobIDs []string, limit int) *Mirror {
	x := NewMirror()
	x.Head, x.nodes, x.nodeIDs = m.Head, maps.Clone(m.nodes), slices.Clone(m.NodeIDs())
	for name, ids := range m.byName {
		x.byName[name] = slices.Clone(ids)
	}
	var add func(allocs []*ebbv1.Alloc)
	addJob := func(id string) {
		if x.jobs[id] == nil {
			if x.jobs[id] = m.Job(id); x.jobs[id].Class == ebbv1.Class_CLASS_SERVICE {
				add(m.OfJob(id))
			}
		}
	}
	add = func(allocs []*ebbv1.Alloc) {
		// Looking up a job's allocs may change the slice that holds a node's allocs.
		for _, a := range slices.Clone(allocs) {
			if x.allocs[a.Id] != nil || len(x.allocs) > limit {
				continue
			}
			x.index(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Alloc{Alloc: a}})
			addJob(a.JobId)
			for _, id := range a.BudgetIds {
				if budget := m.budgets[id]; budget != nil && x.budgets[id] == nil {
					x.budgets[id] = budget
					add(m.OfBudget(id))
				}
			}
		}
	}
	for _, id := range nodeIDs {
		add(m.OnNode(id))
	}
	for _, id := range jobIDs {
		if m.Job(id).Class == ebbv1.Class_CLASS_SERVICE {
			addJob(id)
		}
	}
	if len(x.allocs) > limit {
		return nil
	}
	return x
}

// MarkFresh makes a subset count as fresh at now, since no bridge writes heads to it.
func (m *Mirror) MarkFresh(now time.Time) { m.headAt = now }
