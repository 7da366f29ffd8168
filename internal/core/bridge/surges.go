package bridge

import (
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// surgeTask outlasts one phase when another takes its place, so that a job's calls never
// overlap, and an undoing knows of the call before it.
type surgeTask struct {
	attempt
	// strayUntil is how long a call to add copies that gave no answer may yet land.
	strayUntil time.Time
	// added is the cluster's answer, until the mirror bears it out.
	added *driver.Added
}

// trackSurge makes the task for a job match the log.
func (b *Bridge) trackSurge(jobID string) {
	serial, task := b.State.Surges.Of(jobID).GetSerial(), b.surges[jobID]
	if task == nil {
		task = &surgeTask{}
		b.surges[jobID] = task
	}
	if task.serial != serial {
		b.clearResult(task.serial)
		task.serial, task.notBefore, task.added = serial, time.Time{}, nil
		b.surgeQueue.push(jobID)
	}
	if serial == 0 && !task.running {
		delete(b.surges, jobID)
	}
}

// inheritSurge allows for a call that the last bridge may have been making.
func (b *Bridge) inheritSurge(jobID string) {
	if b.trackSurge(jobID); !b.Mirror.Head.GetQuiet() {
		b.surges[jobID].strayUntil = b.Now.Add(CallTimeout)
	}
}

func (b *Bridge) reconsiderSurge(jobID string) {
	if b.surges[jobID] != nil {
		b.surgeQueue.push(jobID)
	}
}

func (b *Bridge) considerSurge(jobID string) *Call {
	task, s := b.surges[jobID], b.State.Surges.Of(jobID)
	outcome := b.Mirror.Result(s.GetSerial()).GetOutcome()
	switch {
	case s == nil || task.running || outcome == ebbv1.Outcome_OUTCOME_DONE || outcome == ebbv1.Outcome_OUTCOME_WITHDRAWN:
		return nil
	case s.Phase == ebbv1.SurgePhase_SURGE_PHASE_ADDING:
		return b.addCopies(task, s)
	case s.Phase == ebbv1.SurgePhase_SURGE_PHASE_UNDOING:
		return b.undoSurge(task, s)
	default:
		return nil
	}
}

func (b *Bridge) reportSurge(s *ebbv1.Surge, outcome ebbv1.Outcome, detail string) {
	b.report(&ebbv1.Result{Serial: s.Serial, JobId: s.JobId, Outcome: outcome, Detail: detail})
}

// running is a surge without the allocs that have stopped since it was committed.
func (b *Bridge) running(s *ebbv1.Surge) *ebbv1.Surge {
	s = proto.CloneOf(s)
	s.Allocs = slices.DeleteFunc(s.Allocs, func(entry *ebbv1.SurgedAlloc) bool { return state.Terminating(b.Mirror.Alloc(entry.Id)) })
	return s
}

func (b *Bridge) addCopies(task *surgeTask, s *ebbv1.Surge) *Call {
	if job := b.Mirror.Job(s.JobId); task.added != nil && task.added.JobVersion == job.Version {
		result := &ebbv1.Result{Serial: s.Serial, JobId: s.JobId, Outcome: ebbv1.Outcome_OUTCOME_DONE, JobVersion: job.Version, CoveredIds: task.added.Covered}
		if job.Count > s.Count {
			result.RaisedTo = job.Count
		}
		b.report(result)
		return nil
	}
	may, checkCapacity := rules.MayAdd(b.Snapshot, s)
	if !may || !task.ready(b.Now) {
		return nil
	}
	var added driver.Added
	s = b.running(s)
	do := func(ctx context.Context, drv driver.Driver) (err error) {
		added, err = drv.AddCopies(ctx, s, checkCapacity)
		return err
	}
	return b.surgeCall(task, s, "surge", do, func(err error) {
		switch {
		case err == nil:
			task.added = &added
		case errors.Is(err, driver.ErrNoCapacity):
			for _, entry := range state.Covered(s) {
				b.cramp(entry.Id, err)
			}
			fallthrough
		case errors.Is(err, driver.ErrJobChanged):
			b.reportSurge(s, ebbv1.Outcome_OUTCOME_WITHDRAWN, err.Error())
		default:
			b.reportSurge(s, outcomeOf(err), err.Error())
		}
	})
}

func (b *Bridge) undoSurge(task *surgeTask, s *ebbv1.Surge) *Call {
	if !task.ready(b.Now) || !rules.MayUndo(b.Snapshot, s) {
		return nil
	}
	s, final := b.running(s), !b.Now.Before(task.strayUntil)
	do := func(ctx context.Context, drv driver.Driver) error { return drv.UndoSurge(ctx, s) }
	return b.surgeCall(task, s, "unsurge", do, func(err error) {
		switch {
		case err != nil:
			b.reportSurge(s, outcomeOf(err), err.Error())
		case final:
			b.reportSurge(s, ebbv1.Outcome_OUTCOME_DONE, "")
		default:
			task.notBefore = task.strayUntil
			b.reportSurge(s, ebbv1.Outcome_OUTCOME_RETRYING, "an earlier call may yet take effect")
		}
	})
}

// surgeCall is a call for a surge's phase. If that still stands when it returns, then is told how it went.
func (b *Bridge) surgeCall(task *surgeTask, s *ebbv1.Surge, what string, do func(context.Context, driver.Driver) error, then func(error)) *Call {
	finish := b.start(&task.attempt, false)
	return &Call{What: what, do: do, done: func(err error) {
		if finish(err); s.Phase == ebbv1.SurgePhase_SURGE_PHASE_ADDING && err != nil && !void(err) {
			task.strayUntil = b.Now.Add(CallTimeout)
		}
		if task.serial == s.Serial {
			then(err)
		} else {
			task.notBefore = time.Time{}
		}
		b.surgeQueue.push(s.JobId)
	}}
}
