package rules

import (
	"cmp"
	"slices"
	"time"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// healthWait is how long a surge waits for a healthy extra copy, unless its job sets another wait.
	healthWait = 2 * unreadyLimit
	// shareWait is how long an empty node waits for the other nodes of its surge, before the surge is undone.
	shareWait = 5 * time.Minute
	// SurgeWait is how long an empty node waits for its surges to be gone, before its drain fails.
	SurgeWait = 15 * time.Minute
	// maxMoved is the number of moved allocs after which a surge begins no further round, so that its record stays small.
	maxMoved = 1000
)

// SurgeStep is what a surge needs next. The zero SurgeStep is to wait.
type SurgeStep struct {
	// Phase is the phase to enter.
	Phase ebbv1.SurgePhase
	// Round is the allocs to add copies for.
	Round []*ebbv1.Alloc
	// Over is set when the last extra copy has gone, and the surge can be removed.
	Over bool
	// Failure is set if the surge is undone because it has failed.
	Failure *SurgeFailure
}

// SurgeFailure is why a surge has failed. Exactly one field is set.
type SurgeFailure struct {
	// JobChanged means that someone scaled or deployed the job. Only this failure is worth another try.
	JobChanged bool
	// BadCopy is an extra copy that has turned bad.
	BadCopy *ebbv1.Alloc
	// TimedOut is how long the surge waited for a healthy extra copy.
	TimedOut time.Duration
}

// NextSurgeStep says what a surge needs now.
func NextSurgeStep(snap state.Snapshot, s *ebbv1.Surge) SurgeStep {
	outcome := snap.Mirror.Result(s.Serial).GetOutcome()
	switch {
	case s.Phase == ebbv1.SurgePhase_SURGE_PHASE_UNDONE:
		// A rollout may keep copies of its own beyond the count.
		return SurgeStep{Over: !slices.ContainsFunc(surplus(snap, s), func(a *ebbv1.Alloc) bool { return snap.Now.Before(s.At.AsTime().Add(exitWait(snap, a))) })}
	case s.Phase == ebbv1.SurgePhase_SURGE_PHASE_UNDOING && outcome == ebbv1.Outcome_OUTCOME_DONE:
		return SurgeStep{Phase: ebbv1.SurgePhase_SURGE_PHASE_UNDONE}
	case s.Phase == ebbv1.SurgePhase_SURGE_PHASE_UNDOING:
		return SurgeStep{}
	case s.Phase == ebbv1.SurgePhase_SURGE_PHASE_ADDED:
		return afterAdding(snap, s)
	case outcome == ebbv1.Outcome_OUTCOME_DONE:
		return SurgeStep{Phase: ebbv1.SurgePhase_SURGE_PHASE_ADDED}
	case outcome == ebbv1.Outcome_OUTCOME_WITHDRAWN || !surgeWanted(snap, s) || len(CoveredAllocs(snap, s)) == 0:
		return SurgeStep{Phase: ebbv1.SurgePhase_SURGE_PHASE_UNDOING}
	default:
		return SurgeStep{}
	}
}

func afterAdding(snap state.Snapshot, s *ebbv1.Surge) SurgeStep {
	undo := SurgeStep{Phase: ebbv1.SurgePhase_SURGE_PHASE_UNDOING}
	switch {
	case !surgeWanted(snap, s):
	case jobChanged(snap, s) && len(s.MovedIds) == 0:
		// An autoscaler, a GitOps tool or a reverting deployment may do this to every surge, so the tries are counted.
		undo.Failure = &SurgeFailure{JobChanged: true}
	case jobChanged(snap, s):
	case len(CoveredAllocs(snap, s)) == 0:
		if round := nextRound(snap, s); len(round) > 0 {
			return SurgeStep{Phase: ebbv1.SurgePhase_SURGE_PHASE_ADDING, Round: round}
		}
	case !slices.ContainsFunc(CoveredAllocs(snap, s), func(a *ebbv1.Alloc) bool { return !Unplaceable(snap, a) }):
		// The capacity for their replacements has gone, and the extra copies may be using what other moves wait for.
	case NewEvaluator(snap, snap.State.InFlight).allGated(CoveredAllocs(snap, s)):
		// Their window has closed or their step has failed, so the extra copies could wait for days.
	default:
		if undo.Failure = surgeFailure(snap, s); undo.Failure == nil {
			return SurgeStep{}
		}
	}
	return undo
}

// surgeWanted reports whether all of a surge's drains still have a use for it.
func surgeWanted(snap state.Snapshot, s *ebbv1.Surge) bool {
	for nodeID, drainID := range s.DrainIds {
		if d := snap.State.Drain(nodeID); !state.Open(d) || d.Id != drainID || d.EmptiedAt != nil && snap.Now.Sub(d.EmptiedAt.AsTime()) >= shareWait {
			return false
		}
	}
	paused := func(a *ebbv1.Alloc) bool { return IsPaused(snap, snap.State.Drain(a.NodeId)) }
	waiting := func(a *ebbv1.Alloc) bool {
		return state.Cordoned(snap.State.Drain(a.NodeId)) && !state.Terminating(a) && !paused(a)
	}
	// A job has one surge at a time. A paused drain must not keep it from the drains that are not paused.
	if slices.ContainsFunc(CoveredAllocs(snap, s), paused) && slices.ContainsFunc(snap.Mirror.OfJob(s.JobId), waiting) {
		return false
	}
	return !slices.ContainsFunc(CoveredAllocs(snap, s), func(a *ebbv1.Alloc) bool { return Exempt(snap, snap.State.Drain(a.NodeId))(a) })
}

// nextRound returns the allocs for a surge's next round, if each of its nodes has more to move. A node with nothing left would have to wait for the
// others.
func nextRound(snap state.Snapshot, s *ebbv1.Surge) []*ebbv1.Alloc {
	for nodeID := range s.DrainIds {
		if !slices.ContainsFunc(snap.Mirror.OfJob(s.JobId), func(a *ebbv1.Alloc) bool { return a.NodeId == nodeID && !state.Terminating(a) }) {
			return nil
		}
	}
	if len(s.MovedIds) >= maxMoved {
		return nil
	}
	// A job whose count was raised to its maximum shows no surge setting any more, so a raised count is enough.
	return NewEvaluator(snap, snap.State.InFlight).pick(s.JobId, s.Limit, func(a *ebbv1.Alloc) bool { return s.DrainIds[a.NodeId] != "" && (s.RaisedTo > 0 || WillSurge(snap, a)) })
}

// LacksExtraCopy reports whether a surge has no healthy copy to spare.
func LacksExtraCopy(snap state.Snapshot, s *ebbv1.Surge) bool {
	return Serving(snap, s.JobId) <= int(s.Count)
}

// surgeFailure returns why a surge stops waiting for its extra copies, or nil if it waits on.
func surgeFailure(snap state.Snapshot, s *ebbv1.Surge) *SurgeFailure {
	if !LacksExtraCopy(snap, s) {
		return nil
	}
	wait, waited := snap.Mirror.Job(s.JobId).SurgeWait, snap.Now.Sub(s.At.AsTime())
	if wait != nil && waited < wait.AsDuration() {
		return nil
	}
	for _, a := range snap.Mirror.OfJob(s.JobId) {
		if HealthOf(snap, a) == Bad && !SurgeEntry(snap, a).GetCovered() && !slices.Contains(s.UnwellIds, a.Id) {
			return &SurgeFailure{BadCopy: a}
		}
	}
	if limit := cmp.Or(wait.AsDuration(), healthWait); waited >= limit {
		return &SurgeFailure{TimedOut: limit}
	}
	return nil
}

// surplus returns a job's copies if it has more than its count. It leaves out the copies that ebb has moved, since their drains wait for those.
func surplus(snap state.Snapshot, s *ebbv1.Surge) []*ebbv1.Alloc {
	copies := slices.DeleteFunc(slices.Clone(snap.Mirror.OfJob(s.JobId)), func(a *ebbv1.Alloc) bool {
		return HealthOf(snap, a) == Lost || a.Canary || state.Terminating(a) && slices.Contains(s.MovedIds, a.Id)
	})
	if job := snap.Mirror.Job(s.JobId); len(copies) > int(job.Count) || job.Count == s.RaisedTo && !jobChanged(snap, s) {
		return copies
	}
	return nil
}
