// Package surge is the part of the coordinator that adds extra copies of a job before its moves, and removes them afterwards.
package surge

import (
	"maps"
	"slices"

	"github.com/ebb/ebb/internal/core/coordinator/txn"
	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// maxUnwell bounds a surge's list of the copies that were already unhealthy, so that its record fits in a message.
const maxUnwell = 1000

// Surges takes each surge through its phases.
type Surges struct {
	*txn.Txn
	// dirty has the jobs whose surges to look at in the next Advance.
	dirty map[string]bool
}

// New returns a Surges that is set to resume the state's surges.
func New(t *txn.Txn) *Surges {
	ss := &Surges{Txn: t, dirty: map[string]bool{}}
	ss.Touch(t.State.Surges.JobIDs()...)
	return ss
}

// Touch has these jobs' surges looked at in the next Advance.
func (ss *Surges) Touch(jobIDs ...string) { state.AddAll(ss.dirty, jobIDs) }

// surgeTries is how often someone may scale or deploy a job during its surge before the drain gives up surging it.
const surgeTries = 3

// Begin commits a surge, if the job may have one now. The record also obliges a later leader to undo it.
func (ss *Surges) Begin(jobID string) {
	round, job := rules.NewEvaluator(ss.Snapshot, ss.State.InFlight).ToSurge(jobID), ss.Mirror.Job(jobID)
	if len(round) == 0 {
		return
	}
	s := &ebbv1.Surge{
		Id: ss.Serial(), JobId: jobID, SpecId: state.SpecOf(job), Count: job.Count, Limit: uint32(len(round)),
		JobVersion: job.Version, DrainIds: map[string]string{},
	}
	for _, a := range round {
		s.DrainIds[a.NodeId] = ss.State.Drain(a.NodeId).Id
	}
	for _, a := range ss.Mirror.OfJob(jobID) {
		if rules.HealthOf(ss.Snapshot, a) < rules.Healthy && len(s.UnwellIds) < maxUnwell {
			s.UnwellIds = append(s.UnwellIds, a.Id)
		}
	}
	ss.takeStep(s, rules.SurgeStep{Phase: ebbv1.SurgePhase_SURGE_PHASE_ADDING, Round: round})
}

// NoteMove tells the surge of an alloc's job, if it has one, that the alloc is being moved.
func (ss *Surges) NoteMove(a *ebbv1.Alloc) {
	if s := ss.State.Surges.Of(a.JobId); s != nil && !slices.Contains(s.MovedIds, a.Id) {
		s.MovedIds, s.At = append(s.MovedIds, a.Id), ss.Stamp()
		ss.SaveSurge(s)
	}
}

// Advance takes each touched surge as far as it can go, and returns the nodes of those that are over. The mirror must be fresh.
func (ss *Surges) Advance() (finished []string) {
	for _, jobID := range state.TakeSorted(&ss.dirty) {
		for s := ss.State.Surges.Of(jobID); s != nil; s = ss.State.Surges.Of(jobID) {
			step := rules.NextSurgeStep(ss.Snapshot, s)
			if step.Over {
				ss.Write(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Surge{Surge: &ebbv1.Surge{JobId: jobID}}, Removed: true})
				finished = slices.AppendSeq(finished, maps.Keys(s.DrainIds))
				break
			}
			if step.Phase == ebbv1.SurgePhase_SURGE_PHASE_UNSPECIFIED {
				break
			}
			ss.takeStep(s, step)
		}
		ss.Checkpoint()
	}
	return finished
}

func (ss *Surges) takeStep(s *ebbv1.Surge, step rules.SurgeStep) {
	switch step.Phase {
	case ebbv1.SurgePhase_SURGE_PHASE_ADDING:
		s.Serial = ss.Serial()
		ss.beginRound(s, step.Round)
	case ebbv1.SurgePhase_SURGE_PHASE_ADDED:
		result := ss.Mirror.Result(s.Serial)
		s.JobVersion, s.RaisedTo = result.JobVersion, result.RaisedTo
		for _, entry := range s.Allocs {
			entry.Covered = slices.Contains(result.CoveredIds, entry.Id)
		}
	case ebbv1.SurgePhase_SURGE_PHASE_UNDOING:
		s.Serial = ss.Serial()
		ss.noteFailure(s, step)
	default:
	}
	s.Phase, s.At = step.Phase, ss.Stamp()
	ss.SaveSurge(s)
}

// beginRound lists the allocs of a new round. An alloc that got no extra copy in the last round stays listed, since a call for it may have taken
// effect late.
func (ss *Surges) beginRound(s *ebbv1.Surge, round []*ebbv1.Alloc) {
	s.Allocs = slices.DeleteFunc(s.Allocs, func(entry *ebbv1.SurgedAlloc) bool {
		a := ss.Mirror.Alloc(entry.Id)
		return state.Terminating(a) || slices.Contains(round, a)
	})
	for _, a := range round {
		s.Allocs = append(s.Allocs, &ebbv1.SurgedAlloc{Id: a.Id, Name: a.Name, NodeId: a.NodeId, Covered: true})
	}
}

// noteFailure records on each of a surge's drains why the surge failed, if it did.
func (ss *Surges) noteFailure(s *ebbv1.Surge, step rules.SurgeStep) {
	if step.Failure == nil {
		return
	}
	for _, nodeID := range slices.Sorted(maps.Keys(s.DrainIds)) {
		d := ss.State.Drain(nodeID)
		setback := rules.SetbackOf(d, s.JobId)
		if setback == nil {
			setback = &ebbv1.Setback{JobId: s.JobId, TriesLeft: surgeTries}
			d.Setbacks = append(d.Setbacks, setback)
		}
		if setback.Message, setback.At = explain.SurgeFailure(ss.Snapshot, step.Failure), ss.Stamp(); !step.Failure.JobChanged || setback.TriesLeft == 0 {
			setback.TriesLeft = 0
		} else {
			setback.TriesLeft--
		}
		ss.SaveDrain(d)
	}
}
