package cli

import (
	"context"
	"os"
	"strconv"

	"github.com/ebb/ebb/internal/core/plan"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"

	"github.com/spf13/cobra"
)

func newPlan() *cobra.Command {
	f := &drainFlags{dryRun: true}
	cmd := &cobra.Command{
		Use:   "plan NODE... | -l SELECTOR",
		Short: "Show what a drain would do, and change nothing",
		Long: `Show what a drain would do, and change nothing.
It takes the arguments of 'ebb drain', and exits 1 if a node would not finish draining before its deadline without intervention.

A plan places each replacement by CPU and memory alone, and assumes that it starts as quickly as the latest copies did.`,
		Example: `  ebb plan client1
  ebb plan -l pool=gpu --concurrency 5 --one-at-a-time-by topology.kubernetes.io/zone
  ebb plan --cluster kubernetes node-1 --surge`,
		RunE: action(f.plan),
	}
	f.addTo(cmd, timeoutUsage)
	return cmd
}

// dryRun is a boolean flag that also accepts kubectl's values: client, server and none.
type dryRun bool

func addDryRun(cmd *cobra.Command, value *bool, usage string) {
	cmd.Flags().Var((*dryRun)(value), "dry-run", usage)
	cmd.Flags().Lookup("dry-run").NoOptDefVal = "true"
}

func (d *dryRun) Set(value string) error {
	on, err := strconv.ParseBool(value)
	if value == "client" || value == "server" || value == "none" {
		on, err = value != "none", nil
	}
	*d = dryRun(on)
	return err
}

func (d *dryRun) String() string { return strconv.FormatBool(bool(*d)) }

func (*dryRun) Type() string { return "bool" }

func (f *drainFlags) plan(cmd *cobra.Command, nodes []string) error {
	request, err := f.request(cmd, nodes)
	if err != nil {
		return err
	}
	// In a smaller cluster, a plan counts the work on every node to find capacity. The margin is for nodes that leave meanwhile.
	if f.focusOn(request.Nodes, request.Selector); f.focus != nil {
		f.focus.MinOthers = plan.MaxSpare + plan.MaxSpare/10
	}
	return f.showPlan(cmd, nil, func(ctx context.Context, c *connection) (*ebbv1.PlanReply, error) { return c.ebb.Plan(ctx, request) })
}

// showPlan prints the plan that ask returns. roll is nil for the plan of a drain.
func (f *drainFlags) showPlan(cmd *cobra.Command, roll *ebbv1.RollRequest, ask func(context.Context, *connection) (*ebbv1.PlanReply, error)) (err error) {
	if f.kind != "" {
		// The plan uses empty, temporary state, so that it does not resume any suspended drain.
		if f.scratch, err = os.MkdirTemp("", "ebb-plan-"); err != nil {
			return err
		}
		defer func() { _ = os.RemoveAll(f.scratch) }()
	}
	return f.use(cmd, func(ctx context.Context, c *connection) error {
		if err := c.local.syncMirror(ctx, bridgeProcess, coordinatorProcess); err != nil {
			return err
		}
		if err := c.local.warnOfDeployed(ctx, f.ignoreDeployed); err != nil {
			return err
		}
		reply, err := ask(ctx, c)
		if err != nil {
			return err
		}
		for _, node := range reply.Nodes {
			c.addTargetFlags(node.Blockers, nil)
		}
		if f.json {
			err = c.printJSON(reply)
		} else {
			c.results(planLines(reply, roll))
		}
		if err == nil && reply.Blocked {
			return &exitError{code: exitFailed}
		}
		return err
	})
}
