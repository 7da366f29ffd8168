package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ebb/ebb/internal/limits"
	"github.com/ebb/ebb/internal/state"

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
	query := &ebbv1.StatusQuery{}
	cmd := &cobra.Command{
		Use:   "status [NODE | -l SELECTOR]",
		Short: "Show each node's latest drain, and what it is waiting for",
		Long: `Show each node's latest drain, and what it is waiting for. For one node it also
shows commands that would unblock the drain, its timeline, and who asked and why.
Nodes that 'ebb cordon' keeps cordoned are listed last.`,
		Example: `  ebb status
  ebb status client1 --watch
  ebb status -l pool=gpu
  ebb status --request december
  ebb status client1 --json`,
		Args: cobra.MaximumNArgs(1),
		RunE: action(func(cmd *cobra.Command, args []string) error {
			if len(args) == 1 {
				query.Node = words.Clip(args[0], 64<<10)
			}
			switch given := cmd.Flags().Changed; {
			case given("request") && query.RequestId == "":
				return exitf(exitUsage, "--request is empty")
			case given("selector") && (len(args) > 0 || strings.TrimSpace(query.Selector) == ""):
				return exitf(exitUsage, "-l needs a selector, and does not go with the name of a node")
			case watch && !given("timeout"):
				t.timeout = 0
			}
			return t.use(cmd, func(ctx context.Context, c *connection) error {
				if watch && c.local != nil {
					return exitf(exitUsage, "--watch does not go with --cluster, where nothing happens unless 'ebb drain' or 'ebb roll' runs")
				} else if watch {
					return c.watch(ctx, query, asJSON)
				}
				// The bridge is not started, so that a status changes nothing in the cluster.
				if err := c.local.start(ctx, coordinatorProcess); err != nil {
					return err
				}
				reply, err := c.fullStatus(ctx, query)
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
	cmd.Flags().StringVar(&query.RequestId, "request", "", "show only the drain request or the roll with this `ID`")
	cmd.Flags().StringVarP(&query.Selector, "selector", "l", "", selectorUsage)
	addJSON(cmd, &asJSON, "print a StatusReply in protobuf JSON")
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "keep showing changes, with no default timeout; if a node or a request is given, exit when that ends")
	t.add(cmd, 10*time.Second, timeoutUsage)
	return cmd
}

// fullStatus is status with the nodes of the rolls that are open, or of the one that the query names.
func (c *connection) fullStatus(ctx context.Context, query *ebbv1.StatusQuery) (*ebbv1.StatusReply, error) {
	reply, err := c.status(ctx, query)
	switch {
	case err != nil:
		return nil, err
	case query.Selector != "" && reply.Format == 0:
		return nil, tooOld("has no selector for status")
	case reply.NoMatch != "" && c.local != nil:
		return nil, exitf(exitUsage, "in the stored state, %s", reply.NoMatch)
	case reply.NoMatch != "":
		return nil, exitf(exitUsage, "%s", reply.NoMatch)
	case reply.GetRejected() != nil:
		return nil, exitf(exitUsage, "request %s was rejected: %s", query.RequestId, reply.GetRejected().Cause)
	case query.RequestId == state.AgentRollID && len(reply.Rolls) == 0 && reply.Answer == nil:
		return nil, exitf(exitUsage, "no agent has reported yet, or this is a node's login, which can only ask for its own node with 'ebb status'")
	case query.RequestId != "" && reply.Answer == nil && len(reply.Rolls) == 0:
		return nil, exitf(exitUsage, "no request with the id %q was accepted in the last seven days", words.Clip(query.RequestId, limits.MaxIDBytes))
	}
	for _, s := range reply.Rolls {
		if c.explainSuspension(s); s.EndedAt != nil && query.RequestId == "" {
			continue
		}
		roll, err := c.rollStatus(ctx, s.Request.Id)
		if err != nil {
			return nil, err
		}
		s.Nodes = slices.DeleteFunc(roll.Nodes, func(n *ebbv1.RollNode) bool { return query.RequestId == "" && !n.HoldsSlot })
	}
	return reply, nil
}

// statusBody returns a status without its notes and warnings. A roll stands for its own drains that have ended.
func (c *connection) statusBody(reply *ebbv1.StatusReply, node string, now time.Time) []string {
	return append(c.workLines(reply, node, now), cordonLines(reply.Cordons, now)...)
}

func (c *connection) workLines(reply *ebbv1.StatusReply, node string, now time.Time) (lines []string) {
	for _, s := range reply.Rolls {
		lines = slices.Concat(lines, c.rollLines(s, now), rollNodeLines(s.Nodes))
	}
	for _, n := range reply.RollNodes {
		lines = append(lines, fmt.Sprintf("%s in the roll %s: %s", n.Node.Name, n.RequestId, rollNodeWords(n)))
	}
	if len(reply.Rolls) > 0 && reply.Answer != nil {
		reply = &ebbv1.StatusReply{Drains: slices.DeleteFunc(slices.Clone(reply.Drains), func(d *ebbv1.DrainStatus) bool { return d.Ending != nil })}
	}
	if len(lines) == 0 {
		return drainLines(reply, node, now)
	} else if len(reply.Drains) == 0 {
		return lines
	}
	return slices.Concat(lines, []string{""}, drainLines(reply, node, now))
}

// addUnreadyReasons notes why any process is not ready. The leading coordinator cannot know that of, say, a standby.
func (c *connection) addUnreadyReasons(ctx context.Context, reply *ebbv1.StatusReply) {
	if c.local != nil {
		return
	}
	names := []string{string(natsProcess), streams.RecordNote, streams.TargetsNote}
	for _, name := range allServices {
		names = append(names, string(name))
	}
	if reply.NotifyTargets > 0 && streams.UnreadyReason(ctx, c.nc, streams.NotifierPresent) == "" {
		reply.Notes = append(reply.Notes, "the policy has notify targets, and no notifier has any; run 'ebb serve notifier' with the same --config")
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
		if slices.ContainsFunc(reply.Rolls, func(s *ebbv1.RollStatus) bool { return s.EndedAt == nil }) {
			c.note("This is the stored state. A roll is suspended until its 'ebb roll' command runs again.")
		} else if len(reply.Rolls) == 0 || slices.ContainsFunc(reply.Drains, func(d *ebbv1.DrainStatus) bool { return d.Ending == nil }) {
			c.note("This is the stored state. Open drains are suspended until 'ebb drain --cluster %s' runs, which shows what blocks them.", c.local.kind)
		}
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
	c.results(c.statusBody(reply, node, now))
}

// watch prints the status whenever it changes, and on a terminal redraws it in place.
// It returns when ctx ends or, if the query names a node or a request, when that has ended.
func (c *connection) watch(ctx context.Context, query *ebbv1.StatusQuery, asJSON bool) error {
	defer c.show(nil)
	var shown *ebbv1.StatusReply
	for {
		start := time.Now()
		reply, err := c.fullStatus(ctx, query)
		if ctx.Err() != nil && shown != nil {
			return nil
		} else if err != nil {
			return err
		}
		over := query.Node+query.RequestId != "" && len(reply.Drains) > 0 && !slices.ContainsFunc(reply.Drains, func(d *ebbv1.DrainStatus) bool { return d.Ending == nil })
		if query.RequestId != "" && len(reply.Rolls) > 0 {
			over = rollOver(reply.Rolls[0])
		}
		switch stable := stablePart(reply); {
		case c.terminal && !asJSON && !over:
			c.show(c.liveLines(reply, query.Node))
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

func (c *connection) liveLines(reply *ebbv1.StatusReply, node string) []string {
	lines := slices.Clone(reply.Notes)
	if reply.MirrorProblem != "" {
		lines = append(lines, "warning: the mirror of the cluster is stale: "+reply.MirrorProblem)
	}
	return append(lines, c.statusBody(reply, node, time.Now())...)
}

// stablePart returns a copy of reply without the fields that change only because time passes.
func stablePart(reply *ebbv1.StatusReply) *ebbv1.StatusReply {
	stable := proto.CloneOf(reply)
	stable.AnsweredThrough, stable.Notes = 0, stable.Notes[:0]
	for _, d := range stable.Drains {
		d.ExpectedStart = nil
	}
	for _, s := range stable.Rolls {
		if s.At, s.Remaining = nil, nil; s.Blocker != nil {
			s.Blocker.Since = nil
		}
	}
	return stable
}
