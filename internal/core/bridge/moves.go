package bridge

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// terms is all that the cluster's answer to a stop depends on.
type terms struct {
	alloc  *ebbv1.Alloc
	budget *ebbv1.Budget
	forced bool
}

// same leaves out what the bridge itself notes on an alloc. A record that changes is replaced, so pointers mostly tell.
func (t terms) same(other terms) bool {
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

// trackMove makes the task for an alloc match the log.
func (b *Bridge) trackMove(allocID string) {
	move, task := b.State.Move(allocID), b.moves[allocID]
	if task != nil && task.serial != move.GetSerial() {
		b.clearResult(task.serial)
		delete(b.moves, allocID)
	}
	if move != nil && b.moves[allocID] == nil {
		b.moves[allocID] = &attempt{serial: move.Serial}
		b.moveQueue.push(allocID)
	}
}

func (b *Bridge) withdrawn(task *attempt) bool {
	return b.Mirror.Result(task.serial).GetOutcome() == ebbv1.Outcome_OUTCOME_WITHDRAWN
}

// mayHaveStopped reports whether a stop of an alloc has been sent, and not refused.
func (b *Bridge) mayHaveStopped(allocID string) bool {
	task := b.moves[allocID]
	return task != nil && !task.doubtUntil.IsZero() && !b.withdrawn(task)
}

// considerMove judges a committed move once more, since the cluster may have changed since.
// Only stops that may have been made count against it; the others will be judged in their turn.
func (b *Bridge) considerMove(allocID string) *Call {
	task, a := b.moves[allocID], b.Mirror.Alloc(allocID)
	if task == nil || !task.ready(b.Now) || b.withdrawn(task) || state.Terminating(a) {
		return nil
	}
	made := func(id string) bool { return id != allocID && b.mayHaveStopped(id) }
	report := func(outcome ebbv1.Outcome, detail string) {
		b.report(&ebbv1.Result{Serial: task.serial, NodeId: a.NodeId, AllocId: allocID, Outcome: outcome, Detail: detail})
	}
	offer := b.State.Move(allocID).Offer
	if eval := rules.NewEvaluator(b.Snapshot, made); !eval.Grant(a) && (!offer || !eval.Offer(a)) {
		if b.Now.Before(task.doubtUntil) {
			report(ebbv1.Outcome_OUTCOME_RETRYING, "it may not be stopped now, and an earlier call may yet take effect")
		} else {
			report(ebbv1.Outcome_OUTCOME_WITHDRAWN, "")
		}
		return nil
	}

	d := b.State.Drain(a.NodeId)
	now := terms{alloc: a, budget: b.Mirror.BudgetOf(a), forced: rules.Forced(d, allocID)}
	// Stops that meet in one budget conflict in the cluster, and take longer than in a row.
	budgetID := now.budget.GetId()
	// An offer that certainly had no effect is withdrawn, so that it holds no budget until the next one.
	failed := func(err error) {
		if offer && !now.forced && !b.Now.Before(task.doubtUntil) {
			b.noteRefusal(allocID, err)
			report(ebbv1.Outcome_OUTCOME_WITHDRAWN, "")
		} else {
			report(outcomeOf(err), err.Error())
		}
	}
	if last := b.refused[allocID]; last.waits(now, b.Now) {
		failed(last.err)
		return nil
	}
	if b.stopping.Has(budgetID) {
		return nil
	}
	b.stopping.Add(budgetID)
	stop, finish := driver.Stop{Alloc: a, Job: b.Mirror.Job(a.JobId), Forced: now.forced, Grace: d.GracePeriod}, b.start(task, true)
	// A copy beyond the count is not replaced.
	others := rules.JobBudget(b.Snapshot, a.JobId, func(id string) bool { return id == allocID || made(id) }).Healthy
	asks := rules.AsksCapacity(b.Snapshot, a) && others < int(stop.Job.Count)
	stop.CheckCapacity = asks && rules.NeedsCapacity(b.Snapshot, a)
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
			finish(err)
			if b.rememberRefusal(now, err) {
				task.notBefore = time.Time{}
			}
			if errors.Is(err, driver.ErrNoCapacity) {
				task.notBefore = time.Time{}
				b.cramp(allocID, err)
			}
			delete(b.stopping, budgetID)
			b.reconsider(b.Mirror.OfBudget(budgetID)...)
			switch {
			case b.moves[allocID] != task:
			case err != nil:
				failed(err)
			default:
				b.clearResult(task.serial)
			}
		},
	}
}

// reconsider has the moves of these allocs, if they have any, looked at again.
func (b *Bridge) reconsider(allocs ...*ebbv1.Alloc) {
	for _, a := range allocs {
		if b.moves[a.Id] != nil {
			b.moveQueue.push(a.Id)
		}
	}
}
