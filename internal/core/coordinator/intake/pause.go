package intake

import (
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func (h *Handler) pause(r *ebbv1.PauseRequest, answer *ebbv1.Accepted) error {
	return h.setPause(r.RequestId, &ebbv1.Pause{At: h.Stamp(), Message: r.Message}, answer)
}

func (h *Handler) resume(r *ebbv1.ResumeRequest, answer *ebbv1.Accepted) error {
	if err := h.setPause(r.RequestId, nil, answer); err != nil {
		return err
	}
	// The time to return starts again, since nobody is expected to have rebooted nodes during the pause.
	for _, id := range h.queues.Holding() {
		if s := h.State.Schedule(id); r.RequestId == "" || id == state.ScheduleOf(r.RequestId) {
			for nodeID := range s.Away {
				s.Away[nodeID] = timestamppb.New(h.Now.Add(s.ReturnTimeout.AsDuration()))
			}
			h.SaveSchedule(s)
			h.Checkpoint()
		}
	}
	var still []string
	for _, id := range h.State.ScheduleIDs() {
		if s := h.State.Schedule(id); s.Pause != nil && h.queues.Running(id) || (s.Pause != nil || rules.Halted(s)) && h.queues.Next(id) != nil {
			still = append(still, strings.TrimPrefix(id, state.ScheduleOf("")))
		}
	}
	if h.State.Fleet.Pause != nil {
		answer.Warnings = append(answer.Warnings, "all drains are still paused; resume with no request id to continue")
	} else if len(still) > 0 && r.RequestId == "" {
		answer.Warnings = append(answer.Warnings, "these requests are paused by themselves, and are resumed by their ids: "+words.List(still))
	}
	return nil
}

// setPause pauses one request, or all drains if the id is empty. With a nil pause it resumes them.
func (h *Handler) setPause(requestID string, pause *ebbv1.Pause, answer *ebbv1.Accepted) error {
	s := h.State.Schedule(state.ScheduleOf(requestID))
	switch {
	case requestID == "":
		h.State.Fleet.Pause = pause
		h.SaveFleet()
	case !h.inbox.acceptedDrain(requestID):
		return noSuchDrainRequest(requestID)
	default:
		// A trigger's request has no schedule of its own. Nor has a request whose drains ended long ago.
		if s == nil {
			s = &ebbv1.Schedule{Id: state.ScheduleOf(requestID)}
		}
		if s.Pause = pause; pause == nil {
			s.Failures, s.LastFailure = 0, ""
		}
		h.SaveSchedule(s)
	}
	h.queues.WakeAll()
	for _, d := range h.State.Drains() {
		if state.Open(d) && (requestID == "" || state.HasRequest(d.Requests, requestID)) {
			answer.Nodes = append(answer.Nodes, &ebbv1.AcceptedNode{Node: d.Node, DrainId: d.Id})
			h.drains.SyncPause(d)
			h.Checkpoint()
		}
	}
	return nil
}
