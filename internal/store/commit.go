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

	"github.com/ebb/ebb/internal/lease"
)

const commitTimeout = 5 * time.Second

// Committer stores the batches of one session.
type Committer struct {
	JS jetstream.JetStream
	// unlimited is set once the account is known to have no limit on storage.
	unlimited bool
}

// Commit stores a batch and returns the sequence of its head. It is not cut short when ctx ends,
// so that a process that is shutting down can still resign.
func (c *Committer) Commit(ctx context.Context, b *lease.Batch) (sequence uint64, err error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), commitTimeout)
	defer cancel()
	if err = c.checkSpace(ctx, *b); err == nil {
		b.SentAt = time.Now()
		sequence, err = publish(ctx, c.JS, *b)
	}
	if err != nil {
		return 0, fmt.Errorf("commit to %s: %w", b.Stream, err)
	}
	return sequence, nil
}

func publish(ctx context.Context, js jetstream.JetStream, b lease.Batch) (sequence uint64, err error) {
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
		err = lease.ErrDeposed
	}
	return sequence, err
}

// send publishes a lone head as a plain message, since NATS builds a store on disk for each batch.
func send(ctx context.Context, js jetstream.JetStream, messages []*nats.Msg) (sequence uint64, err error) {
	if len(messages) == 1 {
		ack, err := js.PublishMsg(ctx, messages[0], jetstream.WithRetryAttempts(0))
		if err != nil {
			return 0, err
		}
		return ack.Sequence, nil
	}
	// Only the last message is acknowledged, so that a commit takes one round trip. NATS refuses that message if it lacks any of the others.
	ack, err := jetstreamext.PublishMsgBatch(ctx, js, messages, jetstreamext.BatchFlowControl{AckFirst: false})
	if err != nil {
		return 0, err
	}
	return ack.Sequence, nil
}
