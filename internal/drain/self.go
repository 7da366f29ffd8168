package drain

import (
	"slices"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// PartsOfEbb is the ids of ebb's own jobs that have or had a copy on a draining node.
func (w World) PartsOfEbb() (jobIDs []string) {
	for _, nodeID := range w.Log.StartedNodes() {
		for _, departure := range w.Log.Drain(nodeID).Departures {
			if w.View.KnownJob(departure.JobId).GetPartOfEbb() && !slices.Contains(jobIDs, departure.JobId) {
				jobIDs = append(jobIDs, departure.JobId)
			}
		}
	}
	return jobIDs
}

// unsettledPartsOfEbb is PartsOfEbb and those of ebb's own jobs that have a copy starting or stopping, since a move can outlast its drain.
func (w World) unsettledPartsOfEbb() []string {
	jobIDs := w.PartsOfEbb()
	add := func(jobID string) {
		if w.View.KnownJob(jobID).GetPartOfEbb() && !slices.Contains(jobIDs, jobID) {
			jobIDs = append(jobIDs, jobID)
		}
	}
	for _, move := range w.Log.Moves() {
		add(move.JobId)
	}
	for _, a := range w.View.Unhealthy() {
		add(a.JobId)
	}
	return jobIDs
}

// movingPartOfEbb is, for a copy of one of ebb's own jobs, such a job whose last move is not over. Otherwise it is nil.
func (j *Judge) movingPartOfEbb(a *ebbv1.Alloc) *ebbv1.Job {
	w := j.world
	if !w.View.Job(a.JobId).PartOfEbb {
		return nil
	}
	if j.ownJobs == nil {
		j.ownJobs = w.unsettledPartsOfEbb()
	}
	for _, jobID := range j.ownJobs {
		// A copy that is not ready on a draining node is waiting for its turn, and is no replacement.
		b, waiting := j.jobBudget(jobID), 0
		for _, other := range w.View.OfJob(jobID) {
			if w.Standing(other) == Unproven && Cordoned(w.Log.Drain(other.NodeId)) {
				waiting++
			}
		}
		if b.Leaving > 0 || b.Healthy+b.Bad+waiting < b.Count {
			return w.View.Job(jobID)
		}
	}
	return nil
}
