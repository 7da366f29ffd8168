package drain

import (
	"slices"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Change is what has happened to a node that the log has yet to reflect, if anything.
func (w World) Change(nodeID string) ebbv1.NodeChange {
	node, d, hold := w.View.Node(nodeID), w.Log.Drain(nodeID), w.Log.Hold(nodeID)
	switch {
	case !Open(d) && hold == nil:
		return ebbv1.NodeChange_NODE_CHANGE_UNSPECIFIED
	case node == nil:
		return ebbv1.NodeChange_NODE_CHANGE_DELETED
	case hold != nil && !Releasing(hold) && Lifted(hold, node):
		return ebbv1.NodeChange_NODE_CHANGE_UNCORDONED
	case Started(d) && node.Down:
		return ebbv1.NodeChange_NODE_CHANGE_DOWN
	case Cordoning(hold) && node.Cordoned && w.Done(hold.Step):
		return ebbv1.NodeChange_NODE_CHANGE_CORDONED
	default:
		return ebbv1.NodeChange_NODE_CHANGE_UNSPECIFIED
	}
}

// Lifted reports whether the cordon that hold relies on has been lifted, even if another has taken its place.
func Lifted(hold *ebbv1.Hold, node *ebbv1.Node) bool {
	// A cordon that is not ebb's was there from the start.
	return node.Uncordons > hold.Uncordons || (hold.Seen || !hold.Owned) && (!node.Cordoned || hold.Owned && node.ForeignCordon)
}

// Cordoning reports whether ebb is placing or confirming a cordon.
func Cordoning(hold *ebbv1.Hold) bool {
	return hold.GetStep().GetKind() == ebbv1.StepKind_STEP_KIND_CORDON
}

// Releasing reports whether ebb is lifting its cordon.
func Releasing(hold *ebbv1.Hold) bool {
	return hold.GetStep().GetKind() == ebbv1.StepKind_STEP_KIND_RELEASE
}

// Done reports whether there is a step, and the bridge has carried it out.
func (w World) Done(step *ebbv1.Step) bool {
	return step != nil && w.View.Result(step.Serial).GetOutcome() == ebbv1.Outcome_OUTCOME_DONE
}

// AwaitsExclusion reports whether a cordoned node has yet to be taken out of external load balancers for its drain.
func (w World) AwaitsExclusion(node *ebbv1.Node) bool {
	d := w.Log.Drain(node.Id)
	asked := d.GetExcludeFromLoadBalancers() || w.Log.Policy.GetExcludeFromLoadBalancers()
	return asked && Started(d) && node.Cordoned && !node.ExcludedFromLoadBalancers && w.View.Has(ebbv1.Feature_FEATURE_LOAD_BALANCER_EXCLUSION)
}

// DeletedEmpty reports whether d had emptied its node, which has since been deleted. An alloc that was not seen to exit
// may have vanished because of the deletion, before that showed.
func (w World) DeletedEmpty(d *ebbv1.Drain) bool {
	if slices.ContainsFunc(d.Departures, (*ebbv1.Departure).GetUnconfirmed) {
		return false
	}
	return d.Phase == ebbv1.Phase_PHASE_SETTLING || w.View.Result(d.Notice).GetDeletedEmpty()
}
