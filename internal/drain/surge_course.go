package drain

import (
	"cmp"
	"slices"
	"time"

	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// healthWait is how long a surge waits for a copy that is not even placed, unless its job sets the wait.
	healthWait = 2 * unreadyLimit
	// shareWait is how long an empty node waits for the other nodes of its surge, before that is taken back.
	shareWait = 5 * time.Minute
	// SurgeWait is how long an empty node waits for its surges to be gone, before its drain fails.
	SurgeWait = 15 * time.Minute
	// maxMoved is where a surge takes no further round, so that its record stays small.
	maxMoved = 1000
)

// SurgeStep is what a surge needs next. The zero SurgeStep is to wait.
type SurgeStep struct {
	// Phase is the one to enter.
	Phase ebbv1.SurgePhase
	// Round is the allocs to add copies for.
	Round []*ebbv1.Alloc
	// Over is set when nothing is left of it.
	Over bool
	// Setback says why it has come to nothing, and Final that trying again would not help.
	Setback string
	Final   bool
}

// Next says what a surge needs now.
func (w World) Next(s *ebbv1.Surge) SurgeStep {
	outcome := w.View.Result(s.Serial).GetOutcome()
	switch {
	case s.Phase == ebbv1.SurgePhase_SURGE_PHASE_UNDONE:
		// A rollout may keep copies of its own beyond the count.
		return SurgeStep{Over: !slices.ContainsFunc(w.surplus(s), func(a *ebbv1.Alloc) bool { return w.Now.Before(s.At.AsTime().Add(w.exitWait(a))) })}
	case s.Phase == ebbv1.SurgePhase_SURGE_PHASE_UNDOING && outcome == ebbv1.Outcome_OUTCOME_DONE:
		return SurgeStep{Phase: ebbv1.SurgePhase_SURGE_PHASE_UNDONE}
	case s.Phase == ebbv1.SurgePhase_SURGE_PHASE_UNDOING:
		return SurgeStep{}
	case s.Phase == ebbv1.SurgePhase_SURGE_PHASE_ADDED:
		return w.afterAdding(s)
	case outcome == ebbv1.Outcome_OUTCOME_DONE:
		return SurgeStep{Phase: ebbv1.SurgePhase_SURGE_PHASE_ADDED}
	case outcome == ebbv1.Outcome_OUTCOME_WITHDRAWN || !w.wanted(s) || len(w.Covered(s)) == 0:
		return SurgeStep{Phase: ebbv1.SurgePhase_SURGE_PHASE_UNDOING}
	default:
		return SurgeStep{}
	}
}

func (w World) afterAdding(s *ebbv1.Surge) SurgeStep {
	undo := SurgeStep{Phase: ebbv1.SurgePhase_SURGE_PHASE_UNDOING}
	switch {
	case !w.wanted(s):
	case w.overtaken(s) && len(s.MovedIds) == 0:
		// An autoscaler, GitOps or a deployment that reverts may do the same to each.
		undo.Setback = "it was scaled or deployed each time that it surged"
	case w.overtaken(s):
	case len(w.Covered(s)) == 0:
		if round := w.nextRound(s); len(round) > 0 {
			return SurgeStep{Phase: ebbv1.SurgePhase_SURGE_PHASE_ADDING, Round: round}
		}
	case !slices.ContainsFunc(w.Covered(s), func(a *ebbv1.Alloc) bool { return !w.Cramped(a) }):
		// The room for their replacements has gone, and the extra copies may be what others wait for.
	default:
		if undo.Setback, undo.Final = w.unhealthy(s), true; undo.Setback == "" {
			return SurgeStep{}
		}
	}
	return undo
}

// wanted reports whether all of a surge's drains still have a use for it.
func (w World) wanted(s *ebbv1.Surge) bool {
	for nodeID, drainID := range s.DrainIds {
		if d := w.Log.Drain(nodeID); !Open(d) || d.Id != drainID || d.EmptiedAt != nil && w.Now.Sub(d.EmptiedAt.AsTime()) >= shareWait {
			return false
		}
	}
	paused := func(a *ebbv1.Alloc) bool { return w.Pause(w.Log.Drain(a.NodeId)) != nil }
	waiting := func(a *ebbv1.Alloc) bool { return Cordoned(w.Log.Drain(a.NodeId)) && !Going(a) && !paused(a) }
	// A drain that is paused must not keep the job's one surge from those that are not.
	if slices.ContainsFunc(w.Covered(s), paused) && slices.ContainsFunc(w.View.OfJob(s.JobId), waiting) {
		return false
	}
	return !slices.ContainsFunc(w.Covered(s), func(a *ebbv1.Alloc) bool { return w.Exempt(w.Log.Drain(a.NodeId))(a) })
}

// nextRound keeps a surge going while each of its nodes has more to move. One that has not would be kept waiting.
func (w World) nextRound(s *ebbv1.Surge) []*ebbv1.Alloc {
	for nodeID := range s.DrainIds {
		if !slices.ContainsFunc(w.View.OfJob(s.JobId), func(a *ebbv1.Alloc) bool { return a.NodeId == nodeID && !Going(a) }) {
			return nil
		}
	}
	if len(s.MovedIds) >= maxMoved {
		return nil
	}
	// A raised count can leave the job no surge of its own, when it is the most that the job may have.
	return w.Judge(w.Log.InFlight).pick(s.JobId, s.Limit, func(a *ebbv1.Alloc) bool { return s.DrainIds[a.NodeId] != "" && (s.RaisedTo > 0 || w.Surges(a)) })
}

// lacking reports whether a surge has no healthy copy to spare.
func (w World) lacking(s *ebbv1.Surge) bool { return w.Serving(s.JobId) <= int(s.Count) }

// unhealthy says why a surge's copies are waited for no longer, or is empty.
func (w World) unhealthy(s *ebbv1.Surge) string {
	if !w.lacking(s) {
		return ""
	}
	wait, waited := w.View.Job(s.JobId).SurgeWait, w.Now.Sub(s.At.AsTime())
	if wait != nil && waited < wait.AsDuration() {
		return ""
	}
	for _, a := range w.View.OfJob(s.JobId) {
		if w.Standing(a) == Bad && !w.surged(a).GetCovered() && !slices.Contains(s.UnwellIds, a.Id) {
			return w.conditionWords(a)
		}
	}
	if limit := cmp.Or(wait.AsDuration(), healthWait); waited >= limit {
		return "no extra copy was healthy after " + words.Duration(limit)
	}
	return ""
}

// surplus is a job's copies, if it has more than its count. Those that ebb has moved are their drains' concern.
func (w World) surplus(s *ebbv1.Surge) []*ebbv1.Alloc {
	copies := slices.DeleteFunc(slices.Clone(w.View.OfJob(s.JobId)), func(a *ebbv1.Alloc) bool {
		return w.Standing(a) == Lost || a.Canary || Going(a) && slices.Contains(s.MovedIds, a.Id)
	})
	if job := w.View.Job(s.JobId); len(copies) > int(job.Count) || job.Count == s.RaisedTo && !w.overtaken(s) {
		return copies
	}
	return nil
}
