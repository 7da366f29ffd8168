package bridge

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// surges adds and removes the extra copies of the surges that the log has.
type surges struct {
	*mirrorWriter
	capacity *capacity
	// These go by job id.
	tasks map[string]*surgeTask
	queue queue
}

func (sg *surges) next() *Call { return sg.queue.firstCall(sg.consider) }

func (sg *surges) tick() {
	for _, jobID := range sortedKeys(sg.tasks) {
		sg.track(jobID)
		sg.queue.push(jobID)
	}
}

// quiet reports whether no call is running or may still take effect.
func (sg *surges) quiet() bool {
	return !slices.ContainsFunc(slices.Collect(maps.Values(sg.tasks)), func(t *surgeTask) bool { return t.running || sg.Now.Before(t.addMayLand) })
}

// surgeTask is kept when one phase replaces another, so that a job's calls never overlap, and an undo knows about the call before it.
type surgeTask struct {
	attempt
	// addMayLand is the time until which an unanswered call to add copies may still take effect.
	addMayLand time.Time
	// added is the cluster's answer. It is kept until the mirror shows the same job version.
	added *driver.Added
}

// track makes the task for a job match the log.
func (sg *surges) track(jobID string) {
	serial, task := sg.State.Surges.Of(jobID).GetSerial(), sg.tasks[jobID]
	if task == nil {
		task = &surgeTask{}
		sg.tasks[jobID] = task
	}
	if task.serial != serial {
		sg.clearResult(task.serial)
		task.serial, task.notBefore, task.added = serial, time.Time{}, nil
		sg.queue.push(jobID)
	}
	if serial == 0 && !task.running {
		delete(sg.tasks, jobID)
	}
}

// inherit tracks a surge for which the last leader may have been making a call.
func (sg *surges) inherit(jobID string) {
	if sg.track(jobID); !sg.Mirror.Head.GetQuiet() {
		sg.tasks[jobID].addMayLand = sg.Now.Add(CallTimeout)
	}
}

func (sg *surges) reconsider(jobID string) {
	if sg.tasks[jobID] != nil {
		sg.queue.push(jobID)
	}
}

func (sg *surges) consider(jobID string) *Call {
	task, s := sg.tasks[jobID], sg.State.Surges.Of(jobID)
	outcome := sg.Mirror.Result(s.GetSerial()).GetOutcome()
	switch {
	case s == nil || task.running || outcome == ebbv1.Outcome_OUTCOME_DONE || outcome == ebbv1.Outcome_OUTCOME_WITHDRAWN:
		return nil
	case s.Phase == ebbv1.SurgePhase_SURGE_PHASE_ADDING:
		return sg.addCopies(task, s)
	case s.Phase == ebbv1.SurgePhase_SURGE_PHASE_UNDOING:
		return sg.undoSurge(task, s)
	default:
		return nil
	}
}

func (sg *surges) reportOutcome(s *ebbv1.Surge, outcome ebbv1.Outcome, detail string) {
	sg.report(&ebbv1.Result{Serial: s.Serial, JobId: s.JobId, Outcome: outcome, Detail: detail})
}

// running returns a copy of a surge without the allocs that have stopped since it was committed.
func (sg *surges) running(s *ebbv1.Surge) *ebbv1.Surge {
	s = proto.CloneOf(s)
	s.Allocs = slices.DeleteFunc(s.Allocs, func(entry *ebbv1.SurgedAlloc) bool { return state.Terminating(sg.Mirror.Alloc(entry.Id)) })
	return s
}

func (sg *surges) addCopies(task *surgeTask, s *ebbv1.Surge) *Call {
	if job := sg.Mirror.Job(s.JobId); task.added != nil && task.added.JobVersion == job.Version {
		result := &ebbv1.Result{Serial: s.Serial, JobId: s.JobId, Outcome: ebbv1.Outcome_OUTCOME_DONE, JobVersion: job.Version, CoveredIds: task.added.Covered}
		if job.Count > s.Count {
			result.RaisedTo = job.Count
		}
		sg.report(result)
		return nil
	}
	may, checkCapacity := rules.MayAdd(sg.Snapshot, s)
	if !may || !task.ready(sg.Now) {
		return nil
	}
	var added driver.Added
	s = sg.running(s)
	do := func(ctx context.Context, drv driver.Driver) (err error) {
		added, err = drv.AddCopies(ctx, s, checkCapacity)
		return err
	}
	return sg.call(task, s, "surge", do, func(err error) {
		switch {
		case err == nil:
			task.added = &added
		case errors.Is(err, driver.ErrNoCapacity):
			for _, entry := range state.Covered(s) {
				sg.capacity.markUnplaceable(entry.Id, err)
			}
			fallthrough
		case errors.Is(err, driver.ErrJobChanged):
			sg.reportOutcome(s, ebbv1.Outcome_OUTCOME_WITHDRAWN, err.Error())
		default:
			sg.reportOutcome(s, outcomeOf(err), err.Error())
		}
	})
}

func (sg *surges) undoSurge(task *surgeTask, s *ebbv1.Surge) *Call {
	if !task.ready(sg.Now) || !rules.MayUndo(sg.Snapshot, s) {
		return nil
	}
	s, final := sg.running(s), !sg.Now.Before(task.addMayLand)
	do := func(ctx context.Context, drv driver.Driver) error { return drv.UndoSurge(ctx, s) }
	return sg.call(task, s, "unsurge", do, func(err error) {
		switch {
		case err != nil:
			sg.reportOutcome(s, outcomeOf(err), err.Error())
		case final:
			sg.reportOutcome(s, ebbv1.Outcome_OUTCOME_DONE, "")
		default:
			task.notBefore = task.addMayLand
			sg.reportOutcome(s, ebbv1.Outcome_OUTCOME_RETRYING, "an earlier call may yet take effect")
		}
	})
}

// call returns a call for a surge's phase. If that phase is still current when the call returns, then gets the result.
func (sg *surges) call(task *surgeTask, s *ebbv1.Surge, what string, do func(context.Context, driver.Driver) error, then func(error)) *Call {
	finish := sg.start(&task.attempt, false)
	return &Call{What: what, do: do, done: func(err error) {
		if finish(err); s.Phase == ebbv1.SurgePhase_SURGE_PHASE_ADDING && err != nil && !hadNoEffect(err) {
			task.addMayLand = sg.Now.Add(CallTimeout)
		}
		if task.serial == s.Serial {
			then(err)
		} else {
			task.notBefore = time.Time{}
		}
		sg.queue.push(s.JobId)
	}}
}
