package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ebb/ebb/internal/history"
	"github.com/ebb/ebb/internal/limits"
	"github.com/ebb/ebb/internal/retry"
	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Wait waits for a drain to end, and returns its final event. That event may be up to seven days old.
// The node was empty only if the event's Phase is complete. A request that shares the drain with others can end before it: see [Client.WaitRequest].
func (c *Client) Wait(ctx context.Context, drainID string) (*ebbv1.DrainEnded, error) {
	if wire.IsNode(c.bus.Caller()) {
		return c.pollEnding(ctx, &ebbv1.StatusQuery{}, drainID)
	}
	unseen := func(err error) error {
		return fmt.Errorf("no drain with the id %q has been seen to end: %w", drainID, err)
	}
	var after uint64
	ending, err := retry.Do(ctx, func(context.Context) (ending *ebbv1.DrainEnded, err error) {
		ending, after, err = history.Drain(ctx, c.bus, drainID)
		return ending, err
	})
	if err != nil {
		return nil, unseen(err)
	} else if ending != nil {
		return ending, nil
	}
	return retry.Do(ctx, func(context.Context) (*ebbv1.DrainEnded, error) {
		for event, err := range c.bus.Events(ctx, after, history.Endings...) {
			if err != nil {
				return nil, unseen(err)
			}
			if ending, ok := event.Message.(*ebbv1.DrainEnded); ok && ending.DrainId == drainID {
				return ending, nil
			}
			after = event.Sequence
		}
		return nil, errors.New("the events have ended")
	})
}

// WaitRequest waits for an accepted drain request to end on all its nodes, and returns its ending on each, in the order in which they came.
// Unlike [Client.Wait], it also returns when the request fails or is cancelled while other requests keep a drain going.
func (c *Client) WaitRequest(ctx context.Context, answer *ebbv1.Accepted) ([]*ebbv1.DrainEnded, error) {
	if wire.IsNode(c.bus.Caller()) {
		ending, err := c.pollEnding(ctx, &ebbv1.StatusQuery{RequestId: answer.RequestId}, "")
		if err != nil {
			return nil, err
		}
		return []*ebbv1.DrainEnded{ending}, nil
	}
	var endings []*ebbv1.DrainEnded
	unseen := func(err error) error {
		return fmt.Errorf("request %q has been seen to end on %d of its %d nodes: %w", answer.RequestId, len(endings), answer.Total, err)
	}
	after, err := retry.Do(ctx, func(context.Context) (uint64, error) { return history.Before(ctx, c.bus, answer) })
	if err != nil {
		return nil, unseen(err)
	}
	ended := map[string]bool{}
	return retry.Do(ctx, func(context.Context) ([]*ebbv1.DrainEnded, error) {
		for event, err := range c.bus.Events(ctx, after, history.Endings...) {
			if err != nil {
				return nil, unseen(err)
			}
			if ending := history.EndingOf(event, answer.RequestId); ending != nil && !ended[ending.Node.Id] {
				endings, ended[ending.Node.Id] = append(endings, ending), true
			}
			if after = event.Sequence; len(endings) == int(answer.Total) {
				return endings, nil
			}
		}
		return nil, errors.New("the events have ended")
	})
}

// ackWait is how long NATS waits before it redelivers an event whose subscriber has died.
const ackWait = 10 * time.Second

// Subscribe calls handle with each event on these subjects, or on all if none is given, one at a time and
// in order. NATS stores the subscription's position under its name, so a subscriber that restarts misses nothing.
// A new name starts with the last seven days. A subject that is added later starts at the stored position.
// Processes that use the same name share its events.
//
// An event may be delivered twice. Subscribe returns when ctx ends or handle returns an error.
// An event for which handle failed is the next to be delivered.
func (c *Client) Subscribe(ctx context.Context, name string, handle func(context.Context, bus.Event) error, subjects ...bus.Subject) error {
	js, err := jetstream.New(c.nc)
	if err != nil {
		return err
	}
	if name == "" {
		return errors.New("a subscription needs a name")
	} else if wire.IsNode(c.bus.Caller()) {
		return fmt.Errorf("a node's login cannot subscribe to events: %w", nats.ErrPermissionViolation)
	}
	config := jetstream.ConsumerConfig{Durable: name, AckWait: ackWait, MaxAckPending: 1, InactiveThreshold: limits.Retention}
	for _, subject := range subjects {
		if !wire.IsEvent(string(subject)) {
			return errors.New(string(subject) + " is not the subject of an event")
		}
		config.FilterSubjects = append(config.FilterSubjects, string(subject))
	}
	_, err = retry.Do(ctx, func(context.Context) (none struct{}, err error) {
		creating, cancel := context.WithTimeout(ctx, streams.RequestTimeout)
		defer cancel()
		consumer, err := js.CreateOrUpdateConsumer(creating, bus.EventStream, config)
		if refusal, ok := errors.AsType[*jetstream.APIError](err); ok && (refusal.Code == 400 || strings.Contains(refusal.Description, "can not be updated")) {
			return none, retry.Permanent(err)
		}
		for err == nil {
			err = handleNext(ctx, consumer, handle)
		}
		return none, err
	})
	return err
}

// handleNext waits a short time for one event, and handles it.
func handleNext(ctx context.Context, consumer jetstream.Consumer, handle func(context.Context, bus.Event) error) error {
	waiting, cancel := context.WithTimeout(ctx, ackWait/2)
	defer cancel()
	msg, err := consumer.Next(jetstream.FetchContext(waiting))
	if err != nil {
		return err
	}
	meta, err := msg.Metadata()
	if err != nil {
		return err
	}
	subject, message, err := wire.DecodeEvent(msg.Subject(), msg.Data())
	if err == nil && message != nil {
		stop := extendAckWait(msg)
		err = handle(ctx, bus.Event{Subject: bus.Subject(subject), Sequence: meta.Sequence.Stream, Message: message})
		stop()
	}
	if err != nil {
		_ = msg.Nak()
		return retry.Permanent(err)
	}
	// The event is acknowledged even if the handler has just cancelled ctx.
	acking, cancel := context.WithTimeout(context.WithoutCancel(ctx), ackWait/2)
	defer cancel()
	return cmp.Or(msg.DoubleAck(acking), ctx.Err())
}

// extendAckWait keeps NATS from redelivering msg until stop is called.
func extendAckWait(msg jetstream.Msg) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var extending sync.WaitGroup
	extending.Go(func() {
		for retry.Sleep(ctx, ackWait/3) {
			_ = msg.InProgress()
		}
	})
	return func() {
		cancel()
		extending.Wait()
	}
}
