package client

import (
	"context"
	"crypto/rand"
	"fmt"

	"github.com/ebb/ebb/internal/wire"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/limits"
	"github.com/ebb/ebb/internal/retry"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// RejectedError means that ebb refused a request, and changed nothing.
type RejectedError struct {
	Cause string
}

func (e *RejectedError) Error() string { return "rejected: " + e.Cause }

// Drain requests drains and returns the answer, or a [*RejectedError].
//
// If r has no id, Drain sets one in r. If ctx ends before the answer, the request may still be carried out.
// Sending it again with the same id changes nothing, and returns the first answer.
func (c *Client) Drain(ctx context.Context, r *ebbv1.DrainRequest) (*ebbv1.Accepted, error) {
	answer, err := c.request(ctx, r, &r.Id, ebbv1.RequestKind_REQUEST_KIND_DRAIN)
	// The command line checks for a repeated id before it sends a request.
	if err == nil && retry.HooksOf(ctx).Stored == nil && !wire.MatchesNodes(answer, r.Nodes) {
		return nil, &RejectedError{"a request for other nodes has had the id " + r.Id}
	}
	return answer, err
}

// Cancel ends drains. Its id and result work as in [Client.Drain].
func (c *Client) Cancel(ctx context.Context, r *ebbv1.CancelRequest) (*ebbv1.Accepted, error) {
	return c.request(ctx, r, &r.Id, ebbv1.RequestKind_REQUEST_KIND_CANCEL)
}

// Cordon keeps new work off nodes until [Client.Restore], and moves none. Its id and result work as in [Client.Drain].
// It returns before the cluster shows the cordons, which [Client.Status] lists.
func (c *Client) Cordon(ctx context.Context, r *ebbv1.CordonRequest) (*ebbv1.Accepted, error) {
	return c.request(ctx, r, &r.Id, ebbv1.RequestKind_REQUEST_KIND_CORDON)
}

// Restore has ebb lift its cordon from nodes whose drains have ended. Its id and result work as in [Client.Drain].
func (c *Client) Restore(ctx context.Context, r *ebbv1.RestoreRequest) (*ebbv1.Accepted, error) {
	return c.request(ctx, r, &r.Id, ebbv1.RequestKind_REQUEST_KIND_RESTORE)
}

// Pause keeps ebb from cordoning nodes and stopping allocs, even by force. Its id and result work as in [Client.Drain].
func (c *Client) Pause(ctx context.Context, r *ebbv1.PauseRequest) (*ebbv1.Accepted, error) {
	return c.request(ctx, r, &r.Id, ebbv1.RequestKind_REQUEST_KIND_PAUSE)
}

// Resume lifts the pause that has the same name and request id. Its id and result work as in [Client.Drain].
func (c *Client) Resume(ctx context.Context, r *ebbv1.ResumeRequest) (*ebbv1.Accepted, error) {
	return c.request(ctx, r, &r.Id, ebbv1.RequestKind_REQUEST_KIND_RESUME)
}

// request stores a request and polls for its answer. It does not wait for an event, because a repeated request gets none.
func (c *Client) request(ctx context.Context, r proto.Message, id *string, kind ebbv1.RequestKind) (*ebbv1.Accepted, error) {
	if *id == "" {
		*id = rand.Text()
	}
	if len(*id) > limits.MaxIDBytes {
		return nil, &RejectedError{fmt.Sprintf("the id is over %d bytes long", limits.MaxIDBytes)}
	}
	reconnects := c.nc.Stats().Reconnects
	sequence, err := send(ctx, r, func(ctx context.Context) (uint64, error) { return c.bus.Publish(ctx, r) })
	if stored := retry.HooksOf(ctx).Stored; err == nil && stored != nil {
		ctx, err = stored()
	}
	if err != nil {
		return nil, err
	}
	return retry.Do(ctx, func(ctx context.Context) (*ebbv1.Accepted, error) {
		reply, err := c.bus.Status(ctx, &ebbv1.StatusQuery{RequestId: *id, AnswerOnly: true})
		// NATS may have lost the request while it was away. A second copy changes nothing.
		now, passed := c.nc.Stats().Reconnects, reply.GetAnsweredThrough() >= sequence
		if err == nil && (passed && reply.Answer == nil || !passed && now != reconnects) {
			var again uint64
			if again, err = c.bus.Publish(ctx, r); err == nil {
				sequence, reconnects = again, now
			}
		}
		switch {
		case err != nil || reply.Answer == nil || reply.AnsweredThrough < sequence:
			return nil, &retry.UnansweredError{RequestID: *id, Err: err, MirrorProblem: reply.GetMirrorProblem()}
		case reply.GetRejected() != nil:
			return nil, retry.Permanent(&RejectedError{reply.GetRejected().Cause})
		case reply.GetAccepted().GetKind() != kind:
			return nil, retry.Permanent(&RejectedError{"another kind of request has had the id " + *id})
		default:
			return reply.GetAccepted(), nil
		}
	})
}
