package cli

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/lease"
	"github.com/ebb/ebb/internal/login"
	"github.com/ebb/ebb/internal/retry"
	"github.com/ebb/ebb/internal/service"
	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// searchTime is how long a command without --timeout looks for a deployed ebb.
	searchTime = 5 * time.Second
	// callRoundTrips is the most round trips to NATS that one attempt takes, including those that find out why it failed.
	callRoundTrips = 10
)

// errNoEbb is the cause with which a command's context ends when its search has failed.
var errNoEbb = fmt.Errorf("found no ebb in %s", words.Duration(searchTime))

// search is a command's search for a deployed ebb. Once any process of ebb has answered, the command waits through outages.
type search struct {
	*screen
	nc *nats.Conn
	// found is closed when ebb has answered.
	found chan struct{}
	// roundTrip is the time of a round trip to NATS, or 0 until it has been measured.
	roundTrip atomic.Int64
}

// callTimeout returns the limit for one attempt. s is nil if ebb runs in this process.
func (s *search) callTimeout() time.Duration {
	if s == nil {
		return callTimeout
	}
	return callTimeout + callRoundTrips*time.Duration(s.roundTrip.Load())
}

// run asks until ebb answers or ctx ends. Unless giveUp is nil, it calls that when searchTime has passed since start.
func (s *search) run(ctx context.Context, start time.Time, giveUp context.CancelCauseFunc) {
	for !s.answers(ctx) {
		if giveUp != nil && time.Since(start) >= searchTime {
			giveUp(errNoEbb)
		}
		if !retry.Sleep(ctx, pollInterval/4) {
			return
		}
	}
	close(s.found)
	// The services may be behind the same link. The command's own calls could time out before they learn that.
	if s.slow() {
		if reason := streams.SlowLink(ctx, s.nc, string(coordinatorProcess), string(bridgeProcess)); reason != "" {
			s.note("warning: %s", reason)
		}
	}
}

// answers reports whether any process of ebb answers. It also returns true if the user may not ask for the status.
func (s *search) answers(ctx context.Context) bool {
	if !s.measure(ctx) {
		return false
	}
	query, _ := proto.Marshal(&ebbv1.StatusQuery{AnswerOnly: true})
	ask := func(ctx context.Context, subject string) error {
		ctx, cancel := context.WithTimeout(ctx, s.callTimeout())
		defer cancel()
		_, err := s.nc.RequestWithContext(ctx, subject, query)
		return err
	}
	if login.Named(s.nc) {
		return ask(ctx, streams.RunningSubject) == nil
	}
	// The coordinator is asked first, because the processes of the first release do not answer on streams.RunningSubject.
	err := streams.Permitted(ctx, s.nc, wire.DrainStatus, func(ctx context.Context) error { return ask(ctx, wire.DrainStatus) })
	return err == nil || errors.Is(err, nats.ErrPermissionViolation) || ask(ctx, streams.RunningSubject) == nil
}

// measure times a round trip to NATS, and reports whether NATS has answered. It warns of a link that is too slow for a service.
func (s *search) measure(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, searchTime)
	defer cancel()
	roundTrip, err := streams.RoundTrip(ctx, s.nc)
	if err != nil {
		return false
	}
	if last := time.Duration(s.roundTrip.Swap(int64(roundTrip))); roundTrip > lease.MaxRoundTrip && last <= lease.MaxRoundTrip {
		s.note("warning: this command's link to NATS at %s is slow: a round trip takes %s", service.Address(s.nc), words.Duration(roundTrip))
	}
	return true
}

func (s *search) slow() bool { return time.Duration(s.roundTrip.Load()) > lease.MaxRoundTrip }

func (s *search) hasFound() bool {
	select {
	case <-s.found:
		return true
	default:
		return false
	}
}

// explain returns the error of a command whose work has ended with err. If no ebb has answered, the error says what to do about that,
// and ends with otherWay.
func (s *search) explain(ctx context.Context, err error, otherWay func() string) error {
	exit, ok := errors.AsType[*exitError](err)
	if s.hasFound() || s.slow() || !ok || exit.code != exitNoAnswer || errors.Is(context.Cause(ctx), context.Canceled) {
		return err
	}
	return exitf(exitNoAnswer, "%s. Start ebb with 'ebb serve', or give its address with --nats. %s", exit.message, otherWay())
}

// awaitEbb returns once ebb has answered. It is for the work that would otherwise succeed on a NATS that has no ebb.
func (c *connection) awaitEbb(ctx context.Context) error {
	if c.search == nil {
		return nil
	}
	problem := func() string {
		if !c.nc.IsConnected() {
			return disconnected(c.nc).Error()
		}
		return "no process of ebb is answering on NATS at " + service.Address(c.nc)
	}
	for {
		select {
		case <-c.search.found:
			return nil
		case <-time.After(quietTime + callRoundTrips*time.Duration(c.search.roundTrip.Load())):
			c.wait(problem())
		case <-ctx.Done():
			return gaveUp(ctx, problem())
		}
	}
}
