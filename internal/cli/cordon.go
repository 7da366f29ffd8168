package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/retry"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const noNodesGiven = "name at least one node, or give a selector with -l"

func newCordon() *cobra.Command {
	var t target
	r := &ebbv1.CordonRequest{Id: newRequestID()}
	cmd := &cobra.Command{
		Use:   "cordon NODE... | -l SELECTOR",
		Short: "Keep new work off nodes, and move none",
		Long: `Keep new work off nodes, and move none. The command exits when the cluster shows the cordons.
A cancel, a roll or a trigger does not lift such a cordon; 'ebb uncordon' and 'ebb restore' do.
The policy's limits, windows and steps do not apply. During a pause the command is refused.`,
		Example: `  ebb cordon client1 -m "disk errors"
  ebb cordon -l pool=gpu
  ebb cordon --cluster kubernetes node-1`,
		RunE: action(func(cmd *cobra.Command, nodes []string) error {
			if r.Nodes, r.RequestedBy = nodes, cmp.Or(r.RequestedBy, whoAmI()); len(nodes) == 0 && strings.TrimSpace(r.Selector) == "" {
				return exitf(exitUsage, noNodesGiven)
			}
			if err := checked(r, rules.CheckCordonRequest(r)); err != nil {
				return err
			}
			t.focusOn(nodes, r.Selector)
			return t.use(cmd, func(ctx context.Context, c *connection) error { return c.cordon(ctx, r) })
		}),
	}
	cmd.Flags().StringVarP(&r.Selector, "selector", "l", "", selectorUsage)
	cmd.Flags().StringVarP(&r.Message, "message", "m", "", messageUsage)
	cmd.Flags().StringVar(&r.RequestedBy, "requested-by", "", requestedByUsage)
	t.add(cmd, requestTimeout, timeoutUsage)
	return cmd
}

func (c *connection) cordon(ctx context.Context, r *ebbv1.CordonRequest) error {
	// The jobwatcher is not started, so that no drain in the local state moves an alloc.
	if err := c.local.syncMirror(ctx, bridgeProcess, nodewatcherProcess, coordinatorProcess); err != nil {
		return err
	}
	if reply, err := c.status(ctx, &ebbv1.StatusQuery{AnswerOnly: true}); err != nil {
		return err
	} else if reply.Format == 0 {
		return tooOld("has no cordon command")
	}
	answer, err := submit(ctx, c, c.ebb.Cordon, r, nil)
	if err != nil {
		return err
	}
	cordons, refusals, err := c.awaitCordons(ctx, answer)
	if err != nil {
		return err
	}
	var missing []string
	for _, node := range answer.Nodes {
		switch {
		case node.ForeignCordon:
			c.result("%s: already cordoned by someone else", node.Node.Name)
		case cordons[node.Node.Id] != nil:
			c.result("%s: cordoned", node.Node.Name)
		default:
			missing = append(missing, node.Node.Name)
		}
	}
	if len(missing) == 0 {
		return nil
	}
	refusals = slices.DeleteFunc(refusals, func(refusal *ebbv1.RefusedCordon) bool { return refusal.RequestId != answer.RequestId })
	for _, refusal := range refusals {
		c.result("%s: the cluster has refused the cordon: %s", refusal.Node.Name, refusal.Cause)
	}
	if len(refusals) == 0 {
		return exitf(exitFailed, "someone has lifted the cordon of %s at once, or the node is gone", words.List(missing))
	}
	return exitf(exitFailed, "could not cordon %s", words.List(missing))
}

// awaitCordons waits until the cluster shows or has refused each cordon of a request. It returns those that are in place, by node id,
// and the latest refusals of any request.
func (c *connection) awaitCordons(ctx context.Context, answer *ebbv1.Accepted) (map[string]*ebbv1.CordonStatus, []*ebbv1.RefusedCordon, error) {
	for start := time.Now(); ; {
		reply, err := c.status(ctx, &ebbv1.StatusQuery{CordonsOnly: true})
		if err != nil {
			return nil, nil, err
		}
		cordons := map[string]*ebbv1.CordonStatus{}
		for _, cordon := range reply.Cordons {
			cordons[cordon.Node.Id] = cordon
		}
		i := slices.IndexFunc(answer.Nodes, func(node *ebbv1.AcceptedNode) bool { return cordons[node.Node.Id].GetBlocker() != nil })
		if i < 0 {
			return cordons, reply.RefusedCordons, nil
		}
		node := answer.Nodes[i].Node
		problem := node.Name + ": " + cordons[node.Id].Blocker.Message
		if time.Since(start) >= quietTime {
			c.wait(problem)
		}
		if !retry.Sleep(ctx, pollInterval/4) {
			return nil, nil, gaveUp(ctx, "the request was accepted, and the cordon will be placed when ebb can; "+problem)
		}
	}
}

// cordonLines describes the cordons that cordon requests have asked for.
func cordonLines(cordons []*ebbv1.CordonStatus, now time.Time) (lines []string) {
	slices.SortStableFunc(cordons, func(a, b *ebbv1.CordonStatus) int { return cmp.Compare(a.Node.Name, b.Node.Name) })
	for _, cordon := range cordons {
		r, what := cordon.Request, "cordoned"
		if cordon.Blocker != nil {
			what = "cordon requested"
		}
		line := fmt.Sprintf("%s: %s %s ago%s", cordon.Node.Name, what, words.Duration(now.Sub(r.At.AsTime())), explain.By(r.RequestedBy, r.Caller))
		if lines = append(lines, joinWords(": ", line, r.Message)); cordon.Blocker != nil {
			lines = append(lines, "  - "+blockerWords(cordon.Blocker, now))
		}
	}
	return lines
}
