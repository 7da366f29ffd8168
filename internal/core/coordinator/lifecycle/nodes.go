package lifecycle

import (
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// NodeChanged acts on a change to a node that ebb drains or keeps cordoned.
func (ds *Drains) NodeChanged(nodeID string, change ebbv1.NodeChange) {
	d, hold := ds.State.Drain(nodeID), ds.State.Hold(nodeID)
	switch change {
	case ebbv1.NodeChange_NODE_CHANGE_CORDONED:
		hold.Owned = hold.Owned && !ds.Mirror.Result(hold.Step.Serial).FoundCordoned
		hold.Seen = true
		ds.cordons.clearStep(hold)
		if state.Started(d) {
			ds.begin(d)
		}
		ds.queues.Wake(d.GetScheduleId())
	case ebbv1.NodeChange_NODE_CHANGE_UNCORDONED:
		const message = "someone put the node back in service"
		ds.cordons.revoke(hold, message)
		ds.cordons.drop(nodeID)
		ds.StopRetrying(nodeID)
		if usesCordon(d) || state.Open(d) && ds.State.Alarm(nodeID).GetDrainId() == d.Id {
			ds.End(d, ebbv1.EndReason_END_REASON_UNCORDONED, message)
		}
	case ebbv1.NodeChange_NODE_CHANGE_DOWN:
		ds.End(d, ebbv1.EndReason_END_REASON_NODE_DOWN, "the node went down")
	case ebbv1.NodeChange_NODE_CHANGE_DELETED:
		if hold != nil {
			ds.cordons.drop(nodeID)
		}
		if state.Open(d) {
			ds.endDeleted(d)
		}
	default:
	}
}

// endDeleted ends the drain of a node that was deleted. An autoscaler deletes a node as soon as it is empty.
func (ds *Drains) endDeleted(d *ebbv1.Drain) {
	if !rules.DeletedEmpty(ds.Snapshot, d) {
		ds.End(d, ebbv1.EndReason_END_REASON_NODE_DELETED, "the node was deleted from the cluster")
		return
	}
	for _, departure := range d.Departures {
		departure.Left = true
	}
	message := "the node was emptied, and then deleted from the cluster"
	if len(d.PodSelectors) > 0 {
		message = "the node had no pod that matches " + words.List(d.PodSelectors) + ", and was then deleted from the cluster"
	}
	ds.End(d, ebbv1.EndReason_END_REASON_EMPTY, message)
}
