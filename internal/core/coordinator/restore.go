package coordinator

import (
	"fmt"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func (c *Coordinator) restore(r *ebbv1.RestoreRequest, answer *ebbv1.Accepted) error {
	nodes, err := c.resolve(r.Nodes)
	if err != nil {
		return err
	}
	for _, node := range nodes {
		if err := c.checkRestore(node); err != nil && !r.StartingUp {
			return err
		}
	}
	for _, node := range nodes {
		if warning := c.restoreNode(node, r); warning != "" {
			answer.Warnings = append(answer.Warnings, node.Name+" "+warning)
		}
		answer.Nodes = append(answer.Nodes, &ebbv1.AcceptedNode{Node: state.NodeRef(node), DrainId: c.State.Drain(node.Id).GetId()})
		c.out.checkpoint()
	}
	return nil
}

func (c *Coordinator) checkRestore(node *ebbv1.Node) error {
	d, hold := c.State.Drain(node.Id), c.State.Hold(node.Id)
	switch {
	case state.Open(d) && !d.OnlyShuttingDown:
		return fmt.Errorf("%s has a drain that has not ended; cancel it instead", node.Name)
	case node.Cordoned && !node.OwnCordon && (!hold.GetOwned() || rules.Lifted(hold, node)):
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

func (c *Coordinator) restoreNode(node *ebbv1.Node, r *ebbv1.RestoreRequest) (warning string) {
	// The shutdown is over, whether or not the cluster noticed it, and its timer must not outlive it.
	if d := c.State.Drain(node.Id); state.Open(d) && d.OnlyShuttingDown && !r.AfterReboot {
		c.end(d, ebbv1.EndReason_END_REASON_CANCELLED, "cancelled: the node is back from its shutdown")
	} else if state.Open(d) && rules.ShuttingDown(d) && r.StartingUp {
		rules.RemoveShutdown(c.Snapshot, d)
		c.setClock(d)
		c.progress(d)
	}
	hold := c.State.Hold(node.Id)
	if r.StartingUp && node.Cordoned && (!hold.GetForShutdown() && !hold.GetRestoreAfterReboot() || c.checkRestore(node) != nil) {
		return "stays cordoned: that is not for its shutdown alone"
	}
	if node.OwnCordon && !hold.GetOwned() {
		// An ebb with other state placed it.
		hold = &ebbv1.Hold{NodeId: node.Id, Owned: true, Seen: true, Uncordons: node.Uncordons, CompletedDrainIds: hold.GetCompletedDrainIds()}
	}
	c.stopRetrying(node.Id)
	switch {
	case !hold.GetOwned() || state.Open(c.State.Drain(node.Id)) && !r.AfterReboot:
		return "is in service already"
	case r.AfterReboot:
		hold.RestoreAfterReboot, hold.Restarts = true, node.Restarts
		c.saveHold(hold)
		c.dirtyNodes.Add(node.Id)
		return ""
	}
	if c.putBack(hold, "restored on request"); node.Down {
		return "is down, and takes no work until it is back"
	}
	return ""
}
