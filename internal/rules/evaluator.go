// Package rules holds the rules of a drain, as plain functions of a snapshot. Every process decides by these same rules.
package rules

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Evaluator decides on stops one after another, and counts each that it grants against the later ones. The jobwatcher, the coordinator and the
// bridge all use it. It is valid for as long as its snapshot does not change.
type Evaluator struct {
	snap       state.Snapshot
	inFlight   func(allocID string) bool
	conditions map[string]StopConditions
	// staying has, for each node, a test for the allocs that its drain does not stop.
	staying map[string]func(*ebbv1.Alloc) bool
	// These cache the budgets of jobs, of job versions, and of the cluster.
	budgets, versions, shared map[string]*Budget
	// alwaysClosed caches the answers of neverOpens, by budget id. ownJobs is nil until one of ebb's own copies is checked.
	alwaysClosed map[string]bool
	ownJobs      []string
	// windowClosed caches whether a job's window is closed, by the window's text.
	windowClosed map[string]bool
}

// NewEvaluator returns an Evaluator that counts an alloc as stopped if inFlight is true for it.
func NewEvaluator(snap state.Snapshot, inFlight func(allocID string) bool) *Evaluator {
	return &Evaluator{
		snap: snap, inFlight: inFlight, conditions: map[string]StopConditions{}, staying: map[string]func(*ebbv1.Alloc) bool{},
		budgets: map[string]*Budget{}, versions: map[string]*Budget{}, shared: map[string]*Budget{}, alwaysClosed: map[string]bool{},
		windowClosed: map[string]bool{},
	}
}

// Conditions returns a node's stop conditions.
func (e *Evaluator) Conditions(nodeID string) StopConditions {
	conditions, known := e.conditions[nodeID]
	if !known {
		conditions = StopConditionsOf(e.snap, nodeID)
		e.conditions[nodeID] = conditions
	}
	return conditions
}

// Verdict returns what the drain of the alloc's node says about its stop, before any budget is considered.
func (e *Evaluator) Verdict(a *ebbv1.Alloc) Verdict {
	d := e.snap.State.Drain(a.NodeId)
	if !state.Cordoned(d) {
		return Verdict{Denial: NotItsTurn}
	}
	if e.staying[a.NodeId] == nil {
		exempt, returns := Exempt(e.snap, d), Returns(e.snap, d)
		e.staying[a.NodeId] = func(a *ebbv1.Alloc) bool { return exempt(a) || returns(a) }
	}
	if e.staying[a.NodeId](a) || len(Guards(d, a)) > 0 {
		return Verdict{Denial: NotItsTurn}
	}
	conditions := e.Conditions(a.NodeId)
	conditions.stopBatch = conditions.stopBatch && reaches(d, (*ebbv1.DrainRequest).GetStopBatch, a)
	return conditions.Verdict(e.snap.Mirror.Job(a.JobId), Forced(d, a.Id))
}

// SharedBudget returns one of the cluster's own budgets, less the stops that have been granted.
func (e *Evaluator) SharedBudget(id string) *Budget {
	if e.shared[id] == nil {
		e.shared[id] = new(SharedBudget(e.snap, id, e.inFlight))
	}
	return e.shared[id]
}

func (e *Evaluator) jobBudget(jobID string) *Budget {
	if e.budgets[jobID] == nil {
		e.budgets[jobID] = new(JobBudget(e.snap, jobID, e.inFlight))
	}
	return e.budgets[jobID]
}

// BudgetsOf returns every budget that counts the alloc. The first decides on its stop. For a service, the last is its job's budget.
func (e *Evaluator) BudgetsOf(a *ebbv1.Alloc) []*Budget {
	var budgets []*Budget
	for _, id := range a.BudgetIds {
		budgets = append(budgets, e.SharedBudget(id))
	}
	if e.snap.Mirror.Job(a.JobId).Class != ebbv1.Class_CLASS_SERVICE {
		return budgets
	}
	if a.VersionId != "" && len(budgets) > 0 {
		budgets = append(budgets, e.OwnerBudget(a))
	}
	return append(budgets, e.jobBudget(a.JobId))
}

// Check returns the reasons why a may not be stopped now. Status explains these same reasons.
func (e *Evaluator) Check(a *ebbv1.Alloc) Denial {
	if state.Terminating(a) || e.inFlight(a.Id) {
		return AlreadyStopping
	}
	return cmp.Or(e.checkBeforeStep(a), AwaitsStep.unless(e.passedStep(a)))
}

// checkBeforeStep is Check without the alloc's move step, which is run only when nothing else is in the way.
func (e *Evaluator) checkBeforeStep(a *ebbv1.Alloc) Denial {
	verdict := e.Verdict(a)
	if verdict.Unconditional {
		return e.gateObstacles(a)
	}
	if denial := verdict.Denial | e.obstacles(a); denial != 0 {
		return denial
	}
	return e.checkBudgets(a)
}

// Grant reports whether a may be stopped now, and if so counts it as stopped.
func (e *Evaluator) Grant(a *ebbv1.Alloc) bool {
	if e.Check(a) != 0 {
		return false
	}
	e.countStop(a)
	return true
}

func (e *Evaluator) countStop(a *ebbv1.Alloc) {
	for _, budget := range e.BudgetsOf(a) {
		countStop(e.snap, budget, a)
	}
}

// obstacles returns the reasons, other than its verdict, its budget or a step that has yet to pass, that keep a on its node until the drain is forced.
func (e *Evaluator) obstacles(a *ebbv1.Alloc) Denial {
	return Obstructed.unless(a.Obstacle == "") | NoCapacity.unless(!Unplaceable(e.snap, a)) |
		PinnedToNode.unless(!Pinned(e.snap, a)) | OwnCopyMoving.unless(e.MovingPartOfEbb(a) == nil) | e.gateObstacles(a)
}

func (e *Evaluator) checkBudgets(a *ebbv1.Alloc) Denial {
	budgets := e.BudgetsOf(a)
	switch health := HealthOf(e.snap, a); {
	case len(budgets) == 0:
		return 0
	case a.Expendable && health <= Unproven:
		return OverBudget.unless(budgets[0].Allows(Bad))
	case health == Bad && a.Running && e.lastRunning(a):
		return AwaitsSurge
	case health == Bad && a.Running:
		return NoSlotForRunning.unless(budgets[0].allowsRunning())
	case health != Bad && (WillSurge(e.snap, a) || e.snap.State.Surges.Of(a.JobId) != nil):
		// The extra copy that is healthy may be of another version.
		return AwaitsSurge.unless(allowSurged(e.snap, budgets[0], budgets[len(budgets)-1], a) && (health != Healthy || !e.LastCopy(a)))
	default:
		return OverBudget.unless(budgets[0].Allows(health) && (health != Healthy || !e.LastCopy(a)))
	}
}

// lastRunning reports whether a bad copy is the only one that may serve, of a job that has asked never to be down.
func (e *Evaluator) lastRunning(a *ebbv1.Alloc) bool {
	return WillSurge(e.snap, a) && e.snap.Mirror.Job(a.JobId).Count > 0 && e.jobBudget(a.JobId).Up() == 1
}

// Choose returns the candidates whose stops it can grant. Forced stops are counted first, since they happen in any case. Bad copies come next. Among
// equal copies, those of the oldest drain come first, so that nodes finish one after another and not all at the end. Offers come last.
func (e *Evaluator) Choose(candidates []*ebbv1.Alloc) []*ebbv1.Alloc {
	type ranked struct {
		*ebbv1.Alloc
		// budgeted is zero for a stop that no budget can deny.
		budgeted  Denial
		standing  Health
		startedAt time.Time
		place     int
	}
	var open []ranked
	for place, a := range candidates {
		if state.Terminating(a) || e.inFlight(a.Id) {
			continue
		}
		if verdict := e.Verdict(a); verdict.Denial == 0 {
			open = append(open, ranked{a, OverBudget.unless(verdict.Unconditional), HealthOf(e.snap, a), e.snap.State.Drain(a.NodeId).StartedAt.AsTime(), place})
		}
	}
	slices.SortFunc(open, func(a, b ranked) int {
		return cmp.Or(
			cmp.Compare(a.budgeted, b.budgeted), cmp.Compare(a.standing, b.standing), a.startedAt.Compare(b.startedAt),
			strings.Compare(a.NodeId, b.NodeId), cmp.Compare(a.place, b.place),
		)
	})
	var chosen []*ebbv1.Alloc
	seen := map[string]bool{}
	for _, may := range []func(*ebbv1.Alloc) bool{e.Grant, e.Offer} {
		for _, a := range open {
			if !seen[a.Id] && may(a.Alloc) {
				seen[a.Id] = true
				chosen = append(chosen, a.Alloc)
			}
		}
	}
	return chosen
}
