package coordinator

import (
	"maps"
	"slices"

	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// surgeTries is how many surges of a job may be overtaken before a drain gives up.
const surgeTries = 3

func (c *Coordinator) saveSurge(s *ebbv1.Surge) {
	c.write(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Surge{Surge: s}})
}

// beginSurge commits a surge, and so its undoing, if the job may have one now.
func (c *Coordinator) beginSurge(jobID string) {
	round, job := rules.NewEvaluator(c.Snapshot, c.State.InFlight).ToSurge(jobID), c.Mirror.Job(jobID)
	if len(round) == 0 {
		return
	}
	s := &ebbv1.Surge{
		Id: c.out.serial(), JobId: jobID, SpecId: state.SpecOf(job), Count: job.Count, Limit: uint32(len(round)),
		JobVersion: job.Version, DrainIds: map[string]string{},
	}
	for _, a := range round {
		s.DrainIds[a.NodeId] = c.State.Drain(a.NodeId).Id
	}
	for _, a := range c.Mirror.OfJob(jobID) {
		if rules.HealthOf(c.Snapshot, a) < rules.Healthy && len(s.UnwellIds) < maxListed {
			s.UnwellIds = append(s.UnwellIds, a.Id)
		}
	}
	c.takeStep(s, rules.SurgeStep{Phase: ebbv1.SurgePhase_SURGE_PHASE_ADDING, Round: round})
}

// noteMove tells the surge of an alloc's job, if it has one, that the alloc is being moved.
func (c *Coordinator) noteMove(a *ebbv1.Alloc) {
	if s := c.State.Surges.Of(a.JobId); s != nil && !slices.Contains(s.MovedIds, a.Id) {
		s.MovedIds, s.At = append(s.MovedIds, a.Id), c.stamp()
		c.saveSurge(s)
	}
}

// advanceSurges takes each surge that something has happened to as far as it can go. The view is fresh.
func (c *Coordinator) advanceSurges() {
	for _, jobID := range c.dirtySurges.Take() {
		for s := c.State.Surges.Of(jobID); s != nil; s = c.State.Surges.Of(jobID) {
			step := rules.NextSurgeStep(c.Snapshot, s)
			if step.Over {
				c.write(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Surge{Surge: &ebbv1.Surge{JobId: jobID}}, Removed: true})
				c.dirtyNodes.Add(slices.Collect(maps.Keys(s.DrainIds))...)
				break
			}
			if step.Phase == ebbv1.SurgePhase_SURGE_PHASE_UNSPECIFIED {
				break
			}
			c.takeStep(s, step)
		}
		c.out.checkpoint()
	}
}

func (c *Coordinator) takeStep(s *ebbv1.Surge, step rules.SurgeStep) {
	switch step.Phase {
	case ebbv1.SurgePhase_SURGE_PHASE_ADDING:
		s.Serial = c.out.serial()
		c.cover(s, step.Round)
	case ebbv1.SurgePhase_SURGE_PHASE_ADDED:
		result := c.Mirror.Result(s.Serial)
		s.JobVersion, s.RaisedTo = result.JobVersion, result.RaisedTo
		for _, entry := range s.Allocs {
			entry.Covered = slices.Contains(result.CoveredIds, entry.Id)
		}
	case ebbv1.SurgePhase_SURGE_PHASE_UNDOING:
		s.Serial = c.out.serial()
		c.setBack(s, step)
	default:
	}
	s.Phase, s.At = step.Phase, c.stamp()
	c.saveSurge(s)
}

// cover begins a round. An alloc that got no copy in the last stays listed, since a call for it may have landed late.
func (c *Coordinator) cover(s *ebbv1.Surge, round []*ebbv1.Alloc) {
	s.Allocs = slices.DeleteFunc(s.Allocs, func(entry *ebbv1.SurgedAlloc) bool {
		a := c.Mirror.Alloc(entry.Id)
		return state.Terminating(a) || slices.Contains(round, a)
	})
	for _, a := range round {
		s.Allocs = append(s.Allocs, &ebbv1.SurgedAlloc{Id: a.Id, Name: a.Name, NodeId: a.NodeId, Covered: true})
	}
}

// setBack notes on each of a surge's drains why it has come to nothing, if it has.
func (c *Coordinator) setBack(s *ebbv1.Surge, step rules.SurgeStep) {
	if step.Failure == nil {
		return
	}
	for _, nodeID := range slices.Sorted(maps.Keys(s.DrainIds)) {
		d := c.State.Drain(nodeID)
		setback := rules.SetbackOf(d, s.JobId)
		if setback == nil {
			setback = &ebbv1.Setback{JobId: s.JobId, TriesLeft: surgeTries}
			d.Setbacks = append(d.Setbacks, setback)
		}
		if setback.Message, setback.At = explain.SurgeFailure(c.Snapshot, step.Failure), c.stamp(); !step.Failure.JobChanged || setback.TriesLeft == 0 {
			setback.TriesLeft = 0
		} else {
			setback.TriesLeft--
		}
		c.saveDrain(d)
	}
}
