package rules

import (
	"slices"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// PartsOfEbb returns the ids of ebb's own jobs that have or had a copy on a draining node.
func PartsOfEbb(snap state.Snapshot) (jobIDs []string) {
	for _, nodeID := range snap.State.StartedNodes() {
		for _, departure := range snap.State.Drain(nodeID).Departures {
			if snap.Mirror.KnownJob(departure.JobId).GetPartOfEbb() && !slices.Contains(jobIDs, departure.JobId) {
				jobIDs = append(jobIDs, departure.JobId)
			}
		}
	}
	return jobIDs
}

// unsettledPartsOfEbb adds to PartsOfEbb those of ebb's own jobs that have a copy starting or stopping, since a move can outlast its drain.
func unsettledPartsOfEbb(snap state.Snapshot) []string {
	jobIDs := PartsOfEbb(snap)
	add := func(jobID string) {
		if snap.Mirror.KnownJob(jobID).GetPartOfEbb() && !slices.Contains(jobIDs, jobID) {
			jobIDs = append(jobIDs, jobID)
		}
	}
	for _, move := range snap.State.Moves() {
		add(move.JobId)
	}
	for _, a := range snap.Mirror.Unhealthy() {
		add(a.JobId)
	}
	return jobIDs
}

// MovingPartOfEbb returns one of ebb's own jobs whose last move is not over, if the alloc also belongs to ebb. Otherwise it returns nil.
func (e *Evaluator) MovingPartOfEbb(a *ebbv1.Alloc) *ebbv1.Job {
	snap := e.snap
	if !snap.Mirror.Job(a.JobId).PartOfEbb {
		return nil
	}
	if e.ownJobs == nil {
		e.ownJobs = unsettledPartsOfEbb(snap)
	}
	for _, jobID := range e.ownJobs {
		// A copy that is not ready on a draining node is waiting for its turn, and is no replacement.
		b, waiting := e.jobBudget(jobID), 0
		for _, other := range snap.Mirror.OfJob(jobID) {
			if HealthOf(snap, other) == Unproven && state.Cordoned(snap.State.Drain(other.NodeId)) {
				waiting++
			}
		}
		if b.Stopping > 0 || b.Healthy+b.Bad+waiting < b.Count {
			return snap.Mirror.Job(jobID)
		}
	}
	return nil
}
