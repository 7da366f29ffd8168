package client

import (
	"cmp"
	"context"
	"errors"

	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Roll requests a roll, or with update_of changes one. Its id and result work as in [Client.Drain]. No node starts until a runner reports for the roll,
// as 'ebb roll' does: see [bus.Bus.ReportRunner].
func (c *Client) Roll(ctx context.Context, r *ebbv1.RollRequest) (*ebbv1.Accepted, error) {
	return c.request(ctx, r, &r.Id, wire.RollKind(r))
}

// PlanRoll is [Client.Plan] for a roll.
func (c *Client) PlanRoll(ctx context.Context, r *ebbv1.RollRequest) (*ebbv1.PlanReply, error) {
	return plan(ctx, r, c.bus.PlanRoll)
}

// RollStatus returns a roll with all its nodes. The roll may have ended up to seven days ago.
func (c *Client) RollStatus(ctx context.Context, requestID string) (*ebbv1.RollReply, error) {
	next, all := &ebbv1.RollQuery{RequestId: requestID}, &ebbv1.RollReply{}
	for {
		page, err := send(ctx, next, func(ctx context.Context) (*ebbv1.RollReply, error) { return c.bus.RollStatus(ctx, next) })
		if err != nil {
			return nil, err
		}
		if page.Error != "" {
			return nil, errors.New(page.Error)
		}
		all.Roll, all.Options, all.Nodes = cmp.Or(all.Roll, page.Roll), cmp.Or(all.Options, page.Options), append(all.Nodes, page.Nodes...)
		if next.Page = page.NextPage; next.Page == 0 {
			return all, nil
		}
	}
}
