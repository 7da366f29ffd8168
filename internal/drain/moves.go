package drain

import (
	"cmp"
	"slices"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Judge rules on stops one after another, and counts those that it grants against the
// later ones. The jobwatcher proposes, the coordinator commits and the bridge calls the
// cluster by its word alone. It is good for as long as its world does not change.
type Judge struct {
	world    World
	inFlight func(allocID string) bool
	gates    map[string]Gate
	budgets  map[string]*Budget
}

// Judge returns a judge for which the allocs that inFlight picks are as good as stopped.
func (w World) Judge(inFlight func(allocID string) bool) *Judge {
	return &Judge{world: w, inFlight: inFlight, gates: map[string]Gate{}, budgets: map[string]*Budget{}}
}

// Verdict is what a's node says of it.
func (j *Judge) Verdict(a *ebbv1.Alloc) Verdict {
	if !Cordoned(j.world.Log.Drain(a.NodeId)) {
		return Stay
	}
	gate, known := j.gates[a.NodeId]
	if !known {
		gate = j.world.Gate(a.NodeId)
		j.gates[a.NodeId] = gate
	}
	return gate.Verdict(j.world.View.Job(a.JobId))
}

func (j *Judge) budget(jobID string) *Budget {
	if j.budgets[jobID] == nil {
		j.budgets[jobID] = new(j.world.Budget(jobID, j.inFlight))
	}
	return j.budgets[jobID]
}

// Grant reports whether a may be stopped now, and if so counts it as stopped.
func (j *Judge) Grant(a *ebbv1.Alloc) bool {
	if Going(a) || j.inFlight(a.Id) {
		return false
	}
	verdict := j.Verdict(a)
	if verdict == Stay {
		return false
	}
	if j.world.View.Job(a.JobId).Class != ebbv1.Class_CLASS_SERVICE {
		return true
	}
	budget, standing := j.budget(a.JobId), j.world.Standing(a)
	if verdict == StopWithinBudget && !budget.Allows(standing) {
		return false
	}
	budget.Spend(standing)
	return true
}

// Choose grants what it can of candidates. Forced stops are counted first, since they
// happen regardless. Then bad copies go, and among equals those of the oldest drain,
// so that nodes finish one after another rather than all at the end.
func (j *Judge) Choose(candidates []*ebbv1.Alloc) []*ebbv1.Alloc {
	w := j.world
	var chosen []*ebbv1.Alloc
	for _, a := range candidates {
		if j.Verdict(a) != Stay {
			chosen = append(chosen, a)
		}
	}
	slices.SortStableFunc(chosen, func(a, b *ebbv1.Alloc) int {
		return cmp.Or(
			cmp.Compare(j.Verdict(b), j.Verdict(a)),
			cmp.Compare(w.Standing(a), w.Standing(b)),
			w.Log.Drain(a.NodeId).StartedAt.AsTime().Compare(w.Log.Drain(b.NodeId).StartedAt.AsTime()),
			cmp.Compare(a.NodeId, b.NodeId),
		)
	})
	return slices.DeleteFunc(chosen, func(a *ebbv1.Alloc) bool { return !j.Grant(a) })
}
