package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func newCheck() *cobra.Command {
	var t target
	var asJSON bool
	var drainID string
	cmd := &cobra.Command{
		Use:   "check NODE",
		Short: "Say whether a drained node is safe to switch off now",
		Long: `Say whether a drained node is safe to switch off now.
It exits 0 only if the drain completed, and the cluster shows the node still cordoned and empty.`,
		Example: `  ebb check client1 && ssh client1 poweroff`,
		Args:    cobra.ExactArgs(1),
		RunE: action(func(cmd *cobra.Command, args []string) error {
			node := words.Clip(args[0], 1<<10)
			t.focusOn(nil, "")
			return t.use(cmd, func(ctx context.Context, c *connection) error {
				if err := c.local.start(ctx, bridgeProcess, coordinatorProcess); err != nil {
					return err
				}
				reply, err := c.ebb.Check(ctx, node, words.Clip(drainID, 1<<10))
				if err != nil {
					return err
				}
				return c.printCheck(reply, node, asJSON)
			})
		}),
	}
	cmd.Flags().StringVar(&drainID, "drain", "", "require that the drain with this `ID` is the one that completed, and that it has not been revoked")
	addJSON(cmd, &asJSON, "print a CheckReply in protobuf JSON")
	t.add(cmd, 30*time.Second, timeoutUsage)
	return cmd
}

func (s *screen) printCheck(reply *ebbv1.CheckReply, node string, asJSON bool) error {
	switch {
	case asJSON:
		if err := s.printJSON(reply); err != nil {
			return err
		}
	case reply.GetSafe():
		s.result("%s is safe to switch off: %s", node, reply.Reason)
	case reply.Node != nil || reply.Stale:
		s.result("%s is not safe to switch off: %s", node, reply.Reason)
		s.results(blockerLines(reply.Blockers, time.Now()))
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
