package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/retry"
	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func newStatus() *cobra.Command {
	var t target
	var asJSON, watch bool
	cmd := &cobra.Command{
		Use:   "status [NODE]",
		Short: "Show each node's latest drain, and what it is waiting for",
		Long: `Show each node's latest drain, and what it is waiting for. For one node it also
shows commands that would unblock the drain, its timeline, and who asked and why.`,
		Example: `  ebb status
  ebb status client1 --watch
  ebb status client1 --json`,
		Args: cobra.MaximumNArgs(1),
		RunE: action(func(cmd *cobra.Command, args []string) error {
			query := &ebbv1.StatusQuery{}
			if len(args) == 1 {
				query.Node = words.Clip(args[0], 64<<10)
			}
			if watch && t.kind != "" {
				return exitf(exitUsage, "--watch does not go with --cluster, where nothing happens unless 'ebb drain' runs")
			} else if watch && !cmd.Flags().Changed("timeout") {
				t.timeout = 0
			}
			return t.use(cmd, func(ctx context.Context, c *connection) error {
				if watch {
					return c.watch(ctx, query, asJSON)
				}
				// The bridge is not started, so that a status changes nothing in the cluster.
				if err := c.local.start(ctx, coordinatorProcess); err != nil {
					return err
				}
				reply, err := c.status(ctx, query)
				if err != nil {
					return err
				}
				c.addUnreadyReasons(ctx, reply)
				if asJSON {
					return c.printJSON(reply)
				}
				c.printStatus(reply, query.Node, time.Now())
				return nil
			})
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a StatusReply in protobuf JSON")
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "keep showing changes, with no default timeout; if a node is given, exit when its drain ends")
	t.add(cmd, 10*time.Second, timeoutUsage)
	return cmd
}

// addUnreadyReasons notes why any process is not ready. The leading coordinator cannot know that of, say, a standby.
func (c *connection) addUnreadyReasons(ctx context.Context, reply *ebbv1.StatusReply) {
	if c.local != nil {
		return
	}
	names := []string{string(natsProcess), streams.RecordNote}
	for _, name := range allServices {
		names = append(names, string(name))
	}
	for _, reason := range streams.UnreadyReasons(ctx, c.nc, names...) {
		repeats := func(known string) bool { return known != "" && strings.Contains(reason, known) }
		if reason != "" && !repeats(reply.MirrorProblem) && !repeats(reply.BridgeLacks) {
			reply.Notes = append(reply.Notes, reason)
		}
	}
}

func (c *connection) printStatus(reply *ebbv1.StatusReply, node string, now time.Time) {
	if c.local != nil {
		c.note("This is the stored state. Open drains are suspended until 'ebb drain --cluster %s' runs, which shows what blocks them.", c.local.kind)
		for _, d := range reply.Drains {
			d.Blockers = nil
		}
	} else if reply.MirrorProblem != "" {
		c.note("warning: the mirror of the cluster is stale: %s", reply.MirrorProblem)
	}
	c.results(reply.Notes)
	if c.local == nil && reply.BridgeLacks != "" {
		c.note("warning: %s", reply.BridgeLacks)
	}
	c.results(drainLines(reply, node, now))
}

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
