package cli

import (
	"context"
	"slices"
	"time"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// noticeTimeout bounds the wait for the cluster to be told of an ending.
const noticeTimeout = 10 * time.Second

// finishLocally keeps an ebb that lives in this process going until it has done what follows these drains' endings.
func (c *client) finishLocally(ctx context.Context, query *ebbv1.StatusQuery) {
	if c.kind != "" {
		c.awaitUndoing(ctx, query)
		c.awaitNotices(ctx, query)
	}
}

func (c *client) awaitUndoing(ctx context.Context, query *ebbv1.StatusQuery) {
	for start := time.Now(); ctx.Err() == nil; {
		reply, _ := c.status(ctx, query)
		i := slices.IndexFunc(reply.GetDrains(), func(d *ebbv1.DrainStatus) bool { return d.Surging && d.Ending != nil })
		if i < 0 {
			return
		}
		name, blocker := reply.Drains[i].Node.Name, reply.Drains[i].Blockers[0]
		if time.Since(start) >= quietTime {
			c.wait(name + ": " + blocker.Message)
		}
		if !blocker.WaitingHelps || !pause(ctx, pollInterval) {
			c.note("%s: extra copies are left: %s. The next drain, cancel or restore with the same --cluster and --data takes them back", name, blocker.Message)
			return
		}
	}
}

func (c *client) awaitNotices(ctx context.Context, query *ebbv1.StatusQuery) {
	ctx, cancel := context.WithTimeout(ctx, noticeTimeout)
	defer cancel()
	for ctx.Err() == nil {
		reply, err := c.status(ctx, query)
		if err != nil || !slices.ContainsFunc(reply.Drains, (*ebbv1.DrainStatus).GetNoticePending) {
			return
		}
		pause(ctx, pollInterval/10)
	}
}
