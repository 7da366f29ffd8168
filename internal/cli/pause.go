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
		Short: "Halt every cordon, stop and forcing, until resumed",
		Long: `Halt every cordon, stop and forcing, until resumed. Allocs that were told to stop go on stopping.
Requests are still accepted, and wait. The clocks of deadlines stand still.`,
		Example: `  ebb pause -m "incident 4711"
  ebb pause --request patch-run`,
	})
	cmd.Flags().StringVarP(&r.Message, "message", "m", "", "why, for whoever looks")
	return cmd
}

func newResume() *cobra.Command {
	r := &ebbv1.ResumeRequest{Id: newRequestID()}
	return pauseCommand(r, &r.RequestId, rules.CheckResumeRequest, (*client.Client).Resume, "resumed", &cobra.Command{
		Use:   "resume",
		Short: "Go on after a pause, or after a request's failures",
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
	cmd.Flags().StringVar(requestID, "request", "", "only the drains of the request with this `ID`")
	t.add(cmd, releaseTimeout, "give up waiting after this long")
	return cmd
}
