// Package bus speaks to ebb over NATS JetStream in typed messages: it stores
// requests, asks for status, and reads events. The messages are in package ebbv1.
// Each call makes one attempt. Most programs want package client, which retries.
package bus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/login"
	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Bus gives access to ebb's streams over one NATS connection. It is safe for concurrent use.
type Bus struct {
	js jetstream.JetStream
	// events is the stream to read events from: the log in ebb's own account, and a copy of its events in any other.
	events wire.Stream
	// caller is nil unless the login was issued by ebb or is a token.
	caller *ebbv1.Caller
	// roundTrip is the time that a round trip to NATS took when the bus was opened, or after the last query that timed out.
	roundTrip atomic.Int64
}

// Open returns the bus on nc. In ebb's own account, it creates the streams if nobody has yet.
func Open(ctx context.Context, nc *nats.Conn) (*Bus, error) {
	js, err := jetstream.New(nc)
	if err != nil {
		return nil, err
	}
	b := &Bus{js: js, events: wire.Log}
	var measuring sync.WaitGroup
	defer measuring.Wait()
	measuring.Go(func() { b.measure(ctx) })
	if b.caller, err = login.CallerOf(ctx, nc); err != nil {
		return nil, err
	} else if wire.IsNode(b.caller) {
		return b, nil
	}
	info, err := streams.Info(ctx, js, wire.Events)
	switch {
	case err == nil && slices.ContainsFunc(info.Config.Sources, func(s *jetstream.StreamSource) bool { return s.External != nil }):
		b.events = wire.Events
		return b, nil
	case err == nil && allExist(ctx, js, wire.Requests, wire.Allocs, wire.Nodes, wire.Mirror, wire.Log):
		return b, nil
	case err != nil && !errors.Is(err, jetstream.ErrStreamNotFound):
		return nil, err
	}
	if _, err = streams.Open(ctx, nc, 0); errors.Is(err, nats.ErrPermissionViolation) {
		return nil, fmt.Errorf("%w, and none has set up %s in this account", noCoordinator(ctx, nc), wire.Events)
	} else if err != nil {
		return nil, err
	}
	return b, nil
}

// allExist looks up the streams in one round trip, where streams.Open takes one for each.
func allExist(ctx context.Context, js jetstream.JetStream, names ...wire.Stream) bool {
	var group errgroup.Group
	for _, name := range names {
		group.Go(func() error {
			_, err := streams.Info(ctx, js, name)
			return err
		})
	}
	return group.Wait() == nil
}

func (b *Bus) measure(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, streams.RequestTimeout)
	defer cancel()
	if roundTrip, err := streams.RoundTrip(ctx, b.js.Conn()); err == nil {
		b.roundTrip.Store(int64(roundTrip))
	}
}

// ErrFull means that NATS has no space for a request, and has not stored it.
var ErrFull = errors.New("the stream is full")

// Publish stores one of the coordinator's inputs on its subject: a DrainRequest, RollRequest,
// CancelRequest, CordonRequest, RestoreRequest, PauseRequest or ResumeRequest, or a watcher's AllocProposal, AllocsMigrated,
// NodesChanged or NodesDue. It returns its sequence. Success means only that it is stored;
// a request is answered by an event. After an error, send it again with the same id.
// The error of a user who may not send it wraps [nats.ErrPermissionViolation].
func (b *Bus) Publish(ctx context.Context, input proto.Message) (sequence uint64, err error) {
	subject, ok := inputSubject(input)
	if !ok {
		return 0, fmt.Errorf("publish: the coordinator does not take a %T", input)
	}
	data, err := proto.Marshal(input)
	if err == nil {
		msg := b.message(subject, data)
		err = streams.Permitted(ctx, b.js.Conn(), msg.Subject, func(ctx context.Context) error {
			ack, err := b.js.PublishMsg(ctx, msg)
			if err == nil {
				sequence = ack.Sequence
			}
			return err
		})
	}
	if streams.Full(err) {
		err = fmt.Errorf("%w: %w", ErrFull, err)
	}
	if err != nil {
		return 0, fmt.Errorf("publish %s: %w", subject, err)
	}
	return sequence, nil
}

// ErrNoCoordinator means that no coordinator is leading at the moment. An error that wraps it gives the cause.
var ErrNoCoordinator = errors.New("no coordinator is answering")

// noCoordinator returns ErrNoCoordinator with its cause, if that is known.
// The NATS server's reason comes first, because a problem there would also explain the coordinator's.
func noCoordinator(ctx context.Context, nc *nats.Conn) error {
	if reason := cmp.Or(streams.UnreadyReasons(ctx, nc, "nats", "coordinator")...); reason != "" {
		return fmt.Errorf("%w (%s)", ErrNoCoordinator, reason)
	}
	return ErrNoCoordinator
}

// queryTimeout limits a query. It is needed because a coordinator that has frozen, or has just died, is still subscribed.
const queryTimeout = 2 * time.Second

// queryRoundTrips is how many round trips a query gets on top of its timeout: the sender's, the coordinator's, and a commit and a lookup that it may wait for.
const queryRoundTrips = 4

// Status asks the leading coordinator for the status of drains. It returns one page.
func (b *Bus) Status(ctx context.Context, query *ebbv1.StatusQuery) (*ebbv1.StatusReply, error) {
	return ask(ctx, b, DrainStatus, queryTimeout, query, &ebbv1.StatusReply{})
}

// Check asks the leading coordinator whether a drained node is safe to switch off now.
func (b *Bus) Check(ctx context.Context, query *ebbv1.CheckQuery) (*ebbv1.CheckReply, error) {
	return ask(ctx, b, DrainCheck, queryTimeout, query, &ebbv1.CheckReply{})
}

// Plan asks the leading coordinator what a request would do. Nothing changes.
func (b *Bus) Plan(ctx context.Context, request *ebbv1.DrainRequest) (*ebbv1.PlanReply, error) {
	return ask(ctx, b, DrainPlan, wire.PlanTimeout+queryTimeout, request, &ebbv1.PlanReply{})
}

// RollStatus asks the leading coordinator about a roll. It returns one page.
func (b *Bus) RollStatus(ctx context.Context, query *ebbv1.RollQuery) (*ebbv1.RollReply, error) {
	return ask(ctx, b, RollStatus, queryTimeout, query, &ebbv1.RollReply{})
}

// PlanRoll asks the leading coordinator what a roll would do. Nothing changes.
func (b *Bus) PlanRoll(ctx context.Context, request *ebbv1.RollRequest) (*ebbv1.PlanReply, error) {
	return ask(ctx, b, RollPlan, wire.PlanTimeout+queryTimeout, request, &ebbv1.PlanReply{})
}

// ReportRunner gives the leading coordinator a runner's claims and results, and returns what is stored of them.
func (b *Bus) ReportRunner(ctx context.Context, report *ebbv1.RunnerReport) (*ebbv1.RollReply, error) {
	return ask(ctx, b, RollRunner, queryTimeout, report, &ebbv1.RollReply{})
}

// ReportAgent gives the leading coordinator an agent's report, and returns what is stored of its node's reboot.
func (b *Bus) ReportAgent(ctx context.Context, report *ebbv1.AgentReport) (*ebbv1.AgentReply, error) {
	return ask(ctx, b, AgentReport, queryTimeout, report, &ebbv1.AgentReply{})
}

func ask[R proto.Message](ctx context.Context, b *Bus, subject Subject, timeout time.Duration, query proto.Message, reply R) (none R, err error) {
	nc := b.js.Conn()
	data, err := proto.Marshal(query)
	if err == nil {
		limited, cancel := context.WithTimeout(ctx, timeout+queryRoundTrips*time.Duration(b.roundTrip.Load()))
		defer cancel()
		request := b.message(subject, data)
		err = streams.Permitted(limited, nc, request.Subject, func(ctx context.Context) error {
			msg, err := nc.RequestMsgWithContext(ctx, request)
			if err != nil {
				return err
			}
			return proto.Unmarshal(msg.Data, reply)
		})
	}
	switch {
	case errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil:
		var measuring sync.WaitGroup
		defer measuring.Wait()
		measuring.Go(func() { b.measure(ctx) })
		return none, noCoordinator(ctx, nc)
	case errors.Is(err, nats.ErrNoResponders):
		return none, noCoordinator(ctx, nc)
	case err != nil:
		return none, fmt.Errorf("ask %s: %w", subject, err)
	default:
		return reply, nil
	}
}
