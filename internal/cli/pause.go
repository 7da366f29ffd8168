package cli

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/explain"

	"github.com/spf13/cobra"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/words"
	"github.com/ebb/ebb/pkg/client"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func newPause() *cobra.Command {
	r := &ebbv1.PauseRequest{Id: newRequestID()}
	cmd := pauseCommand(r, &r.RequestId, &r.Name, rules.CheckPauseRequest, (*client.Client).Pause, "paused", &cobra.Command{
		Use:   "pause",
		Short: "Pause drains until 'ebb resume'",
		Long: `Pause drains until 'ebb resume'. While they are paused, ebb cordons no node and stops no work, even by force.
Work that is already stopping continues to stop. New requests are accepted and wait. Deadlines do not count down.
Only a machine that will be terminated regardless is still drained.

A pause with a name is lifted only by a resume with that name, and drains go on when the last pause is lifted.`,
		Example: `  ebb pause --name incident -m "incident 4711"
  ebb pause --request patch-run`,
	})
	cmd.Flags().StringVarP(&r.Message, "message", "m", "", messageUsage)
	cmd.Flags().StringVar(&r.RequestedBy, "requested-by", "", requestedByUsage)
	cmd.PreRun = func(*cobra.Command, []string) { r.RequestedBy = cmp.Or(r.RequestedBy, whoAmI()) }
	return cmd
}

func newResume() *cobra.Command {
	r := &ebbv1.ResumeRequest{Id: newRequestID()}
	cmd := pauseCommand(r, &r.RequestId, &r.Name, rules.CheckResumeRequest, (*client.Client).Resume, "resumed", &cobra.Command{
		Use:   "resume",
		Short: "Resume drains that were paused by 'ebb pause' or by --max-failures",
		Example: `  ebb resume
  ebb resume --name incident
  ebb resume --request patch-run
  ebb resume --request december --retry-failed`,
	})
	cmd.Flags().BoolVar(&r.RetryFailed, "retry-failed", false, "with the --request of a roll: try its failed nodes again, each from the step that failed")
	return cmd
}

// pauseCommand makes cmd check and send r, which is a pause or a resume. Its flags set requestID and name.
func pauseCommand[R request](r R, requestID, name *string, check func(R) error,
	method func(*client.Client, context.Context, R) (*ebbv1.Accepted, error), done string, cmd *cobra.Command,
) *cobra.Command {
	var t target
	cmd.Args = cobra.NoArgs
	cmd.RunE = action(func(cmd *cobra.Command, _ []string) error {
		// An empty variable in a script must not pause or resume something else.
		for _, flag := range []string{"request", "name"} {
			if value, _ := cmd.Flags().GetString(flag); cmd.Flags().Changed(flag) && value == "" {
				return exitf(exitUsage, "--%s is empty", flag)
			}
		}
		if err := checked(r, check(r)); err != nil {
			return err
		}
		t.focusOn(nil, "")
		return t.use(cmd, func(ctx context.Context, c *connection) error {
			if resume, ok := any(r).(*ebbv1.ResumeRequest); ok && resume.RetryFailed {
				// The retry depends on which nodes are still cordoned.
				if err := c.local.syncMirror(ctx, bridgeProcess); err != nil {
					return err
				}
			}
			send := func(ctx context.Context, r R) (*ebbv1.Accepted, error) { return method(c.ebb, ctx, r) }
			answer, err := submit(ctx, c, send, r, func() error { return c.local.start(ctx, coordinatorProcess) })
			if err != nil {
				return err
			}
			for _, outcome := range []string{explain.StillHaltedWords, explain.NoSuchPauseWords, explain.StillPausedWords} {
				if slices.ContainsFunc(answer.Warnings, func(warning string) bool { return strings.Contains(warning, outcome) }) {
					done = outcome
				}
			}
			c.result("%s, with %s open", done, words.Count(answer.Total, "drain"))
			return nil
		})
	})
	cmd.Flags().StringVar(requestID, "request", "", "apply only to the drains of the request with this `ID`")
	cmd.Flags().StringVar(name, "name", "", "the pause's `NAME`; pauses with different names are set and lifted separately")
	t.add(cmd, requestTimeout, timeoutUsage)
	return cmd
}
