package intake

import (
	"fmt"

	"github.com/ebb/ebb/internal/core/coordinator/damage"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func (h *Handler) restore(r *ebbv1.RestoreRequest, answer *ebbv1.Accepted) error {
	nodes, err := h.resolve(r.Nodes)
	if err != nil {
		return err
	}
	for _, node := range nodes {
		if err := h.checkRestore(node); err != nil && !r.StartingUp {
			return err
		}
	}
	for _, node := range nodes {
		if warning := h.restoreNode(node, r); warning != "" {
			answer.Warnings = append(answer.Warnings, node.Name+" "+warning)
		}
		answer.Nodes = append(answer.Nodes, &ebbv1.AcceptedNode{Node: state.NodeRef(node), DrainId: h.State.Drain(node.Id).GetId()})
		h.Checkpoint()
	}
	return nil
}

func (h *Handler) checkRestore(node *ebbv1.Node) error {
	d, hold := h.State.Drain(node.Id), h.State.Hold(node.Id)
	switch {
	case state.Open(d) && !d.OnlyShuttingDown:
		return fmt.Errorf("%s has a drain that has not ended; cancel it instead", node.Name)
	case node.Cordoned && !damage.PlacedByEbb(node, hold) && (!hold.GetOwned() || rules.Lifted(hold, node)):
		remedy := "lift this one in the cluster"
		if node.OwnExclusion {
			remedy += ", and then restore the node again to put it back in its load balancers"
		}
		return fmt.Errorf("ebb did not cordon %s, and lifts only its own cordons; %s", node.Name, remedy)
	case node.ClusterDraining:
		return fmt.Errorf("the cluster's own drainer is at work on %s", node.Name)
	default:
		return nil
	}
}

func (h *Handler) restoreNode(node *ebbv1.Node, r *ebbv1.RestoreRequest) (warning string) {
	const back = "cancelled: the node is back from its shutdown"
	// The shutdown is over, whether or not the cluster noticed it, so its deadline must not force anything later.
	if d := h.State.Drain(node.Id); state.Open(d) && d.OnlyShuttingDown && !r.AfterReboot {
		h.drains.End(d, ebbv1.EndReason_END_REASON_CANCELLED, back)
	} else if state.Open(d) && rules.ShuttingDown(d) && !d.OnlyShuttingDown && r.StartingUp {
		h.drains.CancelRequests(d, rules.IsShutdown, back)
	}
	hold := h.State.Hold(node.Id)
	if r.StartingUp && node.Cordoned && (!hold.GetForShutdown() && !hold.GetRestoreAfterReboot() || h.checkRestore(node) != nil) {
		return "stays cordoned: it was not cordoned only for its shutdown"
	}
	if damage.PlacedByEbb(node, hold) && !hold.GetOwned() {
		// The cordon was placed by an ebb with other stored state.
		hold = &ebbv1.Hold{NodeId: node.Id, Owned: true, Seen: true, Uncordons: node.Uncordons, CompletedDrainIds: hold.GetCompletedDrainIds()}
	}
	h.drains.StopRetrying(node.Id)
	switch {
	case !hold.GetOwned() || state.Open(h.State.Drain(node.Id)) && !r.AfterReboot:
		return "is in service already"
	case r.AfterReboot:
		hold.RestoreAfterReboot, hold.Restarts = true, node.Restarts
		h.SaveHold(hold)
		h.drains.Touch(node.Id)
		return ""
	}
	if h.cordons.Restore(hold, "restored on request"); node.Down {
		return "is down, and takes no work until it is back"
	}
	return ""
}
