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
		err = cmp.Or(err, h.checkUpdate(node, r))
	}
	if err != nil {
		return err
	}
	// There is no checkpoint. A leader that found the request half carried out would reject it, if one of the drains had ended by then.
	for _, node := range nodes {
		h.amend(h.State.Drain(node.Id), r.UpdateOf, r.Drain, answer)
	}
	return nil
}

// checkUpdate returns why an update cannot apply to one of the nodes that it names.
func (h *Handler) checkUpdate(node *ebbv1.Node, r *ebbv1.RollRequest) error {
	d := h.State.Drain(node.Id)
	if !h.drainsForRoll(node.Id, r.UpdateOf) {
		return fmt.Errorf("the roll %s is not draining %s now", r.UpdateOf, node.Name)
	}
	err := rules.Overruled(d, r.UpdateOf, r.Drain)
	if !state.Started(d) && (r.Drain.Deadline != nil || r.Drain.NoDeadline) {
		err = cmp.Or(err, h.checkFitsWindow(r.Drain))
	}
	return err
}

// replaceOptions stores the roll last. A leader that finds the request half carried out then computes the same changes.
func (h *Handler) replaceOptions(roll *ebbv1.Roll, next *ebbv1.DrainRequest, answer *ebbv1.Accepted) error {
	id, old := roll.Request.Id, roll.Request.Drain
	changes, err := rules.OptionChanges(old, next), h.checkFitsWindow(next)
	var drains []*ebbv1.Drain
	for _, n := range h.State.Rolls.InSlots(id) {
		if err = cmp.Or(err, h.checkScope(n, old, next)); h.drainsForRoll(n.Node.Id, id) {
			d := h.State.Drain(n.Node.Id)
			drains, err = append(drains, d), cmp.Or(err, rules.Overruled(d, id, changes))
		}
	}
	if err != nil {
		return err
	}
	for _, d := range drains {
		if old.GracePeriod != nil && next.GracePeriod == nil {
			rules.RemoveGracePeriod(h.Snapshot, d, id)
		}
		h.amend(d, id, changes, answer)
		h.Checkpoint()
	}
	roll.Request.Drain = next
	h.SaveRoll(roll)
	return nil
}

// checkScope refuses the options that cannot reach a node's open drain. It also keeps a roll from requiring of a drained node, before its next step,
// that the system allocs are gone which its drain has left.
func (h *Handler) checkScope(n *ebbv1.RollNode, old, next *ebbv1.DrainRequest) error {
	draining := h.drainsForRoll(n.Node.Id, n.RequestId)
	switch {
	case old.GetIgnoreSystem() != next.GetIgnoreSystem() && (draining || old.GetIgnoreSystem() && rules.CompletionStands(h.Snapshot, n)):
		return fmt.Errorf("ignore_system has to stay as it was until the roll has finished with %s", n.Node.Name)
	case old.ExcludeFromLoadBalancers != next.ExcludeFromLoadBalancers && draining:
		return fmt.Errorf("exclude_from_load_balancers has to stay as it was while the roll drains %s", n.Node.Name)
	default:
		return nil
	}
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
	if len(d.Requests) > 1 {
		answer.Warnings = append(answer.Warnings, "the drain of "+d.Node.Name+" has other requests, which keep their own deadlines and waivers")
	}
}
