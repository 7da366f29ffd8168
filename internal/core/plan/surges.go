package plan

import (
	"slices"

	"github.com/ebb/ebb/internal/rules"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func (c *model) surge(s *ebbv1.Surge) {
	result := &ebbv1.Result{Serial: s.Serial, JobId: s.JobId, Outcome: ebbv1.Outcome_OUTCOME_DONE, JobVersion: s.JobVersion, RaisedTo: s.RaisedTo}
	switch c.jobs.Touch("", s.JobId); {
	case c.Mirror.Result(s.Serial) != nil:
	case s.Phase == ebbv1.SurgePhase_SURGE_PHASE_ADDING:
		c.addCopies(s, result)
		c.putResult(result)
	case s.Phase == ebbv1.SurgePhase_SURGE_PHASE_UNDOING:
		if !slices.Contains(c.undoing, s) {
			c.undoing = append(c.undoing, s)
		}
	}
}

func (c *model) addCopies(s *ebbv1.Surge, result *ebbv1.Result) {
	byCount := c.Mirror.Job(s.JobId).SurgeRaisesCount
	for _, a := range rules.CoveredAllocs(c.Snapshot, s) {
		if c.markUnplaceable(a) {
			result.Outcome = ebbv1.Outcome_OUTCOME_WITHDRAWN
			continue
		}
		if result.CoveredIds = append(result.CoveredIds, a.Id); s.RaisedTo == 0 {
			c.extras[s.JobId] = append(c.extras[s.JobId], c.place(a, ""))
		}
	}
	if byCount && s.RaisedTo == 0 && len(result.CoveredIds) > 0 {
		result.RaisedTo = s.Count + uint32(len(result.CoveredIds))
		c.editJob(s.JobId, func(job *ebbv1.Job) { job.Count = result.RaisedTo })
	}
}

// undoSurges undoes the surges that may be undone, and reports whether there were any.
func (c *model) undoSurges() bool {
	waiting := len(c.undoing)
	c.undoing = slices.DeleteFunc(c.undoing, func(s *ebbv1.Surge) bool {
		if !rules.MayUndo(c.Snapshot, s) {
			return false
		}
		c.editJob(s.JobId, func(job *ebbv1.Job) { job.Count = s.Count })
		for _, id := range slices.Backward(c.extras[s.JobId]) {
			if a := c.Mirror.Alloc(id); a != nil && c.others(a) >= int(s.Count) {
				c.exit(a)
			}
		}
		delete(c.extras, s.JobId)
		c.putResult(&ebbv1.Result{Serial: s.Serial, JobId: s.JobId, Outcome: ebbv1.Outcome_OUTCOME_DONE})
		return true
	})
	return len(c.undoing) < waiting
}
