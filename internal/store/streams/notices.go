package streams

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ebb/ebb/internal/limits"
	"github.com/ebb/ebb/internal/wire"
)

const (
	// targetPrefix, followed by a target's name, is the name of its consumer.
	targetPrefix = "ebb-notify-"
	// NoticeAckWait is how long a notifier that has died keeps a notice from the others.
	NoticeAckWait = 10 * time.Second
)

// TargetStarts returns the subjects of a target's consumer, each with the time since which it has had it. It is empty for a new target.
func TargetStarts(consumer jetstream.ConsumerConfig) map[string]time.Time {
	starts := map[string]time.Time{}
	for subject, text := range consumer.Metadata {
		if at, err := time.Parse(time.RFC3339Nano, text); err == nil && wire.IsEvent(subject) {
			starts[subject] = at
		}
	}
	return starts
}

// OpenTarget returns the consumer of a target of notices. It calls update with the result of TargetStarts, and stores what that returns.
// A new consumer begins with the events that were stored at since.
func OpenTarget(ctx context.Context, js jetstream.JetStream, name string, since time.Time, update func(map[string]time.Time) map[string]time.Time) (jetstream.Consumer, error) {
	config := jetstream.ConsumerConfig{
		Durable: targetPrefix + name, DeliverPolicy: jetstream.DeliverByStartTimePolicy, OptStartTime: &since, AckWait: NoticeAckWait,
		// One notice at a time keeps the order, however many notifiers run.
		MaxAckPending: 1,
		// NATS deletes the consumer of a target that has left the policy, once its events have expired too.
		InactiveThreshold: limits.Retention,
	}
	consumer, err := retry(ctx, createInterval, func(ctx context.Context) (jetstream.Consumer, error) {
		config := config
		old, err := js.Consumer(ctx, string(wire.Events), config.Durable)
		if err == nil {
			config = old.CachedInfo().Config
		} else if !errors.Is(err, jetstream.ErrConsumerNotFound) {
			return nil, err
		}
		stored := TargetStarts(config)
		starts := update(stored)
		if maps.Equal(stored, starts) {
			return old, nil
		}
		config.FilterSubject, config.FilterSubjects, config.Metadata = "", slices.Sorted(maps.Keys(starts)), map[string]string{}
		for subject, at := range starts {
			config.Metadata[subject] = at.UTC().Format(time.RFC3339Nano)
		}
		return js.CreateOrUpdateConsumer(ctx, string(wire.Events), config)
	})
	if err != nil {
		return nil, fmt.Errorf("open the consumer %s: %w", config.Durable, err)
	}
	return consumer, nil
}

// Undelivered returns the names of the targets that have a consumer with a notice whose delivery has begun and has not ended.
func Undelivered(ctx context.Context, js jetstream.JetStream) (names []string, err error) {
	stream, err := Lookup(ctx, js, wire.Events)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	consumers := stream.ListConsumers(ctx)
	for info := range consumers.Info() {
		if name, ok := strings.CutPrefix(info.Name, targetPrefix); ok && info.NumAckPending > 0 {
			names = append(names, name)
		}
	}
	return names, consumers.Err()
}

// KeepNotice starts the NoticeAckWait of an event again. Unlike the message's own InProgress, it waits until NATS has confirmed that.
func KeepNotice(ctx context.Context, nc *nats.Conn, msg jetstream.Msg) error {
	return confirm(ctx, nc, msg, "+WPI")
}

// ReturnNotice has NATS deliver an event again at once. It asks for a tiny delay, because only then does NATS remember this across its own restart.
func ReturnNotice(ctx context.Context, nc *nats.Conn, msg jetstream.Msg) error {
	return confirm(ctx, nc, msg, `-NAK {"delay": 1000000}`)
}

func confirm(ctx context.Context, nc *nats.Conn, msg jetstream.Msg, acknowledgement string) error {
	ctx, cancel := context.WithTimeout(ctx, NoticeAckWait/5)
	defer cancel()
	_, err := nc.RequestWithContext(ctx, msg.Reply(), []byte(acknowledgement))
	return err
}

// TargetCaughtUp reports whether a target is known to have had its notice of every event in the log.
func TargetCaughtUp(ctx context.Context, js jetstream.JetStream, name string) bool {
	log, logErr := Lookup(ctx, js, wire.Log)
	events, err := Lookup(ctx, js, wire.Events)
	if cmp.Or(logErr, err) != nil {
		return false
	}
	last, logErr := LastMessage(ctx, log, wire.EventPrefix+">")
	copied, _, err := (&Copies{own: events}).Last(ctx)
	if cmp.Or(logErr, err) != nil || last != nil && copied < last.Sequence {
		return false
	}
	consumer, err := events.Consumer(ctx, targetPrefix+name)
	return err == nil && consumer.CachedInfo().NumPending == 0 && consumer.CachedInfo().NumAckPending == 0
}
