package drain

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/ebb/ebb/internal/cluster"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Judge rules on stops one after another, and counts those that it grants against the
// later ones. The jobwatcher proposes, the coordinator commits and the bridge calls the
// cluster by its word alone. It is good for as long as its world does not change.
type Judge struct {
	world    World
	inFlight func(allocID string) bool
	gates    map[string]Gate
	exempt   map[string]func(*ebbv1.Alloc) bool
	// The budgets of jobs, and the cluster's own.
	budgets, shared map[string]*Budget
}

// Judge returns a judge for which the allocs that inFlight picks are as good as stopped.
func (w World) Judge(inFlight func(allocID string) bool) *Judge {
	return &Judge{
		world: w, inFlight: inFlight, gates: map[string]Gate{}, exempt: map[string]func(*ebbv1.Alloc) bool{},
		budgets: map[string]*Budget{}, shared: map[string]*Budget{},
	}
}

// Verdict is what a's node says of it.
func (j *Judge) Verdict(a *ebbv1.Alloc) Verdict {
	d := j.world.Log.Drain(a.NodeId)
	if !Cordoned(d) {
		return Stay
	}
	if j.exempt[a.NodeId] == nil {
		j.gates[a.NodeId], j.exempt[a.NodeId] = j.world.Gate(a.NodeId), j.world.Exempt(d)
	}
	if j.exempt[a.NodeId](a) || len(Guards(d, a)) > 0 {
		return Stay
	}
	return j.gates[a.NodeId].Verdict(j.world.View.Job(a.JobId), Forced(d, a.Id))
}

// budgetsOf is every budget that counts a, with the one that rules on it first.
func (j *Judge) budgetsOf(a *ebbv1.Alloc) []*Budget {
	var budgets []*Budget
	for _, id := range a.BudgetIds {
		if j.shared[id] == nil {
			j.shared[id] = new(j.world.SharedBudget(id, j.inFlight))
		}
		budgets = append(budgets, j.shared[id])
	}
	if j.world.View.Job(a.JobId).Class == ebbv1.Class_CLASS_SERVICE {
		if j.budgets[a.JobId] == nil {
			j.budgets[a.JobId] = new(j.world.Budget(a.JobId, j.inFlight))
		}
		budgets = append(budgets, j.budgets[a.JobId])
	}
	return budgets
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
	budgets := j.budgetsOf(a)
	if verdict == StopWithinBudget && !j.world.allow(budgets, a) {
		return false
	}
	for _, budget := range budgets {
		j.world.spend(budget, a)
	}
	return true
}

func (w World) allow(budgets []*Budget, a *ebbv1.Alloc) bool {
	switch standing := w.Standing(a); {
	case a.Obstacle != "" || w.Cramped(a):
		return false
	case len(budgets) == 0:
		return true
	case a.Expendable && standing == Unproven:
		return budgets[0].Allows(Bad)
	case standing != Bad && (w.Surges(a) || w.Log.Surges.Of(a.JobId) != nil):
		return w.allowSurged(budgets[0], budgets[len(budgets)-1], a)
	default:
		return budgets[0].Allows(standing) && (standing != Healthy || !lastCopy(budgets[0], budgets[len(budgets)-1]))
	}
}

// lastCopy reports whether a budget over several jobs would let one of them have none healthy, which it was hardly meant to.
func lastCopy(ruling, job *Budget) bool {
	return job.Shared == nil && job.Count > 1 && ruling.Count > job.Count && job.Healthy <= 1
}

// Choose grants what it can of candidates. Forced stops are counted first, since they
// happen regardless. Then bad copies go, and among equals those of the oldest drain,
// so that nodes finish one after another rather than all at the end.
func (j *Judge) Choose(candidates []*ebbv1.Alloc) []*ebbv1.Alloc {
	type ranked struct {
		*ebbv1.Alloc
		verdict   Verdict
		standing  Standing
		startedAt time.Time
		place     int
	}
	var open []ranked
	for place, a := range candidates {
		if Going(a) || j.inFlight(a.Id) {
			continue
		}
		if verdict := j.Verdict(a); verdict != Stay {
			open = append(open, ranked{a, verdict, j.world.Standing(a), j.world.Log.Drain(a.NodeId).StartedAt.AsTime(), place})
		}
	}
	slices.SortFunc(open, func(a, b ranked) int {
		return cmp.Or(
			cmp.Compare(b.verdict, a.verdict), cmp.Compare(a.standing, b.standing), a.startedAt.Compare(b.startedAt),
			strings.Compare(a.NodeId, b.NodeId), cmp.Compare(a.place, b.place),
		)
	})
	var chosen []*ebbv1.Alloc
	seen := cluster.IDs{}
	for _, a := range open {
		if !seen.Has(a.Id) && j.Grant(a.Alloc) {
			seen.Add(a.Id)
			chosen = append(chosen, a.Alloc)
		}
	}
	return chosen
}
