package intake

import (
	"cmp"
	"fmt"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// updateRoll changes how a roll drains the named nodes, or all of its nodes.
func (h *Handler) updateRoll(r *ebbv1.RollRequest, answer *ebbv1.Accepted) error {
	roll := h.State.Rolls.Get(r.UpdateOf)
	if roll == nil {
		return fmt.Errorf("no roll with the id %q was accepted", r.UpdateOf)
	} else if err := rules.CheckFeatures(h.Snapshot, r.Drain); err != nil {
		return err
	} else if len(r.Drain.Nodes) == 0 {
		return h.replaceOptions(roll, rules.WithOptions(roll.Request.Drain, rules.RollDrain(r)), answer)
	}
	nodes, err := h.resolve(r.Drain.Nodes)
	for _, node := range nodes {
		if !h.drainsForRoll(node.Id, r.UpdateOf) {
			err = cmp.Or(err, fmt.Errorf("the roll %s is not draining %s now", r.UpdateOf, node.Name))
		}
	}
	if err != nil {
		return err
	}
	for _, node := range nodes {
		h.amend(h.State.Drain(node.Id), r.UpdateOf, r.Drain, answer)
	}
	return nil
}

// replaceOptions stores the roll last. A leader that finds the request half carried out then computes the same changes.
func (h *Handler) replaceOptions(roll *ebbv1.Roll, next *ebbv1.DrainRequest, answer *ebbv1.Accepted) error {
	if err := h.checkFitsWindow(next); err != nil {
		return err
	}
	changes := rules.OptionChanges(roll.Request.Drain, next)
	for _, n := range h.State.Rolls.InSlots(roll.Request.Id) {
		if h.drainsForRoll(n.Node.Id, n.RequestId) {
			h.amend(h.State.Drain(n.Node.Id), n.RequestId, changes, answer)
		}
	}
	roll.Request.Drain = next
	h.SaveRoll(roll)
	return nil
}

func (h *Handler) drainsForRoll(nodeID, rollID string) bool {
	d := h.State.Drain(nodeID)
	return state.Open(d) && state.HasRequest(d.Requests, rollID)
}

func (h *Handler) amend(d *ebbv1.Drain, requestID string, changes *ebbv1.DrainRequest, answer *ebbv1.Accepted) {
	h.retrySteps(d)
	rules.Amend(h.Snapshot, d, requestID, changes)
	h.drains.Touch(d.Node.Id)
	h.SaveDrain(d)
	h.queues.Expedite(d)
	answer.Nodes = append(answer.Nodes, &ebbv1.AcceptedNode{Node: d.Node, DrainId: d.Id})
	h.Checkpoint()
}
