package drain

import (
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Alert is what the triggers call for on a node.
type Alert struct {
	// Change is triggered, cleared or nothing.
	Change ebbv1.NodeChange
	// Trigger is nil if one that has fired is no longer in the policy.
	Trigger *Trigger
	// Ripening is set when time alone may bring a change.
	Ripening bool
}

// Alert says what the triggers call for that the log has yet to reflect.
func (w World) Alert(nodeID string) Alert {
	node, d, alarm := w.View.Node(nodeID), w.Log.Drain(nodeID), w.Log.Alarm(nodeID)
	if alarm == nil {
		// A node that ebb has out of service is expected to look ill, while it reboots for one.
		if node == nil || Open(d) || w.Log.Hold(nodeID) != nil {
			return Alert{}
		}
		return w.ripe(node)
	}
	t, dry := w.Log.Policy.trigger(alarm.Trigger), alarm.DrainId == ""
	if node == nil || t == nil || t.DryRun != dry {
		return Alert{Change: ebbv1.NodeChange_NODE_CHANGE_CLEARED}
	}
	switch other := w.ripe(node); {
	case dry && other.Trigger != nil && !other.Trigger.DryRun:
		return Alert{Change: ebbv1.NodeChange_NODE_CHANGE_CLEARED}
	case node.Down || Started(d) && d.Id == alarm.DrainId:
		// A node that is down says nothing of itself, and a drain that has started runs to its end.
		return Alert{}
	case t.condition(node) == nil:
		return Alert{Change: ebbv1.NodeChange_NODE_CHANGE_CLEARED, Trigger: t}
	case w.Reached(alarm.RetryAt) && d.GetId() == alarm.DrainId:
		return Alert{Change: ebbv1.NodeChange_NODE_CHANGE_TRIGGERED, Trigger: t}
	default:
		return Alert{Ripening: alarm.RetryAt != nil || dry && other.Ripening}
	}
}

// ripe finds the first trigger whose condition has lasted on a node. Dry runs come after the rest.
func (w World) ripe(node *ebbv1.Node) (alert Alert) {
	for _, t := range w.Log.Policy.triggers {
		switch c := t.condition(node); {
		case c == nil:
		case w.Now.Before(c.Since.AsTime().Add(t.Lasted.AsDuration())):
			alert.Ripening = true
		case alert.Trigger == nil || alert.Trigger.DryRun && !t.DryRun:
			alert.Change, alert.Trigger = ebbv1.NodeChange_NODE_CHANGE_TRIGGERED, t
		}
	}
	return alert
}

// Ailing is a trigger, other than a dry run, whose condition has lasted on a node, or nil.
func (w World) Ailing(nodeID string) *Trigger {
	if node := w.View.Node(nodeID); node != nil {
		if t := w.ripe(node).Trigger; t != nil && !t.DryRun {
			return t
		}
	}
	return nil
}

// Covers reports whether the trigger's selector matches a node.
func (t *Trigger) Covers(node *ebbv1.Node) bool { return t.selector.Matches(labels.Set(node.Labels)) }

func (t *Trigger) condition(node *ebbv1.Node) *ebbv1.Condition {
	for _, c := range node.Conditions {
		if c.Type == t.ConditionType && strings.EqualFold(c.Status, t.ConditionStatus) && t.Covers(node) {
			return c
		}
	}
	return nil
}
