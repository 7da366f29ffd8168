package status

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// hasPart reports whether a request is on a drain, or has left it.
func hasPart(d *ebbv1.Drain, requestID string) bool {
	return state.HasRequest(d.Requests, requestID) || slices.ContainsFunc(d.Left, func(e *ebbv1.DrainEnded) bool { return state.HasRequest(e.Requests, requestID) })
}

// forRequest returns the status of d with one request's own deadline or ending, or nil if that request has no part in d.
// With an empty id it returns the status of d itself.
func (rp *Reporter) forRequest(d *ebbv1.Drain, requestID string, describe func(*ebbv1.Drain) *ebbv1.DrainStatus) *ebbv1.DrainStatus {
	if requestID == "" {
		return describe(d)
	}
	if state.HasRequest(d.Requests, requestID) {
		status, own := describe(d), rules.ViewOf(rp.Snapshot, d, requestID)
		status.Deadline, status.OnDeadline = own.Deadline, own.OnDeadline
		return status
	}
	i := slices.IndexFunc(d.Left, func(e *ebbv1.DrainEnded) bool { return state.HasRequest(e.Requests, requestID) })
	if i < 0 {
		return nil
	}
	ending := proto.CloneOf(d.Left[i])
	ending.Node, ending.RequestedAt, ending.StartedAt = d.Node, d.RequestedAt, d.StartedAt
	return &ebbv1.DrainStatus{
		DrainId: ending.DrainId, Node: d.Node, Phase: ending.Phase, Requests: ending.Requests, RequestedAt: d.RequestedAt, StartedAt: d.StartedAt,
		Ending: ending, Cordoned: rp.Mirror.Node(d.Node.Id).GetCordoned(),
		Revoked: ending.Phase == ebbv1.Phase_PHASE_COMPLETE && !slices.Contains(rp.State.Hold(d.Node.Id).GetCompletedDrainIds(), ending.DrainId),
	}
}
