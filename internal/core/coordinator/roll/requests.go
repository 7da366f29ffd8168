package roll

import (
	"fmt"
	"slices"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Cancel ends the rolls on the chosen nodes, and returns those nodes with a warning for each that stays cordoned.
// The drains of those that are draining have to be cancelled first. A step that is running is left to finish.
func (rs *Rolls) Cancel(chosen func(*ebbv1.RollNode) bool, message string, keepCordon bool) (nodes []*ebbv1.RollNode, warnings []string) {
	for _, id := range rs.State.Rolls.IDs() {
		roll := rs.State.Rolls.Get(id)
		if !state.RollOpen(roll) {
			continue
		}
		for _, n := range rs.State.Rolls.Nodes(id) {
			if state.RollNodeEnded(n) || !chosen(n) {
				continue
			}
			if why := rs.cancelNode(n, message, keepCordon); why != "" {
				warnings = append(warnings, n.Node.Name+" stays cordoned: "+why)
			}
			nodes = append(nodes, n)
			rs.turns.forget(id)
			rs.Checkpoint()
		}
		rs.noteState(roll)
	}
	return nodes, warnings
}

func (rs *Rolls) cancelNode(n *ebbv1.RollNode, message string, keepCordon bool) (why string) {
	defer rs.end(n, ebbv1.RollPhase_ROLL_PHASE_CANCELLED, message)
	step := state.CurrentStep(n)
	switch {
	case keepCordon || !rules.CompletionStands(rs.Snapshot, n):
		return ""
	case step.GetState() == ebbv1.StepState_STEP_STATE_CLAIMED:
		return "its step " + step.Spec.Name + " is still running"
	case worked(n):
		return "the roll had begun to work on it, and has not finished"
	case len(rs.State.Hold(n.Node.Id).CompletedDrainIds) > 1:
		return "an earlier drain completed, and only restore takes that back"
	default:
		return rs.lift(n, message)
	}
}

// GiveUp frees the slots of the nodes on which the chosen rolls have ended, and keeps those nodes from being tried again.
// It returns a warning for each roll that had such slots.
func (rs *Rolls) GiveUp(chosen func(requestID string) bool) (warnings []string) {
	for _, id := range rs.State.Rolls.IDs() {
		roll := rs.State.Rolls.Get(id)
		if !chosen(id) || !state.RollOpen(roll) && len(rs.State.Rolls.InSlots(id)) == 0 {
			continue
		}
		roll.Cancelled = !forAgents(roll)
		rs.SaveRoll(roll)
		var names []string
		for _, n := range slices.DeleteFunc(rs.State.Rolls.InSlots(id), state.UnderWay) {
			rs.freeSlot(n)
			rs.SaveRollNode(n)
			names = append(names, n.Node.Name)
			rs.Checkpoint()
		}
		if len(names) > 0 {
			warnings = append(warnings, fmt.Sprintf("these nodes of %s no longer count against limits, and the cancel leaves them as they are: %s", id, words.List(names)))
		}
	}
	return warnings
}

// Retry takes up each failed node of a roll again, and returns how many those are.
func (rs *Rolls) Retry(roll *ebbv1.Roll) (retried int, warnings []string) {
	id := roll.Request.Id
	for _, n := range rs.State.Rolls.Nodes(id) {
		if !rs.wantsRetry(n) {
			continue
		}
		if why := rs.whyNoRetry(n); why != "" {
			warnings = append(warnings, n.Node.Name+" is not tried again, since "+why)
			continue
		}
		if forAgents(roll) {
			rs.reboots.open()
		} else if !state.RollOpen(roll) {
			rs.queues.OpenSchedule(roll.Request.Drain, id)
		}
		roll.State, roll.EndedAt = ebbv1.RollState_ROLL_STATE_RUNNING, nil
		rs.SaveRoll(roll)
		rs.retryNode(n)
		retried++
		rs.Checkpoint()
	}
	return retried, warnings
}

func (rs *Rolls) wantsRetry(n *ebbv1.RollNode) bool {
	if n.Agent == nil {
		return n.Phase == ebbv1.RollPhase_ROLL_PHASE_FAILED
	}
	// No other request could take up a cancelled node whose agent still waits for its reboot.
	return n.Phase >= ebbv1.RollPhase_ROLL_PHASE_FAILED && (n.HoldsSlot || n.Agent.Sentinel != "" && rs.Mirror.Node(n.Node.Id) != nil)
}

func (rs *Rolls) whyNoRetry(n *ebbv1.RollNode) string {
	other, claimed := rs.State.Rolls.UnderWayOn(n.Node.Id), rs.State.Rolls.ClaimedOn(n.Node.Id)
	switch step := state.CurrentStep(claimed); {
	case worked(n) && rs.Mirror.Node(n.Node.Id) == nil:
		return "it was deleted from the cluster"
	case other != nil:
		return "it is under way in the roll " + other.RequestId
	case claimed != nil && (claimed != n || !rs.runners.Lapsed(groupOf(n), step.RunnerId)):
		return "its step " + step.Spec.Name + " may still be running"
	case n.HoldsSlot && state.Open(rs.State.Drain(n.Node.Id)) && !rules.CompletionStands(rs.Snapshot, n):
		return "it has a drain that someone else requested"
	default:
		return ""
	}
}

// StillWorking says what a roll that has ended on a node may still be doing to it, or returns "". sure is set if the step's runner is known to be alive.
func (rs *Rolls) StillWorking(node *ebbv1.Node) (what string, sure bool) {
	if n := rs.State.Rolls.ClaimedOn(node.Id); state.RollNodeEnded(n) && worked(n) {
		step := state.CurrentStep(n)
		return "the step " + step.Spec.Name + " of the roll " + n.RequestId + " has not ended", rs.runners.Alive(groupOf(n), step.RunnerId)
	}
	for _, id := range rs.State.Rolls.IDs() {
		if n := rs.State.Rolls.Node(id, node.Id); n.GetHoldsSlot() && state.RollNodeEnded(n) && rules.RebootPending(n, node) {
			return "the roll " + id + " has run its reboot step, and the node has not restarted yet", false
		}
	}
	return "", false
}

// retryNode goes on from the step that failed. A node that has been back in service since is drained again first.
func (rs *Rolls) retryNode(n *ebbv1.RollNode) {
	failedIn, step, node := n.FailedIn, state.CurrentStep(n), rs.Mirror.Node(n.Node.Id)
	startedAt, late := step.GetStartedAt(), restartedLate(n, node)
	if n.FailedIn, n.EndedAt, n.Unavailable = 0, nil, ""; step != nil {
		step.State, step.Failures, step.RetryAt = ebbv1.StepState_STEP_STATE_UNSPECIFIED, 0, nil
		// A reboot that has happened after all is not run again, and so keeps its times.
		if !late {
			step.StartedAt, step.EndedAt = nil, nil
		}
	}
	stands := rules.CompletionStands(rs.Snapshot, n)
	rs.gates.Retry(n.Node.Id, ebbv1.StepPoint_STEP_POINT_RETURNED)
	switch {
	case !n.HoldsSlot && n.Agent != nil:
		rs.reboots.retry(n)
	case !n.HoldsSlot:
		rs.turns.requeue(n, "")
	case failedIn == ebbv1.RollPhase_ROLL_PHASE_REBOOTING && stands && (node.Down || node.Unready):
		step.State, step.StartedAt = ebbv1.StepState_STEP_STATE_WAITING, startedAt
		rs.enter(n, failedIn)
	case failedIn == ebbv1.RollPhase_ROLL_PHASE_RESTORING || failedIn == ebbv1.RollPhase_ROLL_PHASE_VERIFYING && stands:
		rs.enter(n, failedIn)
	default:
		// The drain of a node that is still empty completes at once.
		rs.enter(n, ebbv1.RollPhase_ROLL_PHASE_STARTING)
	}
}

// StateLost ends every open roll, since a step may have run or a cancel may have come in commits that are lost.
func (rs *Rolls) StateLost(message string) {
	for _, id := range rs.State.Rolls.IDs() {
		roll := rs.State.Rolls.Get(id)
		if !state.RollOpen(roll) {
			continue
		}
		for _, n := range rs.State.Rolls.Nodes(id) {
			// The nodes count as cancelled, so that no retry runs a step for a second time.
			if !state.RollNodeEnded(n) {
				rs.end(n, ebbv1.RollPhase_ROLL_PHASE_CANCELLED, message)
				rs.Checkpoint()
			}
		}
		rs.turns.forget(id)
		rs.noteState(roll)
	}
}
