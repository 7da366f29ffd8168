package bus

import (
	"context"
	"iter"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/wire"
)

// Event is one of the coordinator's events, as the log stored it.
type Event struct {
	Subject Subject
	// Sequence is the event's position in the stream that it was read from. It rises, with gaps.
	Sequence uint64
	// Message has the type that is noted beside the constant for its Subject.
	Message proto.Message
}

// Sequence returns the latest sequence number of the event stream. If you call it before
// you publish a request, the request's answer is among the events after it.
func (b *Bus) Sequence(ctx context.Context) (uint64, error) {
	if wire.IsNode(b.caller) {
		return 0, errNoEvents
	}
	info, err := streams.Info(ctx, b.js, b.events)
	if err != nil {
		return 0, err
	}
	return info.State.LastSeq, nil
}

// SequenceAt returns the sequence after which come the events that NATS stored at t or later, by its own clock.
func (b *Bus) SequenceAt(ctx context.Context, t time.Time) (uint64, error) {
	if wire.IsNode(b.caller) {
		return 0, errNoEvents
	}
	return streams.SequenceAt(ctx, b.js, b.events, t)
}

// Events yields the events that follow the sequence after, in order, and waits for more.
// If subjects are given, it yields only those.
// It ends with an error, such as that of ctx or a lost connection. To go on, call it
// again with the last sequence seen. Events are kept for seven days.
func (b *Bus) Events(ctx context.Context, after uint64, subjects ...Subject) iter.Seq2[Event, error] {
	return b.read(ctx, after, subjects, true)
}

// History is like [Bus.Events], but ends when there is no more to read.
func (b *Bus) History(ctx context.Context, after uint64, subjects ...Subject) iter.Seq2[Event, error] {
	return b.read(ctx, after, subjects, false)
}

func (b *Bus) filters(subjects []Subject) (filters []string) {
	if b.events == wire.Log && len(subjects) == 0 {
		return wire.LogEvents
	}
	for _, subject := range subjects {
		if b.events == wire.Log {
			subject = Subject(wire.EventFilter(string(subject)))
		}
		filters = append(filters, string(subject))
	}
	return filters
}

func (b *Bus) read(ctx context.Context, after uint64, subjects []Subject, follow bool) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		if wire.IsNode(b.caller) {
			yield(Event{}, errNoEvents)
			return
		}
		reader, err := streams.Read(ctx, b.js, b.events, after, b.filters(subjects)...)
		if err != nil {
			yield(Event{}, err)
			return
		}
		defer reader.Close()
		for pending := reader.Backlog; follow || pending > 0; {
			msg, err := reader.Next(ctx)
			if err != nil {
				yield(Event{}, err)
				return
			}
			pending = msg.Pending
			subject, event, err := wire.DecodeEvent(msg.Subject, msg.Data)
			if err != nil {
				yield(Event{}, err)
				return
			}
			if event != nil && !yield(Event{Subject: Subject(subject), Sequence: msg.Sequence, Message: event}, nil) {
				return
			}
		}
	}
}
