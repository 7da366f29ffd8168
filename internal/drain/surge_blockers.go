package drain

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func waitForSurge(since *timestamppb.Timestamp, format string, args ...any) *ebbv1.Blocker {
	return waitFor(ebbv1.BlockReason_BLOCK_REASON_SURGE, since, fmt.Sprintf(format, args...))
}

// surgeBlocker says how surging holds a job's allocs on d's node. It is nil if something else does.
func (w World) surgeBlocker(d *ebbv1.Drain, job *ebbv1.Job, allocs []*ebbv1.Alloc, since *timestamppb.Timestamp) *ebbv1.Blocker {
	s := w.Log.Surges.Beside(job)
	covered := func(a *ebbv1.Alloc) bool { return w.surged(a).GetCovered() }
	switch {
	case s.GetJobId() == job.Id && (s.Phase != ebbv1.SurgePhase_SURGE_PHASE_ADDED || w.lacking(s)):
		return w.surgeProgress(s)
	case s.GetJobId() == job.Id && slices.ContainsFunc(allocs, covered):
		return nil
	case s.GetJobId() == job.Id:
		return waitForSurge(since, "%s is surging for another node, and this one is next", job.Name)
	case !w.Surges(allocs[0]) || job.RollingOut:
		return nil
	case givenUp(d, job.Id):
		setback := SetbackOf(d, job.Id)
		blocker := waitForSurge(setback.At, "the surge of %s was undone, since %s; to try again, drain with --update", job.Name, setback.Message)
		blocker.WaitingHelps = false
		return blocker
	case s != nil:
		return waitForSurge(since, "%s surges after %s, which is scaled with it", job.Name, w.View.Job(s.JobId).Name)
	}
	if job.SurgeObstacle != "" {
		blocker := waitForSurge(since, "%s cannot surge, since %s. It surges when that changes, or moves within its budget with %s", job.Name, job.SurgeObstacle, withoutSurge(job))
		// The extra copy of any surge may be what fills a quota.
		blocker.WaitingHelps = w.changing(job.Id, "") || len(w.Log.Surges.JobIDs()) > 0
		return blocker
	}
	healthy, count := w.Budget(job.Id, w.Log.InFlight).Healthy, int(job.Count)
	if healthy >= count {
		return nil
	}
	blocker := waitForSurge(since, "%s needs all %d healthy to surge, has %d", job.Name, count, healthy)
	return w.explainShortage(blocker, w.View.OfJob(job.Id), count, healthy, count)
}

// SurgeBlockers says where each surge for a node stands.
func (w World) SurgeBlockers(nodeID string) (blockers []*ebbv1.Blocker) {
	for _, jobID := range w.Log.Surges.On(nodeID) {
		blocker := w.surgeProgress(w.Log.Surges.Of(jobID))
		blocker.Job = w.View.Job(jobID).Name
		blockers = append(blockers, blocker)
	}
	slices.SortStableFunc(blockers, hopelessFirst)
	return blockers[:min(len(blockers), maxBlockers)]
}

func (w World) surgeProgress(s *ebbv1.Surge) *ebbv1.Blocker {
	job, copies, healthy := w.View.Job(s.JobId), w.View.OfJob(s.JobId), w.Serving(s.JobId)
	switch {
	case s.Phase == ebbv1.SurgePhase_SURGE_PHASE_ADDING:
		return w.callBlocker(s.Serial, s.At, "adding copies of "+job.Name)
	case s.Phase == ebbv1.SurgePhase_SURGE_PHASE_ADDED && w.lacking(s):
		blocker := waitForSurge(s.At, "waiting for an extra copy of %s to be healthy", job.Name)
		if job.SurgeWait != nil {
			blocker.Message += ", for up to " + words.Duration(job.SurgeWait.AsDuration())
		}
		w.explainShortage(blocker, copies, int(s.Count)+len(w.Covered(s)), healthy, int(s.Count)+1)
		blocker.WaitingHelps = blocker.WaitingHelps || job.SurgeWait != nil
		return blocker
	case s.Phase == ebbv1.SurgePhase_SURGE_PHASE_ADDED:
		return waitForSurge(s.At, "%s is still surging for another node", job.Name)
	case s.Phase == ebbv1.SurgePhase_SURGE_PHASE_UNDONE:
		return waitForSurge(s.At, "waiting for the extra copies of %s to exit", job.Name)
	case job.Count == s.RaisedTo && !w.MayUndo(s) && healthy < int(job.Count):
		blocker := waitForSurge(s.At, "%s goes back from %d to %d when the replacements of its moved copies are healthy", job.Name, job.Count, s.Count)
		return w.explainShortage(blocker, copies, int(job.Count), healthy, int(job.Count))
	default:
		return w.callBlocker(s.Serial, s.At, "taking back the extra copies of "+job.Name)
	}
}

// withoutSurge is the flag or setting that has a surging job move without extra copies.
func withoutSurge(job *ebbv1.Job) string {
	if job.SurgeOnRequest {
		return "--update --surge=false"
	}
	return "ebb.surge=0"
}

// surgeWouldFree reports whether a surge could begin for a, and its budget would then let it go.
func (w World) surgeWouldFree(a *ebbv1.Alloc) bool {
	job := w.View.Job(a.JobId)
	if a.Obstacle != "" || a.PinnedBy != "" || job.SurgeObstacle != "" || w.Budget(job.Id, w.Log.Stopping).Healthy < int(job.Count) {
		return false
	}
	if len(a.BudgetIds) == 0 {
		return true
	}
	b := w.SharedBudget(a.BudgetIds[0], w.Log.Stopping)
	// A budget that selects a part of a job, such as its primary, would not select the extra copy.
	return b.Shared.Problem == "" && b.Healthy >= b.Floor() && w.coversJob(b.Shared.Id, job.Id)
}

// surgeAdvice is the way out of a budget that cannot spare a, if a surge would work. It leads a list.
func (w World) surgeAdvice(a *ebbv1.Alloc) string {
	switch job := w.View.Job(a.JobId); {
	case !w.surgeWouldFree(a):
		return ""
	case job.SurgeOnRequest && job.Surge > 0:
		return "drain with --update --surge, "
	case job.Surge == 0 && job.SurgeRefusal == "" && len(job.Warnings) == 0:
		return "set ebb.surge, "
	default:
		return ""
	}
}
