package explain

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func waitForSurge(since *timestamppb.Timestamp, format string, args ...any) *ebbv1.Blocker {
	return waitFor(ebbv1.BlockReason_BLOCK_REASON_SURGE, since, fmt.Sprintf(format, args...))
}

// surgeBlocker says how a surge keeps a job's allocs on d's node. It returns nil if the cause is something else.
func surgeBlocker(snap state.Snapshot, d *ebbv1.Drain, job *ebbv1.Job, allocs []*ebbv1.Alloc, since *timestamppb.Timestamp) *ebbv1.Blocker {
	s := snap.State.Surges.Beside(job)
	covered := func(a *ebbv1.Alloc) bool { return rules.SurgeEntry(snap, a).GetCovered() }
	switch {
	case s.GetJobId() == job.Id && (s.Phase != ebbv1.SurgePhase_SURGE_PHASE_ADDED || rules.LacksExtraCopy(snap, s)):
		return surgeProgress(snap, s)
	case s.GetJobId() == job.Id && slices.ContainsFunc(allocs, covered):
		return nil
	case s.GetJobId() == job.Id:
		return waitForSurge(since, "%s is surging for another node, and this one is next", snap.JobWords(job.Name))
	case !rules.WillSurge(snap, allocs[0]) || job.RollingOut:
		return nil
	case rules.SurgeAbandoned(d, job.Id):
		setback := rules.SetbackOf(d, job.Id)
		blocker := waitForSurge(setback.At, "the surge of %s was undone, since %s; to try again, drain with --update", snap.JobWords(job.Name), setback.Message)
		blocker.WaitingHelps = false
		return blocker
	case s != nil:
		return waitForSurge(since, "%s surges after %s, which is scaled with it", snap.JobWords(job.Name), snap.JobWords(snap.Mirror.Job(s.JobId).Name))
	}
	if job.SurgeObstacle != "" {
		blocker := waitForSurge(since, "%s cannot surge, since %s. It surges when that changes, or moves within its budget with %s, which leaves a single copy down while it moves", snap.JobWords(job.Name), job.SurgeObstacle, withoutSurge(job))
		// The extra copy of any surge may be what fills a quota.
		blocker.WaitingHelps = hasCopyInTransition(snap, job.Id, "") || len(snap.State.Surges.JobIDs()) > 0
		return blocker
	}
	healthy, count := rules.JobBudget(snap, job.Id, snap.State.InFlight).Healthy, int(job.Count)
	if healthy >= count {
		return nil
	}
	blocker := waitForSurge(since, "%s needs all %d healthy to surge, has %d", snap.JobWords(job.Name), count, healthy)
	return explainShortage(snap, blocker, snap.Mirror.OfJob(job.Id), count, healthy, count)
}

// SurgeBlockers says where each surge for a node stands.
func SurgeBlockers(snap state.Snapshot, nodeID string) (blockers []*ebbv1.Blocker) {
	for _, jobID := range snap.State.Surges.On(nodeID) {
		blocker := surgeProgress(snap, snap.State.Surges.Of(jobID))
		blocker.Job = snap.Mirror.Job(jobID).Name
		blockers = append(blockers, blocker)
	}
	slices.SortStableFunc(blockers, hopelessFirst)
	return blockers[:min(len(blockers), maxBlockers)]
}

func surgeProgress(snap state.Snapshot, s *ebbv1.Surge) *ebbv1.Blocker {
	job, copies, healthy := snap.Mirror.Job(s.JobId), snap.Mirror.OfJob(s.JobId), rules.Serving(snap, s.JobId)
	switch {
	case s.Phase == ebbv1.SurgePhase_SURGE_PHASE_ADDING:
		return callBlocker(snap, s.Serial, s.At, "adding copies of "+snap.JobWords(job.Name))
	case s.Phase == ebbv1.SurgePhase_SURGE_PHASE_ADDED && rules.LacksExtraCopy(snap, s):
		blocker := waitForSurge(s.At, "waiting for an extra copy of %s to be healthy", snap.JobWords(job.Name))
		if job.SurgeWait != nil {
			blocker.Message += ", for up to " + words.Duration(job.SurgeWait.AsDuration())
		}
		explainShortage(snap, blocker, copies, int(s.Count)+len(rules.CoveredAllocs(snap, s)), healthy, int(s.Count)+1)
		blocker.WaitingHelps = blocker.WaitingHelps || job.SurgeWait != nil
		return blocker
	case s.Phase == ebbv1.SurgePhase_SURGE_PHASE_ADDED:
		return waitForSurge(s.At, "%s is still surging for another node", snap.JobWords(job.Name))
	case s.Phase == ebbv1.SurgePhase_SURGE_PHASE_UNDONE:
		return waitForSurge(s.At, "waiting for the extra copies of %s to exit", snap.JobWords(job.Name))
	case job.Count == s.RaisedTo && !rules.MayUndo(snap, s) && healthy < int(job.Count):
		blocker := waitForSurge(s.At, "%s goes back from %d to %d when the replacements of its moved copies are healthy", snap.JobWords(job.Name), job.Count, s.Count)
		return explainShortage(snap, blocker, copies, int(job.Count), healthy, int(job.Count))
	default:
		return callBlocker(snap, s.Serial, s.At, "removing the extra copies of "+snap.JobWords(job.Name))
	}
}

// withoutSurge returns the flag or setting that makes a surging job move without extra copies.
func withoutSurge(job *ebbv1.Job) string {
	if job.SurgeOnRequest {
		return "--update --surge=false"
	}
	return "ebb.surge=0"
}

// surgeAdvice suggests a surge, if that would let the budget spare the alloc. The text is the start of a list of remedies.
func surgeAdvice(snap state.Snapshot, a *ebbv1.Alloc) string {
	switch job := snap.Mirror.Job(a.JobId); {
	case !rules.SurgeWouldFree(snap, a):
		return ""
	case job.SurgeOnRequest && job.Surge > 0:
		return "drain with --update --surge, "
	case job.Surge == 0 && job.SurgeRefusal == "" && len(job.Warnings) == 0:
		return "set ebb.surge, "
	default:
		return ""
	}
}

// SurgeFailure says why a surge was undone.
func SurgeFailure(snap state.Snapshot, f *rules.SurgeFailure) string {
	switch {
	case f.JobChanged:
		return "it was scaled or deployed each time that it surged"
	case f.BadCopy != nil:
		return describeCopy(snap, f.BadCopy)
	default:
		return "no extra copy was healthy after " + words.Duration(f.TimedOut)
	}
}
