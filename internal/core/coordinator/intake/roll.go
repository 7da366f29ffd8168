package intake

import (
	"cmp"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Roll stores a roll. Its nodes get their drains when their turns come.
func (h *Handler) Roll(r *ebbv1.RollRequest, answer *ebbv1.Accepted) error {
	answer.Digest = wire.RollDigest(r)
	r = proto.CloneOf(r)
	r.Id = answer.RequestId
	d := rules.RollDrain(r)
	if err := cmp.Or(rules.CheckFeatures(h.Snapshot, d), h.checkNoRoll(r.Id)); err != nil {
		return err
	}
	h.warnOfPermissions(d, answer)
	nodes, err := h.choose(d, answer)
	if err != nil {
		return err
	}
	var down []*ebbv1.Node
	if len(d.Nodes) == 0 {
		_, down, _ = h.matching(d.Selector)
	}
	h.rolls.Open(r, answer.Caller, nodes, down)
	for _, node := range nodes {
		answer.Nodes = append(answer.Nodes, &ebbv1.AcceptedNode{Node: state.NodeRef(node)})
	}
	for _, pause := range rules.RollPauses(h.Snapshot, r.Id) {
		answer.Warnings = append(answer.Warnings, explain.PauseNote(pause))
	}
	return nil
}

// checkNoRoll refuses the id of a roll that has outlasted its answer, as one does whose failed nodes are still out of service.
func (h *Handler) checkNoRoll(requestID string) error {
	if h.State.Rolls.Get(requestID) != nil {
		return fmt.Errorf("a roll has had the id %q; choose another", requestID)
	}
	return nil
}

func (h *Handler) retryFailed(requestID string, answer *ebbv1.Accepted) error {
	roll := h.State.Rolls.Get(requestID)
	if roll == nil {
		return fmt.Errorf("no roll with the id %q was accepted, and only the nodes of a roll can be tried again", requestID)
	} else if roll.Cancelled {
		return fmt.Errorf("the roll %s has been cancelled; to try its failed nodes again, roll them with another id", requestID)
	}
	retried, warnings := h.rolls.Retry(roll)
	if answer.Warnings = append(answer.Warnings, warnings...); retried+len(warnings) == 0 {
		answer.Warnings = append(answer.Warnings, "the roll has no failed node to try again")
	}
	// A retry lifts no pause, which may be someone else's.
	if s := h.State.Schedule(state.ScheduleOf(requestID)); s != nil {
		s.Failures, s.LastFailure = 0, ""
		h.SaveSchedule(s)
	}
	for _, pause := range rules.RollPauses(h.Snapshot, requestID) {
		answer.Warnings = append(answer.Warnings, explain.StillPaused(pause))
	}
	answer.Warnings = append(answer.Warnings, h.stillHalted(requestID)...)
	return nil
}
