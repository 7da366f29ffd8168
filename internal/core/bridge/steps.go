package bridge

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// steps carries out each node's step: placing or lifting the cordon, or verifying and marking the node.
type steps struct {
	*mirrorWriter
	moves      *moves
	exclusions *exclusions
	// These go by node id.
	tasks map[string]*stepTask
	queue queue
}

func (s *steps) next() *Call { return s.queue.firstCall(s.consider) }

func (s *steps) tick() {
	for _, nodeID := range sortedKeys(s.tasks) {
		s.track(nodeID)
		s.queue.push(nodeID)
	}
}

func (s *steps) reconsider(nodeID string) {
	if s.tasks[nodeID] != nil {
		s.queue.push(nodeID)
	}
}

// quiet reports whether no call is running or may still take effect.
func (s *steps) quiet() bool {
	return !slices.ContainsFunc(slices.Collect(maps.Values(s.tasks)), func(t *stepTask) bool { return t.running || t.callMayLand(s.Now) })
}

// stepTask is kept when one step replaces another, so that a node's calls never overlap, and a release knows about the cordon before it.
type stepTask struct {
	attempt
	// cordoned is set if a call of this leader placed the cordon. mayHaveCordoned is set if a call of an earlier leader may have.
	cordoned, mayHaveCordoned bool
	// These are the times until which a call that got no answer may still take effect, even if a later call has succeeded.
	cordonMayLand, uncordonMayLand time.Time
	// inspectedAt is when an inspection last confirmed that the node may be marked.
	inspectedAt time.Time
}

func (t *stepTask) callMayLand(now time.Time) bool {
	return now.Before(t.cordonMayLand) || now.Before(t.uncordonMayLand)
}

var errNeeded = errors.New("the node is needed")

// inspectionLife is how soon after an inspection the node has to be marked.
const inspectionLife = time.Second

// track makes the task for a node match the log.
func (s *steps) track(nodeID string) {
	serial, task := s.State.Hold(nodeID).GetStep().GetSerial(), s.tasks[nodeID]
	if task == nil {
		task = &stepTask{}
		s.tasks[nodeID] = task
	}
	if task.serial != serial {
		s.clearResult(task.serial)
		task.serial, task.notBefore, task.inspectedAt = serial, time.Time{}, time.Time{}
		s.queue.push(nodeID)
	}
	if serial == 0 && !task.running && !task.callMayLand(s.Now) {
		delete(s.tasks, nodeID)
	}
}

// inherit tracks a node on which the last leader may have been making calls.
func (s *steps) inherit(hold *ebbv1.Hold) {
	task := &stepTask{mayHaveCordoned: hold.Step != nil}
	if hold.Owned && !hold.Seen {
		task.uncertainUntil = s.Now.Add(uncertaintyWindow)
	}
	if !s.Mirror.Head.GetQuiet() {
		task.cordonMayLand = s.Now.Add(CallTimeout)
	}
	s.tasks[hold.NodeId] = task
	s.track(hold.NodeId)
}

func (s *steps) consider(nodeID string) *Call {
	task, node, hold := s.tasks[nodeID], s.Mirror.Node(nodeID), s.State.Hold(nodeID)
	if task == nil || task.running || node == nil || hold.GetStep() == nil || s.Done(hold.Step) {
		return nil
	}
	switch {
	case state.Releasing(hold):
		return s.release(task, hold, node)
	case rules.Lifted(hold, node):
		return nil // Someone has put the node back in service, and wins.
	case state.Cordoning(hold):
		return s.cordon(task, hold, node)
	default:
		return s.verify(task, hold, node)
	}
}

func (s *steps) finishStep(hold *ebbv1.Hold, foundCordoned bool) {
	s.report(&ebbv1.Result{Serial: hold.Step.Serial, NodeId: hold.NodeId, Outcome: ebbv1.Outcome_OUTCOME_DONE, FoundCordoned: foundCordoned})
}

func (s *steps) cordon(task *stepTask, hold *ebbv1.Hold, node *ebbv1.Node) *Call {
	switch {
	case rules.AwaitsExclusion(s.Snapshot, node):
		s.exclusions.track(node.Id)
		return nil
	case node.Cordoned && task.cordoned:
		s.finishStep(hold, node.ForeignCordon)
		return nil
	case node.Cordoned:
		// The mirror may still show a cordon that has just been lifted, so the cluster is asked.
		return s.inspect(task, hold, func(driver.Inspection) error {
			s.finishStep(hold, node.ForeignCordon || !node.LateCordon && !task.mayHaveCordoned && task.uncertainUntil.IsZero() && !hold.Seen)
			return nil
		})
	case hold.Owned && !rules.IsPaused(s.Snapshot, s.State.Drain(node.Id)):
		do := func(ctx context.Context, drv driver.Driver) error {
			return drv.SetCordon(ctx, node, hold.Step.DrainId, true)
		}
		return s.call(task, hold, "cordon", &task.cordonMayLand, do, func() error {
			task.cordoned = true
			return nil
		})
	default:
		return nil
	}
}

func (s *steps) release(task *stepTask, hold *ebbv1.Hold, node *ebbv1.Node) *Call {
	// If the cordon is over, any cordon that the node has now is someone else's.
	over := rules.Lifted(hold, node) || node.ClusterDraining || node.ForeignCordon
	exiting := rules.HoldsCordon(s.Snapshot, node.Id, s.moves.mayHaveStopped)
	switch {
	case rules.ReleaseHeld(s.Snapshot, node.Id):
	case s.Now.Before(task.cordonMayLand):
		// The earlier call could cordon the node after the uncordon, and would then look like a person's cordon.
		s.report(&ebbv1.Result{Serial: hold.Step.Serial, NodeId: hold.NodeId, Outcome: ebbv1.Outcome_OUTCOME_RETRYING, Detail: "an earlier call may yet take effect"})
	case node.Cordoned && !over && len(exiting) > 0:
		s.report(&ebbv1.Result{Serial: hold.Step.Serial, NodeId: hold.NodeId, Outcome: ebbv1.Outcome_OUTCOME_RETRYING, Detail: explain.CordonHeld(exiting)})
	case node.Cordoned && (!over || node.OwnCordon && !node.ClusterDraining):
		do := func(ctx context.Context, drv driver.Driver) error {
			return drv.SetCordon(ctx, node, hold.Step.DrainId, false)
		}
		return s.call(task, hold, "uncordon", &task.uncordonMayLand, do, func() error { return nil })
	case s.Now.Before(task.uncordonMayLand):
		// An uncordon of this drain must not take effect during the node's next drain.
	case over || !s.Now.Before(task.uncertainUntil):
		// The cordon is gone, or it was never placed and no call can place it any more.
		s.finishStep(hold, false)
	}
	return nil
}

// verify asks the cluster itself what is on the node, since a watch can lag. For a mark step, it then marks the node.
func (s *steps) verify(task *stepTask, hold *ebbv1.Hold, node *ebbv1.Node) *Call {
	d := s.State.Drain(node.Id)
	if s.Now.Sub(task.inspectedAt) < inspectionLife {
		task.inspectedAt = time.Time{}
		do := func(ctx context.Context, drv driver.Driver) error { return drv.Mark(ctx, d) }
		// On Nomad a mark cordons the node too.
		return s.call(task, hold, "mark", &task.cordonMayLand, do, func() error {
			s.finishStep(hold, false)
			return nil
		})
	}
	return s.inspect(task, hold, func(found driver.Inspection) error {
		view := rules.ViewOf(s.Snapshot, d, hold.Step.RequestId)
		if n := s.State.Rolls.UnderWayOn(node.Id); n.GetPhase() == ebbv1.RollPhase_ROLL_PHASE_WORKING && !state.Started(s.State.Drain(node.Id)) {
			view = rules.StepView(s.Snapshot, n)
		}
		if early := s.tooEarly(view, hold.Step.Stage, found.Allocs); len(early) > 0 {
			return fmt.Errorf("the cluster still has %s on the node", words.List(early))
		}
		if needs := found.NeededBefore(hold.Step.Stage); len(needs) > 0 {
			return driver.Because(errors.New("the cluster still needs the node: "+words.List(needs)), errNeeded)
		}
		// A node that the cluster's own drainer has is not marked, since that drainer keeps its own record.
		if hold.Step.Kind == ebbv1.StepKind_STEP_KIND_VERIFY || found.ClusterDraining {
			s.finishStep(hold, false)
		} else {
			task.inspectedAt, task.notBefore = s.Now, time.Time{}
		}
		return nil
	})
}

// tooEarly returns the names of the node's allocs that have to be gone before this stage.
func (s *steps) tooEarly(d *ebbv1.Drain, stage ebbv1.Stage, allocIDs []string) []string {
	var names []string
	exempt := rules.Exempt(s.Snapshot, d)
	for _, id := range allocIDs {
		a := s.Mirror.Alloc(id)
		if a == nil {
			names = append(names, s.AllocWord()+" "+words.ShortID(id))
		} else if !exempt(a) && rules.RankOf(s.Mirror.Job(a.JobId)).Stage < stage {
			names = append(names, a.Name)
		}
	}
	return names
}

// inspect reads the node from the cluster, and passes it to then if it is up and cordoned.
func (s *steps) inspect(task *stepTask, hold *ebbv1.Hold, then func(driver.Inspection) error) *Call {
	var found driver.Inspection
	var bootID string
	node, confirmBoot := s.Mirror.Node(hold.NodeId), hold.Step.ConfirmBoot
	do := func(ctx context.Context, drv driver.Driver) (err error) {
		if reader, ok := drv.(driver.BootReader); ok && confirmBoot {
			if bootID, err = reader.BootID(ctx, node); err != nil {
				return err
			}
		}
		found, err = drv.Inspect(ctx, node)
		return err
	}
	return s.call(task, hold, "inspect", nil, do, func() error {
		switch {
		case found.Down:
			return errors.New("the cluster says that the node is down")
		case !found.Cordoned:
			return errors.New("the cluster says that the node is not cordoned")
		case bootID != "" && bootID != s.Mirror.Node(hold.NodeId).GetBootId():
			return errors.New("the node has just restarted, and the mirror does not show that yet")
		default:
			return then(found)
		}
	})
}

// call returns a call for a node's step, or nil if it is too soon for one. If the call succeeds and the step is still current, then is run. An error
// from either is reported and retried. A call that changes the node passes mayLand, which is set if the call gets no answer.
func (s *steps) call(
	task *stepTask, hold *ebbv1.Hold, what string, mayLand *time.Time, do func(context.Context, driver.Driver) error, then func() error,
) *Call {
	if !task.ready(s.Now) {
		return nil
	}
	serial, finish := task.serial, s.start(&task.attempt, mayLand != nil)
	return &Call{What: what, NodeID: hold.NodeId, do: do, done: func(err error) {
		if finish(err); mayLand != nil && err != nil && !hadNoEffect(err) {
			*mayLand = s.Now.Add(CallTimeout)
		}
		s.queue.push(hold.NodeId)
		if task.serial != serial {
			task.notBefore = time.Time{}
			s.track(hold.NodeId)
			return
		}
		if err == nil {
			err = then()
		}
		if err != nil {
			later, _ := errors.AsType[driver.LaterError](err)
			task.notBefore = s.Now.Add(backOff(1, false, later.After))
			s.report(&ebbv1.Result{Serial: serial, NodeId: hold.NodeId, Outcome: outcomeOf(err), Detail: err.Error(), NodeNeeded: errors.Is(err, errNeeded)})
		}
	}}
}
