package rules

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// maxSurge is the most copies that are added to a job at once. One call has to add them all.
const maxSurge = 100

// WillSurge reports whether an alloc on a draining node is to be replaced before it is stopped. A pinned one cannot be.
func WillSurge(snap state.Snapshot, a *ebbv1.Alloc) bool {
	job := snap.Mirror.Job(a.JobId)
	return job.Class == ebbv1.Class_CLASS_SERVICE && job.Surge > 0 && a.PinnedBy == "" && (!job.SurgeOnRequest || snap.State.Drain(a.NodeId).GetSurge())
}

// SurgeEntry returns an alloc's entry in its job's surge, or nil.
func SurgeEntry(snap state.Snapshot, a *ebbv1.Alloc) *ebbv1.SurgedAlloc {
	for _, entry := range snap.State.Surges.Of(a.JobId).GetAllocs() {
		if entry.Id == a.Id {
			return entry
		}
	}
	return nil
}

// CoveredAllocs returns the allocs of a surge's round that have yet to be stopped.
func CoveredAllocs(snap state.Snapshot, s *ebbv1.Surge) (allocs []*ebbv1.Alloc) {
	for _, entry := range state.Covered(s) {
		if a := snap.Mirror.Alloc(entry.Id); !state.Terminating(a) {
			allocs = append(allocs, a)
		}
	}
	return allocs
}

// allowSurged reports whether a copy that may be serving can be stopped, if its job has to keep its full count.
func allowSurged(snap state.Snapshot, ruling, own *Budget, a *ebbv1.Alloc) bool {
	s, health := snap.State.Surges.Of(a.JobId), HealthOf(snap, a)
	switch {
	case s == nil:
		return health == Unproven && own.Healthy >= own.Count && ruling.Allows(health)
	case s.Phase != ebbv1.SurgePhase_SURGE_PHASE_ADDED || !SurgeEntry(snap, a).GetCovered() || jobChanged(snap, s):
		return false
	case health != Healthy:
		return health == Unproven && own.Healthy >= int(s.Count)
	case ruling.Shared != nil && (!ruling.Shared.Open || ruling.Healthy+ruling.surged <= ruling.Floor()):
		return false
	default:
		return own.Healthy > int(s.Count)
	}
}

func jobChanged(snap state.Snapshot, s *ebbv1.Surge) bool {
	return snap.Mirror.Job(s.JobId).Version != s.JobVersion
}

// SetbackOf returns the record of a job's failed surges for d, or nil if none has failed.
func SetbackOf(d *ebbv1.Drain, jobID string) *ebbv1.Setback {
	for _, setback := range d.GetSetbacks() {
		if setback.JobId == jobID {
			return setback
		}
	}
	return nil
}

// SurgeAbandoned reports whether d has given up surging a job.
func SurgeAbandoned(d *ebbv1.Drain, jobID string) bool {
	setback := SetbackOf(d, jobID)
	return setback != nil && setback.TriesLeft == 0
}

// ToSurge returns the allocs for which a job may begin a surge now. The job needs all its copies healthy, or the extra copies would allow no stop.
func (e *Evaluator) ToSurge(jobID string) []*ebbv1.Alloc {
	snap := e.snap
	job := snap.Mirror.Job(jobID)
	if job.Surge == 0 || snap.State.Surges.Beside(job) != nil {
		return nil
	}
	chosen := e.pick(jobID, job.Surge, func(a *ebbv1.Alloc) bool { return WillSurge(snap, a) })
	if len(chosen) == 0 || JobBudget(snap, jobID, e.inFlight).Healthy < int(job.Count) {
		return nil
	}
	return chosen
}

// pick chooses healthy copies whose turn it is, those of the oldest drain first.
func (e *Evaluator) pick(jobID string, limit uint32, eligible func(*ebbv1.Alloc) bool) (chosen []*ebbv1.Alloc) {
	snap := e.snap
	for _, a := range snap.Mirror.OfJob(jobID) {
		d := snap.State.Drain(a.NodeId)
		if !state.Cordoned(d) || !eligible(a) || SurgeAbandoned(d, jobID) || e.inFlight(a.Id) || HealthOf(snap, a) != Healthy {
			continue
		}
		// An extra copy is useless if the old one could not be stopped afterwards, or if the extra one cannot be placed.
		stuck := e.obstacles(a) != 0 || snap.Mirror.BudgetOf(a).GetProblem() != "" || snap.Mirror.Job(jobID).SurgeObstacle != ""
		if !stuck && e.Verdict(a) == withinBudget {
			chosen = append(chosen, a)
		}
	}
	slices.SortStableFunc(chosen, func(a, b *ebbv1.Alloc) int {
		return cmp.Or(snap.State.Drain(a.NodeId).StartedAt.AsTime().Compare(snap.State.Drain(b.NodeId).StartedAt.AsTime()), strings.Compare(a.NodeId, b.NodeId))
	})
	return chosen[:min(len(chosen), int(limit), maxSurge)]
}

// MayAdd reports whether the bridge may add a surge's copies now, and whether it has to check capacity. A rollout does not prevent it, since that
// may be the surge's own rollout after a call whose answer was lost.
func MayAdd(snap state.Snapshot, s *ebbv1.Surge) (may, checkCapacity bool) {
	covered := CoveredAllocs(snap, s)
	for _, a := range covered {
		d := snap.State.Drain(a.NodeId)
		if d.GetId() != s.DrainIds[a.NodeId] || !StopConditionsOf(snap, a.NodeId).open || Forced(d, a.Id) {
			return false, false
		}
		checkCapacity = checkCapacity || ChecksCapacity(snap, d)
	}
	return len(covered) > 0, checkCapacity
}

// MayUndo reports whether a surge may be undone now. Lowering the count stops the extra copies, so it has to wait until the moved copies have
// healthy replacements.
func MayUndo(snap state.Snapshot, s *ebbv1.Surge) bool {
	job, copies := snap.Mirror.Job(s.JobId), snap.Mirror.OfJob(s.JobId)
	if slices.ContainsFunc(copies, func(a *ebbv1.Alloc) bool { return snap.State.InFlight(a.Id) && !state.Terminating(a) }) {
		return false
	}
	// If someone changes another part of the job's spec, the raised count is still ebb's to lower.
	if job.Count != s.RaisedTo || Serving(snap, job.Id) >= int(job.Count) {
		return true
	}
	// The surge's own deployment may have replaced a copy that it could not update in place. Someone else's deployment is not waited for.
	starting := func(a *ebbv1.Alloc) bool {
		return !jobChanged(snap, s) && HealthOf(snap, a) == Unproven && !isServing(snap, a) && slices.ContainsFunc(s.Allocs, func(entry *ebbv1.SurgedAlloc) bool { return entry.Id == a.Replaces })
	}
	return !slices.ContainsFunc(copies, starting) && !slices.ContainsFunc(s.MovedIds, func(id string) bool {
		return state.Terminating(snap.Mirror.Alloc(id)) && !slices.ContainsFunc(copies, func(a *ebbv1.Alloc) bool { return a.Replaces == id && isServing(snap, a) })
	})
}

// SurgeWouldFree reports whether a surge could begin for the alloc, and its budget would then allow its stop.
func SurgeWouldFree(snap state.Snapshot, a *ebbv1.Alloc) bool {
	job := snap.Mirror.Job(a.JobId)
	if a.Obstacle != "" || a.PinnedBy != "" || job.SurgeObstacle != "" || JobBudget(snap, job.Id, snap.State.Stopping).Healthy < int(job.Count) {
		return false
	}
	if len(a.BudgetIds) == 0 {
		return true
	}
	b := SharedBudget(snap, a.BudgetIds[0], snap.State.Stopping)
	// A budget that selects a part of a job, such as its primary, would not select the extra copy.
	return b.Shared.Problem == "" && b.Healthy >= b.Floor() && CoversJob(snap, b.Shared.Id, job.Id)
}
