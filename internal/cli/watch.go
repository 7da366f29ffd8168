package cli

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/retry"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// watch prints the status whenever it changes, and on a terminal redraws it in place.
// It returns when ctx ends or, if the query names a node, when that node's drain ends.
func (c *connection) watch(ctx context.Context, query *ebbv1.StatusQuery, asJSON bool) error {
	defer c.show(nil)
	var shown *ebbv1.StatusReply
	for {
		start := time.Now()
		reply, err := c.status(ctx, query)
		if ctx.Err() != nil && shown != nil {
			return nil
		} else if err != nil {
			return err
		}
		over := query.Node != "" && len(reply.Drains) > 0 && !slices.ContainsFunc(reply.Drains, func(d *ebbv1.DrainStatus) bool { return d.Ending == nil })
		switch stable := stablePart(reply); {
		case c.terminal && !asJSON && !over:
			c.show(liveLines(reply, query.Node))
			shown = stable
		case proto.Equal(stable, shown):
		case asJSON:
			shown, err = stable, c.printJSON(reply)
		default:
			if c.show(nil); shown != nil && !c.terminal {
				c.result("")
			}
			c.printStatus(reply, query.Node, time.Now())
			shown = stable
		}
		if err != nil || over || !retry.Sleep(ctx, max(2*pollInterval, 10*time.Since(start))) {
			return err
		}
	}
}

func liveLines(reply *ebbv1.StatusReply, node string) []string {
	lines := slices.Clone(reply.Notes)
	if reply.MirrorProblem != "" {
		lines = append(lines, "warning: the mirror of the cluster is stale: "+reply.MirrorProblem)
	}
	return append(lines, drainLines(reply, node, time.Now())...)
}

// stablePart returns a copy of reply without the fields that change only because time passes.
func stablePart(reply *ebbv1.StatusReply) *ebbv1.StatusReply {
	stable := proto.CloneOf(reply)
	stable.AnsweredThrough, stable.Notes = 0, stable.Notes[:0]
	for _, d := range stable.Drains {
		d.ExpectedStart = nil
	}
	return stable
}
