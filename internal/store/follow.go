// Package store keeps the mirror and the log in JetStream: it follows them, and commits
// to them atomically behind a fence.
package store

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// ErrNewerFormat means that a later release has written to the store.
var ErrNewerFormat = errors.New("it was written by a newer ebb")

var errEmptied = errors.New("the stream has lost messages that this process had read")

// FollowMirror sends updates of the given subjects of the mirror until there is an error.
// The first has all that is stored, which may be nothing.
func FollowMirror(ctx context.Context, js jetstream.JetStream, subjects []string, updates chan<- state.MirrorUpdate) error {
	leaseOf := func(r *ebbv1.MirrorRecord) *ebbv1.Lease { return r.GetHead().GetLease() }
	var reader state.MirrorReader
	return follow(ctx, js, wire.Mirror, subjects, leaseOf, reader.Read, func(sequence uint64) error { return Send(ctx, updates, reader.Take(sequence)) })
}

// FollowLog is like FollowMirror, for the state records of the log.
func FollowLog(ctx context.Context, js jetstream.JetStream, updates chan<- state.LogUpdate) error {
	leaseOf := func(r *ebbv1.LogRecord) *ebbv1.Lease { return r.GetHead().GetLease() }
	var reader state.LogReader
	read := func(r *ebbv1.LogRecord, _ []byte) error {
		reader.Read(r)
		return nil
	}
	return follow(ctx, js, wire.Log, wire.LogState, leaseOf, read, func(sequence uint64) error { return Send(ctx, updates, reader.Take(sequence)) })
}

// follow passes each record to read, and calls emit at each head where those records are consistent.
func follow[R any, P interface {
	*R
	proto.Message
}](
	ctx context.Context, js jetstream.JetStream, stream wire.Stream, subjects []string,
	leaseOf func(P) *ebbv1.Lease, read func(P, []byte) error, emit func(sequence uint64) error,
) error {
	c, err := openCursor(ctx, js, stream, subjects)
	if err != nil {
		return err
	}
	defer c.close()
	if c.empty() {
		if err := emit(0); err != nil {
			return err
		}
	}
	var heads headChecker
	for held := false; ; {
		msg, err := c.nextOf(ctx, held)
		if err != nil {
			return err
		}
		record := P(new(R))
		if err := proto.Unmarshal(msg.Data, record); err != nil {
			return fmt.Errorf("decode %s in %s: %w", msg.Subject, stream, err)
		}
		if err := read(record, msg.Data); err != nil {
			return fmt.Errorf("read %s: %w", stream, err)
		}
		held = true
		headLease := leaseOf(record)
		if err := heads.check(stream, headLease); err != nil {
			return err
		}
		if headLease == nil {
			continue
		}
		whole, err := c.complete(ctx)
		if whole {
			err, held = emit(msg.Sequence), false
		}
		if err != nil {
			return err
		}
	}
}

// headChecker notices the heads after which a reader cannot go on.
type headChecker struct{ epoch uint64 }

// check takes in a head's lease, or nil for any other record.
func (h *headChecker) check(stream wire.Stream, head *ebbv1.Lease) error {
	if err := checkFormat(stream, head); err != nil || head == nil {
		return err
	}
	// A reader cannot see a purge. It sees only that the epochs begin again.
	if head.Epoch < h.epoch {
		return fmt.Errorf("read %s: %w", stream, errEmptied)
	}
	h.epoch = head.Epoch
	return nil
}

// Send sends value, unless ctx ends first.
func Send[T any](ctx context.Context, to chan<- T, value T) error {
	select {
	case to <- value:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
