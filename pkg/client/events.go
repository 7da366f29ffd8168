package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ebb/ebb/internal/limits"
	"github.com/ebb/ebb/internal/retry"
	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Wait returns a drain's ending, which may have come up to seven days ago.
// Only one whose Phase is complete means that the node was empty.
func (c *Client) Wait(ctx context.Context, drainID string) (*ebbv1.DrainEnded, error) {
	var after uint64
	return retry.Do(ctx, func(context.Context) (*ebbv1.DrainEnded, error) {
		for event, err := range c.bus.Events(ctx, after, bus.DrainComplete, bus.DrainFailed, bus.DrainCancelled) {
			if err != nil {
				return nil, fmt.Errorf("no drain with the id %q has been seen to end: %w", drainID, err)
			}
			if ending, ok := event.Message.(*ebbv1.DrainEnded); ok && ending.DrainId == drainID {
				return ending, nil
			}
			after = event.Sequence
		}
		return nil, errors.New("the events have ended")
	})
}

// ackWait is how long after a subscriber has died its event is given out again.
const ackWait = 10 * time.Second

// Subscribe calls handle with each event on these subjects, or on all if none is given, one at a time and
// in order. NATS remembers under the name how far it has come, so a subscriber that was away misses nothing;
// a new name starts with the last seven days, and a subject that is added later starts where the name is.
// Processes that use one name share its events.
//
// An event may come twice. Subscribe returns when ctx ends or handle returns an error,
// and that event is then the next to be given out.
func (c *Client) Subscribe(ctx context.Context, name string, handle func(context.Context, bus.Event) error, subjects ...bus.Subject) error {
	js, err := jetstream.New(c.nc)
	if err != nil {
		return err
	}
	if name == "" {
		return errors.New("a subscription needs a name")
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
			err = next(ctx, consumer, handle)
		}
		return none, err
	})
	return err
}

// next handles one event, if one comes soon.
func next(ctx context.Context, consumer jetstream.Consumer, handle func(context.Context, bus.Event) error) error {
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
		stop := holdOn(msg)
		err = handle(ctx, bus.Event{Subject: bus.Subject(subject), Sequence: meta.Sequence.Stream, Message: message})
		stop()
	}
	if err != nil {
		_ = msg.Nak()
		return retry.Permanent(err)
	}
	// A handler may well end the context as its last act.
	acking, cancel := context.WithTimeout(context.WithoutCancel(ctx), ackWait/2)
	defer cancel()
	return cmp.Or(msg.DoubleAck(acking), ctx.Err())
}

// holdOn keeps msg from being given out again, until stop is called.
func holdOn(msg jetstream.Msg) (stop func()) {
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
