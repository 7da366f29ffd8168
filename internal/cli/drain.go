package cli

import (
	"context"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/ebb/ebb/internal/words"
	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func newDrain() *cobra.Command {
	f := &drainFlags{}
	cmd := &cobra.Command{
		Use:   "drain NODE... | -l SELECTOR",
		Short: "Drain nodes, and show the progress until the drains end",
		Long: `Drain nodes, and show the progress until the drains end. Give each node's name, its id or a
unique prefix of its id. If a node already has a drain, the request joins that drain,
and keeps its own options and deadline.

Ctrl-C and --timeout end the command, but the drain continues. With --cluster they suspend
the drain, and the same command resumes it. The same command with the same --id sends nothing
new, and follows the earlier request.`,
		Example: `  ebb drain client1
  ebb drain client1 client2 --deadline 10m --on-deadline fail -m "kernel patch" --meta ticket=OPS-7
  ebb drain -l pool=gpu --concurrency 5 --one-at-a-time-by topology.kubernetes.io/zone --hold-until restored --detach
  ebb drain --cluster nomad client1
  ebb drain --cluster kubernetes node-1 --delete-emptydir-data`,
		RunE: action(func(cmd *cobra.Command, nodes []string) error {
			if f.dryRun {
				return f.plan(cmd, nodes)
			}
			request, err := f.request(cmd, nodes)
			if err != nil {
				return err
			}
			f.hosts = true
			f.focusOn(request.Nodes, request.Selector)
			return f.use(cmd, func(ctx context.Context, c *connection) error {
				c.json = f.json
				return c.local.deferToDeployed(ctx, f.ignoreDeployed, func(ctx context.Context) error {
					return c.drain(ctx, request, cmd.Flags().Changed("id"), f.detach)
				})
			})
		}),
	}
	f.addTo(cmd, "stop showing progress and exit after this long")
	addDryRun(cmd, &f.dryRun, "change nothing, and show the plan as 'ebb plan' does")
	return cmd
}

// drain submits a request and, unless detach is set, shows the progress of its drains. chosenID is set if its id is not random.
func (c *connection) drain(ctx context.Context, r *ebbv1.DrainRequest, chosenID, detach bool) error {
	if err := c.local.startWatchersIfIdle(ctx); err != nil {
		return err
	}
	if err := c.local.prepare(ctx, r); err != nil {
		return err
	}
	if chosenID {
		if earlier, err := c.earlierAnswer(ctx, r); err != nil {
			return err
		} else if earlier != nil {
			return c.attach(ctx, r, earlier, detach)
		}
	}
	before, err := c.lastEvent(ctx)
	if err != nil {
		return err
	}
	// The other local services start after the request is stored, and the deadline service last of all.
	// That way the coordinator reads the request before any deadline that passed while ebb was not running.
	answer, err := submit(ctx, c, c.ebb.Drain, r, func() error { return c.local.start(ctx, nodewatcherProcess, jobwatcherProcess) })
	if err == nil {
		err = c.local.start(ctx, deadlineProcess, steprunnerProcess)
	}
	if err != nil {
		return err
	}
	c.printAccepted(answer, detach)
	if err := c.noteJoined(ctx, answer); err != nil || detach {
		return err
	}
	defer c.local.finish(ctx, &ebbv1.StatusQuery{RequestId: answer.RequestId})
	return c.follow(ctx, answer, before, nil)
}

// attach continues with a request that an earlier run of the same command has sent.
func (c *connection) attach(ctx context.Context, r *ebbv1.DrainRequest, answer *ebbv1.Accepted, detach bool) error {
	c.note("request %s was accepted %s ago, and is not sent again", answer.RequestId, words.Duration(time.Since(answer.At.AsTime())))
	if err := c.local.start(ctx, nodewatcherProcess, jobwatcherProcess, deadlineProcess, steprunnerProcess); err != nil {
		return err
	}
	if detach {
		c.printAccepted(answer, detach)
		return nil
	}
	defer c.local.finish(ctx, &ebbv1.StatusQuery{RequestId: answer.RequestId})
	return c.followEarlier(ctx, answer, r.HoldUntil == ebbv1.HoldUntil_HOLD_UNTIL_RESTORED)
}

func (c *connection) printAccepted(answer *ebbv1.Accepted, asResult bool) {
	say := c.note
	if asResult && c.json {
		// The answer was not read from the stream of events, so it has no sequence.
		_ = c.printEventJSON(bus.Event{Subject: bus.DrainAccepted, Message: answer})
	} else if asResult {
		say = c.result
	}
	for _, node := range answer.Nodes {
		say("%s", acceptedLine(node, answer))
	}
}

// noteJoined prints the state of each existing drain that the request has joined, since its start event is in the past.
func (c *connection) noteJoined(ctx context.Context, answer *ebbv1.Accepted) error {
	if !slices.ContainsFunc(answer.Nodes, (*ebbv1.AcceptedNode).GetAlreadyScheduled) {
		return nil
	}
	open, err := c.status(ctx, &ebbv1.StatusQuery{RequestId: answer.RequestId, OpenOnly: true})
	for _, d := range open.GetDrains() {
		if d.StartedAt != nil && d.Requests[0].Id != answer.RequestId {
			c.note("%s: under way for %s; %s", d.Node.Name, words.Duration(time.Since(d.StartedAt.AsTime())), deadlineWords(d, time.Now()))
		}
	}
	return err
}
