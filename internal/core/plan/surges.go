package plan

import (
	"slices"

	"github.com/ebb/ebb/internal/rules"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func (r *Planner) surge(s *ebbv1.Surge) {
	result := &ebbv1.Result{Serial: s.Serial, JobId: s.JobId, Outcome: ebbv1.Outcome_OUTCOME_DONE, JobVersion: s.JobVersion, RaisedTo: s.RaisedTo}
	switch r.jobs.Touch("", s.JobId); {
	case r.Mirror.Result(s.Serial) != nil:
	case s.Phase == ebbv1.SurgePhase_SURGE_PHASE_ADDING:
		r.addCopies(s, result)
		r.showResult(result)
	case s.Phase == ebbv1.SurgePhase_SURGE_PHASE_UNDOING:
		if !slices.Contains(r.undoing, s) {
			r.undoing = append(r.undoing, s)
		}
	}
}

func (r *Planner) addCopies(s *ebbv1.Surge, result *ebbv1.Result) {
	byCount := r.Mirror.Job(s.JobId).SurgeRaisesCount
	for _, a := range rules.CoveredAllocs(r.Snapshot, s) {
		if r.cramp(a) {
			result.Outcome = ebbv1.Outcome_OUTCOME_WITHDRAWN
			continue
		}
		if result.CoveredIds = append(result.CoveredIds, a.Id); s.RaisedTo == 0 {
			r.extras[s.JobId] = append(r.extras[s.JobId], r.place(a, ""))
		}
	}
	if byCount && s.RaisedTo == 0 && len(result.CoveredIds) > 0 {
		result.RaisedTo = s.Count + uint32(len(result.CoveredIds))
		r.editJob(s.JobId, func(job *ebbv1.Job) { job.Count = result.RaisedTo })
	}
}

// undoSurges takes back those that may be, and reports whether there were any.
func (r *Planner) undoSurges() bool {
	waiting := len(r.undoing)
	r.undoing = slices.DeleteFunc(r.undoing, func(s *ebbv1.Surge) bool {
		if !rules.MayUndo(r.Snapshot, s) {
			return false
		}
		r.editJob(s.JobId, func(job *ebbv1.Job) { job.Count = s.Count })
		for _, id := range slices.Backward(r.extras[s.JobId]) {
			if a := r.Mirror.Alloc(id); a != nil && r.others(a) >= int(s.Count) {
				r.exit(a)
			}
		}
		delete(r.extras, s.JobId)
		r.showResult(&ebbv1.Result{Serial: s.Serial, JobId: s.JobId, Outcome: ebbv1.Outcome_OUTCOME_DONE})
		return true
	})
	return len(r.undoing) < waiting
}
