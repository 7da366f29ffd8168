package rules

import (
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Answers reports whether an alarm, which may be nil, is for this trigger and this very tag. A tag that was removed and set again is another one.
func Answers(alarm *ebbv1.Alarm, t *state.Trigger, tag *ebbv1.Tag) bool {
	return alarm.GetTrigger() == t.Name && proto.Equal(alarm.Tag, tag)
}

// StillRequested reports whether the request that a tag's trigger has made for a node is on an open drain.
func StillRequested(snap state.Snapshot, nodeID string, t *state.Trigger) bool {
	alarm, d := snap.State.Alarm(nodeID), snap.State.Drain(nodeID)
	return t.Tag != nil && alarm.GetTrigger() == t.Name && state.Open(d) && state.HasRequest(d.Requests, alarm.RequestId)
}

// TagWaitReason is why a new tag has no drain yet.
type TagWaitReason int

// The answers of TagWait.
const (
	TagDue TagWaitReason = iota
	TagTooRecent
	OtherDrainOpen
	// NodeReturning means that a roll or a reboot has the node, and will put it back in service.
	NodeReturning
	CordonChanging
)

// TagWait says why a trigger may not fire yet for a new tag. Unlike a condition, a tag gets a drain of its own on a node that is already
// out of service, because whoever set the tag waits for a result.
func TagWait(snap state.Snapshot, nodeID string, t *state.Trigger, tag *ebbv1.Tag) TagWaitReason {
	switch hold := snap.State.Hold(nodeID); {
	case t.Lasted.AsDuration() > 0 && snap.Now.Before(tag.Since.AsTime().Add(t.Lasted.AsDuration())):
		return TagTooRecent
	case state.Open(snap.State.Drain(nodeID)):
		return OtherDrainOpen
	case state.Releasing(hold) || NodeChange(snap, nodeID) != ebbv1.NodeChange_NODE_CHANGE_UNSPECIFIED:
		return CordonChanging
	case snap.State.Rolls.UnderWayOn(nodeID) != nil || hold.GetForShutdown() || hold.GetRestoreAfterReboot():
		return NodeReturning
	default:
		return TagDue
	}
}

// alertForTag returns what the alarm of a tag's trigger requires.
func alertForTag(snap state.Snapshot, node *ebbv1.Node, alarm *ebbv1.Alarm, t *state.Trigger) Alert {
	d := snap.State.Drain(node.Id)
	own, gone := d.GetId() == alarm.DrainId, t.TagOn(node) == nil
	switch {
	case !snap.Mirror.ShowsTag(t.Tag):
		// The bridge has yet to read the cluster for this policy, so the tag may still be there.
		return Alert{Pending: true}
	case gone && own && state.Open(d) && d.OnlyShuttingDown:
		return Alert{}
	case gone && !t.NoWithdraw:
		return Alert{Change: ebbv1.NodeChange_NODE_CHANGE_CLEARED, Trigger: t}
	case own && alarm.RetryAt != nil && snap.Reached(alarm.RetryAt):
		return Alert{Change: ebbv1.NodeChange_NODE_CHANGE_TRIGGERED, Trigger: t}
	case own && (alarm.RetryAt != nil || state.Open(d)):
		return Alert{Pending: alarm.RetryAt != nil}
	case gone && !OutOfService(snap, node.Id):
		// Until now the alarm has kept the node counted against max_cordoned. Nothing is left to undo.
		return Alert{Change: ebbv1.NodeChange_NODE_CHANGE_CLEARED}
	default:
		return Alert{}
	}
}

// ClusterFor returns the kind of cluster whose nodes have this kind of tag.
func ClusterFor(kind ebbv1.TagKind) string {
	if kind == ebbv1.TagKind_TAG_KIND_META {
		return "nomad"
	}
	return "kubernetes"
}

// Inapplicable returns the triggers whose tags the nodes of this kind of cluster cannot have.
func Inapplicable(snap state.Snapshot) (triggers []*state.Trigger) {
	cluster := snap.Mirror.Head.GetCluster()
	for _, t := range snap.State.Policy.CompiledTriggers {
		if t.Tag != nil && cluster != "" && cluster != ClusterFor(t.Tag.Kind) && !snap.Mirror.ShowsTag(t.Tag) {
			triggers = append(triggers, t)
		}
	}
	return triggers
}
