package cli

import (
	"context"
	"math"
	"os"

	"github.com/spf13/cobra"

	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func newDemo() *cobra.Command {
	t := target{clusterFlags: clusterFlags{kind: "sim", apiRate: math.MaxFloat64}}
	var web bool
	var address string
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Drain a node of a simulated cluster, and show it happen",
		Long: `Drain a node of a simulated cluster through ebb's real services, and show it happen.
It needs nothing and leaves nothing behind. With --web it keeps a small fleet
rolling, and serves the live page; otherwise it opens no port.`,
		Example: `  ebb demo
  ebb demo --web
  ebb demo --sim-allocs-per-node 12 --sim-start-delay 3s`,
		Args: cobra.NoArgs,
		RunE: action(func(cmd *cobra.Command, _ []string) (err error) {
			if web {
				sizeForWeb(cmd.Flags(), &t.sim)
			} else if err := refuseWith(cmd, "a demo without --web", "http"); err != nil {
				return err
			}
			if t.sim.Nodes < 2 {
				return exitf(exitUsage, "--sim-nodes must be at least 2, so that allocs have somewhere to go")
			}
			if t.data, err = os.MkdirTemp("", "ebb-demo-"); err != nil {
				return err
			}
			defer func() { _ = os.RemoveAll(t.data) }()
			err = t.use(cmd, func(ctx context.Context, c *client) error {
				if web {
					return c.keepRolling(ctx, address)
				}
				c.note("A simulated cluster has %s with %s each. Draining node-1, one copy of each service at a time.",
					words.Count(t.sim.Nodes, "node"), words.Count(t.sim.AllocsPerNode, "alloc"))
				return c.drain(ctx, &ebbv1.DrainRequest{Id: "demo", Nodes: []string{"node-1"}}, false)
			})
			if web && cmd.Context().Err() != nil {
				return nil
			} else if err != nil && cmd.Context().Err() != nil {
				return gaveUp(cmd.Context(), "")
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&web, "web", false, "keep a fleet rolling until Ctrl-C, and serve the live page")
	cmd.Flags().StringVar(&address, "http", "127.0.0.1:0", "with --web: the loopback `HOST:PORT` for the page; port 0 is any free one")
	t.addSim(cmd.Flags())
	return cmd
}
