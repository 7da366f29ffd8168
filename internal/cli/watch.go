package cli

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/retry"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// watch shows status again whenever it changes: on a terminal in place. It ends with its context, or with the drain of the node that it names.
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
		switch gist := gistOf(reply); {
		case c.terminal && !asJSON && !over:
			c.show(liveLines(reply, query.Node))
			shown = gist
		case proto.Equal(gist, shown):
		case asJSON:
			shown, err = gist, c.printJSON(reply)
		default:
			if c.show(nil); shown != nil && !c.terminal {
				c.result("")
			}
			c.printStatus(reply, query.Node, time.Now())
			shown = gist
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

// gistOf is a reply without what changes with the time alone.
func gistOf(reply *ebbv1.StatusReply) *ebbv1.StatusReply {
	gist := proto.CloneOf(reply)
	gist.AnsweredThrough, gist.Notes = 0, gist.Notes[:0]
	for _, d := range gist.Drains {
		d.ExpectedStart = nil
	}
	return gist
}
