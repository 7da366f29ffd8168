package intake

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/ebb/ebb/internal/core/coordinator/damage"
	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func (h *Handler) restore(r *ebbv1.RestoreRequest, answer *ebbv1.Accepted) error {
	nodes, err := h.toRestore(r, answer)
	if err != nil {
		return err
	}
	// A restore at a boot is routine, and one after a reboot changes nothing yet.
	var effects []string
	if !r.StartingUp && !r.AfterReboot {
		effects = explain.RestoreWarnings(h.Snapshot, nodes)
	}
	for _, node := range nodes {
		if warning := h.restoreNode(node, r, answer.Caller); warning != "" {
			answer.Warnings = append(answer.Warnings, node.Name+" "+warning)
		}
		accepted := &ebbv1.AcceptedNode{Node: state.NodeRef(node), DrainId: h.State.Drain(node.Id).GetId()}
		// The cluster has often not seen a machine yet that is starting up.
		if !r.StartingUp {
			accepted.Unavailable = explain.UnavailableAfterRestore(h.Snapshot, node)
		}
		answer.Nodes = append(answer.Nodes, accepted)
		h.Checkpoint()
	}
	answer.Warnings = append(answer.Warnings, effects...)
	return nil
}

// toRestore returns the nodes that a request names, or those of ebb's cordons that it chooses and that can be lifted.
func (h *Handler) toRestore(r *ebbv1.RestoreRequest, answer *ebbv1.Accepted) ([]*ebbv1.Node, error) {
	if len(r.Nodes) > 0 {
		nodes, err := h.resolve(r.Nodes)
		for _, node := range nodes {
			if !r.StartingUp {
				err = cmp.Or(err, h.checkRestore(node))
			}
		}
		return nodes, err
	}
	if r.RequestId != "" && !h.inbox.acceptedDrain(r.RequestId) {
		return nil, noSuchDrainRequest(r.RequestId)
	}
	up, down, err := h.matching(r.Selector)
	if err == nil && len(up)+len(down) == 0 && r.Selector != "" {
		err = errors.New(explain.NoMatch(h.Mirror, r.Selector))
	}
	return slices.DeleteFunc(append(up, down...), func(node *ebbv1.Node) bool {
		hold := h.State.Hold(node.Id)
		// Someone else's cordon is worth a warning only if a selector has chosen its node.
		if !node.Cordoned && hold.GetRequested() == nil || hold == nil && !node.OwnCordon && r.Selector == "" || hold.GetSteeringFor() != "" || r.RequestId != "" && !h.drainedBy(node, r.RequestId) {
			return true
		}
		refusal := h.checkRestore(node)
		if r.RequestId != "" && hold.GetRequested() != nil {
			refusal = fmt.Errorf("%s stays cordoned, since %s", node.Name, explain.CordonedOnRequest)
		}
		if refusal != nil {
			answer.Warnings = append(answer.Warnings, refusal.Error())
		}
		return refusal != nil
	}), err
}

// drainedBy reports whether a request had a part in the latest drain of a node, other than the machine's own at its shutdown.
func (h *Handler) drainedBy(node *ebbv1.Node, requestID string) bool {
	d := h.State.Drain(node.Id)
	left := func(ending *ebbv1.DrainEnded) bool { return state.HasRequest(ending.Requests, requestID) }
	return state.HasRequest(d.GetRequests(), requestID) || slices.ContainsFunc(d.GetLeft(), left) ||
		d.GetOnlyShuttingDown() && h.State.Rolls.Node(requestID, node.Id).GetDrain() != nil
}

func (h *Handler) checkRestore(node *ebbv1.Node) error {
	d, hold := h.State.Drain(node.Id), h.State.Hold(node.Id)
	work, running := h.rolls.StillWorking(node)
	switch n := h.State.Rolls.UnderWayOn(node.Id); {
	case running:
		return fmt.Errorf("%s stays cordoned, since %s; wait for it, or end the process that runs it", node.Name, work)
	case n.GetPhase() > ebbv1.RollPhase_ROLL_PHASE_DRAINING:
		return fmt.Errorf("%s is under way in the roll %s, which restores it when it has finished; to restore it now, cancel it first", node.Name, n.RequestId)
	case state.Open(d) && !d.OnlyShuttingDown && !rules.ReleaseHeld(h.Snapshot, node.Id):
		return fmt.Errorf("%s has a drain that has not ended; cancel it instead, with %s", node.Name, explain.CancelCommand(h.Snapshot, node))
	case node.Cordoned && !damage.PlacedByEbb(node, hold) && (!hold.GetOwned() || rules.Lifted(hold, node)):
		remedy := explain.LiftInCluster(h.Snapshot, node)
		if node.OwnExclusion {
			remedy += ", and then restore the node again to put it back in its load balancers"
		}
		return fmt.Errorf("ebb did not cordon %s, and lifts only its own cordons; %s", node.Name, remedy)
	case node.ClusterDraining:
		return fmt.Errorf("%s is at work on %s", explain.Drainer(h.Snapshot), node.Name)
	default:
		return nil
	}
}

func (h *Handler) restoreNode(node *ebbv1.Node, r *ebbv1.RestoreRequest, caller *ebbv1.Caller) (warning string) {
	const back = "cancelled: the node is back from its shutdown"
	if r.BootId != "" && !rules.RestartedSince(h.State.Drain(node.Id), r.BootId) {
		return "is left as it is: it has not restarted after a self-drain"
	}
	// The shutdown is over, whether or not the cluster noticed it, so its deadline must not force anything later.
	if d := h.State.Drain(node.Id); state.Open(d) && d.OnlyShuttingDown && !r.AfterReboot {
		h.drains.End(d, ebbv1.EndReason_END_REASON_CANCELLED, back)
	} else if state.Open(d) && rules.ShuttingDown(d) && !d.OnlyShuttingDown && r.StartingUp {
		h.drains.CancelRequests(d, rules.IsShutdown, back)
	}
	hold := h.State.Hold(node.Id)
	if r.StartingUp && (node.Cordoned || hold.GetRequested() != nil) && (!hold.GetForShutdown() && !hold.GetRestoreAfterReboot() || h.checkRestore(node) != nil) {
		return "stays cordoned: it was not cordoned only for its shutdown"
	}
	if damage.PlacedByEbb(node, hold) && !hold.GetOwned() {
		// The cordon was placed by an ebb with other stored state.
		hold = &ebbv1.Hold{NodeId: node.Id, Owned: true, Seen: true, Uncordons: node.Uncordons, CompletedDrainIds: hold.GetCompletedDrainIds()}
	}
	h.drains.StopRetrying(node.Id)
	switch retried := !r.AfterReboot && h.gates.Retry(node.Id, ebbv1.StepPoint_STEP_POINT_RETURNED); {
	case retried && hold == nil:
		return "is in service already, and its failed step is run again"
	case rules.ReleaseHeld(h.Snapshot, node.Id) && !r.AfterReboot:
		return ""
	case !hold.GetOwned() && !r.StartingUp && explain.UnavailableAfterRestore(h.Snapshot, node) != "":
		return "has no cordon to lift"
	case !hold.GetOwned() || state.Open(h.State.Drain(node.Id)) && !r.AfterReboot:
		return "is in service already"
	case r.AfterReboot:
		hold.RestoreAfterReboot, hold.Restarts = true, node.Restarts
		h.SaveHold(hold)
		h.drains.Touch(node.Id)
		return ""
	}
	if h.cordons.Restore(hold, "restored on request"+explain.Login(caller)); node.Down {
		return "is down, and takes no work until it is back"
	} else if work, _ := h.rolls.StillWorking(node); work != "" {
		return "is restored, but " + work
	}
	return ""
}
