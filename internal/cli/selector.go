package cli

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/rules"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// checkSelector refuses a command whose -l is invalid. The error lists keys that the nodes have, if those can be read at once.
func (t *target) checkSelector(cmd *cobra.Command) error {
	flag := cmd.Flags().Lookup("selector")
	if flag == nil {
		return nil
	}
	if err := rules.CheckSelector(flag.Value.String()); err != nil {
		return exitf(exitUsage, "%v. %s", err, explain.SelectorForm(t.lookUp(cmd, "", keysOfCluster, (*ebbv1.StatusReply).GetLabelKeys)))
	}
	return nil
}

func keysOfCluster(ctx context.Context, drv driver.Driver) []string {
	lister, ok := drv.(driver.Lister)
	if !ok {
		return nil
	}
	nodes, _ := lister.ListNodes(ctx)
	return explain.LabelKeys(slices.Values(nodes))
}
