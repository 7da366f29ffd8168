package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ebb/ebb/internal/rules"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func newUncordon() *cobra.Command {
	var t target
	r := &ebbv1.RestoreRequest{Id: newRequestID()}
	cmd := &cobra.Command{
		Use:   "uncordon NODE... | -l SELECTOR",
		Short: "Let nodes take new work again",
		Long: `Let nodes take new work again.
It does the same as 'ebb restore', and lifts the cordon of 'ebb cordon' or of a drain that has ended.`,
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
			return t.use(cmd, func(ctx context.Context, c *connection) error { return c.restore(ctx, r) })
		}),
	}
	cmd.Flags().StringVarP(&r.Selector, "selector", "l", "", selectorUsage)
	t.add(cmd, requestTimeout, timeoutUsage)
	return cmd
}
