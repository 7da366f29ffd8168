package cli

import (
	"context"
	"math"
	"os"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/internal/retry"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
	"github.com/ebb/ebb/services/bridge"
)

func newDemo() *cobra.Command {
	t := target{clusterFlags: clusterFlags{kind: "sim", apiRate: math.MaxFloat64}}
	var web, roll bool
	var address string
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Drain a node of a simulated cluster, and show the progress",
		Long: `Drain a node of a simulated cluster, and show the progress.
The demo runs ebb's real services. It needs no setup, leaves no files, and opens a port only with --web.`,
		Example: `  ebb demo
  ebb demo --roll
  ebb demo --web
  ebb demo --sim-allocs-per-node 12 --sim-start-delay 3s`,
		Args: cobra.NoArgs,
		RunE: action(func(cmd *cobra.Command, _ []string) (err error) {
			if web {
				sizeFleet(cmd.Flags(), &t.sim, 18, 4*time.Second)
			} else if err := refuseWith(cmd, "a demo without --web", "http"); err != nil {
				return err
			} else if roll {
				sizeFleet(cmd.Flags(), &t.sim, 9, time.Second/2)
			}
			if t.sim.Nodes < 2 {
				return exitf(exitUsage, "--sim-nodes must be at least 2, so that allocations have somewhere to go")
			}
			if t.data, err = os.MkdirTemp("", "ebb-demo-"); err != nil {
				return err
			}
			defer func() { _ = os.RemoveAll(t.data) }()
			err = t.use(cmd, func(ctx context.Context, c *connection) error {
				if web {
					return c.patchForever(ctx, address, t.sim.StartDelay)
				} else if roll {
					c.note("A simulated cluster has %s in three zones. Patching and rebooting them, two at a time and zone by zone.", words.Count(t.sim.Nodes, "node"))
					return c.roll(ctx, ctx, c.demoRoll("demo", t.sim.StartDelay))
				}
				c.note("A simulated cluster has %s with %s each. Draining node-1, one copy of each service at a time.",
					words.Count(t.sim.Nodes, "node"), words.Count(t.sim.AllocsPerNode, words.Alloc("sim")))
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
	cmd.Flags().BoolVar(&roll, "roll", false, "patch and reboot every node, instead of draining one")
	cmd.Flags().BoolVar(&web, "web", false, "roll a fleet in a loop until Ctrl-C, and serve the live page")
	cmd.Flags().StringVar(&address, "http", "127.0.0.1:0", "with --web: the loopback `HOST:PORT` for the page; port 0 is any free one")
	t.addSim(cmd.Flags())
	return cmd
}

// sizeFleet makes the fleet large and slow enough to watch, unless flags have sized it.
func sizeFleet(flags *pflag.FlagSet, sim *bridge.SimulatorConfig, nodes int, startDelay time.Duration) {
	if !flags.Changed("sim-nodes") {
		sim.Nodes = nodes
	}
	if !flags.Changed("sim-start-delay") {
		sim.StartDelay = startDelay
	}
}

// demoRoll returns a roll of the simulated fleet. Each of its steps takes stepTime, and its reboot restarts the simulated node.
func (c *connection) demoRoll(id string, stepTime time.Duration) *rollJob {
	fleet, _ := driver.Link(c.local.stack.cluster).Driver().(*sim.Fleet)
	r := &ebbv1.RollRequest{Id: id, All: true, Drain: &ebbv1.DrainRequest{Concurrency: 2, OneAtATimeBy: "zone", Message: "kernel patch", RequestedBy: "ebb demo"}}
	for _, step := range rollSteps {
		if step.Point != ebbv1.StepPoint_STEP_POINT_START {
			r.Steps = append(r.Steps, step.StepSpec)
		}
	}
	run := func(ctx context.Context, grant *ebbv1.StepGrant, _ func(string)) *ebbv1.StepResult {
		if retry.Sleep(ctx, stepTime); grant.Run.Step == "reboot" {
			fleet.Boot(grant.NodeName)
		}
		return &ebbv1.StepResult{Run: grant.Run, Outcome: ebbv1.StepOutcome_STEP_OUTCOME_DONE}
	}
	return &rollJob{request: r, timeout: defaultStepTimeout, run: run, started: func() {}}
}
