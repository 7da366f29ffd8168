package history

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Endings has the subjects of the events that end a drain.
var Endings = []bus.Subject{bus.DrainComplete, bus.DrainFailed, bus.DrainCancelled}

// lookupTimeout is short, because the events have the same answer as a coordinator that has frozen.
const lookupTimeout = 500 * time.Millisecond

// Drain returns the ending of a drain, or else the sequence after which it will come.
func Drain(ctx context.Context, b *bus.Bus, drainID string) (ending *ebbv1.DrainEnded, after uint64, err error) {
	if ending = lookUp(ctx, b, drainID); ending != nil {
		return ending, 0, nil
	}
	if after, err = b.Sequence(ctx); err != nil {
		return nil, 0, err
	}
	s := search{
		bus: b, expected: after, subjects: append([]bus.Subject{bus.DrainAccepted, bus.DrainStarted}, Endings...),
		matches: func(m proto.Message) bool { return beginsOrEnds(m, drainID) },
	}
	event, err := s.find(ctx)
	if ending, _ = event.Message.(*ebbv1.DrainEnded); event.Message != nil {
		after = event.Sequence
	}
	return ending, after, err
}

// beginsOrEnds reports whether an event is a drain's ending, or one that cannot come after that ending.
func beginsOrEnds(event proto.Message, drainID string) bool {
	switch m := event.(type) {
	case *ebbv1.Accepted:
		return m.Kind == ebbv1.RequestKind_REQUEST_KIND_DRAIN && slices.ContainsFunc(m.Nodes, func(n *ebbv1.AcceptedNode) bool { return n.DrainId == drainID })
	case *ebbv1.DrainStarted:
		return m.DrainId == drainID
	case *ebbv1.DrainEnded:
		return m.DrainId == drainID
	default:
		return false
	}
}

// lookUp asks the coordinator for an ending. It returns nil after any error, since the events can be searched instead.
func lookUp(ctx context.Context, b *bus.Bus, drainID string) *ebbv1.DrainEnded {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	reply, _ := b.Status(ctx, &ebbv1.StatusQuery{EndingOf: drainID})
	return reply.GetEnding()
}
