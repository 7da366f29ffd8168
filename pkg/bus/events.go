package bus

import (
	"context"
	"iter"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/wire"
)

// Event is one of the coordinator's events, as the log stored it.
type Event struct {
	Subject Subject
	// Sequence is its place in the log. It rises, with gaps.
	Sequence uint64
	// Message has the type that the Subject constants give.
	Message proto.Message
}

// Sequence is the end of the log now. Take it before publishing a request, and
// the answer is among the events after it.
func (b *Bus) Sequence(ctx context.Context) (uint64, error) {
	info, err := wire.Info(ctx, b.js, wire.Log)
	if err != nil {
		return 0, err
	}
	return info.State.LastSeq, nil
}

// Events yields the events that follow the sequence after, in order, and waits for more.
// It ends with an error, such as that of ctx or a lost connection. To go on, call it
// again with the last sequence seen. Events are kept for seven days.
func (b *Bus) Events(ctx context.Context, after uint64) iter.Seq2[Event, error] {
	return b.events(ctx, after, true)
}

// History is like [Bus.Events], but ends when there is no more to read.
func (b *Bus) History(ctx context.Context, after uint64) iter.Seq2[Event, error] {
	return b.events(ctx, after, false)
}

func (b *Bus) events(ctx context.Context, after uint64, follow bool) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		reader, err := wire.Read(ctx, b.js, wire.Log, after, wire.LogEvents...)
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
