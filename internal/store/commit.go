package store

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/synadia-io/orbit.go/jetstreamext"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/decide"
	"github.com/ebb/ebb/internal/relay"
)

const commitTimeout = 5 * time.Second

// ErrDeposed means that another process has written the head, and so the commit stored nothing.
var ErrDeposed = errors.New("another process has taken over")

// CommitLog stores a coordinator's commit.
func (w *Writer) CommitLog(ctx context.Context, js jetstream.JetStream, c decide.Commit) error {
	return w.commit(ctx, js, w.Log(c, time.Now()))
}

// CommitMirror stores a bridge's commit.
func (w *Writer) CommitMirror(ctx context.Context, js jetstream.JetStream, c relay.Commit) error {
	return w.commit(ctx, js, w.Mirror(c, time.Now()))
}

// commit is not cut short when ctx ends, so that a process that is shutting down can still resign.
func (w *Writer) commit(ctx context.Context, js jetstream.JetStream, b Batch) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), commitTimeout)
	defer cancel()
	if err := w.checkRoom(ctx, js, b); err != nil {
		return fmt.Errorf("commit to %s: %w", b.Stream, err)
	}
	sequence, err := publish(ctx, js, b)
	if err != nil {
		return fmt.Errorf("commit to %s: %w", b.Stream, err)
	}
	w.Stored(b, sequence, time.Now())
	return nil
}

func publish(ctx context.Context, js jetstream.JetStream, b Batch) (sequence uint64, err error) {
	messages := make([]*nats.Msg, len(b.Messages))
	for i, m := range b.Messages {
		messages[i] = nats.NewMsg(m.Subject)
		if messages[i].Data, err = proto.Marshal(m.Body); err != nil {
			return 0, err
		}
		if m.TTL > 0 {
			messages[i].Header.Set(jetstream.MsgTTLHeader, m.TTL.String())
		}
	}
	messages[len(messages)-1].Header.Set(jetstream.ExpectedLastSubjSeqHeader, strconv.FormatUint(b.Replaces, 10))
	sequence, err = send(ctx, js, messages)
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok && refusal.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequence {
		err = ErrDeposed
	}
	return sequence, err
}

// send makes no batch of a head alone, since NATS builds a store on disk for each batch.
func send(ctx context.Context, js jetstream.JetStream, messages []*nats.Msg) (sequence uint64, err error) {
	if len(messages) == 1 {
		ack, err := js.PublishMsg(ctx, messages[0], jetstream.WithRetryAttempts(0))
		if err != nil {
			return 0, err
		}
		return ack.Sequence, nil
	}
	ack, err := jetstreamext.PublishMsgBatch(ctx, js, messages)
	if err != nil {
		return 0, err
	}
	return ack.Sequence, nil
}
