package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ebb/ebb/internal/lease"
	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/wire"
)

// cursor reads some subjects of a stream that keeps one message for each subject. It knows whether it has skipped a replaced record without having
// reached the new one yet. The server's count of pending messages cannot show that, because it drops the old record before it counts the new one.
type cursor struct {
	js       jetstream.JetStream
	stream   wire.Stream
	subjects []string
	reader   *streams.Reader
	// filtered is set until the cursor has reached a head. The server's filter skips the history of other subjects, but causes gaps of its own.
	filtered bool
	// gap is set if the sequence has had a gap since the last head.
	gap       bool
	last, end uint64
	// wholeAt is a time by the server's clock. The cursor has missed no removal that was stored before it.
	wholeAt time.Time
	// pending is set if the server had more when it sent the last message that was returned.
	pending bool
	// atEnd is set if it had no more when it sent the last message on any subject.
	atEnd bool
}

func openCursor(ctx context.Context, js jetstream.JetStream, stream wire.Stream, subjects []string) (c *cursor, err error) {
	c = &cursor{js: js, stream: stream, subjects: subjects, filtered: true}
	if err := c.readEnd(ctx); err != nil {
		return nil, err
	}
	c.reader, err = streams.Read(ctx, js, stream, 0, subjects...)
	return c, err
}

func (c *cursor) close() { c.reader.Close() }

func (c *cursor) empty() bool { return c.end == 0 }

func (c *cursor) readEnd(ctx context.Context) error {
	info, err := streams.Info(ctx, c.js, c.stream)
	if err != nil {
		return err
	}
	if c.wholeAt.IsZero() {
		c.wholeAt = info.TimeStamp
	}
	if info.TimeStamp.Sub(c.wholeAt) >= lease.TombstoneLife(c.stream) {
		return fmt.Errorf("read %s: %w", c.stream, errBehind)
	}
	if info.State.Msgs > 0 {
		c.gap, c.end = false, info.State.LastSeq
	}
	return nil
}

var errBehind = errors.New("this process has fallen so far behind that it may have missed a removal")

// ErrTorn means that NATS has stored only part of a commit. No process may lead from that state, since it could have an ending without its event.
var ErrTorn = errors.New("the stream ends in an incomplete commit, which its writer repairs when it starts and NATS has space")

// nextOf is like next, but in the middle of a commit it returns ErrTorn if the rest does not come.
func (c *cursor) nextOf(ctx context.Context, midCommit bool) (streams.Message, error) {
	if !midCommit || c.pending {
		return c.next(ctx)
	}
	soon, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	msg, err := c.next(soon)
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		err = fmt.Errorf("read %s: %w", c.stream, ErrTorn)
	}
	return msg, err
}

func (c *cursor) next(ctx context.Context) (streams.Message, error) {
	for {
		msg, err := c.reader.Next(ctx)
		if err != nil {
			return msg, err
		}
		// A reader that was at the end of the stream has skipped only messages that were replaced at once, however old its last one is.
		follows := msg.Sequence == c.last+1
		if !c.gap && (follows || c.atEnd) && msg.StoredAt.After(c.wholeAt) {
			c.wholeAt = msg.StoredAt
		}
		c.gap, c.last, c.atEnd = c.gap || !follows, msg.Sequence, msg.Pending == 0
		if slices.ContainsFunc(c.subjects, func(filter string) bool { return strings.HasPrefix(msg.Subject, strings.TrimRight(filter, "*>")) }) {
			c.pending = msg.Pending > 0
			return msg, nil
		}
	}
}

// endsUpdate ends an update only at a head where the records are consistent.
func (c *cursor) endsUpdate(ctx context.Context, head bool, _ int) (bool, error) {
	if !head {
		return false, nil
	}
	return c.complete(ctx)
}

// complete reports whether the cursor has read the replacement of every record that it has skipped. It must be called at every head.
//
// A replacement is stored before the old record is removed, so it comes before the end that the stream has after the gap. While commits go on, a
// reader may never reach that end without another gap. But each commit removes the head before it. So when the server sent the previous head, no
// commit after this one had begun, and a commit that follows a head without a gap has all the replacements that were missing.
func (c *cursor) complete(ctx context.Context) (bool, error) {
	if !c.filtered && !c.gap {
		return true, nil
	}
	if c.filtered {
		reader, err := streams.Read(ctx, c.js, c.stream, c.last)
		if err != nil {
			return false, err
		}
		c.close()
		c.reader, c.filtered = reader, false
	}
	if c.gap {
		if err := c.readEnd(ctx); err != nil {
			return false, err
		}
	}
	return !c.gap && c.last >= c.end, nil
}
