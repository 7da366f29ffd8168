package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/core/bridge"
	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/limits"
	"github.com/ebb/ebb/internal/service"
	"github.com/ebb/ebb/internal/service/health"
	"github.com/ebb/ebb/internal/store"
	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/words"
	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// pollInterval paces retries and the progress shown. No drain waits for it.
	pollInterval = 200 * time.Millisecond
	callTimeout  = 3 * time.Second
	// quietTime is how long a wait may last before it is worth a line.
	quietTime = time.Second
)

// client is a command's side of the bus. It keeps trying until its context ends, and says why.
type client struct {
	*screen
	stack *stack
	// kind is the cluster of an ebb that lives in this process, or empty.
	kind string
	// aimedBy is the flags by which another command reaches the same ebb, each after a space.
	aimedBy string
	nc      *nats.Conn
	bus     *bus.Bus
	helpers sync.WaitGroup
	// stored is the sequence of the command's request.
	stored uint64
}

func (c *client) open(ctx context.Context) error {
	if c.stack.server != nil {
		if err := c.stack.tend(ctx, func(error) {}); err != nil {
			return err
		}
	}
	return c.retry(ctx, func(ctx context.Context) (err error) {
		c.bus, err = bus.Open(ctx, c.nc)
		return err
	})
}

// runLocally starts services, if ebb lives in this process.
func (c *client) runLocally(ctx context.Context, services ...process) error {
	if c.kind == "" {
		return nil
	}
	return c.stack.start(ctx, services...)
}

// awaitCluster waits for a bridge that lives in this process to have read its cluster.
func (c *client) awaitCluster(ctx context.Context) error {
	return c.retry(ctx, func(context.Context) error {
		switch err := c.stack.board.Problem(string(bridgeProcess)); {
		case errors.Is(err, bridge.ErrOtherCluster):
			return exitf(exitUsage, "%v", err)
		case errors.Is(err, driver.ErrRefused):
			return exitf(exitFailed, "%v", err)
		case errors.Is(err, bridge.ErrLacks):
			return nil // The answer to the request names it.
		case errors.Is(err, health.ErrStarting) || errors.Is(err, service.ErrCatchingUp):
			return errors.New("reading the cluster")
		default:
			return err
		}
	})
}

// retry calls try until it works or gives an exit code, or ctx ends.
func (c *client) retry(ctx context.Context, try func(context.Context) error) error {
	problem := "NATS at " + service.Address(c.nc) + " has not answered"
	for start, delay, first := time.Now(), 10*time.Millisecond, true; ; delay, first = min(2*delay, pollInterval), false {
		err := c.try(ctx, try)
		if _, final := errors.AsType[*exitError](err); err == nil || final {
			// A caller that polls must not have its own problem printed again after each call.
			if !first {
				c.wait("")
			}
			return err
		}
		if ctx.Err() == nil {
			problem = err.Error()
		}
		// A JetStream that is down only lets requests time out.
		if trouble := streams.UnreadyReason(context.WithoutCancel(ctx), c.nc, "nats"); trouble != "" && !strings.Contains(problem, trouble) {
			problem += " (" + trouble + ")"
		}
		if time.Since(start) >= quietTime {
			c.wait(problem)
		}
		if !pause(ctx, delay) {
			return gaveUp(ctx, problem)
		}
	}
}

func (c *client) try(ctx context.Context, try func(context.Context) error) error {
	if !c.nc.IsConnected() {
		return disconnected(c.nc)
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err := try(ctx)
	switch {
	case errors.Is(err, nats.ErrMaxPayload):
		return exitf(exitUsage, "the request is over the %d bytes that NATS takes in one message", c.nc.MaxPayload())
	case errors.Is(err, nats.ErrPermissionViolation):
		return exitf(exitUsage, "NATS at %s does not let this user do that: %v", service.Address(c.nc), err)
	case errors.Is(err, bus.ErrFull):
		return exitf(exitFailed, "the request was not stored: %v", err)
	case errors.Is(err, jetstream.ErrJetStreamNotEnabled) || errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount):
		return exitf(exitFailed, "NATS at %s has no JetStream for this user, and ebb needs it", service.Address(c.nc))
	case errors.Is(err, bus.ErrNoCoordinator):
		return fmt.Errorf("%w on NATS at %s", err, service.Address(c.nc))
	default:
		return err
	}
}

// pause waits, and reports whether ctx has lasted.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// gaveUp is the error of a command whose context has ended while it waited.
func gaveUp(ctx context.Context, detail string) error {
	cause := context.Cause(ctx)
	if exit, ok := errors.AsType[*exitError](cause); ok {
		return exit
	}
	why := "interrupted"
	if errors.Is(cause, errTimeout) {
		why = cause.Error()
	}
	return exitf(exitNoAnswer, "%s", strings.TrimSuffix(why+": "+detail, ": "))
}

// sequence is the end of the log now.
func (c *client) sequence(ctx context.Context) (end uint64, err error) {
	err = c.retry(ctx, func(ctx context.Context) (err error) {
		end, err = c.bus.Sequence(ctx)
		return err
	})
	return end, err
}

// events sends the events that follow a sequence until ctx ends, going on where it was after any break.
func (c *client) events(ctx context.Context, after uint64) <-chan bus.Event {
	events := make(chan bus.Event, 64)
	c.helpers.Go(func() {
		for {
			for event, err := range c.bus.Events(ctx, after) {
				if err != nil || store.Send(ctx, events, event) != nil {
					break
				}
				after = event.Sequence
			}
			if !c.nc.IsConnected() {
				c.wait(service.Unreachable(c.nc).Error())
			}
			if !pause(ctx, pollInterval) {
				return
			}
		}
	})
	return events
}

// status asks for every page.
func (c *client) status(ctx context.Context, query *ebbv1.StatusQuery) (*ebbv1.StatusReply, error) {
	all := &ebbv1.StatusReply{}
	for query = proto.CloneOf(query); ; {
		var page *ebbv1.StatusReply
		err := c.retry(ctx, func(ctx context.Context) (err error) {
			page, err = c.bus.Status(ctx, query)
			return err
		})
		if err != nil {
			return nil, err
		}
		if page.Error != "" {
			return nil, exitf(exitUsage, "%s", page.Error)
		}
		query.Page, page.NextPage = page.NextPage, ""
		if proto.Merge(all, page); query.Page == "" {
			for _, d := range all.Drains {
				c.aim(d.Blockers, d.Risks)
			}
			return all, nil
		}
	}
}

// whoAmI is as much of the user and the host as is known.
func whoAmI() string {
	host, _ := os.Hostname()
	name := cmp.Or(os.Getenv("SUDO_USER"), os.Getenv("USER"))
	return words.Clip(strings.Trim(name+"@"+host, "@"), limits.MaxIDBytes-10)
}

const randomID = "cli-"

func newRequestID() string { return randomID + strings.ToLower(rand.Text()[:12]) }
