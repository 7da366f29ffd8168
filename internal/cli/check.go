package cli

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func newCheck() *cobra.Command {
	var t target
	var asJSON bool
	query := &ebbv1.CheckQuery{}
	cmd := &cobra.Command{
		Use:   "check NODE",
		Short: "Say whether a drained node is safe to switch off now",
		Long: `Say whether a drained node is safe to switch off now: its drain completed, and the cluster
shows it still cordoned and empty. It exits 0 only then.`,
		Example: `  ebb check client1 && ssh client1 poweroff`,
		Args:    cobra.ExactArgs(1),
		RunE: action(func(cmd *cobra.Command, args []string) error {
			query.Node, query.DrainId = words.Clip(args[0], 1<<10), words.Clip(query.DrainId, 1<<10)
			return t.use(cmd, func(ctx context.Context, c *client) error {
				reply, err := c.check(ctx, query)
				if err != nil {
					return err
				}
				return c.printCheck(reply, query.Node, asJSON)
			})
		}),
	}
	cmd.Flags().StringVar(&query.DrainId, "drain", "", "the completion of the drain with this `ID` must still stand")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a CheckReply in protobuf JSON")
	t.add(cmd, 30*time.Second, "give up after this long")
	return cmd
}

func (c *client) check(ctx context.Context, query *ebbv1.CheckQuery) (reply *ebbv1.CheckReply, err error) {
	if err := c.runLocally(ctx, bridgeProcess, coordinatorProcess); err != nil {
		return nil, err
	}
	err = c.retry(ctx, func(ctx context.Context) (err error) {
		// An ebb that lives in this process has only just begun to read the cluster.
		if reply, err = c.bus.Check(ctx, query); err == nil && reply.Stale && c.kind != "" {
			return errors.New(reply.Reason)
		}
		return err
	})
	return reply, err
}

func (c *client) printCheck(reply *ebbv1.CheckReply, node string, asJSON bool) error {
	switch {
	case asJSON:
		if err := c.printJSON(reply); err != nil {
			return err
		}
	case reply.GetSafe():
		c.result("%s is safe to switch off: %s", node, reply.Reason)
	case reply.Node != nil || reply.Stale:
		c.result("%s is not safe to switch off: %s", node, reply.Reason)
	}
	switch {
	case reply.GetSafe():
		return nil
	case reply.Node == nil && !reply.Stale:
		return exitf(exitUsage, "%s", reply.Reason)
	default:
		return &exitError{code: exitFailed}
	}
}
