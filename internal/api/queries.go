package api

import (
	"context"
	"net/http"

	"github.com/ebb/ebb/internal/retry"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func check(ctx context.Context, c *call, q *ebbv1.CheckQuery) (*ebbv1.CheckReply, error) {
	reply, err := c.ebb.Check(ctx, q.Node, q.DrainId)
	if err != nil {
		return nil, err
	} else if reply.Node == nil && !reply.Stale {
		return nil, refusal(reply.Reason, http.StatusNotFound)
	}
	reply.Safe = new(reply.GetSafe())
	return reply, nil
}

func status(ctx context.Context, c *call, q *ebbv1.StatusQuery) (*ebbv1.StatusReply, error) {
	reply, err := c.ebb.Status(ctx, q)
	return reply, queryError(err)
}

func plan(ctx context.Context, c *call, r *ebbv1.DrainRequest) (*ebbv1.PlanReply, error) {
	if err := checkDrain(r); err != nil {
		return nil, failf(http.StatusBadRequest, "%v", err)
	}
	return c.ebb.Plan(ctx, r)
}

func rollStatus(ctx context.Context, c *call, q *ebbv1.RollQuery) (*ebbv1.RollReply, error) {
	q.UnderWayOnly = true
	reply, err := retry.Do(ctx, func(ctx context.Context) (*ebbv1.RollReply, error) { return c.bus.RollStatus(ctx, q) })
	if reply.GetError() != "" {
		return nil, refusal(reply.Error, http.StatusNotFound)
	}
	return reply, err
}

func report(ctx context.Context, c *call, q *ebbv1.RollQuery) (*ebbv1.RollReply, error) {
	reply, err := c.ebb.RollStatus(ctx, q.RequestId)
	return reply, queryError(err)
}
