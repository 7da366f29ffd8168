package bridge

import (
	"context"
	"errors"
	"maps"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// moves stops the allocs whose moves the log has.
type moves struct {
	*mirrorWriter
	capacity *capacity
	events   *clusterEvents
	// These go by alloc id.
	tasks   map[string]*attempt
	refused map[string]refusal
	queue   queue
	// stopping has the cluster's budgets under which a call is running.
	stopping map[string]bool
}

func (m *moves) next() *Call { return m.queue.firstCall(m.consider) }

func (m *moves) tick() {
	maps.DeleteFunc(m.refused, func(allocID string, r refusal) bool { return m.tasks[allocID] == nil && !m.Now.Before(r.retryAt) })
	for _, allocID := range sortedKeys(m.tasks) {
		m.queue.push(allocID)
	}
}

// inherit tracks a move whose call the last leader may have made.
func (m *moves) inherit(allocID string) {
	m.track(allocID)
	m.tasks[allocID].uncertainUntil = m.Now.Add(uncertaintyWindow)
}

// stopConditions has all that the cluster's answer to a stop depends on.
type stopConditions struct {
	alloc  *ebbv1.Alloc
	budget *ebbv1.Budget
	forced bool
}

// same ignores the fields that the bridge itself sets on an alloc. A record that changes is replaced, so equal pointers mean equal records.
func (t stopConditions) same(other stopConditions) bool {
	if t.budget != other.budget || t.forced != other.forced {
		return false
	}
	return t.alloc == other.alloc || proto.Equal(withoutNotes(t.alloc), withoutNotes(other.alloc))
}

func withoutNotes(a *ebbv1.Alloc) *ebbv1.Alloc {
	a = proto.CloneOf(a)
	a.NoRoom, a.NotRecreated, a.Refusal = "", false, nil
	return a
}

// track makes the task for an alloc match the log.
func (m *moves) track(allocID string) {
	move, task := m.State.Move(allocID), m.tasks[allocID]
	if task != nil && task.serial != move.GetSerial() {
		m.clearResult(task.serial)
		delete(m.tasks, allocID)
	}
	if move != nil && m.tasks[allocID] == nil {
		m.tasks[allocID] = &attempt{serial: move.Serial}
		m.queue.push(allocID)
	}
}

func (m *moves) withdrawn(task *attempt) bool {
	return m.Mirror.Result(task.serial).GetOutcome() == ebbv1.Outcome_OUTCOME_WITHDRAWN
}

// mayHaveStopped reports whether a stop of an alloc has been sent, and not refused.
func (m *moves) mayHaveStopped(allocID string) bool {
	task := m.tasks[allocID]
	return task != nil && !task.uncertainUntil.IsZero() && !m.withdrawn(task)
}

// consider checks a committed move against the rules again, since the cluster may have changed. Only stops that may have been sent count against it.
// The other moves are checked when their turn comes.
func (m *moves) consider(allocID string) *Call {
	task, a := m.tasks[allocID], m.Mirror.Alloc(allocID)
	if task == nil || !task.ready(m.Now) || m.withdrawn(task) || state.Terminating(a) {
		return nil
	}
	made := func(id string) bool { return id != allocID && m.mayHaveStopped(id) }
	report := func(outcome ebbv1.Outcome, detail string) {
		m.report(&ebbv1.Result{Serial: task.serial, NodeId: a.NodeId, AllocId: allocID, Outcome: outcome, Detail: detail})
	}
	offer := m.State.Move(allocID).Offer
	if eval := rules.NewEvaluator(m.Snapshot, made); !eval.Grant(a) && (!offer || !eval.Offer(a)) {
		if m.Now.Before(task.uncertainUntil) {
			report(ebbv1.Outcome_OUTCOME_RETRYING, "it may not be stopped now, and an earlier call may yet take effect")
		} else {
			report(ebbv1.Outcome_OUTCOME_WITHDRAWN, "")
		}
		return nil
	}

	d := m.State.Drain(a.NodeId)
	now := stopConditions{alloc: a, budget: m.Mirror.BudgetOf(a), forced: rules.Forced(d, allocID)}
	// Concurrent stops under one budget conflict in the cluster, and take longer than stops that are sent one after another.
	budgetID := now.budget.GetId()
	// An offer that certainly had no effect is withdrawn, so that it holds no budget until the next one.
	failed := func(err error) {
		if offer && !now.forced && !m.Now.Before(task.uncertainUntil) {
			m.noteRefusal(allocID, err)
			report(ebbv1.Outcome_OUTCOME_WITHDRAWN, "")
		} else {
			report(outcomeOf(err), err.Error())
		}
	}
	if last := m.refused[allocID]; last.waits(now, m.Now) {
		failed(last.err)
		return nil
	}
	if m.stopping[budgetID] {
		return nil
	}
	m.stopping[budgetID] = budgetID != ""
	stop, finish := driver.Stop{Alloc: a, Job: m.Mirror.Job(a.JobId), Forced: now.forced, Grace: d.GracePeriod}, m.start(task, true)
	// The scheduler does not replace a copy beyond the job's count, so such a copy needs no capacity.
	// The copies are counted last, since a system job has one on every node.
	asks := rules.AsksCapacity(m.Snapshot, a) && (stop.Job.Class == ebbv1.Class_CLASS_BATCH ||
		rules.JobBudget(m.Snapshot, a.JobId, func(id string) bool { return id == allocID || made(id) }).Healthy < int(stop.Job.Count))
	stop.CheckCapacity = asks && rules.NeedsCapacity(m.Snapshot, a)
	return &Call{
		What: "stop", NodeID: a.NodeId, AllocID: allocID,
		do: func(ctx context.Context, drv driver.Driver) error {
			if asks && !stop.CheckCapacity {
				if err := drv.CheckCapacity(ctx, driver.Placement{Alloc: a, Job: stop.Job}); errors.Is(err, driver.ErrDisplaces) {
					return err
				}
			}
			return drv.Stop(ctx, stop)
		},
		done: func(err error) {
			if finish(err); err == nil {
				m.events.stopped(d, stop)
			}
			if m.rememberRefusal(now, err) {
				task.notBefore = time.Time{}
			}
			if errors.Is(err, driver.ErrNoCapacity) {
				task.notBefore = time.Time{}
				m.capacity.markUnplaceable(allocID, err)
			}
			delete(m.stopping, budgetID)
			m.reconsider(m.Mirror.OfBudget(budgetID)...)
			switch {
			case m.tasks[allocID] != task:
			case err != nil:
				failed(err)
			default:
				m.clearResult(task.serial)
			}
		},
	}
}

// reconsider has the moves of these allocs, if they have any, looked at again.
func (m *moves) reconsider(allocs ...*ebbv1.Alloc) {
	for _, a := range allocs {
		if m.tasks[a.Id] != nil {
			m.queue.push(a.Id)
		}
	}
}
