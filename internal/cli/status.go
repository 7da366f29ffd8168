package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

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
	for _, name := range []process{natsProcess, bridgeProcess, coordinatorProcess} {
		reason := streams.UnreadyReason(ctx, c.nc, string(name))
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

func drainLines(reply *ebbv1.StatusReply, node string, now time.Time) (lines []string) {
	switch {
	case len(reply.Drains) == 0 && node != "":
		lines = []string{node + " has no drain"}
	case len(reply.Drains) == 0:
		lines = []string{"no drains"}
	case node == "":
		lines = overview(reply.Drains, now)
	default:
		for _, d := range reply.Drains {
			lines = append(lines, detail(d, now)...)
		}
	}
	return lines
}

// byProgress sorts started drains first, then queued ones, then ended ones.
func byProgress(a, b *ebbv1.DrainStatus) int {
	rank := func(d *ebbv1.DrainStatus) int {
		switch {
		case d.Ending != nil:
			return 2
		case d.StartedAt == nil:
			return 1
		default:
			return 0
		}
	}
	return cmp.Or(cmp.Compare(rank(a), rank(b)), a.ExpectedStart.AsTime().Compare(b.ExpectedStart.AsTime()), cmp.Compare(a.Node.Name, b.Node.Name))
}

// overview returns a table with a row for each drain.
func overview(drains []*ebbv1.DrainStatus, now time.Time) []string {
	slices.SortFunc(drains, byProgress)
	rows := [][]string{{"NODE", "PHASE", "GONE", "AGE", "DETAIL"}}
	for _, d := range drains {
		gone, all := d.Ending.GetAllocsLeft(), d.Ending.GetAllocsLeft()+uint32(len(d.Ending.GetRemaining()))
		for _, job := range d.Jobs {
			gone, all = gone+job.AllocsLeft, all+job.Allocs
		}
		about := ""
		if len(d.Blockers) > 0 {
			if d.StartedAt == nil && d.Ending == nil && d.Cordoned {
				about = "cordoned; "
			}
			about += expectedWords(d, now) + blockerWords(d.Blockers[0], now)
		} else if d.Ending != nil {
			about = d.Ending.Message + "; " + cordonWords(d)
		}
		rows = append(rows, []string{
			d.Node.Name, words.Enum(d.Phase), fmt.Sprintf("%d/%d", gone, all), words.Duration(now.Sub(d.RequestedAt.AsTime())), about,
		})
	}
	return table("", rows)
}

func cordonWords(d *ebbv1.DrainStatus) string {
	switch {
	case d.Restoring:
		return "going back into service"
	case d.Revoked:
		return "since put back in service"
	case d.Cordoned && d.RestoreAfterReboot:
		return "cordoned until it has restarted"
	case d.ReturnBy != nil:
		return "to be back in service by " + words.Time(d.ReturnBy.AsTime().Local())
	case d.Cordoned:
		return "cordoned"
	default:
		return "not cordoned"
	}
}

func detail(d *ebbv1.DrainStatus, now time.Time) []string {
	lines := statusLines(d, now)
	if d.Ending != nil {
		lines = endingLines(d.Ending)
		lines = append(lines, fmt.Sprintf("  ended %s ago; %s", words.Duration(now.Sub(d.Ending.EndedAt.AsTime())), cordonWords(d)))
		lines = append(lines, blockerLines(d.Blockers, now)...)
	}
	lines = append(lines, fmt.Sprintf("  drain %s of node %s", d.DrainId, d.Node.Id))
	for _, moment := range d.Timeline {
		lines = append(lines, "    "+timelineLine(moment, now))
	}
	return lines
}
