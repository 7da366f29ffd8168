package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ebb/ebb/internal/retry"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// pollInterval is how often a node's login, which gets no events, asks whether its drain has ended.
const pollInterval = 250 * time.Millisecond

// pollEnding asks for the status of the login's own node until that has an ending. Unless drainID is empty, the drain must have this id.
func (c *Client) pollEnding(ctx context.Context, query *ebbv1.StatusQuery, drainID string) (*ebbv1.DrainEnded, error) {
	for {
		reply, err := c.Status(ctx, query)
		switch {
		case err != nil:
			return nil, err
		case len(reply.Drains) == 0 || drainID != "" && reply.Drains[0].DrainId != drainID:
			return nil, errors.New("the node's latest drain is another one, and a node's login cannot read the endings of earlier drains")
		case reply.Drains[0].Ending != nil:
			return reply.Drains[0].Ending, nil
		case !retry.Sleep(ctx, pollInterval):
			return nil, fmt.Errorf("the drain of %s has not ended: %w", reply.Drains[0].Node.Name, ctx.Err())
		}
	}
}
