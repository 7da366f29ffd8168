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
	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// ErrNewerFormat means that a later release has written to the store.
var ErrNewerFormat = errors.New("it was written by a newer ebb")

var errEmptied = errors.New("the stream has lost messages that this process had read")

// Follower sends updates until there is an error. The first has all that is stored, which may be nothing.
type Follower[U any] func(ctx context.Context, js jetstream.JetStream, updates chan<- U) error

// FollowMirror is the Follower of the whole mirror.
func FollowMirror(ctx context.Context, js jetstream.JetStream, updates chan<- state.MirrorUpdate) error {
	return followMirror(ctx, js, wire.WholeMirror, updates)
}

// FollowNodes is the Follower of the mirror's nodes and results.
func FollowNodes(ctx context.Context, js jetstream.JetStream, updates chan<- state.MirrorUpdate) error {
	return followMirror(ctx, js, wire.MirrorNodes, updates)
}

func followMirror(ctx context.Context, js jetstream.JetStream, subjects []string, updates chan<- state.MirrorUpdate) error {
	c, err := openCursor(ctx, js, wire.Mirror, subjects)
	if err != nil {
		return err
	}
	leaseOf := func(r *ebbv1.MirrorRecord) *ebbv1.Lease { return r.GetHead().GetLease() }
	var reader state.MirrorReader
	return follow(ctx, c, wire.Mirror, leaseOf, reader.Read, func(sequence uint64) error { return Send(ctx, updates, reader.Take(sequence)) })
}

// FollowLog is the Follower of the log's state records.
func FollowLog(ctx context.Context, js jetstream.JetStream, updates chan<- state.LogUpdate) error {
	c, err := openCursor(ctx, js, wire.Log, wire.LogState)
	if err != nil {
		return err
	}
	var reader state.LogReader
	read := func(r *ebbv1.LogRecord, _ []byte) error {
		reader.Read(r)
		return nil
	}
	return follow(ctx, c, wire.Log, logLease, read, func(sequence uint64) error { return Send(ctx, updates, reader.Take(sequence)) })
}

func logLease(r *ebbv1.LogRecord) *ebbv1.Lease { return r.GetHead().GetLease() }

// source delivers a stream's records, and decides where an update ends.
type source interface {
	// empty reports whether there was nothing to read when it was opened.
	empty() bool
	// nextOf waits for the next record. midCommit is set if any has been read since the last update.
	nextOf(ctx context.Context, midCommit bool) (streams.Message, error)
	// endsUpdate is called after every record. held counts the records since the last update.
	endsUpdate(ctx context.Context, head bool, held int) (bool, error)
	close()
}

// follow passes each record to read, and calls emit wherever the source ends an update. It closes the source.
func follow[R any, P interface {
	*R
	proto.Message
}](
	ctx context.Context, from source, stream wire.Stream,
	leaseOf func(P) *ebbv1.Lease, read func(P, []byte) error, emit func(sequence uint64) error,
) error {
	defer from.close()
	if from.empty() {
		if err := emit(0); err != nil {
			return err
		}
	}
	var heads headChecker
	for held := 0; ; {
		msg, err := from.nextOf(ctx, held > 0)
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
		held++
		headLease := leaseOf(record)
		if err := heads.check(stream, headLease); err != nil {
			return err
		}
		ends, err := from.endsUpdate(ctx, headLease != nil, held)
		if ends {
			err, held = emit(msg.Sequence), 0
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
