package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ebb/ebb/internal/retry"
	"github.com/ebb/ebb/internal/rules"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const requestTimeout = 30 * time.Second

func newCancel() *cobra.Command {
	var t target
	r := &ebbv1.CancelRequest{}
	cmd := &cobra.Command{
		Use:   "cancel NODE... | --request ID | --all",
		Short: "End drains and rolls, and put their nodes back in service",
		Long: `End drains and rolls, and put their nodes back in service.
Work that has moved is not moved back. With --request, a drain that other requests share goes on, and keeps its cordon.
A node that a roll has begun to work on stays cordoned, and its running command is left to finish.`,
		Example: `  ebb cancel client1
  ebb cancel --all --keep-cordon -m "wrong rack"`,
		RunE: action(func(cmd *cobra.Command, nodes []string) error {
			r.Id, r.Nodes = newRequestID(), nodes
			if err := checked(r, rules.CheckCancelRequest(r)); err != nil {
				return err
			}
			t.focusOn(nil, "")
			return t.use(cmd, func(ctx context.Context, c *connection) error {
				return submitAndAwaitUncordon(ctx, c, c.ebb.Cancel, r, "drain cancelled; ")
			})
		}),
	}
	cmd.Flags().StringVar(&r.RequestId, "request", "", "cancel the request with this `ID` on all its nodes")
	cmd.Flags().BoolVar(&r.All, "all", false, "cancel every drain and every roll")
	cmd.Flags().BoolVar(&r.KeepCordon, "keep-cordon", false, "leave the nodes cordoned")
	cmd.Flags().StringVarP(&r.Message, "message", "m", "", messageUsage)
	t.add(cmd, requestTimeout, timeoutUsage)
	return cmd
}

// submitAndAwaitUncordon submits a cancel or a restore, and waits until the cluster shows that the cordons are lifted.
func submitAndAwaitUncordon[R request](ctx context.Context, c *connection, send sender[R], r R, prefix string) error {
	// The jobwatcher is not started, so that no other drain in the local state moves an alloc.
	answer, err := submit(ctx, c, send, r, func() error { return c.local.start(ctx, nodewatcherProcess, coordinatorProcess) })
	if err == nil {
		err = c.local.start(ctx, bridgeProcess, steprunnerProcess)
	}
	if err != nil {
		return err
	}
	if answer.Total == 0 {
		c.result("%s", map[bool]string{true: "no drain is under way", false: "there is no node to restore"}[prefix != ""])
		return nil
	}

	query, drains := &ebbv1.StatusQuery{}, map[string]*ebbv1.DrainStatus{}
	if answer.Total == 1 {
		query.Node = answer.Nodes[0].Node.Id
	}
	restoring := func(node *ebbv1.AcceptedNode) bool { return drains[node.Node.Id].GetRestoring() }
	progressing := func(node *ebbv1.AcceptedNode) bool {
		return restoring(node) && (drains[node.Node.Id].Blockers[0].WaitingHelps || drains[node.Node.Id].Blockers[0].Step == "")
	}
	for start := time.Now(); ; {
		reply, err := c.status(ctx, query)
		if err != nil {
			return err
		}
		for _, d := range reply.Drains {
			drains[d.Node.Id] = d
		}
		i := slices.IndexFunc(answer.Nodes, restoring)
		problem := "lifting the cordon"
		if i >= 0 {
			waiting := drains[answer.Nodes[i].Node.Id]
			if problem = waiting.Node.Name + ": " + waiting.Blockers[0].Message; !slices.ContainsFunc(answer.Nodes, progressing) {
				return exitf(exitFailed, "%s stays cordoned, since %s", waiting.Node.Name, waiting.Blockers[0].Message)
			}
		} else if reply.Restoring == 0 || !slices.ContainsFunc(answer.Nodes, func(node *ebbv1.AcceptedNode) bool { return node.DrainId == "" }) {
			break
		}
		if time.Since(start) >= quietTime {
			c.wait(problem)
		}
		if !retry.Sleep(ctx, pollInterval/4) {
			return gaveUp(ctx, "the request was accepted, and the cordon will be lifted when ebb can; "+problem)
		}
	}
	for _, node := range answer.Nodes {
		state := "in service"
		// The status leaves out a node that has no drain. For such a node, the answer warns if it stays cordoned.
		stays := func(warning string) bool { return strings.HasPrefix(warning, node.Node.Name+" stays cordoned") }
		if d := drains[node.Node.Id]; d.GetCordoned() || d == nil && slices.ContainsFunc(answer.Warnings, stays) {
			state = "still cordoned"
		} else if node.Unavailable != "" {
			state = "not cordoned, but it " + node.Unavailable
		}
		if d := drains[node.Node.Id]; prefix != "" && node.DrainId == "" {
			c.result("%s: taken out of its roll; %s", node.Node.Name, state)
		} else if prefix != "" && d.GetDrainId() == node.DrainId && d.Ending == nil {
			c.result("%s: request cancelled; the drain goes on for other requests", node.Node.Name)
		} else {
			c.result("%s: %s%s", node.Node.Name, prefix, state)
		}
	}
	c.local.finish(ctx, query)
	return nil
}
