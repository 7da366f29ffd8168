package intake

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Alert does what the triggers require on a node.
func (h *Handler) Alert(nodeID string, alert rules.Alert) {
	switch alert.Change {
	case ebbv1.NodeChange_NODE_CHANGE_TRIGGERED:
		if node := h.Mirror.Node(nodeID); rules.StillRequested(h.Snapshot, nodeID, alert.Trigger) {
			// The tag was set again while its drain is open, so that drain answers the new tag too.
			alarm := h.State.Alarm(nodeID)
			alarm.Tag = alert.Trigger.TagOn(node)
			h.SaveAlarm(alarm, false)
		} else {
			h.triggered(node, alert.Trigger)
		}
	case ebbv1.NodeChange_NODE_CHANGE_CLEARED:
		h.cleared(nodeID, alert.Trigger)
	default:
	}
}

// triggered makes a request for a node, and answers it.
func (h *Handler) triggered(node *ebbv1.Node, t *state.Trigger) {
	alarm := h.nextAlarm(node, t)
	if !t.DryRun {
		s := cmp.Or(h.State.Schedule(t.ScheduleID()), &ebbv1.Schedule{Id: t.ScheduleID()})
		h.SaveSchedule(s)
		ref := &ebbv1.RequestRef{Id: fmt.Sprintf("trigger-%d", h.Serial()), Message: t.Name, Meta: map[string]string{"trigger": t.Name}}
		ref.RequestedBy, ref.At = "a trigger", h.Stamp()
		d := h.newDrain(node, &ebbv1.DrainRequest{
			Deadline: t.Deadline, OnDeadline: cmp.Or(t.OnDeadline, ebbv1.OnDeadline_ON_DEADLINE_FAIL), StopBatch: &t.StopBatch,
			DeleteEmptydirData: &t.DeleteEmptydirData, EvictUnmanaged: &t.EvictUnmanaged, EvictProtected: &t.EvictProtected,
		}, ref, s.Id)
		if t.Tag != nil {
			alarm.RequestId = ref.Id
		}
		if alarm.DrainId = d.Id; alarm.Retries > 0 || d.Repeat {
			// The node already has its cordon, so its drain must not wait behind nodes that wait for max_cordoned.
			h.queues.MoveToFront(d)
		}
		h.inbox.accept(&ebbv1.Accepted{
			RequestId: ref.Id, Kind: ebbv1.RequestKind_REQUEST_KIND_DRAIN, At: h.Stamp(), Total: 1, Nodes: []*ebbv1.AcceptedNode{{Node: d.Node, DrainId: d.Id}},
		})
	}
	h.SaveAlarm(alarm, false)
	h.Emit(wire.NodeTriggered, &ebbv1.NodeTriggered{Node: state.NodeRef(node), At: h.Stamp(), Trigger: t.Name, DrainId: alarm.DrainId})
}

// nextAlarm returns the alarm for a trigger that fires now. It has no drain yet.
func (h *Handler) nextAlarm(node *ebbv1.Node, t *state.Trigger) *ebbv1.Alarm {
	alarm, old := &ebbv1.Alarm{NodeId: node.Id, Trigger: t.Name}, h.State.Alarm(node.Id)
	if t.Tag != nil && !t.DryRun {
		last := h.State.Drain(node.Id)
		inherited := old != nil && last != nil && old.DrainId == last.Id && triggersAlone(last) && !old.FoundCordoned
		// A request that was not withdrawn is retried without its tag.
		alarm.Tag, alarm.FoundCordoned = cmp.Or(t.TagOn(node), old.GetTag()), rules.OutOfService(h.Snapshot, node.Id) && !inherited
	} else {
		alarm.FoundCordoned = old.GetFoundCordoned()
	}
	if rules.Answers(old, t, alarm.Tag) {
		alarm.Retries = old.Retries + 1
	}
	return alarm
}

// cleared undoes what a trigger did, unless a person has joined or cancelled its drain. t is nil if the trigger was removed from the policy. The
// node may then still be unhealthy, so it keeps its cordon.
func (h *Handler) cleared(nodeID string, t *state.Trigger) {
	alarm, d := h.State.Alarm(nodeID), h.State.Drain(nodeID)
	own := d != nil && d.Id == alarm.DrainId && triggersAlone(d)
	hold := h.State.Hold(nodeID)
	if other := rules.FiringTrigger(h.Snapshot, nodeID); own && other != nil && !state.Open(d) && hold != nil && !state.Releasing(hold) {
		// The node stays out of service, and the other trigger now owns that.
		h.SaveAlarm(&ebbv1.Alarm{NodeId: nodeID, Trigger: other.Name, DrainId: d.Id, FoundCordoned: alarm.FoundCordoned}, false)
		return
	}
	why, withdrawn := "the condition has cleared", t != nil && rules.StillRequested(h.Snapshot, nodeID, t)
	if t == nil {
		why = "its trigger is no longer in the policy"
	} else if t.Tag != nil {
		why = "the " + words.Enum(t.Tag.Kind) + " " + t.Tag.Key + " no longer asks for a drain"
	}
	h.SaveAlarm(&ebbv1.Alarm{NodeId: nodeID}, true)
	switch {
	case withdrawn && len(d.Requests) > 1:
		h.drains.CancelRequests(d, func(r *ebbv1.DrainRequest) bool { return r.Id == alarm.RequestId }, "cancelled: "+why)
	case withdrawn || own && state.Open(d) && !state.Started(d):
		h.drains.End(d, ebbv1.EndReason_END_REASON_CANCELLED, "cancelled: "+why)
	}
	if hold := h.State.Hold(nodeID); own && t != nil && !alarm.FoundCordoned && hold.GetOwned() && hold.Requested == nil && !rules.Lifted(hold, h.Mirror.Node(nodeID)) {
		h.cordons.Restore(hold, why)
	}
}

// triggersAlone reports whether no person has a part in a trigger's drain, or has cancelled it. A person who cancels may keep the cordon on purpose.
func triggersAlone(d *ebbv1.Drain) bool {
	if slices.ContainsFunc(d.Left, func(e *ebbv1.DrainEnded) bool { return e.Phase == ebbv1.Phase_PHASE_COMPLETE }) {
		return false
	}
	return d.OnlyShuttingDown || len(d.Requests) == 1 && state.RequestOf(d.ScheduleId) == "" && d.Phase != ebbv1.Phase_PHASE_CANCELLED
}
