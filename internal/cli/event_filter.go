package cli

import (
	"slices"

	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// eventFilter picks the events of one request out of all, in their order.
type eventFilter struct {
	requestID string
	// drains has the ids of the request's drains so far.
	drains map[string]bool
}

func newEventFilter(requestID string) eventFilter { return eventFilter{requestID, map[string]bool{}} }

func (f eventFilter) concerns(event bus.Event) bool {
	switch m := event.Message.(type) {
	case *ebbv1.Accepted:
		for _, node := range m.Nodes {
			f.note(node.DrainId, m.RequestId == f.requestID)
		}
		return m.RequestId == f.requestID
	case *ebbv1.RollNode:
		return f.note(m.DrainId, m.RequestId == f.requestID)
	case *ebbv1.RollStatus:
		return m.Request.Id == f.requestID
	case *ebbv1.DrainStarted:
		return f.note(m.DrainId, state.HasRequest(m.Requests, f.requestID))
	case *ebbv1.DrainEnded:
		return f.note(m.DrainId, state.HasRequest(m.Requests, f.requestID))
	case *ebbv1.DrainBlocked:
		return f.drains[m.DrainId]
	case *ebbv1.DrainStuck:
		return f.drains[m.DrainId]
	case *ebbv1.NodeOverdue:
		return m.RequestId == f.requestID
	case *ebbv1.DrainRevoked:
		return f.drains[m.DrainId]
	case *ebbv1.AllocTransition:
		return slices.ContainsFunc(m.Jobs, func(job *ebbv1.JobMoves) bool {
			return slices.ContainsFunc(job.Moves, func(move *ebbv1.Move) bool { return f.drains[move.DrainId] })
		})
	default:
		return false
	}
}

// note remembers a drain if it is the request's, and returns ours.
func (f eventFilter) note(drainID string, ours bool) bool {
	if ours && drainID != "" {
		f.drains[drainID] = true
	}
	return ours
}
