package cli

import (
	"context"
	"fmt"
	"math"
	"os"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/page"
	"github.com/ebb/ebb/internal/retry"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
	"github.com/ebb/ebb/services/bridge"
)

func newDemo() *cobra.Command {
	t := target{clusterFlags: clusterFlags{kind: "sim", apiRate: math.MaxFloat64}}
	var web bool
	var address string
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Drain a node of a simulated cluster, and show the progress",
		Long: `Drain a node of a simulated cluster through ebb's real services, and show the progress.
The demo needs no setup and leaves no files behind. With --web it drains and restores a small fleet
in a loop, and serves the live page; otherwise it opens no port.`,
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
			err = t.use(cmd, func(ctx context.Context, c *connection) error {
				if web {
					return c.patchForever(ctx, address)
				}
				c.note("A simulated cluster has %s with %s each. Draining node-1, one copy of each service at a time.",
					words.Count(t.sim.Nodes, "node"), words.Count(t.sim.AllocsPerNode, "alloc"))
				return c.drain(ctx, &ebbv1.DrainRequest{Id: "demo", Nodes: []string{"node-1"}}, true, false)
			})
			if web && cmd.Context().Err() != nil {
				return nil
			} else if err != nil && cmd.Context().Err() != nil {
				return gaveUp(cmd.Context(), "")
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&web, "web", false, "drain and restore a fleet in a loop until Ctrl-C, and serve the live page")
	cmd.Flags().StringVar(&address, "http", "127.0.0.1:0", "with --web: the loopback `HOST:PORT` for the page; port 0 is any free one")
	t.addSim(cmd.Flags())
	return cmd
}

// patchTime is how long a drained node of the demo stays out of service.
const patchTime = 4 * time.Second

// sizeForWeb makes the fleet large and slow enough to watch, unless flags have sized it.
func sizeForWeb(flags *pflag.FlagSet, sim *bridge.SimulatorConfig) {
	if !flags.Changed("sim-nodes") {
		sim.Nodes = 18
	}
	if !flags.Changed("sim-start-delay") {
		sim.StartDelay = 4 * time.Second
	}
}

// patchForever serves the page, and patches the fleet again and again until ctx ends.
func (c *connection) patchForever(ctx context.Context, address string) error {
	hosts := pageHosts(address, nil)
	if len(hosts) == 0 {
		return exitf(exitUsage, "--http %q is not a loopback HOST:PORT, such as 127.0.0.1:8080", address)
	}
	url, err := c.local.stack.serveHTTP(ctx, address, page.Handler(hosts, c.local.stack.askOverview))
	if err != nil {
		return err
	}
	if err := c.local.stack.connectPage(ctx); err != nil {
		return err
	}
	if err := c.local.start(ctx, allServices...); err != nil {
		return err
	}
	c.result("A simulated fleet is being patched, zone by zone. Watch it at %s, and end it with Ctrl-C.", url)
	for round := 0; ; {
		status, err := c.status(ctx, &ebbv1.StatusQuery{})
		if err != nil {
			return err
		}
		requests, busy := dueRestores(status.Drains)
		if !busy {
			round++
			requests = append(requests, &ebbv1.DrainRequest{
				Id: fmt.Sprint("patch-", round), Selector: "pool=default", Concurrency: 3, OneAtATimeBy: "zone",
				HoldUntil: ebbv1.HoldUntil_HOLD_UNTIL_RESTORED, Message: "kernel patch", RequestedBy: "ebb demo",
			})
		}
		for _, r := range requests {
			if _, err := c.bus.Publish(ctx, r); err != nil {
				return err
			}
		}
		if !retry.Sleep(ctx, patchTime/4) {
			return gaveUp(ctx, "")
		}
	}
}

// dueRestores returns a request for each node that has been out of service for patchTime.
// busy reports whether any node is still draining or cordoned.
func dueRestores(drains []*ebbv1.DrainStatus) (restores []proto.Message, busy bool) {
	for _, d := range drains {
		busy = busy || d.Ending == nil || d.Cordoned
		if d.Ending != nil && d.Cordoned && time.Since(d.Ending.EndedAt.AsTime()) >= patchTime {
			restores = append(restores, &ebbv1.RestoreRequest{Id: "restore-" + d.DrainId, Nodes: []string{d.Node.Id}})
		}
	}
	return restores, busy
}
