package intake

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// maxNamedPauses is how many named pauses the fleet, or one request, can have.
const maxNamedPauses = 32

func (h *Handler) pause(r *ebbv1.PauseRequest, answer *ebbv1.Accepted) error {
	pause := &ebbv1.Pause{At: h.Stamp(), Message: r.Message, Name: r.Name, RequestedBy: r.RequestedBy, RequestId: r.RequestId, Caller: answer.Caller}
	old, err := h.setPause(r.RequestId, r.Name, pause, answer)
	if old != nil && (old.RequestedBy != r.RequestedBy || !proto.Equal(old.Caller, pause.Caller)) {
		answer.Warnings = append(answer.Warnings, "this replaces "+explain.DescribePause(old)+"; give each pause its own name to keep both")
	}
	return err
}

func (h *Handler) resume(r *ebbv1.ResumeRequest, answer *ebbv1.Accepted) error {
	if r.RetryFailed {
		return h.retryFailed(r.RequestId, answer)
	}
	old, err := h.setPause(r.RequestId, r.Name, nil, answer)
	if err != nil {
		return err
	}
	if old == nil && r.Name != "" {
		answer.Warnings = append(answer.Warnings, explain.NoSuchPause(r.Name))
	} else {
		h.restartReturns(r.RequestId)
	}
	left := slices.Concat(state.Pauses(h.State.Fleet), state.Pauses(h.State.Schedule(state.ScheduleOf(r.RequestId))))
	for _, pause := range left {
		answer.Warnings = append(answer.Warnings, explain.StillPaused(pause))
	}
	var still []string
	for _, id := range h.State.ScheduleIDs() {
		s := h.State.Schedule(id)
		if paused := len(state.Pauses(s)) > 0; paused && h.queues.Running(id) ||
			(paused || rules.Halted(s)) && (h.queues.Next(id) != nil || state.RollOpen(h.State.Rolls.Get(state.RequestOf(id)))) {
			still = append(still, state.RequestOf(id))
		}
	}
	if len(left) == 0 && len(still) > 0 && r.RequestId == "" {
		answer.Warnings = append(answer.Warnings, "these requests are paused by themselves, and are resumed by their ids: "+words.List(still))
	}
	answer.Warnings = append(answer.Warnings, h.stillHalted(r.RequestId)...)
	return nil
}

// stillHalted warns of each request whose failed nodes keep its next node from starting, or with an id only of that one. No resume frees their slots.
func (h *Handler) stillHalted(requestID string) (warnings []string) {
	for _, id := range h.State.ScheduleIDs() {
		if requestID != "" && id != state.ScheduleOf(requestID) {
			continue
		}
		s := h.State.Schedule(id)
		if out := h.rolls.HeldBy(state.RequestOf(id)); len(out) > 0 {
			warnings = append(warnings, explain.RollStillHalted(h.Snapshot, state.RequestOf(id), out))
		} else if len(s.FailedIds) > 0 && h.queues.Next(id) != nil {
			candidate := h.queues.Candidate(h.queues.Next(id))
			if wait := rules.Admit(h.Snapshot, candidate); wait != nil && explain.WaitsForFailed(candidate, wait) && candidate.Out <= len(s.FailedIds) {
				warnings = append(warnings, explain.ScheduleStillHalted(h.Snapshot, s))
			}
		}
	}
	return warnings
}

// restartReturns starts the time to return again, since nobody is expected to have rebooted nodes during a pause.
func (h *Handler) restartReturns(requestID string) {
	for _, id := range h.queues.Holding() {
		if s := h.State.Schedule(id); requestID == "" || id == state.ScheduleOf(requestID) {
			for nodeID := range s.Away {
				s.Away[nodeID] = timestamppb.New(h.Now.Add(s.ReturnTimeout.AsDuration()))
			}
			h.SaveSchedule(s)
			h.Checkpoint()
		}
	}
}

// setPause sets the pause with this name on one request, or on all drains if the id is empty. With a nil pause it lifts it.
// It returns the pause that had the name before.
func (h *Handler) setPause(requestID, name string, pause *ebbv1.Pause, answer *ebbv1.Accepted) (old *ebbv1.Pause, err error) {
	switch fleet, s := h.State.Fleet, h.State.Schedule(state.ScheduleOf(requestID)); {
	case requestID == "":
		old, err = replacePause(&fleet.Pause, &fleet.NamedPauses, name, pause)
		h.SaveFleet()
	case !h.inbox.acceptedDrain(requestID):
		err = noSuchDrainRequest(requestID)
	default:
		// A trigger's request has no schedule of its own. Nor has a request whose drains ended long ago.
		if s == nil {
			s = &ebbv1.Schedule{Id: state.ScheduleOf(requestID)}
		}
		if old, err = replacePause(&s.Pause, &s.NamedPauses, name, pause); pause == nil && name == "" {
			s.Failures, s.LastFailure = 0, ""
		}
		h.SaveSchedule(s)
	}
	if err != nil {
		return nil, err
	}
	h.queues.WakeAll()
	for _, d := range h.State.Drains() {
		if state.Open(d) && (requestID == "" || state.HasRequest(d.Requests, requestID)) {
			answer.Nodes = append(answer.Nodes, &ebbv1.AcceptedNode{Node: d.Node, DrainId: d.Id})
			if pause != nil && d.TerminatesAt != nil {
				answer.Warnings = append(answer.Warnings, d.Node.Name+" will be terminated regardless, so its drain goes on")
			}
			h.drains.SyncPause(d)
			h.Checkpoint()
		}
	}
	return old, nil
}

func replacePause(unnamed **ebbv1.Pause, named *[]*ebbv1.Pause, name string, pause *ebbv1.Pause) (old *ebbv1.Pause, err error) {
	if name == "" {
		old, *unnamed = *unnamed, pause
		return old, nil
	}
	if i := slices.IndexFunc(*named, func(p *ebbv1.Pause) bool { return p.Name == name }); i >= 0 {
		old, *named = (*named)[i], slices.Concat((*named)[:i], (*named)[i+1:])
	}
	if pause != nil && len(*named) >= maxNamedPauses {
		return nil, fmt.Errorf("there are %d named pauses, which is the limit", len(*named))
	} else if pause != nil {
		*named = append(*named, pause)
	}
	return old, nil
}
