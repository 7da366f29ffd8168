package drain

import (
	"cmp"
	"slices"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// ownerOf is the id of the copies that can stand in for a: its version of its job, or else the whole job.
func ownerOf(a *ebbv1.Alloc) string { return cmp.Or(a.VersionId, a.JobId) }

func (w World) ofOwner(a *ebbv1.Alloc) []*ebbv1.Alloc {
	return slices.DeleteFunc(slices.Clone(w.View.OfJob(a.JobId)), func(other *ebbv1.Alloc) bool { return ownerOf(other) != ownerOf(a) })
}

func (j *Judge) ownerBudget(a *ebbv1.Alloc) *Budget {
	if a.VersionId == "" {
		return j.jobBudget(a.JobId)
	}
	if j.versions[a.VersionId] == nil {
		copies := j.world.ofOwner(a)
		j.versions[a.VersionId] = new(j.world.count(Budget{Count: len(copies)}, copies, j.inFlight))
	}
	return j.versions[a.VersionId]
}

// lastCopy reports whether a is the last healthy copy of its owner, under a budget that does not count exactly that
// owner's copies. Such a budget can be open because of other pods, while this owner goes down.
func (j *Judge) lastCopy(a *ebbv1.Alloc) bool {
	w, job := j.world, j.world.View.Job(a.JobId)
	if len(a.BudgetIds) == 0 || job.Class != ebbv1.Class_CLASS_SERVICE || job.Count == 0 || job.SparesLastCopy || j.ownerBudget(a).Healthy > 1 {
		return false
	}
	return !w.countsOwner(j.sharedBudget(a.BudgetIds[0]), a)
}

// countsOwner reports whether one of the cluster's budgets counts exactly the copies of a's owner.
func (w World) countsOwner(b *Budget, a *ebbv1.Alloc) bool {
	if slices.ContainsFunc(w.View.OfBudget(b.Shared.Id), func(other *ebbv1.Alloc) bool { return ownerOf(other) != ownerOf(a) }) {
		return false
	}
	running, counted := 0, b.Count
	for _, other := range w.ofOwner(a) {
		switch selected := slices.Contains(other.BudgetIds, b.Shared.Id); {
		case !Going(other) && !selected:
			return false
		case !Going(other):
			running++
		case other.State == ebbv1.AllocState_ALLOC_STATE_STOPPING && selected && !b.Shared.Relative:
			counted--
		}
	}
	wanted := int(w.View.Job(a.JobId).Count)
	if a.VersionId != "" {
		wanted = running
	}
	// Copies that have no node show only in the cluster's count. That may also include pods that have finished,
	// so a single copy is not kept for it while the budget has a floor, by which the cluster keeps that copy itself.
	if b.Floor() > 0 {
		return wanted == 1 || counted <= wanted
	}
	return counted == wanted
}

// coversJob reports whether one of the cluster's budgets counts every copy of a job.
func (w World) coversJob(budgetID, jobID string) bool {
	return !slices.ContainsFunc(w.View.OfJob(jobID), func(a *ebbv1.Alloc) bool { return !Going(a) && !slices.Contains(a.BudgetIds, budgetID) })
}

// wantedUnder is how many copies one of the cluster's budgets should have. The cluster may be counting only those
// that exist. A budget that selects a part of a job, such as a database's primary, is not short of the rest.
func (w World) wantedUnder(b *Budget) int {
	wanted, unselected := 0, 0
	for _, copies := range GroupBy(w.View.OfBudget(b.Shared.Id), (*ebbv1.Alloc).GetJobId) {
		job := w.View.Job(copies[0].JobId)
		if w.coversJob(b.Shared.Id, job.Id) {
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
func (j *Judge) neverOpens(b *Budget) bool {
	never, known := j.closedForGood[b.Shared.Id]
	if !known {
		never = b.Shared.Problem != "" || j.world.wantedUnder(b) <= b.Floor()
		j.closedForGood[b.Shared.Id] = never
	}
	return never
}
