package rules

import (
	"cmp"
	"slices"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// ownerOf returns the id of the group of copies that can take over the alloc's work: its version of its job, or else the whole job.
func ownerOf(a *ebbv1.Alloc) string { return cmp.Or(a.VersionId, a.JobId) }

// OfOwner returns the copies that have the same owner as the alloc.
func OfOwner(snap state.Snapshot, a *ebbv1.Alloc) []*ebbv1.Alloc {
	return slices.DeleteFunc(slices.Clone(snap.Mirror.OfJob(a.JobId)), func(other *ebbv1.Alloc) bool { return ownerOf(other) != ownerOf(a) })
}

// OwnerBudget counts the copies of the alloc's owner, less the stops that have been granted.
func (e *Evaluator) OwnerBudget(a *ebbv1.Alloc) *Budget {
	if a.VersionId == "" {
		return e.jobBudget(a.JobId)
	}
	if e.versions[a.VersionId] == nil {
		copies := OfOwner(e.snap, a)
		e.versions[a.VersionId] = new(countCopies(e.snap, Budget{Count: len(copies)}, copies, e.inFlight))
	}
	return e.versions[a.VersionId]
}

// LastCopy reports whether a is the last healthy copy of its owner, under a budget that does not count exactly that
// owner's copies. Such a budget can be open because of other pods, while this owner goes down.
func (e *Evaluator) LastCopy(a *ebbv1.Alloc) bool {
	snap, job := e.snap, e.snap.Mirror.Job(a.JobId)
	if len(a.BudgetIds) == 0 || job.Class != ebbv1.Class_CLASS_SERVICE || job.Count == 0 || job.SparesLastCopy || e.OwnerBudget(a).Healthy > 1 {
		return false
	}
	return !countsOwner(snap, e.SharedBudget(a.BudgetIds[0]), a)
}

// countsOwner reports whether one of the cluster's budgets counts exactly the copies of a's owner.
func countsOwner(snap state.Snapshot, b *Budget, a *ebbv1.Alloc) bool {
	if slices.ContainsFunc(snap.Mirror.OfBudget(b.Shared.Id), func(other *ebbv1.Alloc) bool { return ownerOf(other) != ownerOf(a) }) {
		return false
	}
	running, counted := 0, b.Count
	for _, other := range OfOwner(snap, a) {
		switch selected := slices.Contains(other.BudgetIds, b.Shared.Id); {
		case other.State != ebbv1.AllocState_ALLOC_STATE_VANISHED && !selected:
			return false
		case !state.Terminating(other):
			running++
		case other.State == ebbv1.AllocState_ALLOC_STATE_STOPPING && selected && !b.Shared.Relative:
			counted--
		}
	}
	wanted := int(snap.Mirror.Job(a.JobId).Count)
	if a.VersionId != "" {
		wanted = running
	}
	// Copies that have no node show only in the cluster's count, which may also include finished pods. So that count does not hold a single copy if
	// the budget has a floor: the cluster then protects that copy itself.
	if b.Floor() > 0 {
		return wanted == 1 || counted <= wanted
	}
	return counted == wanted
}

// CoversJob reports whether one of the cluster's budgets counts every copy of a job.
func CoversJob(snap state.Snapshot, budgetID, jobID string) bool {
	return !slices.ContainsFunc(snap.Mirror.OfJob(jobID), func(a *ebbv1.Alloc) bool { return !state.Terminating(a) && !slices.Contains(a.BudgetIds, budgetID) })
}

// WantedUnder returns how many copies one of the cluster's budgets should have. The cluster may be counting only those
// that exist. A budget that selects a part of a job, such as a database's primary, is not short of the rest.
func WantedUnder(snap state.Snapshot, b *Budget) int {
	wanted, unselected := 0, 0
	for _, copies := range state.GroupBy(snap.Mirror.OfBudget(b.Shared.Id), (*ebbv1.Alloc).GetJobId) {
		job := snap.Mirror.Job(copies[0].JobId)
		if CoversJob(snap, b.Shared.Id, job.Id) {
			wanted += int(job.Count)
			continue
		}
		wanted += len(copies)
		// A relative budget expects the whole count of each job of which it selects a copy.
		if b.Shared.Relative {
			unselected += max(int(job.Count)-len(copies), 0)
		}
	}
	return max(b.Count-unselected, wanted)
}

// neverOpens reports whether one of the cluster's budgets would stay closed even if all its copies were healthy.
func (e *Evaluator) neverOpens(b *Budget) bool {
	never, known := e.alwaysClosed[b.Shared.Id]
	if !known {
		never = b.Shared.Problem != "" || WantedUnder(e.snap, b) <= b.Floor()
		e.alwaysClosed[b.Shared.Id] = never
	}
	return never
}
