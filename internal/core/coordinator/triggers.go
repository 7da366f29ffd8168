package coordinator

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// maxDoublings keeps a backoff within reason.
const maxDoublings = 6

func (c *Coordinator) saveAlarm(alarm *ebbv1.Alarm, removed bool) {
	c.memo = memo{}
	c.write(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Alarm{Alarm: alarm}, Removed: removed})
}

func (c *Coordinator) alerted(nodeID string, alert rules.Alert) {
	switch alert.Change {
	case ebbv1.NodeChange_NODE_CHANGE_TRIGGERED:
		c.triggered(c.Mirror.Node(nodeID), alert.Trigger)
	case ebbv1.NodeChange_NODE_CHANGE_CLEARED:
		c.cleared(nodeID, alert.Trigger)
	default:
	}
}

// triggered makes a request for a node, and answers it.
func (c *Coordinator) triggered(node *ebbv1.Node, t *state.Trigger) {
	alarm := &ebbv1.Alarm{NodeId: node.Id, Trigger: t.Name}
	if old := c.State.Alarm(node.Id); old != nil {
		alarm.Retries = old.Retries + 1
	}
	if !t.DryRun {
		s := cmp.Or(c.State.Schedule(t.ScheduleID()), &ebbv1.Schedule{Id: t.ScheduleID()})
		c.saveSchedule(s)
		ref := &ebbv1.RequestRef{Id: fmt.Sprintf("trigger-%d", c.out.serial()), Message: t.Name, Meta: map[string]string{"trigger": t.Name}}
		ref.RequestedBy, ref.At = "a trigger", c.stamp()
		d := c.newDrain(node, &ebbv1.DrainRequest{
			Deadline: t.Deadline, OnDeadline: cmp.Or(t.OnDeadline, ebbv1.OnDeadline_ON_DEADLINE_FAIL), StopBatch: &t.StopBatch,
			DeleteEmptydirData: &t.DeleteEmptydirData, EvictUnmanaged: &t.EvictUnmanaged, EvictProtected: &t.EvictProtected,
		}, ref, s.Id)
		if alarm.DrainId = d.Id; alarm.Retries > 0 {
			// It has its cordon already, and must not wait behind nodes that wait for one.
			queue := c.queues[s.Id]
			d.Position, c.queues[s.Id] = 0, slices.Insert(queue[:len(queue)-1], 0, node.Id)
		}
		c.accept(&ebbv1.Accepted{
			RequestId: ref.Id, Kind: ebbv1.RequestKind_REQUEST_KIND_DRAIN, At: c.stamp(), Total: 1, Nodes: []*ebbv1.AcceptedNode{{Node: d.Node, DrainId: d.Id}},
		})
	}
	c.saveAlarm(alarm, false)
	c.out.emit(wire.NodeTriggered, &ebbv1.NodeTriggered{Node: state.NodeRef(node), At: c.stamp(), Trigger: t.Name, DrainId: alarm.DrainId})
}

// cleared undoes what a trigger did, as far as nobody else has a part in it. t is nil if the trigger
// has left the policy: the node may then be as ill as ever, and keeps its cordon.
func (c *Coordinator) cleared(nodeID string, t *state.Trigger) {
	alarm, d := c.State.Alarm(nodeID), c.State.Drain(nodeID)
	own := d != nil && d.Id == alarm.DrainId && triggersAlone(d)
	if other := rules.FiringTrigger(c.Snapshot, nodeID); own && other != nil && !state.Open(d) {
		// The node stays out, now on that trigger's account.
		c.saveAlarm(&ebbv1.Alarm{NodeId: nodeID, Trigger: other.Name, DrainId: d.Id}, false)
		return
	}
	if c.saveAlarm(&ebbv1.Alarm{NodeId: nodeID}, true); !own {
		return
	}
	why := "the condition has cleared"
	if t == nil {
		why = "its trigger is no longer in the policy"
	}
	if state.Open(d) && !state.Started(d) {
		c.end(d, ebbv1.EndReason_END_REASON_CANCELLED, "cancelled: "+why)
	}
	if hold := c.State.Hold(nodeID); t != nil && hold.GetOwned() && !rules.Lifted(hold, c.Mirror.Node(nodeID)) {
		c.putBack(hold, why)
	}
}

// triggersAlone reports whether no person has had a part in a trigger's drain. One who cancels may keep the cordon on purpose.
func triggersAlone(d *ebbv1.Drain) bool {
	return d.OnlyShuttingDown || len(d.Requests) == 1 && d.Phase != ebbv1.Phase_PHASE_CANCELLED
}

// planRetry has a trigger's drain that has just failed tried again, if the trigger says so.
func (c *Coordinator) planRetry(d *ebbv1.Drain) {
	alarm, t := c.State.Alarm(d.Node.Id), c.State.Policy.TriggerOf(d.ScheduleId)
	if t != nil && alarm.GetDrainId() == d.Id && d.Phase == ebbv1.Phase_PHASE_FAILED && alarm.Retries < t.Retries {
		alarm.RetryAt = timestamppb.New(c.Now.Add(t.Backoff.AsDuration() << min(alarm.Retries, maxDoublings)))
		c.saveAlarm(alarm, false)
	}
}

// stopRetrying leaves a node to the person who has put it back in service.
func (c *Coordinator) stopRetrying(nodeID string) {
	if alarm := c.State.Alarm(nodeID); alarm.GetRetryAt() != nil {
		alarm.RetryAt = nil
		c.saveAlarm(alarm, false)
	}
}
