package rules

import (
	"slices"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// NodeChange returns what has happened to a node that the log does not show yet, if anything.
func NodeChange(snap state.Snapshot, nodeID string) ebbv1.NodeChange {
	node, d, hold := snap.Mirror.Node(nodeID), snap.State.Drain(nodeID), snap.State.Hold(nodeID)
	switch {
	case !state.Open(d) && hold == nil:
		return ebbv1.NodeChange_NODE_CHANGE_UNSPECIFIED
	case node == nil:
		return ebbv1.NodeChange_NODE_CHANGE_DELETED
	case hold != nil && !state.Releasing(hold) && Lifted(hold, node):
		return ebbv1.NodeChange_NODE_CHANGE_UNCORDONED
	case state.Cordoning(hold) && !node.Cordoned && snap.Done(hold.Step):
		// The cordon was placed and is gone. A mirror that has lost records has not counted that.
		return ebbv1.NodeChange_NODE_CHANGE_UNCORDONED
	case state.Started(d) && node.Down:
		return ebbv1.NodeChange_NODE_CHANGE_DOWN
	case state.Cordoning(hold) && node.Cordoned && snap.Done(hold.Step):
		return ebbv1.NodeChange_NODE_CHANGE_CORDONED
	default:
		return ebbv1.NodeChange_NODE_CHANGE_UNSPECIFIED
	}
}

// Lifted reports whether the cordon that hold relies on has been lifted, even if another has taken its place.
func Lifted(hold *ebbv1.Hold, node *ebbv1.Node) bool {
	// A cordon that ebb does not own was there before the drain, so it need not have been seen.
	return node.Uncordons > hold.Uncordons || (hold.Seen || !hold.Owned) && (!node.Cordoned || hold.Owned && node.ForeignCordon)
}

// AwaitsExclusion reports whether a cordoned node has yet to be taken out of external load balancers for its drain.
func AwaitsExclusion(snap state.Snapshot, node *ebbv1.Node) bool {
	d := snap.State.Drain(node.Id)
	asked := d.GetExcludeFromLoadBalancers() || snap.State.Policy.GetExcludeFromLoadBalancers()
	return asked && state.Started(d) && node.Cordoned && !node.ExcludedFromLoadBalancers && snap.Mirror.Has(ebbv1.Feature_FEATURE_LOAD_BALANCER_EXCLUSION)
}

// DeletedEmpty reports whether d had emptied its node before the node was deleted. An alloc that was not seen to exit does not count as gone, since
// the deletion may be why it vanished.
func DeletedEmpty(snap state.Snapshot, d *ebbv1.Drain) bool {
	if slices.ContainsFunc(d.Departures, (*ebbv1.Departure).GetUnconfirmed) {
		return false
	}
	return d.Phase == ebbv1.Phase_PHASE_SETTLING || snap.Mirror.Result(d.Notice).GetDeletedEmpty()
}
