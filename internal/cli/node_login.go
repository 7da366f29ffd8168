package cli

import (
	"context"
	"slices"

	"github.com/ebb/ebb/internal/history"
	"github.com/ebb/ebb/internal/retry"
	"github.com/ebb/ebb/internal/store"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// A node's login gets no events, so its commands follow a drain by polling its status.

func (c *connection) isNode() bool { return wire.IsNode(c.bus.Caller()) }

// nodeOfLogin stands for the node of a node's login until the command has connected. A Nomad token does not name its node, so only NATS can say.
const nodeOfLogin = "the login's node"

// nameOwnNode replaces nodeOfLogin with the node that NATS has verified.
func (c *connection) nameOwnNode(nodes []string) {
	if i := slices.Index(nodes, nodeOfLogin); i >= 0 && c.isNode() {
		nodes[i] = c.bus.Caller().Name
	}
}

// lastEvent returns the sequence after which the events of a new request will come.
func (c *connection) lastEvent(ctx context.Context) (uint64, error) {
	if c.isNode() {
		return 0, nil
	}
	return retry.Do(ctx, c.bus.Sequence)
}

// beforeRequest returns the sequence after which the events of an earlier request begin.
func (c *connection) beforeRequest(ctx context.Context, answer *ebbv1.Accepted) (uint64, error) {
	if c.isNode() {
		return 0, nil
	}
	return retry.Do(ctx, func(context.Context) (uint64, error) { return history.Before(ctx, c.bus, answer) })
}

var endingSubjects = map[ebbv1.Phase]bus.Subject{
	ebbv1.Phase_PHASE_COMPLETE: bus.DrainComplete, ebbv1.Phase_PHASE_FAILED: bus.DrainFailed, ebbv1.Phase_PHASE_CANCELLED: bus.DrainCancelled,
}

// polledEnding sends the ending of a node's request as an event that has no sequence, or else why there is none.
func (c *connection) polledEnding(ctx context.Context, answer *ebbv1.Accepted) (<-chan bus.Event, <-chan error) {
	events, failure := make(chan bus.Event), make(chan error, 1)
	c.background.Go(func() {
		endings, err := c.ebb.WaitRequest(ctx, answer)
		if err != nil && ctx.Err() == nil {
			failure <- err
		}
		for _, ending := range endings {
			_ = store.Send(ctx, events, bus.Event{Subject: endingSubjects[ending.Phase], Message: ending})
		}
	})
	return events, failure
}
