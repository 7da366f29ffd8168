package history

import (
	"context"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Before returns the sequence after which a request's events begin, with its drain.accepted. It returns 0 if that event is not stored.
// The answer's time only says where to look first, since it is not from the clock of NATS.
func Before(ctx context.Context, b *bus.Bus, answer *ebbv1.Accepted) (sequence uint64, err error) {
	s := search{bus: b, subjects: []bus.Subject{bus.DrainAccepted}, matches: func(m proto.Message) bool {
		return m.(*ebbv1.Accepted).RequestId == answer.RequestId
	}}
	if answer.At != nil {
		s.expected, err = b.SequenceAt(ctx, answer.At.AsTime())
	}
	// A login may be allowed to read events, and not to look one up.
	if answer.At == nil || err != nil {
		if s.expected, err = b.Sequence(ctx); err != nil {
			return 0, err
		}
	}
	event, err := s.find(ctx)
	return max(event.Sequence, 1) - 1, err
}

// EndingOf returns the ending in an event if it is one of this request, and otherwise nil.
func EndingOf(event bus.Event, requestID string) *ebbv1.DrainEnded {
	ending, _ := event.Message.(*ebbv1.DrainEnded)
	if slices.ContainsFunc(ending.GetRequests(), func(r *ebbv1.RequestRef) bool { return r.Id == requestID }) {
		return ending
	}
	return nil
}

// Superseded returns a request's endings on the nodes that its status does not list, because they have had later drains.
// It also returns the drain ids of those that have been revoked.
func Superseded(ctx context.Context, b *bus.Bus, answer *ebbv1.Accepted, listed []*ebbv1.DrainStatus) (endings []*ebbv1.DrainEnded, revoked []string, err error) {
	if len(listed) >= int(answer.Total) {
		return nil, nil, nil
	}
	nodes, completed := map[string]bool{}, map[string]bool{}
	for _, d := range listed {
		nodes[d.Node.GetId()] = true
	}
	after, err := Before(ctx, b, answer)
	if err != nil {
		return nil, nil, err
	}
	for event, err := range b.History(ctx, after, Endings...) {
		if err != nil {
			return nil, nil, err
		}
		if ending := EndingOf(event, answer.RequestId); ending != nil && !nodes[ending.Node.GetId()] {
			if endings, nodes[ending.Node.GetId()] = append(endings, ending), true; ending.Phase == ebbv1.Phase_PHASE_COMPLETE {
				completed[ending.DrainId] = true
			}
		}
		if len(nodes) == int(answer.Total) {
			break
		}
	}
	revoked, err = revokedAfter(ctx, b, after, completed)
	return endings, revoked, err
}

// revokedAfter returns those of the drains that have been revoked, and removes them from the set.
func revokedAfter(ctx context.Context, b *bus.Bus, after uint64, drainIDs map[string]bool) (revoked []string, err error) {
	if len(drainIDs) == 0 {
		return nil, nil
	}
	for event, err := range b.History(ctx, after, bus.DrainRevoked) {
		if err != nil {
			return nil, err
		}
		if id := event.Message.(*ebbv1.DrainRevoked).DrainId; drainIDs[id] {
			revoked = append(revoked, id)
			if delete(drainIDs, id); len(drainIDs) == 0 {
				break
			}
		}
	}
	return revoked, nil
}
