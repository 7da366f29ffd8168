package coordinator

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// shift moves every stored time that a wait starts or ends at, so that each wait has as long left by this leader's clock as it had by the last
// leader's. terminates_at and windows are times of day, and stay. It runs before the first Step.
func (c *Coordinator) shift(by time.Duration, now time.Time) []state.LogCommit {
	if c.Now = now; by == 0 {
		return nil
	}
	shift := func(times ...**timestamppb.Timestamp) {
		for _, t := range times {
			if *t != nil {
				*t = timestamppb.New((*t).AsTime().Add(by))
			}
		}
	}
	for _, nodeID := range c.State.StartedNodes() {
		d := c.State.Drain(nodeID)
		shift(&d.RequestedAt, &d.StartedAt, &d.CordonedAt, &d.EmptiedAt, &d.AdvancedAt, &d.StuckAt)
		for _, m := range d.Members {
			if shift(&m.ForcedAt, &m.PausedAt, &m.EmptiedAt); m.Request.TerminatesAt == nil {
				shift(&m.Deadline)
			}
		}
		rules.Combine(c.Snapshot, d)
		for _, departure := range d.Departures {
			shift(&departure.MovedAt, &departure.LeftAt)
		}
		for i, r := range d.Requests {
			// The request's other drains may share this record, and must not be shifted twice.
			d.Requests[i] = proto.CloneOf(r)
			shift(&d.Requests[i].At)
		}
		c.SaveDrain(d)
		c.Checkpoint()
	}
	for _, move := range c.State.Moves() {
		shift(&move.At)
		c.Write(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Move{Move: move}})
		c.Checkpoint()
	}
	for _, jobID := range c.State.Surges.JobIDs() {
		s := c.State.Surges.Of(jobID)
		shift(&s.At)
		c.SaveSurge(s)
		c.Checkpoint()
	}
	for _, id := range c.State.ScheduleIDs() {
		s := c.State.Schedule(id)
		shift(&s.LastStartedAt)
		for nodeID, back := range s.Away {
			shift(&back)
			s.Away[nodeID] = back
		}
		c.SaveSchedule(s)
		c.Checkpoint()
	}
	for _, id := range c.State.Rolls.IDs() {
		for _, n := range c.State.Rolls.InSlots(id) {
			shift(&n.StartedAt, &n.WaitUntil)
			for _, step := range n.Steps {
				shift(&step.RetryAt, &step.NotYetSince)
			}
			c.SaveRollNode(n)
			c.Checkpoint()
		}
	}
	for _, nodeID := range c.State.Gates.NodeIDs() {
		for _, g := range slices.Concat(c.State.Gates.OfNode(nodeID), c.State.Gates.OfAllocsOn(nodeID)) {
			shift(&g.Since, &g.ClaimedAt, &g.Step.RetryAt, &g.Step.EndedAt, &g.Step.NotYetSince)
			c.SaveGate(g)
			c.Checkpoint()
		}
	}
	for _, alarm := range slices.SortedFunc(c.State.Alarms(), func(a, b *ebbv1.Alarm) int { return cmp.Compare(a.NodeId, b.NodeId) }) {
		shift(&alarm.RetryAt)
		c.SaveAlarm(alarm, false)
		c.Checkpoint()
	}
	shift(&c.State.Fleet.LastStartedAt)
	c.State.Fleet.ShiftedAt, c.State.Fleet.ShiftedBy = c.Stamp(), durationpb.New(by)
	c.SaveFleet()
	return c.Take()
}
