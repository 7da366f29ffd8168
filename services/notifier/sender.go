package notifier

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ebb/ebb/internal/core/notifier"
	"github.com/ebb/ebb/internal/retry"
	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/webhook"
	"github.com/ebb/ebb/internal/wire"
)

const (
	// postTimeout is how long a target may take to answer.
	postTimeout = 10 * time.Second
	// shutdownGrace is how long an attempt may go on when the service stops. Cutting it off would cause a duplicate.
	shutdownGrace = 2 * time.Second
	// pullTime is how long one request for an event stays open. NATS can lose such a request when it elects a leader.
	pullTime = 5 * time.Second
	// reopenDelay is the wait after a consumer has failed.
	reopenDelay = time.Second
)

// sender delivers one target's notices. It shares nothing with the other senders, so none can hold up another.
type sender struct {
	notifier.Target
	all   []notifier.Target
	since time.Time
	js    jetstream.JetStream
	board *board

	consumer jetstream.Consumer
	starts   notifier.Starts
}

// run delivers until ctx ends. It calls tried after each attempt to open the consumer.
func (s *sender) run(ctx context.Context, tried func()) error {
	for {
		err := s.open(ctx)
		if err != nil {
			// Another notifier may have created the consumer at the same moment.
			err = s.open(ctx)
		}
		if tried(); err != nil && ctx.Err() == nil {
			s.board.idle(s.Name, err)
		} else if err == nil && s.consumer.CachedInfo().NumAckPending == 0 {
			s.board.idle(s.Name, s.Server.Check())
		}
		for err == nil {
			err = s.next(ctx)
		}
		if !retry.Sleep(ctx, reopenDelay) {
			return ctx.Err()
		}
	}
}

func (s *sender) open(ctx context.Context) (err error) {
	s.consumer, err = streams.OpenTarget(ctx, s.js, s.Name, s.since, func(stored map[string]time.Time) map[string]time.Time {
		return notifier.Starts(stored).With(s.Events, s.since)
	})
	if err == nil {
		s.starts = streams.TargetStarts(s.consumer.CachedInfo().Config)
	}
	return err
}

// next waits a short time for one event, and delivers it.
func (s *sender) next(ctx context.Context) error {
	pulling, cancel := context.WithTimeout(ctx, pullTime)
	defer cancel()
	pulledAt := time.Now()
	msg, err := s.consumer.Next(jetstream.FetchContext(pulling))
	if ctx.Err() == nil && (errors.Is(err, nats.ErrTimeout) || errors.Is(err, context.DeadlineExceeded)) {
		s.board.idle(s.Name, s.Server.Check())
		return nil
	} else if err != nil {
		return err
	}
	claim := newClaim(s.js.Conn(), msg, pulledAt)
	defer claim.release()
	meta, err := msg.Metadata()
	if err != nil {
		return err
	}
	if _, known := s.starts[msg.Subject()]; !known {
		// A notifier with another policy may have changed the consumer's subjects.
		info, err := s.consumer.Info(ctx)
		if err != nil {
			return err
		}
		s.starts = streams.TargetStarts(info.Config)
	}
	if s.starts.Covers(msg.Subject(), meta.Timestamp) {
		if err := s.deliver(ctx, claim, notifier.Event{Subject: msg.Subject(), Data: msg.Data(), StoredAt: meta.Timestamp}, meta.NumPending); err != nil {
			return err
		}
	}
	return claim.ack(ctx)
}

// deliver returns nil once an event needs no other attempt. behind is the number of events that wait after it.
func (s *sender) deliver(ctx context.Context, claim *claim, e notifier.Event, behind uint64) (err error) {
	var notice webhook.Message
	if _, e.Message, err = wire.DecodeEvent(e.Subject, e.Data); err == nil && !s.Wants(e.Message, s.all) {
		return nil
	} else if err == nil {
		notice, err = s.Notice(e)
	}
	if err != nil {
		s.board.attempted(s.Name, e, notifier.Dropped, webhook.Reply{Err: err}, behind)
		return nil //nolint:nilerr // Another attempt would fail in the same way, and the drop has been reported.
	}
	var attempts notifier.Attempts
	for claim.held() {
		reply := s.post(ctx, notice)
		result, wait := attempts.Judge(reply)
		if result != notifier.Retried {
			s.board.attempted(s.Name, e, result, reply, behind)
			return nil
		} else if ctx.Err() != nil {
			return ctx.Err()
		}
		if info, err := s.consumer.Info(ctx); err == nil {
			behind = info.NumPending
		}
		if s.board.attempted(s.Name, e, result, reply, behind); !retry.Sleep(ctx, wait) {
			return ctx.Err()
		}
	}
	return errClaimLapsed
}

func (s *sender) post(ctx context.Context, notice webhook.Message) webhook.Reply {
	posting, cancel := context.WithTimeout(context.WithoutCancel(ctx), postTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(shutdownGrace, cancel) })()
	return s.Server.Post(posting, notice)
}
