package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ebb/ebb/internal/history"
	"github.com/ebb/ebb/internal/limits"
	"github.com/ebb/ebb/internal/retry"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func newWait() *cobra.Command {
	var t target
	cmd := &cobra.Command{
		Use:   "wait ID",
		Short: "Show the progress of a drain request or a roll until it has ended on all its nodes",
		Long: `Show the progress of a drain request or a roll until it has ended on all its nodes.
The command exits 0 only if the request completed on all of them. It exits 1 for a request of one node that has since
been put back in service. The request may have ended days ago, so run 'ebb check' before you switch a node off.
For a roll, it shows what 'ebb roll' does and has the same exit code, but runs no command.`,
		Example: `  ebb drain client1 --id OPS-7 --detach
  ebb wait OPS-7`,
		Args: cobra.ExactArgs(1),
		RunE: action(func(cmd *cobra.Command, args []string) error {
			id := words.Clip(args[0], limits.MaxIDBytes)
			if id == "" {
				return exitf(exitUsage, "the id is empty")
			}
			return t.use(cmd, func(ctx context.Context, c *connection) error {
				if err := c.local.start(ctx, coordinatorProcess); err != nil {
					return err
				}
				reply, err := c.status(ctx, &ebbv1.StatusQuery{RequestId: id, AnswerOnly: true})
				switch answer := reply.GetAccepted(); {
				case err != nil:
					return err
				case reply.GetRejected() != nil:
					return exitf(exitUsage, "request %s was rejected: %s", id, reply.GetRejected().Cause)
				case answer.GetKind() == ebbv1.RequestKind_REQUEST_KIND_ROLL || id == state.AgentRollID:
					return c.watchRoll(ctx, id)
				case answer.GetKind() != ebbv1.RequestKind_REQUEST_KIND_DRAIN:
					return exitf(exitUsage, "no drain request with the id %q was accepted in the last seven days", id)
				}
				if err := c.local.checkEnded(ctx, id); err != nil {
					return err
				}
				return c.followEarlier(ctx, reply.GetAccepted(), reply.GetAccepted().Total > 1)
			})
		}),
	}
	t.add(cmd, 0, "stop showing progress and exit after this long")
	return cmd
}

// followEarlier follows a request from its first event. A completion that has been revoked by now is a success only with restoresExpected.
func (c *connection) followEarlier(ctx context.Context, answer *ebbv1.Accepted, restoresExpected bool) error {
	revoked, err := c.revokedDrains(ctx, answer)
	if err != nil {
		return err
	}
	before, err := c.beforeRequest(ctx, answer)
	if err != nil {
		return err
	}
	return c.follow(ctx, answer, before, func(ending *ebbv1.DrainEnded) bool {
		if revoked[ending.DrainId] {
			c.result("  since put back in service")
		}
		return restoresExpected || !revoked[ending.DrainId]
	})
}

// revokedDrains returns the ids of a request's completed drains whose nodes are back in service.
func (c *connection) revokedDrains(ctx context.Context, answer *ebbv1.Accepted) (map[string]bool, error) {
	reply, err := c.status(ctx, &ebbv1.StatusQuery{RequestId: answer.RequestId})
	revoked := map[string]bool{}
	for _, d := range reply.GetDrains() {
		revoked[d.DrainId] = d.Revoked
	}
	if err != nil || c.isNode() {
		return revoked, err
	}
	ids, err := retry.Do(ctx, func(context.Context) ([]string, error) {
		_, ids, err := history.Superseded(ctx, c.bus, answer, reply.Drains)
		return ids, err
	})
	for _, id := range ids {
		revoked[id] = true
	}
	return revoked, err
}

// checkEnded refuses to wait for a request that is suspended. Only the drain command checks that it is safe to resume it.
func (l *localEbb) checkEnded(ctx context.Context, requestID string) error {
	if l == nil {
		return nil
	}
	open, err := l.status(ctx, &ebbv1.StatusQuery{RequestId: requestID, OpenOnly: true})
	if len(open.GetDrains()) > 0 {
		return exitf(exitUsage, "request %s is suspended, and only runs while its 'ebb drain' command does; run that command again with the same --id", requestID)
	}
	return err
}

// earlierAnswer returns the answer that r got when it was sent before, or nil if its id is unused.
func (c *connection) earlierAnswer(ctx context.Context, r *ebbv1.DrainRequest) (*ebbv1.Accepted, error) {
	reply, err := c.status(ctx, &ebbv1.StatusQuery{RequestId: r.Id, AnswerOnly: true})
	answer := reply.GetAccepted()
	switch {
	case answer == nil:
		return nil, err
	case answer.Kind != ebbv1.RequestKind_REQUEST_KIND_DRAIN:
		return nil, exitf(exitUsage, "an earlier request has had the id %s, and was not for a drain; choose another, or leave --id out", r.Id)
	case answer.Digest != wire.Digest(r) && (answer.Digest != 0 || !wire.MatchesNodes(answer, r.Nodes)):
		return nil, exitf(exitUsage, "an earlier request has had the id %s, with other nodes or options; choose another, or follow that request with %s",
			r.Id, words.InSentence(waitCommand(r.Id)))
	default:
		return answer, nil
	}
}

// commandWithID returns an ebb command whose argument is a request's id, with the flags that follow it.
func commandWithID(name, requestID, flags string) string {
	if strings.HasPrefix(requestID, "-") {
		return invocation(words.Command("ebb", name)) + flags + " " + words.Command("--", requestID)
	}
	return invocation(words.Command("ebb", name, requestID)) + flags
}

func waitCommand(requestID string) string { return commandWithID("wait", requestID, "") }
