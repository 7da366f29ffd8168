package rules

import (
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Alert is the action that the triggers require on a node.
type Alert struct {
	// Change is NODE_CHANGE_TRIGGERED, NODE_CHANGE_CLEARED or unset.
	Change ebbv1.NodeChange
	// Trigger is nil if one that has fired is no longer in the policy.
	Trigger *state.Trigger
	// Pending is set when time alone may bring a change.
	Pending bool
}

// AlertFor returns the action that the triggers require on a node, and that the log does not show yet.
func AlertFor(snap state.Snapshot, nodeID string) Alert {
	t, tag := snap.State.Policy.NewestTag(snap.Mirror.Node(nodeID))
	if t == nil || Answers(snap.State.Alarm(nodeID), t, tag) {
		return alertForAlarm(snap, nodeID)
	}
	if StillRequested(snap, nodeID, t) || TagWait(snap, nodeID, t, tag) == TagDue {
		return Alert{Change: ebbv1.NodeChange_NODE_CHANGE_TRIGGERED, Trigger: t}
	}
	alert := alertForAlarm(snap, nodeID)
	alert.Pending = true
	return alert
}

// alertForAlarm is AlertFor without regard to a new tag.
func alertForAlarm(snap state.Snapshot, nodeID string) Alert {
	node, d, alarm := snap.Mirror.Node(nodeID), snap.State.Drain(nodeID), snap.State.Alarm(nodeID)
	if alarm == nil {
		// A node that ebb has taken out of service is expected to look unhealthy, for instance while it reboots.
		if node == nil || state.Open(d) || OutOfService(snap, nodeID) {
			return Alert{}
		}
		return firing(snap, node)
	}
	t, dry := snap.State.Policy.TriggerNamed(alarm.Trigger), alarm.DrainId == ""
	if node == nil || t == nil || t.DryRun != dry {
		return Alert{Change: ebbv1.NodeChange_NODE_CHANGE_CLEARED}
	}
	if t.Tag != nil && !dry {
		return alertForTag(snap, node, alarm, t)
	}
	_, holds := t.Since(node)
	switch other := firing(snap, node); {
	case dry && other.Trigger != nil && !other.Trigger.DryRun:
		return Alert{Change: ebbv1.NodeChange_NODE_CHANGE_CLEARED}
	case node.Down || (state.Started(d) || state.Open(d) && ShuttingDown(d)) && d.Id == alarm.DrainId:
		// A node that is down reports no conditions, and a drain that has started, or whose machine is shutting down, runs to its end.
		return Alert{}
	case !holds:
		return Alert{Change: ebbv1.NodeChange_NODE_CHANGE_CLEARED, Trigger: t}
	case snap.Reached(alarm.RetryAt) && d.GetId() == alarm.DrainId:
		return Alert{Change: ebbv1.NodeChange_NODE_CHANGE_TRIGGERED, Trigger: t}
	default:
		return Alert{Pending: alarm.RetryAt != nil || dry && other.Pending}
	}
}

// firing finds the first trigger whose condition has lasted long enough on a node. It prefers a real trigger to a dry run.
// A tag counts only for a dry run, since AlertFor has dealt with the others.
func firing(snap state.Snapshot, node *ebbv1.Node) (alert Alert) {
	for _, t := range snap.State.Policy.CompiledTriggers {
		switch since, holds := t.Since(node); {
		case !holds || t.Tag != nil && !t.DryRun:
		case snap.Now.Before(since.Add(t.Lasted.AsDuration())):
			alert.Pending = true
		case alert.Trigger == nil || alert.Trigger.DryRun && !t.DryRun:
			alert.Change, alert.Trigger = ebbv1.NodeChange_NODE_CHANGE_TRIGGERED, t
		}
	}
	return alert
}

// FiringTrigger returns a trigger, other than a dry run, whose condition has lasted on a node, or nil.
func FiringTrigger(snap state.Snapshot, nodeID string) *state.Trigger {
	if node := snap.Mirror.Node(nodeID); node != nil {
		if t := firing(snap, node).Trigger; t != nil && !t.DryRun {
			return t
		}
	}
	return nil
}

// OutOfService reports whether ebb keeps a node cordoned because of a drain.
func OutOfService(snap state.Snapshot, nodeID string) bool {
	hold := snap.State.Hold(nodeID)
	return hold != nil && hold.SteeringFor == "" && !hold.Undrained
}
