package coordinator

import (
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func (c *Coordinator) pause(r *ebbv1.PauseRequest, answer *ebbv1.Accepted) error {
	return c.setPause(r.RequestId, &ebbv1.Pause{At: c.stamp(), Message: r.Message}, answer)
}

func (c *Coordinator) resume(r *ebbv1.ResumeRequest, answer *ebbv1.Accepted) error {
	if err := c.setPause(r.RequestId, nil, answer); err != nil {
		return err
	}
	// Nobody will have been rebooting nodes meanwhile.
	for _, id := range c.holding.Sorted() {
		if s := c.State.Schedule(id); r.RequestId == "" || id == state.ScheduleOf(r.RequestId) {
			for nodeID := range s.Away {
				s.Away[nodeID] = timestamppb.New(c.Now.Add(s.ReturnTimeout.AsDuration()))
			}
			c.saveSchedule(s)
			c.out.checkpoint()
		}
	}
	var still []string
	for _, id := range c.State.ScheduleIDs() {
		if s := c.State.Schedule(id); s.Pause != nil && c.running[id] > 0 || (s.Pause != nil || rules.Halted(s)) && c.next(id) != nil {
			still = append(still, strings.TrimPrefix(id, state.ScheduleOf("")))
		}
	}
	if c.State.Fleet.Pause != nil {
		answer.Warnings = append(answer.Warnings, "all drains are still paused; resume with no request to go on")
	} else if len(still) > 0 && r.RequestId == "" {
		answer.Warnings = append(answer.Warnings, "these requests are paused by themselves, and are resumed by their ids: "+words.List(still))
	}
	return nil
}

// setPause pauses a request, or with no id everything, or with no pause resumes it.
func (c *Coordinator) setPause(requestID string, pause *ebbv1.Pause, answer *ebbv1.Accepted) error {
	s := c.State.Schedule(state.ScheduleOf(requestID))
	switch {
	case requestID == "":
		c.State.Fleet.Pause = pause
		c.saveFleet()
	case !c.acceptedDrain(requestID):
		return noSuchDrainRequest(requestID)
	default:
		// A trigger's request has no schedule of its own, nor has one whose drains ended long ago.
		if s == nil {
			s = &ebbv1.Schedule{Id: state.ScheduleOf(requestID)}
		}
		if s.Pause = pause; pause == nil {
			s.Failures, s.LastFailure = 0, ""
		}
		c.saveSchedule(s)
	}
	c.wakeQueues()
	for _, d := range c.State.Drains() {
		if state.Open(d) && (requestID == "" || state.HasRequest(d.Requests, requestID)) {
			answer.Nodes = append(answer.Nodes, &ebbv1.AcceptedNode{Node: d.Node, DrainId: d.Id})
			c.setClock(d)
			c.out.checkpoint()
		}
	}
	return nil
}

// setClock stops or starts the clock of a drain, to agree with the pauses that stand.
func (c *Coordinator) setClock(d *ebbv1.Drain) {
	paused := rules.PauseOf(c.Snapshot, d) != nil
	switch {
	case !state.Started(d) || paused == (d.PausedAt != nil):
		return
	case paused:
		d.PausedAt = c.stamp()
	default:
		// A forced drain may have been given a new deadline, which bounds its wait for replacements.
		if d.Deadline != nil && (d.ForcedAt == nil || d.Deadline.AsTime().After(d.PausedAt.AsTime())) {
			d.Deadline = timestamppb.New(d.Deadline.AsTime().Add(c.Now.Sub(d.PausedAt.AsTime())))
			rules.CapDeadline(d)
		}
		if d.ForcedAt != nil {
			d.ForcedAt = c.stamp()
		}
		d.PausedAt = nil
	}
	c.progress(d)
}
