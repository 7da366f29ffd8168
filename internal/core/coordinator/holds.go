package coordinator

import (
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// maxCompletions is how many completions under one cordon are remembered for revoking.
const maxCompletions = 64

func (c *Coordinator) saveHold(hold *ebbv1.Hold) {
	c.write(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Hold{Hold: hold}})
}

func (c *Coordinator) dropHold(nodeID string) {
	c.write(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Hold{Hold: &ebbv1.Hold{NodeId: nodeID}}, Removed: true})
	if c.Mirror.Node(nodeID).GetLateCordon() {
		c.dirtyNodes.Add(nodeID)
	}
}

// liftLateCordon lifts a cordon that a mark placed after its drain had ended, unless a new drain has taken that over.
func (c *Coordinator) liftLateCordon(nodeID string) {
	if node := c.Mirror.Node(nodeID); node.GetLateCordon() && !node.ClusterDraining && c.State.Hold(nodeID) == nil {
		c.release(&ebbv1.Hold{NodeId: nodeID, Owned: true, Seen: true, Uncordons: node.Uncordons}, node.MarkedDrainId)
	}
}

// order makes this the node's step, in place of any other.
func (c *Coordinator) order(hold *ebbv1.Hold, drainID string, kind ebbv1.StepKind, stage ebbv1.Stage) {
	hold.Step = &ebbv1.Step{
		Serial: c.out.serial(), NodeId: hold.NodeId, NodeName: c.Mirror.Node(hold.NodeId).GetName(),
		DrainId: drainID, Kind: kind, Stage: stage, At: c.stamp(),
	}
	c.out.steps = append(c.out.steps, hold.Step)
	c.saveHold(hold)
}

// require orders a step unless the node has it already, and reports whether it is done.
func (c *Coordinator) require(hold *ebbv1.Hold, drainID string, kind ebbv1.StepKind, stage ebbv1.Stage) bool {
	if hold.Step.GetKind() != kind || hold.Step.Stage != stage {
		c.order(hold, drainID, kind, stage)
	}
	return c.Done(hold.Step)
}

func (c *Coordinator) clearStep(hold *ebbv1.Hold) {
	if hold.Step != nil {
		hold.Step = nil
		c.saveHold(hold)
	}
}

func (c *Coordinator) release(hold *ebbv1.Hold, drainID string) {
	c.order(hold, drainID, ebbv1.StepKind_STEP_KIND_RELEASE, ebbv1.Stage_STAGE_UNSPECIFIED)
}

// cordons reports whether d is open, and the node's cordon is for it.
func cordons(d *ebbv1.Drain) bool { return state.Started(d) || state.Open(d) && d.CordonedAhead }

// putBack lifts a cordon. The completions are withdrawn before work can land on the node.
func (c *Coordinator) putBack(hold *ebbv1.Hold, why string) {
	if hold.RestoreAfterReboot = false; !state.Releasing(hold) {
		c.revoke(hold, why)
		c.release(hold, c.State.Drain(hold.NodeId).GetId())
	}
}

// revoke withdraws the completions that rest on a hold.
func (c *Coordinator) revoke(hold *ebbv1.Hold, message string) {
	for _, drainID := range hold.CompletedDrainIds {
		node := state.NodeRef(c.Mirror.Node(hold.NodeId))
		c.out.emit(wire.DrainRevoked, &ebbv1.DrainRevoked{DrainId: drainID, Node: node, At: c.stamp(), Message: message})
		if d := c.State.Drain(hold.NodeId); d.GetId() == drainID {
			d.Revoked, d.Notice = true, c.out.serial()
			c.saveDrain(d)
		}
	}
	hold.CompletedDrainIds = nil
}

// leaveHold settles what becomes of the hold of a drain that has just ended.
func (c *Coordinator) leaveHold(d *ebbv1.Drain, hold *ebbv1.Hold) {
	switch {
	case state.Releasing(hold):
	case d.Phase == ebbv1.Phase_PHASE_COMPLETE:
		ids := append(hold.CompletedDrainIds, d.Id)
		hold.CompletedDrainIds, hold.Step = ids[max(len(ids)-maxCompletions, 0):], nil
		c.saveHold(hold)
	case !hold.Owned && len(hold.CompletedDrainIds) == 0:
		c.dropHold(hold.NodeId)
	case hold.Seen:
		c.clearStep(hold)
	case d.Phase == ebbv1.Phase_PHASE_FAILED:
		// A claim on a cordon that may never come must not stay: it would cover someone else's.
		c.release(hold, d.Id)
	}
}

// advanceHold acts on the results that concern a hold, whether or not it has a drain.
func (c *Coordinator) advanceHold(hold *ebbv1.Hold) {
	result, node := c.Mirror.Result(hold.Step.GetSerial()), c.Mirror.Node(hold.NodeId)
	switch {
	case state.Releasing(hold) && c.Done(hold.Step):
		c.dropHold(hold.NodeId)
	case hold.RestoreAfterReboot && !state.Open(c.State.Drain(hold.NodeId)) && node.GetRestarts() > hold.Restarts && !node.Down && !node.Unready:
		c.putBack(hold, "the node has restarted")
	case state.Cordoning(hold) && result.GetOutcome() == ebbv1.Outcome_OUTCOME_REFUSED:
		if d := c.State.Drain(hold.NodeId); cordons(d) {
			c.end(d, ebbv1.EndReason_END_REASON_CORDON_REFUSED, result.Detail)
		} else {
			c.release(hold, hold.Step.DrainId)
		}
	}
}
