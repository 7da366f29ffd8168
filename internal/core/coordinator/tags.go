package coordinator

import (
	"cmp"
	"slices"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// noteTagWaits records what the first drain in the queue of each tag's trigger waits for, so that the bridge can say it on the node.
// The drains behind it get no such text, or each start would change the status of every node in the queue.
func (c *Coordinator) noteTagWaits() {
	waits := map[string]string{}
	for _, t := range c.State.Policy.CompiledTriggers {
		if d := c.queues.Next(t.ScheduleID()); d != nil && t.Tag != nil {
			waits[d.Node.Id] = c.Reporter.Blockers(d)[0].Message
		}
	}
	var changed []*ebbv1.Alarm
	for alarm := range c.State.Alarms() {
		if alarm.WaitsFor != waits[alarm.NodeId] {
			changed = append(changed, alarm)
		}
	}
	slices.SortFunc(changed, func(a, b *ebbv1.Alarm) int { return cmp.Compare(a.NodeId, b.NodeId) })
	for _, alarm := range changed {
		alarm.WaitsFor = waits[alarm.NodeId]
		c.SaveAlarm(alarm, false)
		c.Checkpoint()
	}
}
