package lifecycle

import (
	"slices"

	"github.com/ebb/ebb/internal/core/coordinator/txn"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Cordons keeps each node's hold: the record of the cordon that ebb relies on, and of the step that the bridge is to do next.
type Cordons struct {
	*txn.Txn
	drains *Drains
	// inspections has, by node id, what this leader has ordered for the claim of a step.
	inspections map[string]inspection
}

// maxCompletions is how many completions under one cordon are remembered for revoking.
const maxCompletions = 64

func (c *Cordons) drop(nodeID string) {
	c.Write(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Hold{Hold: &ebbv1.Hold{NodeId: nodeID}}, Removed: true})
	c.cordonEnds(nodeID)
	if c.Mirror.Node(nodeID).GetLateCordon() {
		c.drains.Touch(nodeID)
	}
}

// liftLateCordon lifts a cordon that a mark placed after its drain had ended, unless a new drain has taken that over.
func (c *Cordons) liftLateCordon(nodeID string) {
	if node := c.Mirror.Node(nodeID); node.GetLateCordon() && !node.ClusterDraining && c.State.Hold(nodeID) == nil {
		c.release(&ebbv1.Hold{NodeId: nodeID, Owned: true, Seen: true, Uncordons: node.Uncordons}, node.MarkedDrainId)
	}
}

// order gives the node a new step, which replaces any other. It fills in the step's serial, node and time.
func (c *Cordons) order(hold *ebbv1.Hold, step *ebbv1.Step) {
	step.Serial, step.NodeId, step.NodeName, step.At = c.Serial(), hold.NodeId, c.Mirror.Node(hold.NodeId).GetName(), c.Stamp()
	hold.Step = step
	c.EmitStep(step)
	c.SaveHold(hold)
}

// require orders a step unless the node has it already, and reports whether it is done.
func (c *Cordons) require(hold *ebbv1.Hold, step *ebbv1.Step) bool {
	if hold.Step.GetKind() != step.Kind || hold.Step.Stage != step.Stage || hold.Step.RequestId != step.RequestId {
		c.order(hold, step)
	}
	return c.Done(hold.Step)
}

func (c *Cordons) clearStep(hold *ebbv1.Hold) {
	if hold.Step != nil {
		hold.Step = nil
		c.SaveHold(hold)
	}
}

func (c *Cordons) release(hold *ebbv1.Hold, drainID string) {
	hold.Requested = nil
	c.order(hold, &ebbv1.Step{DrainId: drainID, Kind: ebbv1.StepKind_STEP_KIND_RELEASE})
	c.cordonEnds(hold.NodeId)
}

// cordonEnds withdraws the gates that count for one cordon, and has the node's returned steps looked at.
func (c *Cordons) cordonEnds(nodeID string) {
	if c.State.Gates.Has(nodeID) {
		c.drains.gates.Withdraw(nodeID, ebbv1.StepPoint_STEP_POINT_CORDONED, ebbv1.StepPoint_STEP_POINT_EMPTY)
		c.drains.Touch(nodeID)
	}
}

// usesCordon reports whether d is open and has asked for the node's cordon.
func usesCordon(d *ebbv1.Drain) bool { return state.Started(d) || state.Open(d) && d.CordonedAhead }

// Restore lifts a cordon. It first revokes the completions, before work can land on the node.
func (c *Cordons) Restore(hold *ebbv1.Hold, why string) {
	if hold.RestoreAfterReboot = false; !state.Releasing(hold) {
		c.revoke(hold, why)
		c.release(hold, c.State.Drain(hold.NodeId).GetId())
	}
}

// revoke emits drain.revoked for each completion that depends on a hold.
func (c *Cordons) revoke(hold *ebbv1.Hold, message string) {
	for _, drainID := range hold.CompletedDrainIds {
		node := state.NodeRef(c.Mirror.Node(hold.NodeId))
		c.Emit(wire.DrainRevoked, &ebbv1.DrainRevoked{DrainId: drainID, Node: node, At: c.Stamp(), Message: message})
		if d := c.State.Drain(hold.NodeId); d.GetId() == drainID {
			d.Revoked, d.Notice = true, c.Serial()
			c.SaveDrain(d)
		}
	}
	hold.CompletedDrainIds = nil
}

// drainEnded updates, releases or removes the hold of a drain that has just ended.
func (c *Cordons) drainEnded(d *ebbv1.Drain, hold *ebbv1.Hold) {
	switch {
	case state.Releasing(hold):
	case d.Phase == ebbv1.Phase_PHASE_COMPLETE:
		hold.Step = nil
		c.noteCompletion(hold, d.Id)
	case !hold.Owned && len(hold.CompletedDrainIds) == 0:
		c.drop(hold.NodeId)
	case hold.Seen:
		c.clearStep(hold)
	case d.Phase == ebbv1.Phase_PHASE_FAILED && hold.Requested == nil:
		// The cordon may never be placed. If the hold stayed, ebb would take someone else's later cordon for its own.
		c.release(hold, d.Id)
	}
}

func (c *Cordons) noteCompletion(hold *ebbv1.Hold, drainID string) {
	hold.CompletedDrainIds = append(hold.CompletedDrainIds[max(len(hold.CompletedDrainIds)+1-maxCompletions, 0):], drainID)
	c.SaveHold(hold)
}

// requestLeft updates the hold of a drain that goes on after one of its requests has ended.
func (c *Cordons) requestLeft(d *ebbv1.Drain, hold *ebbv1.Hold, ending *ebbv1.DrainEnded) {
	notCancelled := func(e *ebbv1.DrainEnded) bool { return e.Phase != ebbv1.Phase_PHASE_CANCELLED }
	if ending.Phase == ebbv1.Phase_PHASE_COMPLETE {
		c.noteCompletion(hold, ending.DrainId)
	} else if d.OnlyShuttingDown && !d.Repeat && hold.Requested == nil && !slices.ContainsFunc(d.Left, notCancelled) {
		hold.ForShutdown = true
		c.SaveHold(hold)
	}
}

// advanceHold acts on the bridge's results for a hold, whether or not its node has an open drain.
func (ds *Drains) advanceHold(hold *ebbv1.Hold) {
	result, node := ds.Mirror.Result(hold.Step.GetSerial()), ds.Mirror.Node(hold.NodeId)
	switch {
	case state.Releasing(hold) && ds.Done(hold.Step):
		ds.cordons.drop(hold.NodeId)
	case hold.RestoreAfterReboot && !state.Open(ds.State.Drain(hold.NodeId)) && node.GetRestarts() > hold.Restarts && !node.Down && !node.Unready:
		ds.cordons.Restore(hold, "the node has restarted")
	case state.Cordoning(hold) && result.GetOutcome() == ebbv1.Outcome_OUTCOME_REFUSED:
		if d := ds.State.Drain(hold.NodeId); usesCordon(d) {
			ds.End(d, ebbv1.EndReason_END_REASON_CORDON_REFUSED, result.Detail)
		} else if hold.Requested == nil || !node.GetCordoned() {
			// If a requested cordon is in place, only the read that confirms it was refused, and the bridge tries that again.
			ds.cordons.noteRefusal(hold, result.Detail)
			ds.cordons.release(hold, hold.Step.DrainId)
		}
	}
}

// These bound the refusals in the fleet record.
const (
	maxRefusals     = 20
	maxRefusalBytes = 500
)

// noteRefusal keeps the cluster's reason for the sender of a cordon request, since the hold is about to be removed.
func (c *Cordons) noteRefusal(hold *ebbv1.Hold, cause string) {
	node, fleet := c.Mirror.Node(hold.NodeId), c.State.Fleet
	if hold.Requested == nil || node == nil {
		return
	}
	refusal := &ebbv1.RefusedCordon{Node: state.NodeRef(node), RequestId: hold.Requested.Id, Cause: words.Clip(cause, maxRefusalBytes)}
	fleet.RefusedCordons = append(fleet.RefusedCordons[max(len(fleet.RefusedCordons)+1-maxRefusals, 0):], refusal)
	c.SaveFleet()
}

// Place orders the cordon of a drain's node, and creates the node's hold if it has none.
func (c *Cordons) Place(d *ebbv1.Drain) {
	node, hold := c.Mirror.Node(d.Node.Id), c.State.Hold(d.Node.Id)
	if hold == nil {
		hold = &ebbv1.Hold{NodeId: node.Id, Owned: !node.Cordoned || node.LateCordon, Uncordons: node.Uncordons, ForShutdown: true, ForRoll: true}
	} else if hold.SteeringFor != "" || state.Releasing(hold) {
		hold.SteeringFor, hold.ForShutdown, hold.ForRoll = "", true, true
	}
	hold.ForShutdown, hold.Undrained = hold.ForShutdown && d.OnlyShuttingDown, false
	c.order(hold, &ebbv1.Step{DrainId: d.Id, Kind: ebbv1.StepKind_STEP_KIND_CORDON})
}

// Keep cordons a node for a cordon request, or takes over ebb's cordon of it. From then on only a restore lifts the cordon.
func (c *Cordons) Keep(node *ebbv1.Node, request *ebbv1.RequestRef) {
	hold := c.State.Hold(node.Id)
	if hold == nil {
		hold = &ebbv1.Hold{NodeId: node.Id, Owned: true, Uncordons: node.Uncordons, Requested: request, Undrained: true}
		c.order(hold, &ebbv1.Step{Kind: ebbv1.StepKind_STEP_KIND_CORDON})
		return
	}
	hold.Requested, hold.Undrained = request, hold.Undrained || hold.SteeringFor != ""
	hold.SteeringFor, hold.ForShutdown, hold.ForRoll, hold.RestoreAfterReboot = "", false, false, false
	c.SaveHold(hold)
}

// noteReasons keeps rolls from lifting a cordon that an ending leaves in place for someone else. view has the requests that end.
func (c *Cordons) noteReasons(view *ebbv1.Drain, ending *ebbv1.DrainEnded) {
	hold := c.State.Hold(view.Node.Id)
	forOthers := func(m *ebbv1.Member) bool {
		return !m.Request.ShuttingDown && c.State.Rolls.Get(m.Request.Id) == nil || m.Request.TerminatesAt != nil
	}
	// A request that is cancelled has no more use for a cordon that it shares with a roll.
	withdrawn := ending.Phase == ebbv1.Phase_PHASE_CANCELLED && c.State.Rolls.UnderWayOn(view.Node.Id) != nil
	if hold.GetForRoll() && hold.SteeringFor == "" && (ending.StartedAt != nil || view.CordonedAhead) && !withdrawn && slices.ContainsFunc(view.Members, forOthers) {
		hold.ForRoll = false
		c.SaveHold(hold)
	}
}

// Steer cordons a node that has no hold, to keep replacements off it until its turn in a roll.
func (c *Cordons) Steer(node *ebbv1.Node, requestID string) {
	c.order(&ebbv1.Hold{NodeId: node.Id, Owned: true, Uncordons: node.Uncordons, SteeringFor: requestID}, &ebbv1.Step{Kind: ebbv1.StepKind_STEP_KIND_CORDON})
}

// Unsteer lifts the cordon of Steer, unless it turned out to be someone else's.
func (c *Cordons) Unsteer(hold *ebbv1.Hold) {
	if hold.Owned {
		c.release(hold, "")
	} else {
		c.drop(hold.NodeId)
	}
}
