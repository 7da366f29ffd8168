package intake

import (
	"errors"
	"fmt"

	"github.com/ebb/ebb/internal/explain"

	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func (h *Handler) cancel(r *ebbv1.CancelRequest, answer *ebbv1.Accepted) error {
	drains, err := h.toCancel(r)
	if err != nil {
		return err
	}
	message := "cancelled on request" + explain.Login(answer.Caller)
	if r.Message != "" {
		message += ": " + r.Message
	}
	answer.Warnings = append(answer.Warnings, h.rolls.GiveUp(func(id string) bool { return r.All || id == r.RequestId })...)
	for _, d := range drains {
		if !state.Open(d) {
			answer.Warnings = append(answer.Warnings, fmt.Sprintf("the drain of %s was cancelled already", d.Node.Name))
		} else if r.RequestId != "" && len(d.Requests) > 1 {
			h.drains.CancelRequests(d, func(other *ebbv1.DrainRequest) bool { return other.Id == r.RequestId }, message)
			answer.Warnings = append(answer.Warnings, explain.GoesOn(d))
		} else if why := h.drains.Cancel(d, message, r.KeepCordon); why != "" {
			answer.Warnings = append(answer.Warnings, fmt.Sprintf("%s stays cordoned: %s", d.Node.Name, why))
		}
		answer.Nodes = append(answer.Nodes, &ebbv1.AcceptedNode{Node: d.Node, DrainId: d.Id})
		h.Checkpoint()
	}
	// The agents' roll opens again with the next sentinel, so only a cancel that names it forgives its failures.
	if s := h.State.Schedule(state.ScheduleOf(r.RequestId)); r.RequestId == state.AgentRollID && s != nil {
		s.Failures, s.LastFailure = 0, ""
		h.SaveSchedule(s)
	}
	h.cancelRolls(r, message, answer)
	for _, id := range h.queues.Holding() {
		if s := h.State.Schedule(id); len(s.GetAway()) > 0 && (r.All || id == state.ScheduleOf(r.RequestId)) {
			answer.Warnings = append(answer.Warnings, explain.NoLongerWaiting(h.Snapshot, s))
			s.Away, s.FailedIds = nil, nil
			h.SaveSchedule(s)
			h.Checkpoint()
		}
	}
	return nil
}

func (h *Handler) cancelRolls(r *ebbv1.CancelRequest, message string, answer *ebbv1.Accepted) {
	named := map[string]bool{}
	nodes, _ := h.resolve(r.Nodes)
	for _, node := range nodes {
		named[node.Id] = true
	}
	chosen := func(n *ebbv1.RollNode) bool { return r.All || n.RequestId == r.RequestId || named[n.Node.Id] }
	cancelled, warnings := h.rolls.Cancel(chosen, message, r.KeepCordon)
	answer.Warnings = append(answer.Warnings, warnings...)
	for _, n := range cancelled {
		answer.Nodes = append(answer.Nodes, &ebbv1.AcceptedNode{Node: n.Node})
	}
}

func (h *Handler) toCancel(r *ebbv1.CancelRequest) ([]*ebbv1.Drain, error) {
	var drains []*ebbv1.Drain
	if len(r.Nodes) == 0 {
		if !r.All && !h.inbox.acceptedDrain(r.RequestId) {
			return nil, noSuchDrainRequest(r.RequestId)
		}
		for _, d := range h.State.Drains() {
			if state.Open(d) && (r.All || state.HasRequest(d.Requests, r.RequestId)) {
				drains = append(drains, d)
			}
		}
		return drains, nil
	}

	nodes, err := h.resolve(r.Nodes)
	if err != nil {
		return h.openDrainsOf(r.Nodes, err)
	}
	for _, node := range nodes {
		d := h.State.Drain(node.Id)
		if !state.Open(d) && len(h.State.Rolls.PendingOn(node.Id)) > 0 {
			continue
		}
		if d == nil {
			return nil, fmt.Errorf("%s has no drain to cancel", node.Name)
		}
		if !state.Open(d) && d.Phase != ebbv1.Phase_PHASE_CANCELLED {
			return nil, fmt.Errorf("the drain of %s has already ended (%s); restore puts the node back in service", node.Name, words.Enum(d.Phase))
		}
		drains = append(drains, d)
	}
	return drains, nil
}

// openDrainsOf finds drains by the state alone, since a cancel does not wait for a mirror that is lost or not yet read. It returns the error
// unresolved, unless each name matches exactly one open drain.
func (h *Handler) openDrainsOf(names []string, unresolved error) ([]*ebbv1.Drain, error) {
	byName := map[string][]*ebbv1.Drain{}
	for d := range h.State.OpenDrains() {
		byName[d.Node.Name] = append(byName[d.Node.Name], d)
		byName[d.Node.Id] = []*ebbv1.Drain{d}
	}
	var drains []*ebbv1.Drain
	for _, name := range names {
		if _, err := h.Mirror.Resolve(name); len(byName[name]) != 1 || err != nil && !errors.Is(err, state.ErrUnknownNode) {
			return nil, unresolved
		}
		drains = append(drains, byName[name][0])
	}
	return drains, nil
}
