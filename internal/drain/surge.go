package drain

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/cluster"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// maxSurge is the most copies that are added to a job at once. One call has to add them all.
const maxSurge = 100

// Surges reports whether an alloc on a draining node is to be replaced before it is stopped. A pinned one cannot be.
func (w World) Surges(a *ebbv1.Alloc) bool {
	job := w.View.Job(a.JobId)
	return job.Class == ebbv1.Class_CLASS_SERVICE && job.Surge > 0 && a.PinnedBy == "" && (!job.SurgeOnRequest || w.Log.Drain(a.NodeId).GetSurge())
}

// surged is an alloc's entry in its job's surge, or nil.
func (w World) surged(a *ebbv1.Alloc) *ebbv1.SurgedAlloc {
	for _, entry := range w.Log.Surges.Of(a.JobId).GetAllocs() {
		if entry.Id == a.Id {
			return entry
		}
	}
	return nil
}

// Covered is the allocs of a surge's round that have yet to be stopped.
func (w World) Covered(s *ebbv1.Surge) (allocs []*ebbv1.Alloc) {
	for _, entry := range cluster.Covered(s) {
		if a := w.View.Alloc(entry.Id); !Going(a) {
			allocs = append(allocs, a)
		}
	}
	return allocs
}

// allowSurged rules on a copy that may be serving, of a job that is to keep its whole count.
func (w World) allowSurged(ruling, own *Budget, a *ebbv1.Alloc) bool {
	s, standing := w.Log.Surges.Of(a.JobId), w.Standing(a)
	switch {
	case s == nil:
		return standing == Unproven && own.Healthy >= own.Count && ruling.Allows(standing)
	case s.Phase != ebbv1.SurgePhase_SURGE_PHASE_ADDED || !w.surged(a).GetCovered() || w.overtaken(s):
		return false
	case standing != Healthy:
		return standing == Unproven && own.Healthy >= int(s.Count)
	case ruling.Shared != nil && (!ruling.Shared.Open || ruling.Healthy+ruling.surged <= ruling.Floor()):
		return false
	default:
		return own.Healthy > int(s.Count)
	}
}

func (w World) overtaken(s *ebbv1.Surge) bool { return w.View.Job(s.JobId).Version != s.JobVersion }

// SetbackOf is nil for a job whose surges for d have not failed.
func SetbackOf(d *ebbv1.Drain, jobID string) *ebbv1.Setback {
	for _, setback := range d.GetSetbacks() {
		if setback.JobId == jobID {
			return setback
		}
	}
	return nil
}

func givenUp(d *ebbv1.Drain, jobID string) bool {
	setback := SetbackOf(d, jobID)
	return setback != nil && setback.TriesLeft == 0
}

// ToSurge is the allocs with which a job may begin a surge now. It has to be whole, or the extra copies would free none.
func (j *Judge) ToSurge(jobID string) []*ebbv1.Alloc {
	w := j.world
	job := w.View.Job(jobID)
	if job.Surge == 0 || w.Log.Surges.Beside(job) != nil {
		return nil
	}
	chosen := j.pick(jobID, job.Surge, w.Surges)
	if len(chosen) == 0 || w.Budget(jobID, j.inFlight).Healthy < int(job.Count) {
		return nil
	}
	return chosen
}

// pick chooses healthy copies whose turn it is, those of the oldest drain first.
func (j *Judge) pick(jobID string, limit uint32, eligible func(*ebbv1.Alloc) bool) (chosen []*ebbv1.Alloc) {
	w := j.world
	for _, a := range w.View.OfJob(jobID) {
		d := w.Log.Drain(a.NodeId)
		if !Cordoned(d) || !eligible(a) || givenUp(d, jobID) || j.inFlight(a.Id) || w.Standing(a) != Healthy {
			continue
		}
		// There is no use in a copy for one that could not be stopped afterwards, or has nowhere to go.
		stuck := j.held(a) || w.View.BudgetOf(a).GetProblem() != "" || w.View.Job(jobID).SurgeObstacle != ""
		if !stuck && j.Verdict(a) == StopWithinBudget {
			chosen = append(chosen, a)
		}
	}
	slices.SortStableFunc(chosen, func(a, b *ebbv1.Alloc) int {
		return cmp.Or(w.Log.Drain(a.NodeId).StartedAt.AsTime().Compare(w.Log.Drain(b.NodeId).StartedAt.AsTime()), strings.Compare(a.NodeId, b.NodeId))
	})
	return chosen[:min(len(chosen), int(limit), maxSurge)]
}

// MayAdd reports whether the bridge may add a surge's copies now, and whether they need room.
// A rollout does not hold it: that may be the surge's own, after a call whose answer was lost.
func (w World) MayAdd(s *ebbv1.Surge) (may, checkRoom bool) {
	covered := w.Covered(s)
	for _, a := range covered {
		d := w.Log.Drain(a.NodeId)
		if d.GetId() != s.DrainIds[a.NodeId] || !w.Gate(a.NodeId).open || Forced(d, a.Id) {
			return false, false
		}
		checkRoom = checkRoom || w.ChecksRoom(d)
	}
	return len(covered) > 0, checkRoom
}

// MayUndo reports whether a surge may be taken back now. Lowering a count stops the extra copies,
// and so has to wait for the replacements of those that they stand in for.
func (w World) MayUndo(s *ebbv1.Surge) bool {
	job, copies := w.View.Job(s.JobId), w.View.OfJob(s.JobId)
	if slices.ContainsFunc(copies, func(a *ebbv1.Alloc) bool { return w.Log.InFlight(a.Id) && !Going(a) }) {
		return false
	}
	// A change to another part of its spec leaves the count ebb's to lower.
	if job.Count != s.RaisedTo || w.Serving(job.Id) >= int(job.Count) {
		return true
	}
	// The surge's own deployment may have replaced a copy that it could not update in place. Someone else's deployment is not waited for.
	starting := func(a *ebbv1.Alloc) bool {
		return !w.overtaken(s) && w.Standing(a) == Unproven && !w.serving(a) && slices.ContainsFunc(s.Allocs, func(entry *ebbv1.SurgedAlloc) bool { return entry.Id == a.Replaces })
	}
	return !slices.ContainsFunc(copies, starting) && !slices.ContainsFunc(s.MovedIds, func(id string) bool {
		return Going(w.View.Alloc(id)) && !slices.ContainsFunc(copies, func(a *ebbv1.Alloc) bool { return a.Replaces == id && w.serving(a) })
	})
}
