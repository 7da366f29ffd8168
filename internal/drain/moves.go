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
	// staying picks, for each node, the allocs that its drain does not stop.
	staying map[string]func(*ebbv1.Alloc) bool
	// The budgets of jobs, of their versions, and the cluster's own.
	budgets, versions, shared map[string]*Budget
	// closedForGood has the answers of neverOpens, by budget id. ownJobs is nil until one of ebb's own copies is judged.
	closedForGood map[string]bool
	ownJobs       []string
}

// Judge returns a judge for which the allocs that inFlight picks are as good as stopped.
func (w World) Judge(inFlight func(allocID string) bool) *Judge {
	return &Judge{
		world: w, inFlight: inFlight, gates: map[string]Gate{}, staying: map[string]func(*ebbv1.Alloc) bool{},
		budgets: map[string]*Budget{}, versions: map[string]*Budget{}, shared: map[string]*Budget{}, closedForGood: map[string]bool{},
	}
}

// Verdict is what a's node says of it.
func (j *Judge) Verdict(a *ebbv1.Alloc) Verdict {
	d := j.world.Log.Drain(a.NodeId)
	if !Cordoned(d) {
		return Stay
	}
	if j.staying[a.NodeId] == nil {
		exempt, returns := j.world.Exempt(d), j.world.Returns(d)
		j.gates[a.NodeId], j.staying[a.NodeId] = j.world.Gate(a.NodeId), func(a *ebbv1.Alloc) bool { return exempt(a) || returns(a) }
	}
	if j.staying[a.NodeId](a) || len(Guards(d, a)) > 0 {
		return Stay
	}
	return j.gates[a.NodeId].Verdict(j.world.View.Job(a.JobId), Forced(d, a.Id))
}

func (j *Judge) sharedBudget(id string) *Budget {
	if j.shared[id] == nil {
		j.shared[id] = new(j.world.SharedBudget(id, j.inFlight))
	}
	return j.shared[id]
}

func (j *Judge) jobBudget(jobID string) *Budget {
	if j.budgets[jobID] == nil {
		j.budgets[jobID] = new(j.world.Budget(jobID, j.inFlight))
	}
	return j.budgets[jobID]
}

// budgetsOf is every budget that counts a. The first rules on its stop, and for a service the last is its job's.
func (j *Judge) budgetsOf(a *ebbv1.Alloc) []*Budget {
	var budgets []*Budget
	for _, id := range a.BudgetIds {
		budgets = append(budgets, j.sharedBudget(id))
	}
	if j.world.View.Job(a.JobId).Class != ebbv1.Class_CLASS_SERVICE {
		return budgets
	}
	if a.VersionId != "" && len(budgets) > 0 {
		budgets = append(budgets, j.ownerBudget(a))
	}
	return append(budgets, j.jobBudget(a.JobId))
}

// Grant reports whether a may be stopped now, and if so counts it as stopped.
func (j *Judge) Grant(a *ebbv1.Alloc) bool {
	if Going(a) || j.inFlight(a.Id) {
		return false
	}
	verdict := j.Verdict(a)
	if verdict == Stay || verdict == StopWithinBudget && !j.allow(a) {
		return false
	}
	j.spend(a)
	return true
}

func (j *Judge) spend(a *ebbv1.Alloc) {
	for _, budget := range j.budgetsOf(a) {
		j.world.spend(budget, a)
	}
}

// held reports whether something other than a budget keeps a where it is, short of force.
func (j *Judge) held(a *ebbv1.Alloc) bool {
	return a.Obstacle != "" || j.world.Cramped(a) || j.world.Pinned(a) || j.movingPartOfEbb(a) != nil
}

func (j *Judge) allow(a *ebbv1.Alloc) bool {
	w, budgets := j.world, j.budgetsOf(a)
	switch standing := w.Standing(a); {
	case j.held(a):
		return false
	case len(budgets) == 0:
		return true
	case a.Expendable && standing <= Unproven:
		return budgets[0].Allows(Bad)
	case standing == Bad && a.Running:
		return budgets[0].allowsRunning() && !j.lastRunning(a)
	case standing != Bad && (w.Surges(a) || w.Log.Surges.Of(a.JobId) != nil):
		// The extra copy that is healthy may be of another version.
		return w.allowSurged(budgets[0], budgets[len(budgets)-1], a) && (standing != Healthy || !j.lastCopy(a))
	default:
		return budgets[0].Allows(standing) && (standing != Healthy || !j.lastCopy(a))
	}
}

// lastRunning reports whether a bad copy is the only one that may serve, of a job that has asked never to be down.
func (j *Judge) lastRunning(a *ebbv1.Alloc) bool {
	return j.world.Surges(a) && j.world.View.Job(a.JobId).Count > 0 && j.jobBudget(a.JobId).up() == 1
}

// Choose grants what it can of candidates. Forced stops are counted first, since they
// happen regardless. Then bad copies go, and among equals those of the oldest drain,
// so that nodes finish one after another rather than all at the end. Offers come last.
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
	for _, may := range []func(*ebbv1.Alloc) bool{j.Grant, j.Offer} {
		for _, a := range open {
			if !seen.Has(a.Id) && may(a.Alloc) {
				seen.Add(a.Id)
				chosen = append(chosen, a.Alloc)
			}
		}
	}
	return chosen
}
