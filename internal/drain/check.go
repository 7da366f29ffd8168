package drain

import (
	"cmp"
	"slices"

	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Check says whether a node is safe to switch off now.
func (w World) Check(q *ebbv1.CheckQuery) *ebbv1.CheckReply {
	reply := &ebbv1.CheckReply{Safe: new(false), Stale: !w.View.Fresh(w.Now)}
	node, err := w.View.Resolve(q.Node)
	d := w.Log.Drain(node.GetId())
	if err == nil {
		reply.Node, reply.DrainId = NodeRef(node), d.GetId()
	}
	switch {
	case q.Node == "":
		reply.Reason, reply.Stale = "the query names no node", false
	case reply.Stale:
		reply.Reason = "the mirror of the cluster is stale: " + cmp.Or(w.View.Problem(w.Now), "it is being rewritten")
	case err != nil:
		reply.Reason = err.Error()
	default:
		reply.Reason = w.withdrawn(node, d, q.DrainId)
	}
	if reply.Reason != "" {
		return reply
	}

	// Pods that a selector left out were meant to stay too, but somebody needs them.
	var busy []string
	exempt := w.Exempt(&ebbv1.Drain{IgnoreSystem: d.IgnoreSystem})
	for _, a := range w.View.OnNode(node.Id) {
		if w.Present(a) && exempt(a) {
			reply.Exempt = append(reply.Exempt, w.Ref(a))
		} else if w.Present(a) {
			busy = append(busy, a.Name)
		}
	}
	if reply.Safe, reply.Reason = new(len(busy) == 0), "it is cordoned and empty"; len(busy) > 0 {
		reply.Reason = "it runs " + words.List(busy)
	} else if len(reply.Exempt) > 0 {
		reply.Reason += ", but for " + words.Count(len(reply.Exempt), "exempt alloc")
	}
	return reply
}

// withdrawn says why no completion stands for a node whose latest drain is d, or is empty.
func (w World) withdrawn(node *ebbv1.Node, d *ebbv1.Drain, drainID string) string {
	hold := w.Log.Hold(node.Id)
	switch {
	case d == nil:
		return "it has not been drained"
	case Open(d):
		return "its drain has not ended"
	case d.Phase != ebbv1.Phase_PHASE_COMPLETE:
		return "its latest drain ended as " + words.Enum(d.Phase)
	case d.Revoked || hold == nil || Releasing(hold) || Lifted(hold, node):
		return "it has been put back in service since its drain"
	case drainID != "" && !slices.Contains(hold.CompletedDrainIds, drainID):
		return "no completion of drain " + words.Clip(drainID, 100) + " stands for it"
	default:
		return ""
	}
}
