package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func newUncordon() *cobra.Command {
	var t target
	r := &ebbv1.RestoreRequest{Id: newRequestID()}
	cmd := &cobra.Command{
		Use:   "uncordon NODE... | -l SELECTOR",
		Short: "Let nodes take new work again",
		Long: `Lift the cordon that ebb placed on nodes, for 'ebb cordon' or for a drain that has ended, as 'ebb restore' does.
The policy's steps for a returning node run first.

The command ends no roll, and no drain but a self-drain. It refuses a node that is being drained or rolled, or that
someone else has cordoned, and says what to run instead. With -l, such a node is passed over with a warning.`,
		Example: `  ebb uncordon client1
  ebb uncordon -l pool=gpu`,
		RunE: action(func(cmd *cobra.Command, nodes []string) error {
			if r.Nodes = nodes; len(nodes) == 0 && strings.TrimSpace(r.Selector) == "" {
				return exitf(exitUsage, noNodesGiven)
			} else if len(nodes) > 0 && r.Selector != "" {
				return exitf(exitUsage, "say what to uncordon with either nodes or a selector")
			}
			if err := checked(r, rules.CheckRestoreRequest(r)); err != nil {
				return err
			}
			t.focusOn(nil, r.Selector)
			return t.use(cmd, func(ctx context.Context, c *connection) error { return c.uncordon(ctx, r) })
		}),
	}
	cmd.Flags().StringVarP(&r.Selector, "selector", "l", "", "uncordon the nodes that match this label `SELECTOR`, instead of naming them")
	t.add(cmd, requestTimeout, timeoutUsage)
	return cmd
}

// uncordon restores nodes, and says what that does besides lifting their cordons.
func (c *connection) uncordon(ctx context.Context, r *ebbv1.RestoreRequest) error {
	if err := c.local.syncMirror(ctx, bridgeProcess, nodewatcherProcess, coordinatorProcess); err != nil {
		return err
	}
	before, err := c.status(ctx, &ebbv1.StatusQuery{})
	if err != nil {
		return err
	}
	var rolled []*ebbv1.RollNode
	for _, s := range before.Rolls {
		if s.EndedAt != nil {
			continue
		}
		roll, err := c.rollStatus(ctx, s.Request.Id)
		if err != nil {
			return err
		}
		rolled = append(rolled, roll.Nodes...)
	}
	return submitAndAwaitUncordon(ctx, c, func(ctx context.Context, r *ebbv1.RestoreRequest) (*ebbv1.Accepted, error) {
		answer, err := c.ebb.Restore(ctx, r)
		if len(answer.GetNodes()) > 0 {
			answer.Warnings = append(answer.Warnings, uncordonWarnings(before, rolled, answer.Nodes)...)
		}
		return answer, err
	}, r, "")
}

// uncordonWarnings says what else changes when nodes are restored. rolled has the nodes of the open rolls.
func uncordonWarnings(before *ebbv1.StatusReply, rolled []*ebbv1.RollNode, nodes []*ebbv1.AcceptedNode) (warnings []string) {
	for _, pause := range before.Pauses {
		warnings = append(warnings, "a pause does not hold back an uncordon: "+explain.PauseNote(pause))
	}
	restored := map[string]bool{}
	for _, node := range nodes {
		restored[node.Node.Id] = true
	}
	for _, d := range slices.DeleteFunc(before.Drains, func(d *ebbv1.DrainStatus) bool { return !restored[d.Node.Id] || d.Restoring }) {
		// The only open drain that a restore accepts is a self-drain.
		if d.Ending == nil {
			warnings = append(warnings, "the self-drain of "+d.Node.Name+" is cancelled")
		} else if d.Phase == ebbv1.Phase_PHASE_COMPLETE && !d.Revoked {
			warnings = append(warnings, d.Node.Name+" was drained, and is no longer safe to switch off")
		}
	}
	for _, n := range rolled {
		switch {
		case !restored[n.Node.Id]:
		case !state.RollNodeEnded(n):
			warnings = append(warnings, n.Node.Name+" stays in the roll "+n.RequestId+", which cordons it in its turn")
		case n.HoldsSlot:
			warnings = append(warnings, "the roll "+n.RequestId+" has not finished its work on "+n.Node.Name+", and no longer waits for the node")
		}
	}
	return warnings
}
