package recovery

import (
	"cmp"
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Requests is what a coordinator finds in the stream of requests before it takes over. Its times are by the clock of NATS.
type Requests struct {
	CreatedAt, ReadAt time.Time
	// End is the last sequence that the stream has used. Last is that of its last message, or 0 if it is empty.
	End, Last uint64
	// Early has the messages whose sequences are not above the stored cursor, in order.
	Early []Stamp
}

// Stamp says where and when NATS stored a message.
type Stamp struct {
	Sequence uint64
	At       time.Time
}

// Resume returns a head with the cursor from which to read this stream. stored may be nil.
//
// A stream that was cut short, emptied, restored or created again gives new requests sequences that the cursor has passed. Those were stored later
// than the last answered request, so the cursor moves back to just before the first of them.
func (r Requests) Resume(stored *ebbv1.LogHead) *ebbv1.LogHead {
	cursor, answeredUntil := min(stored.GetRequestCursor(), r.End), r.answeredUntil(stored)
	for _, early := range r.Early {
		if early.At.After(answeredUntil.AsTime()) {
			cursor = early.Sequence - 1
			break
		}
	}
	return &ebbv1.LogHead{
		RequestCursor: cursor, RequestStoredAt: answeredUntil, RequestsCreatedAt: timestamppb.New(r.CreatedAt),
		RequestOffset: stored.GetRequestOffset() + stored.GetRequestCursor() - cursor,
	}
}

// answeredUntil returns a time by which every answered request had been stored. A head of format 1 does not have that time.
func (r Requests) answeredUntil(stored *ebbv1.LogHead) *timestamppb.Timestamp {
	if stored.GetRequestsCreatedAt().AsTime().Equal(r.CreatedAt) && stored.GetRequestCursor() <= r.End {
		return cmp.Or(stored.GetRequestStoredAt(), timestamppb.New(r.ReadAt))
	}
	return cmp.Or(stored.GetRequestStoredAt(), stored.GetLease().GetWrittenAt())
}

// MissingRequests describes the loss of the requests after one sequence, up to and including another.
func MissingRequests(after, through uint64) string {
	which := fmt.Sprintf("requests %d to %d", after+1, through)
	if through == after+1 {
		which = fmt.Sprintf("request %d", through)
	}
	return fmt.Sprintf("%s has no answer to %s, which %s no longer holds", wire.Log, which, wire.Requests)
}
