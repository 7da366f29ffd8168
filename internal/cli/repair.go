package cli

import (
	"context"

	"github.com/spf13/cobra"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func newRepair() *cobra.Command {
	var t target
	cmd := &cobra.Command{
		Use:   "repair",
		Short: "Make ebb ready again after it has lost stored state",
		Long: `Make ebb ready again after it has lost stored state. ebb rebuilds what it can by itself. If requests or
drains are lost for good, it reports that in 'ebb status', and is not ready until this command accepts the loss.
The command lifts no cordon and no pause. It prints what 'ebb status' still says about those.`,
		Example: "  ebb repair",
		Args:    cobra.NoArgs,
		RunE:    action(func(cmd *cobra.Command, _ []string) error { return t.use(cmd, repair) }),
	}
	t.add(cmd, requestTimeout, timeoutUsage)
	return cmd
}

func repair(ctx context.Context, c *connection) error {
	r := &ebbv1.ResumeRequest{Id: newRequestID(), Repair: true}
	answer, err := submit(ctx, c, c.ebb.Resume, r, func() error { return c.local.start(ctx, coordinatorProcess) })
	if err != nil {
		return err
	}
	// The answer's warnings are the losses that were accepted.
	if len(answer.Warnings) == 0 {
		c.result("nothing needed repair")
	} else {
		c.result("repaired")
	}
	reply, err := c.status(ctx, &ebbv1.StatusQuery{OpenOnly: true})
	c.results(reply.GetNotes())
	return err
}
