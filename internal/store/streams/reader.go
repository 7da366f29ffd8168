package streams

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ebb/ebb/internal/wire"
)

const (
	// A reader that hears nothing for two heartbeats has lost its consumer.
	readerHeartbeat = 2 * time.Second
	// The server forgets the consumer of a reader that is dead or frozen for this long.
	readerTimeout = 30 * time.Second
	// readerBuffer is how many bytes a reader fetches ahead. It bounds memory however large the messages are.
	readerBuffer = 16 << 20

	// These are the intervals at which an unanswered request is repeated. Only creating a consumer is costly for the server.
	createInterval = 2 * time.Second
	infoInterval   = 500 * time.Millisecond
	routeInterval  = 50 * time.Millisecond
)

// Message is one stored message.
type Message struct {
	Subject  string
	Header   nats.Header
	Data     []byte
	Sequence uint64
	StoredAt time.Time
	// Pending is how many more messages were waiting for the reader when this one was sent.
	Pending uint64
}

// Reader reads a stream in order. It never resumes after an error, because the stream may have been replaced, or its tombstones may have expired, in
// the meantime. Its user has to read from the start again.
type Reader struct {
	stream    wire.Stream
	messages  jetstream.MessagesContext
	delivered uint64
	nc        *nats.Conn
	consumer  string
	// Backlog is how many messages were waiting when the reader was made.
	Backlog uint64
}

// Read starts reading what follows the sequence after, on the subjects given or on all.
func Read(ctx context.Context, js jetstream.JetStream, stream wire.Stream, after uint64, subjects ...string) (*Reader, error) {
	config := jetstream.ConsumerConfig{
		DeliverPolicy:     jetstream.DeliverByStartSequencePolicy,
		OptStartSeq:       after + 1,
		FilterSubjects:    subjects,
		AckPolicy:         jetstream.AckNonePolicy,
		InactiveThreshold: readerTimeout,
		MemoryStorage:     true,
		Replicas:          1,
	}
	// A repeated request may create a consumer that nobody uses. The server removes it after readerTimeout.
	consumer, err := retry(ctx, createInterval, func(ctx context.Context) (jetstream.Consumer, error) {
		return js.CreateConsumer(ctx, string(stream), config)
	})
	if err == nil {
		err = awaitRoute(ctx, js.Conn(), consumer.CachedInfo())
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", stream, err)
	}
	messages, err := consumer.Messages(jetstream.PullHeartbeat(readerHeartbeat), jetstream.PullMaxMessagesWithBytesLimit(2000, readerBuffer))
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", stream, err)
	}
	return &Reader{stream: stream, messages: messages, nc: js.Conn(), consumer: consumer.CachedInfo().Name, Backlog: consumer.CachedInfo().NumPending}, nil
}

// awaitRoute returns once a new consumer can be reached. In a NATS cluster, the reply that a consumer exists can arrive before the route to it does.
// A pull that is lost in that way would be noticed only by its missing heartbeats.
func awaitRoute(ctx context.Context, nc *nats.Conn, consumer *jetstream.ConsumerInfo) error {
	subject := jetstream.DefaultAPIPrefix + "CONSUMER.MSG.NEXT." + consumer.Stream + "." + consumer.Name
	_, err := retry(ctx, routeInterval, func(ctx context.Context) (*nats.Msg, error) {
		// The consumer refuses this pull, and so answers without giving out a message.
		refusal, err := nc.RequestWithContext(ctx, subject, []byte("{"))
		if errors.Is(err, nats.ErrNoResponders) {
			<-ctx.Done()
			return nil, ctx.Err()
		}
		return refusal, err
	})
	return err
}

var errGap = errors.New("a message was lost on the way")

// Next waits for the next message.
func (r *Reader) Next(ctx context.Context) (Message, error) {
	msg, err := r.messages.Next(jetstream.NextContext(ctx))
	if err != nil {
		return Message{}, fmt.Errorf("read %s: %w", r.stream, err)
	}
	meta, err := msg.Metadata()
	if err != nil {
		return Message{}, fmt.Errorf("read %s: %w", r.stream, err)
	}
	if r.delivered++; meta.Sequence.Consumer != r.delivered {
		return Message{}, fmt.Errorf("read %s: %w", r.stream, errGap)
	}
	return Message{
		Subject: msg.Subject(), Header: msg.Headers(), Data: msg.Data(),
		Sequence: meta.Sequence.Stream, StoredAt: meta.Timestamp, Pending: meta.NumPending,
	}, nil
}

// Stream returns the stream that the reader reads.
func (r *Reader) Stream() wire.Stream { return r.stream }

// Close stops reading. It asks NATS to remove the consumer, since a role's account may have only so many, and does not wait for the answer.
func (r *Reader) Close() {
	r.messages.Stop()
	// If the request is lost, NATS removes the consumer after readerTimeout.
	_ = r.nc.Publish(jetstream.DefaultAPIPrefix+"CONSUMER.DELETE."+string(r.stream)+"."+r.consumer, nil)
}
