package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/words"
	"github.com/ebb/ebb/pkg/client"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func newPause() *cobra.Command {
	r := &ebbv1.PauseRequest{Id: newRequestID()}
	cmd := pauseCommand(r, &r.RequestId, rules.CheckPauseRequest, (*client.Client).Pause, "paused", &cobra.Command{
		Use:   "pause",
		Short: "Pause drains until 'ebb resume'",
		Long: `Pause drains until 'ebb resume'. While they are paused, ebb cordons no node and stops no alloc, even by force.
Allocs that are already stopping continue to stop. New requests are accepted and wait. Deadlines do not count down.`,
		Example: `  ebb pause -m "incident 4711"
  ebb pause --request patch-run`,
	})
	cmd.Flags().StringVarP(&r.Message, "message", "m", "", messageUsage)
	return cmd
}

func newResume() *cobra.Command {
	r := &ebbv1.ResumeRequest{Id: newRequestID()}
	return pauseCommand(r, &r.RequestId, rules.CheckResumeRequest, (*client.Client).Resume, "resumed", &cobra.Command{
		Use:   "resume",
		Short: "Resume drains that were paused by 'ebb pause' or by --max-failures",
		Example: `  ebb resume
  ebb resume --request patch-run`,
	})
}

// pauseCommand makes cmd check and send r, which is a pause or a resume. The --request flag sets requestID.
func pauseCommand[R request](r R, requestID *string, check func(R) error,
	method func(*client.Client, context.Context, R) (*ebbv1.Accepted, error), done string, cmd *cobra.Command,
) *cobra.Command {
	var t target
	cmd.Args = cobra.NoArgs
	cmd.RunE = action(func(cmd *cobra.Command, _ []string) error {
		if cmd.Flags().Changed("request") && *requestID == "" {
			return exitf(exitUsage, "--request is empty")
		}
		if err := checked(r, check(r)); err != nil {
			return err
		}
		return t.use(cmd, func(ctx context.Context, c *connection) error {
			send := func(ctx context.Context, r R) (*ebbv1.Accepted, error) { return method(c.ebb, ctx, r) }
			answer, err := submit(ctx, c, send, r, func() error { return c.local.start(ctx, coordinatorProcess) })
			if err == nil {
				c.result("%s, with %s open", done, words.Count(answer.Total, "drain"))
			}
			return err
		})
	})
	cmd.Flags().StringVar(requestID, "request", "", "apply only to the drains of the request with this `ID`")
	t.add(cmd, requestTimeout, timeoutUsage)
	return cmd
}
