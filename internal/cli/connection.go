package cli

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ebb/ebb/internal/retry"
	"github.com/ebb/ebb/internal/service"
	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/pkg/bus"
	"github.com/ebb/ebb/pkg/client"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// pollInterval is how often progress is refreshed. It does not slow a drain down.
	pollInterval = 200 * time.Millisecond
	callTimeout  = 3 * time.Second
	// quietTime is how long a command waits before it prints what it is waiting for.
	quietTime = time.Second
)

// connection is a command's connection to ebb.
type connection struct {
	*screen
	nc  *nats.Conn
	ebb *client.Client
	// bus is for what pkg/client does not offer, such as reading events from a sequence number.
	bus *bus.Bus
	// local is nil unless ebb runs in this process.
	local *localEbb
	// clustered is set with --cluster. local is then nil only if the command is the guest of another.
	clustered bool
	// search is nil if ebb runs in this process.
	search *search
	// targetFlags are the flags that another command needs to reach the same ebb. Each follows a space.
	targetFlags string
	// kubectlFlags are those of them that kubectl needs to reach the same cluster.
	kubectlFlags string
	background   sync.WaitGroup
}

// open opens the client. Calls that use the returned context print why they are waiting, and return errors with exit codes.
func (c *connection) open(ctx context.Context) (_ context.Context, err error) {
	ctx = retry.WithHooks(ctx, retry.Hooks{
		NewObserver: func() retry.Observer {
			return &retryReporter{connection: c, start: time.Now(), problem: "NATS at " + service.Address(c.nc) + " has not answered"}
		},
		Opened: func(b *bus.Bus) { c.bus = b },
		// An ebb in this process has only just begun to read the cluster, so a check waits for it.
		AllowStale: c.local == nil,
	})
	c.ebb, err = client.New(ctx, c.nc)
	return ctx, err
}

// status returns every page of the status, with its remedies addressed to this command's ebb.
func (c *connection) status(ctx context.Context, query *ebbv1.StatusQuery) (*ebbv1.StatusReply, error) {
	reply, err := c.ebb.Status(ctx, query)
	if err == nil {
		c.nameSlowLinks(ctx, reply)
	}
	for _, d := range reply.GetDrains() {
		c.addTargetFlags(d.Blockers, d.Risks)
	}
	for i, note := range reply.GetNotes() {
		reply.Notes[i] = invokeClosing(note)
	}
	return reply, usageError(err)
}

// try makes one attempt with a timeout, unless NATS is disconnected.
func (c *connection) try(ctx context.Context, try func(context.Context) error) error {
	if !c.nc.IsConnected() {
		return disconnected(c.nc)
	}
	ctx, cancel := context.WithTimeout(ctx, c.search.callTimeout())
	defer cancel()
	return c.describe(try(ctx))
}

// describe words an error from the bus for the operator, and gives a permanent one its exit code.
func (c *connection) describe(err error) error {
	rejection, rejected := errors.AsType[*client.RejectedError](err)
	switch address := service.Address(c.nc); {
	case errors.Is(err, bus.ErrNoCoordinator) && !c.clustered:
		return fmt.Errorf("%w on NATS at %s", err, address)
	case !retry.IsPermanent(err):
		return err
	case rejected:
		err = exitf(exitUsage, "%s", invokeClosing(rejection.Cause))
	case errors.Is(err, nats.ErrMaxPayload):
		err = exitf(exitUsage, "the request is over the %d bytes that NATS takes in one message", c.nc.MaxPayload())
	case errors.Is(err, nats.ErrPermissionViolation):
		err = exitf(exitUsage, "NATS at %s does not let this user do that: %v", address, err)
	case errors.Is(err, bus.ErrFull):
		err = exitf(exitFailed, "the request was not stored: %v", err)
	case errors.Is(err, jetstream.ErrJetStreamNotEnabled) || errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount):
		err = exitf(exitFailed, "NATS at %s has no JetStream for this user, and ebb needs it", address)
	}
	return retry.Permanent(withExitCode(exitFailed, err))
}

// disconnected says why the connection is down. The error is permanent if NATS has refused the login or is not trusted.
func disconnected(nc *nats.Conn) error {
	err := service.Unreachable(nc)
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted || errors.Is(err, nats.ErrAuthorization) {
		return retry.Permanent(withExitCode(exitFailed, err))
	}
	// The cause is not wrapped, because an earlier error of the connection must not end the retries.
	return errors.New(err.Error())
}

// retryReporter observes the attempts of one call, and prints why the call is still trying.
type retryReporter struct {
	*connection
	start time.Time
	// problem is why the latest attempt failed.
	problem string
	retried bool
}

func (r *retryReporter) Attempt(ctx context.Context, try func(context.Context) error) error {
	err := r.try(ctx, try)
	if err == nil || retry.IsPermanent(err) {
		// A call that succeeds at once leaves the last message alone. Otherwise a caller that polls would print its own again.
		if r.retried {
			r.wait("")
		}
		return err
	}
	r.retried = true
	if ctx.Err() == nil {
		r.problem = err.Error()
	}
	// When JetStream is down, calls only time out, so the server is asked for the reason.
	asking, cancel := context.WithTimeout(context.WithoutCancel(ctx), r.search.callTimeout()/6)
	defer cancel()
	if reason := streams.UnreadyReason(asking, r.nc, "nats"); reason != "" && !strings.Contains(r.problem, reason) {
		r.problem += " (" + reason + ")"
	}
	if time.Since(r.start) >= quietTime {
		r.wait(r.problem)
	}
	return err
}

func (r *retryReporter) GaveUp(ctx context.Context) error { return gaveUp(ctx, r.problem) }

// gaveUp returns the error of a command that was interrupted or timed out while it waited.
func gaveUp(ctx context.Context, detail string) error {
	cause := context.Cause(ctx)
	if exit, ok := errors.AsType[*exitError](cause); ok {
		return exit
	}
	why := "interrupted"
	if errors.Is(cause, errTimeout) || errors.Is(cause, errNoEbb) {
		why = cause.Error()
	}
	return exitf(exitNoAnswer, "%s", strings.TrimSuffix(why+": "+detail, ": "))
}
