package bridge

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// stepTask outlasts one step when another takes its place, so that a node's calls never
// overlap, and a release knows of the cordon before it.
type stepTask struct {
	attempt
	// cordoned: a call of this term placed the cordon. mayHaveCordoned: some call of ebb's may have.
	cordoned, mayHaveCordoned bool
	// These are how long a call that gave no answer may yet land, even though another has since done its work.
	strayCordon, strayUncordon time.Time
	// inspectedAt is when the cluster last bore out this step.
	inspectedAt time.Time
}

func (t *stepTask) strays(now time.Time) bool {
	return now.Before(t.strayCordon) || now.Before(t.strayUncordon)
}

var errNeeded = errors.New("the node is needed")

// inspectionLife is how long an inspection is good for marking the node.
const inspectionLife = time.Second

// trackStep makes the task for a node match the log.
func (b *Bridge) trackStep(nodeID string) {
	serial, task := b.State.Hold(nodeID).GetStep().GetSerial(), b.steps[nodeID]
	if task == nil {
		task = &stepTask{}
		b.steps[nodeID] = task
	}
	if task.serial != serial {
		b.clearResult(task.serial)
		task.serial, task.notBefore, task.inspectedAt = serial, time.Time{}, time.Time{}
		b.stepQueue.push(nodeID)
	}
	if serial == 0 && !task.running && !task.strays(b.Now) {
		delete(b.steps, nodeID)
	}
}

// inheritStep allows for the calls that the last bridge may have been making on a node.
func (b *Bridge) inheritStep(hold *ebbv1.Hold) {
	task := &stepTask{mayHaveCordoned: hold.Step != nil}
	if hold.Owned && !hold.Seen {
		task.doubtUntil = b.Now.Add(doubtWindow)
	}
	if !b.Mirror.Head.GetQuiet() {
		task.strayCordon = b.Now.Add(CallTimeout)
	}
	b.steps[hold.NodeId] = task
	b.trackStep(hold.NodeId)
}

func (b *Bridge) considerStep(nodeID string) *Call {
	task, node, hold := b.steps[nodeID], b.Mirror.Node(nodeID), b.State.Hold(nodeID)
	if task == nil || task.running || node == nil || hold.GetStep() == nil || b.Done(hold.Step) {
		return nil
	}
	switch {
	case state.Releasing(hold):
		return b.release(task, hold, node)
	case rules.Lifted(hold, node):
		return nil // Someone has put the node back in service, and wins.
	case state.Cordoning(hold):
		return b.cordon(task, hold, node)
	default:
		return b.verify(task, hold, node)
	}
}

func (b *Bridge) finishStep(hold *ebbv1.Hold, foundCordoned bool) {
	b.report(&ebbv1.Result{Serial: hold.Step.Serial, NodeId: hold.NodeId, Outcome: ebbv1.Outcome_OUTCOME_DONE, FoundCordoned: foundCordoned})
}

func (b *Bridge) cordon(task *stepTask, hold *ebbv1.Hold, node *ebbv1.Node) *Call {
	switch {
	case rules.AwaitsExclusion(b.Snapshot, node):
		b.trackExclusion(node.Id)
		return nil
	case node.Cordoned && task.cordoned:
		b.finishStep(hold, node.ForeignCordon)
		return nil
	case node.Cordoned:
		// The view may be showing a cordon that has just been lifted.
		return b.inspect(task, hold, func(driver.Inspection) error {
			b.finishStep(hold, node.ForeignCordon || !node.LateCordon && !task.mayHaveCordoned && task.doubtUntil.IsZero() && !hold.Seen)
			return nil
		})
	case hold.Owned && rules.PauseOf(b.Snapshot, b.State.Drain(node.Id)) == nil:
		do := func(ctx context.Context, drv driver.Driver) error {
			return drv.SetCordon(ctx, node, hold.Step.DrainId, true)
		}
		return b.stepCall(task, hold, "cordon", &task.strayCordon, do, func() error {
			task.cordoned = true
			return nil
		})
	default:
		return nil
	}
}

func (b *Bridge) release(task *stepTask, hold *ebbv1.Hold, node *ebbv1.Node) *Call {
	// If so, whatever cordon the node has now is someone else's.
	over := rules.Lifted(hold, node) || node.ClusterDraining || node.ForeignCordon
	exiting := rules.HoldsCordon(b.Snapshot, node.Id, b.mayHaveStopped)
	switch {
	case b.Now.Before(task.strayCordon):
		// It would land after the uncordon, and be taken for a person's.
		b.report(&ebbv1.Result{Serial: hold.Step.Serial, NodeId: hold.NodeId, Outcome: ebbv1.Outcome_OUTCOME_RETRYING, Detail: "an earlier call may yet take effect"})
	case node.Cordoned && !over && len(exiting) > 0:
		b.report(&ebbv1.Result{Serial: hold.Step.Serial, NodeId: hold.NodeId, Outcome: ebbv1.Outcome_OUTCOME_RETRYING, Detail: explain.CordonHeld(exiting)})
	case node.Cordoned && (!over || node.OwnCordon && !node.ClusterDraining):
		do := func(ctx context.Context, drv driver.Driver) error {
			return drv.SetCordon(ctx, node, hold.Step.DrainId, false)
		}
		return b.stepCall(task, hold, "uncordon", &task.strayUncordon, do, func() error { return nil })
	case b.Now.Before(task.strayUncordon):
		// The node's next drain must not meet a call of this one's.
	case over || !b.Now.Before(task.doubtUntil):
		// The cordon is gone; or it never came, and no longer can.
		b.finishStep(hold, false)
	}
	return nil
}

// verify asks the cluster itself what is on the node, since a watch can lag. Then, for a mark, it marks.
func (b *Bridge) verify(task *stepTask, hold *ebbv1.Hold, node *ebbv1.Node) *Call {
	d := b.State.Drain(node.Id)
	if b.Now.Sub(task.inspectedAt) < inspectionLife {
		task.inspectedAt = time.Time{}
		do := func(ctx context.Context, drv driver.Driver) error { return drv.Mark(ctx, d) }
		// On Nomad a mark cordons the node too.
		return b.stepCall(task, hold, "mark", &task.strayCordon, do, func() error {
			b.finishStep(hold, false)
			return nil
		})
	}
	return b.inspect(task, hold, func(found driver.Inspection) error {
		if early := b.tooEarly(d, hold.Step.Stage, found.Allocs); len(early) > 0 {
			return fmt.Errorf("the cluster still has %s on the node", words.List(early))
		}
		if needs := found.NeededBefore(hold.Step.Stage); len(needs) > 0 {
			return driver.Because(errors.New("the cluster still needs the node: "+words.List(needs)), errNeeded)
		}
		// The cluster's own drainer keeps its own record.
		if hold.Step.Kind == ebbv1.StepKind_STEP_KIND_VERIFY || found.ClusterDraining {
			b.finishStep(hold, false)
		} else {
			task.inspectedAt, task.notBefore = b.Now, time.Time{}
		}
		return nil
	})
}

// tooEarly names those of a node's allocs that have to be gone before the stage.
func (b *Bridge) tooEarly(d *ebbv1.Drain, stage ebbv1.Stage, allocIDs []string) []string {
	var names []string
	exempt := rules.Exempt(b.Snapshot, d)
	for _, id := range allocIDs {
		a := b.Mirror.Alloc(id)
		if a == nil {
			names = append(names, "alloc "+words.ShortID(id))
		} else if !exempt(a) && rules.RankOf(b.Mirror.Job(a.JobId)).Stage < stage {
			names = append(names, a.Name)
		}
	}
	return names
}

// inspect reads the node, and hands it to then if it is up and cordoned.
func (b *Bridge) inspect(task *stepTask, hold *ebbv1.Hold, then func(driver.Inspection) error) *Call {
	var found driver.Inspection
	node := b.Mirror.Node(hold.NodeId)
	do := func(ctx context.Context, drv driver.Driver) (err error) {
		found, err = drv.Inspect(ctx, node)
		return err
	}
	return b.stepCall(task, hold, "inspect", nil, do, func() error {
		switch {
		case found.Down:
			return errors.New("the cluster says that the node is down")
		case !found.Cordoned:
			return errors.New("the cluster says that the node is not cordoned")
		default:
			return then(found)
		}
	})
}

// stepCall is a call for a node's step, or nil if it is too soon for one. If it works and
// the step still stands, then follows it; an error from either is reported and retried.
// A call that changes the node notes in stray how long it may land, if it gives no answer.
func (b *Bridge) stepCall(
	task *stepTask, hold *ebbv1.Hold, what string, stray *time.Time, do func(context.Context, driver.Driver) error, then func() error,
) *Call {
	if !task.ready(b.Now) {
		return nil
	}
	serial, finish := task.serial, b.start(&task.attempt, stray != nil)
	return &Call{What: what, NodeID: hold.NodeId, do: do, done: func(err error) {
		if finish(err); stray != nil && err != nil && !void(err) {
			*stray = b.Now.Add(CallTimeout)
		}
		b.stepQueue.push(hold.NodeId)
		if task.serial != serial {
			task.notBefore = time.Time{}
			b.trackStep(hold.NodeId)
			return
		}
		if err == nil {
			err = then()
		}
		if err != nil {
			later, _ := errors.AsType[driver.LaterError](err)
			task.notBefore = b.Now.Add(backOff(1, false, later.After))
			b.report(&ebbv1.Result{Serial: serial, NodeId: hold.NodeId, Outcome: outcomeOf(err), Detail: err.Error(), NodeNeeded: errors.Is(err, errNeeded)})
		}
	}}
}
