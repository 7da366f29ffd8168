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
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	commitTimeout = 5 * time.Second
	// tombstoneLife is far longer than a reader can be away without starting afresh.
	tombstoneLife = 10 * time.Minute
)

// ErrDeposed means that another process has written the head, and so the commit stored nothing.
var ErrDeposed = errors.New("another process has taken over")

// Writer commits to the mirror or the log for one term. Its first commit is the takeover.
// After any error it is of no further use, since it cannot know what was stored.
type Writer struct {
	tenure
	js    jetstream.JetStream
	lease *ebbv1.Lease
	// head is the sequence of the last head, which the next commit expects to replace.
	head uint64
}

// Writer returns a writer for the term after the one that s last saw.
func (s *Standby) Writer(js jetstream.JetStream) *Writer {
	return &Writer{js: js, head: s.sequence, lease: &ebbv1.Lease{Format: Format, Epoch: s.lease.GetEpoch() + 1, Holder: s.Holder}}
}

// Epoch is the number of the term.
func (w *Writer) Epoch() uint64 { return w.lease.Epoch }

// Resign makes the next commit the term's last: a standby that sees it takes over at once.
func (w *Writer) Resign() { w.lease = &ebbv1.Lease{Format: Format, Epoch: w.lease.Epoch} }

// CommitLog stores a coordinator's commit.
func (w *Writer) CommitLog(ctx context.Context, c decide.Commit) error {
	var b batch
	for _, r := range c.Records {
		b.add(wire.LogSubject(r), r, tombstone(r.Removed))
	}
	for _, e := range c.Events {
		b.add(wire.EventSubject(e.Subject, e.Serial), e.Message, wire.Retention)
	}
	c.Head.Lease = w.lease
	head := &ebbv1.LogRecord{Record: &ebbv1.LogRecord_Head{Head: c.Head}}
	b.add(wire.LogSubject(head), head, 0)
	return w.commit(ctx, wire.Log, b)
}

// CommitMirror stores a bridge's commit.
func (w *Writer) CommitMirror(ctx context.Context, c relay.Commit) error {
	var b batch
	for _, r := range c.Records {
		b.add(wire.MirrorSubject(r), r, tombstone(r.Removed))
	}
	c.Head.Lease = w.lease
	head := &ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Head{Head: c.Head}}
	b.add(wire.MirrorSubject(head), head, 0)
	return w.commit(ctx, wire.Mirror, b)
}

// tombstone is a record's TTL. A removal is a message, since a running reader cannot see a purge.
func tombstone(removed bool) time.Duration {
	if removed {
		return tombstoneLife
	}
	return 0
}

type batch struct {
	messages []*nats.Msg
	err      error
}

func (b *batch) add(subject string, m proto.Message, ttl time.Duration) {
	data, err := proto.Marshal(m)
	msg := &nats.Msg{Subject: subject, Data: data, Header: nats.Header{}}
	if ttl > 0 {
		msg.Header.Set(jetstream.MsgTTLHeader, ttl.String())
	}
	b.messages, b.err = append(b.messages, msg), errors.Join(b.err, err)
}

// commit stores a batch whole or not at all, on condition that the head is still ours.
// It is not cut short when ctx ends, so that a process that is shutting down can still resign.
func (w *Writer) commit(ctx context.Context, stream wire.Stream, b batch) error {
	if b.err != nil {
		return fmt.Errorf("commit to %s: %w", stream, b.err)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), commitTimeout)
	defer cancel()
	b.messages[len(b.messages)-1].Header.Set(jetstream.ExpectedLastSubjSeqHeader, strconv.FormatUint(w.head, 10))
	sent := time.Now()
	ack, err := jetstreamext.PublishMsgBatch(ctx, w.js, b.messages)
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok && refusal.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequence {
		err = ErrDeposed
	}
	if err != nil {
		return fmt.Errorf("commit to %s: %w", stream, err)
	}
	w.head = ack.Sequence
	w.renewed(sent, time.Now())
	return nil
}
