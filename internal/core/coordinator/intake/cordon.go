package intake

import (
	"errors"
	"fmt"

	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func (h *Handler) cordon(r *ebbv1.CordonRequest, answer *ebbv1.Accepted) error {
	nodes, err := h.toCordon(r)
	if err != nil {
		return err
	}
	for _, node := range nodes {
		if err := h.checkCordon(node); err != nil {
			return err
		}
	}
	if missing := h.Mirror.Head.GetLacks(); missing != "" {
		answer.Warnings = append(answer.Warnings, missing)
	}
	ref := &ebbv1.RequestRef{Id: answer.RequestId, Message: r.Message, RequestedBy: r.RequestedBy, At: h.Stamp(), Caller: answer.Caller}
	for _, node := range nodes {
		// An uncordon that the nodewatcher has yet to report came before this request, and must not undo it.
		if change := rules.NodeChange(h.Snapshot, node.Id); change == ebbv1.NodeChange_NODE_CHANGE_UNCORDONED {
			h.drains.NodeChanged(node.Id, change)
		}
		hold := h.State.Hold(node.Id)
		foreign := node.Cordoned && !hold.GetOwned() && (hold != nil || !node.LateCordon)
		if !foreign {
			h.cordons.Keep(node, ref)
		}
		if state.Open(h.State.Drain(node.Id)) || len(h.State.Rolls.PendingOn(node.Id)) > 0 {
			answer.Warnings = append(answer.Warnings, node.Name+" has a drain or a roll, which goes on and will leave the node cordoned")
		}
		answer.Nodes = append(answer.Nodes, &ebbv1.AcceptedNode{Node: state.NodeRef(node), ForeignCordon: foreign})
		h.Checkpoint()
	}
	return nil
}

// toCordon returns the nodes that a request names or selects. Unlike a drain, a cordon is of use on a node that is down.
func (h *Handler) toCordon(r *ebbv1.CordonRequest) ([]*ebbv1.Node, error) {
	if len(r.Nodes) > 0 {
		return h.resolve(r.Nodes)
	}
	up, down, err := h.matching(r.Selector)
	if err == nil && len(up)+len(down) == 0 {
		err = errors.New(explain.NoMatch(h.Mirror, r.Selector))
	}
	return append(up, down...), err
}

func (h *Handler) checkCordon(node *ebbv1.Node) error {
	pauses := append(state.Pauses(h.State.Fleet), rules.PausesOf(h.Snapshot, h.State.Drain(node.Id))...)
	switch hold := h.State.Hold(node.Id); {
	case state.Releasing(hold):
		return fmt.Errorf("%s is going back into service; cordon it once it is back", node.Name)
	case len(pauses) > 0 && (!node.Cordoned || hold != nil && rules.Lifted(hold, node)):
		return fmt.Errorf("ebb cordons no node during a pause, so %s is left as it is: %s", node.Name, explain.PauseNote(pauses[0]))
	default:
		return nil
	}
}
