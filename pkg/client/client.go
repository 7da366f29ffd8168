// Package client lets other Go services use ebb: request a drain, wait for it to end,
// and check that the node is safe before switching it off.
//
// Every call retries while NATS or ebb's coordinator is unavailable, until its context ends.
// It returns at once on an error that a retry cannot fix, such as a missing permission or a full stream.
package client

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/retry"
	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Client is safe for concurrent use.
type Client struct {
	nc  *nats.Conn
	bus *bus.Bus
}

// New returns a client on nc, once ebb has set up its streams there.
func New(ctx context.Context, nc *nats.Conn) (*Client, error) {
	b, err := retry.Do(ctx, func(ctx context.Context) (*bus.Bus, error) { return bus.Open(ctx, nc) })
	if err != nil {
		return nil, err
	}
	if opened := retry.HooksOf(ctx).Opened; opened != nil {
		opened(b)
	}
	return &Client{nc: nc, bus: b}, nil
}

// Check says whether a drained node is safe to switch off now. Call it just before switching the node off,
// because the node may have changed since its drain completed. drainID may be empty.
// Check waits while ebb's view of the cluster is stale,
// and while the policy's steps for the empty node have yet to end.
// So "not safe" never means "unknown" or "not yet".
func (c *Client) Check(ctx context.Context, node, drainID string) (*ebbv1.CheckReply, error) {
	query := &ebbv1.CheckQuery{Node: node, DrainId: drainID}
	return send(ctx, query, func(ctx context.Context) (*ebbv1.CheckReply, error) {
		reply, err := c.bus.Check(ctx, query)
		if (reply.GetStale() || reply.GetAwaitsStep() != "") && !retry.HooksOf(ctx).AllowStale {
			return nil, errors.New(reply.Reason)
		}
		return reply, err
	})
}

// Plan says what a request would do now, and changes nothing. A request that would be rejected gives a [*RejectedError].
func (c *Client) Plan(ctx context.Context, r *ebbv1.DrainRequest) (*ebbv1.PlanReply, error) {
	return plan(ctx, r, c.bus.Plan)
}

func plan[R proto.Message](ctx context.Context, r R, ask func(context.Context, R) (*ebbv1.PlanReply, error)) (*ebbv1.PlanReply, error) {
	// A plan may take longer than the timeout of one attempt, so it uses the outer context.
	return send(ctx, r, func(context.Context) (*ebbv1.PlanReply, error) {
		switch reply, err := ask(ctx, r); {
		case reply.GetRetry():
			return nil, errors.New(reply.Error)
		case reply.GetError() != "":
			return nil, retry.Permanent(&RejectedError{reply.Error})
		default:
			return reply, err
		}
	})
}

// Status returns the status of drains, with all pages in one reply. A nil query asks for each node's latest drain.
func (c *Client) Status(ctx context.Context, query *ebbv1.StatusQuery) (*ebbv1.StatusReply, error) {
	next, all := &ebbv1.StatusQuery{}, &ebbv1.StatusReply{}
	for proto.Merge(next, query); ; {
		page, err := send(ctx, next, func(ctx context.Context) (*ebbv1.StatusReply, error) { return c.bus.Status(ctx, next) })
		if err != nil {
			return nil, err
		}
		if page.Error != "" {
			return nil, errors.New(page.Error)
		}
		next.Page, page.NextPage = page.NextPage, ""
		if proto.Merge(all, page); next.Page == "" {
			return all, nil
		}
	}
}

// send retries a call that sends m. It fails at once if m has text that is not UTF-8, which no retry would fix.
func send[T any](ctx context.Context, m proto.Message, try func(context.Context) (T, error)) (none T, err error) {
	if _, err := proto.Marshal(m); err != nil {
		return none, err
	}
	return retry.Do(ctx, try)
}
