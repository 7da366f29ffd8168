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
	id := a.BudgetIds[0]
	foreign := func(other *ebbv1.Alloc) bool { return ownerOf(other) != ownerOf(a) }
	// The cluster's count includes other owners' copies that have no node yet.
	wider := slices.ContainsFunc(w.View.OfBudget(id), foreign) || job.Count > 1 && j.sharedBudget(id).Count > int(job.Count)
	return wider || !w.coversJob(id, a.JobId)
}

// coversJob reports whether one of the cluster's budgets counts every copy of a job.
func (w World) coversJob(budgetID, jobID string) bool {
	return !slices.ContainsFunc(w.View.OfJob(jobID), func(a *ebbv1.Alloc) bool { return !Going(a) && !slices.Contains(a.BudgetIds, budgetID) })
}

// wantedUnder is how many copies one of the cluster's budgets should have. The cluster may be counting only those
// that exist. A budget that selects a part of a job, such as a database's primary, is not short of the rest.
func (w World) wantedUnder(b *Budget) int {
	wanted := 0
	for _, copies := range GroupBy(w.View.OfBudget(b.Shared.Id), (*ebbv1.Alloc).GetJobId) {
		if jobID := copies[0].JobId; w.coversJob(b.Shared.Id, jobID) {
			wanted += int(w.View.Job(jobID).Count)
		} else {
			wanted += len(copies)
		}
	}
	return max(b.Count, wanted)
}

// neverOpens reports whether one of the cluster's budgets would stay closed even if all its copies were healthy.
func (w World) neverOpens(b *Budget) bool {
	return b.Shared.Problem != "" || b.Count <= b.Floor() && w.wantedUnder(b) <= b.Floor()
}
