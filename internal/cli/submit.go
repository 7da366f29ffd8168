package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"os"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/limits"
	"github.com/ebb/ebb/internal/retry"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

type request interface {
	proto.Message
	GetId() string
}

// sender is a method of client.Client that stores a request and waits for its answer.
type sender[R request] func(context.Context, R) (*ebbv1.Accepted, error)

// submit sends a request and prints the warnings in its answer. It calls stored, if that is not nil,
// after the request has been stored and before the wait for the answer.
func submit[R request](ctx context.Context, c *connection, send sender[R], r R, stored func() error) (*ebbv1.Accepted, error) {
	// A drain that was stored with no ebb running would start whenever one did. A machine that is shutting down cannot wait for that.
	if drain, ok := any(r).(*ebbv1.DrainRequest); ok && !drain.ShuttingDown {
		if err := c.awaitEbb(ctx); err != nil {
			return nil, exitf(exitNoAnswer, "%v; the request was not stored", err)
		}
	}
	hooks := retry.HooksOf(ctx)
	hooks.Stored = func() (_ context.Context, err error) {
		if stored != nil {
			err = withExitCode(exitFailed, stored())
		}
		return retry.WithHooks(ctx, retry.Hooks{NewObserver: func() retry.Observer { return answerReporter{c, r.GetId(), time.Now()} }}), err
	}
	answer, err := send(retry.WithHooks(ctx, hooks), r)
	c.local.rememberRequest(answer)
	for _, warning := range answer.GetWarnings() {
		c.note("warning: %s", invokeClosing(warning))
	}
	return answer, usageError(err)
}

// answerReporter observes the wait for the answer to a stored request, and prints why there is none yet.
type answerReporter struct {
	*connection
	requestID string
	start     time.Time
}

func (r answerReporter) Attempt(ctx context.Context, try func(context.Context) error) error {
	err := try(ctx)
	unanswered, ok := errors.AsType[*retry.UnansweredError](err)
	switch {
	case !ok:
		return err
	case time.Since(r.start) < quietTime || ctx.Err() != nil:
	case !r.nc.IsConnected():
		r.wait("the request is stored, but " + disconnected(r.nc).Error())
	case unanswered.Err != nil:
		r.wait("the request is stored, but " + r.describe(unanswered.Err).Error())
	case unanswered.MirrorProblem != "":
		r.wait("the request is stored, but the mirror of the cluster is stale: " + r.mirrorProblem(ctx, unanswered.MirrorProblem))
	}
	// No error is permanent now. The request will be carried out, so the command must not exit as if it had been refused.
	return errors.New("no answer yet")
}

func (r answerReporter) GaveUp(ctx context.Context) error {
	return gaveUp(ctx, "request "+r.requestID+" is stored, and will be carried out when ebb gets to it")
}

// checked returns a usage error if problem is not nil, or if the request has text that is not UTF-8.
func checked(r request, problem error) error {
	if _, err := proto.Marshal(r); problem == nil && err != nil {
		return exitf(exitUsage, "names, messages and meta must be UTF-8")
	}
	return usageError(problem)
}

// whoAmI returns "user@host", or whichever part is known.
func whoAmI() string {
	host, _ := os.Hostname()
	name := cmp.Or(os.Getenv("SUDO_USER"), os.Getenv("USER"))
	return words.Clip(strings.Trim(name+"@"+host, "@"), limits.MaxIDBytes-10)
}

func newRequestID() string { return "cli-" + strings.ToLower(rand.Text()[:12]) }
