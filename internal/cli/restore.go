package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ebb/ebb/internal/rules"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func newRestore() *cobra.Command {
	var t target
	r := &ebbv1.RestoreRequest{Id: newRequestID()}
	cmd := &cobra.Command{
		Use:   "restore NODE... | --request ID | -l SELECTOR | --all",
		Short: "Put drained nodes back in service",
		Long: `Put drained nodes back in service.
The command lifts only ebb's own cordons, after the policy's steps for a returning node. It ends no roll, and no drain
but a self-drain. It refuses a node that is still being drained or rolled, or with --request, -l or --all
passes over it with a warning.`,
		Example: `  ebb restore client1
  ebb restore client1 --after-reboot && ssh client1 reboot
  ebb restore --request december
  ebb restore --self`,
		RunE: action(func(cmd *cobra.Command, nodes []string) error {
			if err := readEnv(cmd.Flags(), natsFlagNames...); err != nil {
				return err
			}
			if r.Nodes = nodes; r.StartingUp && len(nodes) == 0 {
				own, err := t.nats.ownNode(cmd.Context(), "")
				if r.Nodes = []string{own}; err != nil {
					return err
				}
			}
			switch {
			case len(r.Nodes) == 0 && r.RequestId+strings.TrimSpace(r.Selector) == "" && !r.All:
				return exitf(exitUsage, "name at least one node, or give --request, -l or --all")
			case r.AfterReboot && (t.kind != "" || r.StartingUp):
				return exitf(exitUsage, "--after-reboot needs a deployed ebb, and does not go with --cluster or --self")
			}
			if err := checked(r, rules.CheckRestoreRequest(r)); err != nil {
				return err
			}
			t.focusOn(nil, r.Selector)
			return t.use(cmd, func(ctx context.Context, c *connection) error { return c.restore(ctx, r) })
		}),
	}
	cmd.Flags().StringVar(&r.RequestId, "request", "", "restore the nodes that the drain request or the roll with this `ID` has left cordoned")
	cmd.Flags().StringVarP(&r.Selector, "selector", "l", "", selectorUsage)
	cmd.Flags().BoolVar(&r.All, "all", false, "restore every node that ebb keeps cordoned")
	cmd.Flags().BoolVar(&r.AfterReboot, "after-reboot", false, "exit at once, and have ebb restore each node when it has restarted and is ready")
	cmd.Flags().BoolVar(&r.StartingUp, "self", false, "restore this machine after it boots, but only if its self-drain is the sole reason for the cordon")
	t.add(cmd, requestTimeout, timeoutUsage)
	return cmd
}

func (c *connection) restore(ctx context.Context, r *ebbv1.RestoreRequest) error {
	c.nameOwnNode(r.Nodes)
	if err := c.local.syncMirror(ctx, bridgeProcess); err != nil {
		return err
	}
	if !r.AfterReboot {
		return submitAndAwaitUncordon(ctx, c, c.ebb.Restore, r, "")
	}
	answer, err := submit(ctx, c, c.ebb.Restore, r, nil)
	for _, node := range answer.GetNodes() {
		c.result("%s: will be restored when it has restarted", node.Node.Name)
	}
	return err
}
