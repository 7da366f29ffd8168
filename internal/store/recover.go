package store

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/lease"
	"github.com/ebb/ebb/internal/recovery"
	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// RecoverMirror gives the mirror a new head if its last message is not one. A bridge calls it before it reads the mirror.
func RecoverMirror(ctx context.Context, c *Committer, log zerolog.Logger) error {
	stream, err := streams.Lookup(ctx, c.JS, wire.Mirror)
	if err != nil {
		return err
	}
	head, err := lastMessage(ctx, stream, wire.MirrorSubject(&ebbv1.MirrorRecord{}), nil)
	if err != nil || head.Sequence >= end(stream) {
		return err
	}
	return commitRecovery(ctx, c, log, recovery.Mirror(head.Sequence))
}

// RecoverLog makes the log end in a whole commit, and records what it has lost. It also sets up the copies of the events, and makes those that are
// ahead of the log continue within it. A coordinator calls it before it reads the log.
func RecoverLog(ctx context.Context, c *Committer, log zerolog.Logger) error {
	// The copies are read first. Otherwise a leader's next event would seem to be one that the log has lost.
	copies, err := streams.OpenCopies(ctx, c.JS)
	if err != nil {
		return err
	}
	found, err := inspectLog(ctx, c.JS, copies)
	if err != nil {
		return err
	}
	if err := restartCopies(ctx, c.JS, copies, found, log); err != nil || found.Whole() {
		return err
	}
	lost, err := lostEvents(ctx, c.JS, found)
	if err != nil {
		return err
	}
	batches, loss := found.Recover(lost)
	if loss != "" {
		log = log.With().Str("loss", loss).Logger()
	}
	return commitRecovery(ctx, c, log, batches...)
}

// restartCopies moves all copies of the events back if one is ahead of the log. They continue from the slowest, so some may store an event twice,
// and none skips one.
func restartCopies(ctx context.Context, js jetstream.JetStream, copies *streams.Copies, found recovery.Log, log zerolog.Logger) error {
	stream, err := streams.Lookup(ctx, js, wire.Log)
	if err != nil {
		return err
	}
	lastEvent, err := lastMessage(ctx, stream, wire.EventPrefix+">", nil)
	// An empty copy does not count as slow, since the subscribers of all other copies would then get every old event again.
	uncopied, after := found.Copied.Sequence < lastEvent.Sequence, found.End
	if uncopied && found.Copied.Sequence > 0 {
		after = min(after, found.Copied.Sequence)
	}
	if err != nil || !copies.Ahead(streams.LogEnd{Sequence: found.End, LastAt: found.Last.At, ReadAt: found.ReadAt, Damaged: !found.Whole(), Uncopied: uncopied}) {
		return err
	}
	if after, err = copies.Reached(ctx, after); err != nil {
		return err
	}
	if err := copies.AwaitEmpty(ctx); err != nil && ctx.Err() == nil {
		log.Warn().Err(err).Msg("a copy of the events was empty, and may lack the earlier events")
	}
	log.Warn().Uint64("after", after).Msg("a copy of the events may be ahead of the log, so all copies continue from an earlier point")
	return copies.Restart(ctx, after)
}

// commitRecovery stores batches. The fence refuses them if the commit that seemed incomplete was still being stored, or another process was quicker.
func commitRecovery(ctx context.Context, c *Committer, log zerolog.Logger, batches ...lease.Batch) (err error) {
	head := batches[0].Replaces
	for _, b := range batches {
		b.Replaces = head
		if head, err = c.Commit(ctx, &b); errors.Is(err, lease.ErrDeposed) {
			return nil
		} else if err != nil {
			return fmt.Errorf("recover a stream that has lost messages: %w", err)
		}
	}
	log.Warn().Str("stream", string(batches[0].Stream)).Msg("recovered a stream that had lost messages")
	return nil
}

func inspectLog(ctx context.Context, js jetstream.JetStream, copies *streams.Copies) (l recovery.Log, err error) {
	if l.Copied.Sequence, l.Copied.At, err = copies.Last(ctx); err != nil {
		return l, err
	}
	stream, err := streams.Lookup(ctx, js, wire.Log)
	if err != nil {
		return l, err
	}
	head, damage := &ebbv1.LogRecord{}, &ebbv1.LogRecord{Record: &ebbv1.LogRecord_Damage{}}
	l.Last, err = lastMessage(ctx, stream, wire.LogSubject(head), head)
	if l.Head, l.HeadSequence, l.End, l.ReadAt = head.GetHead(), l.Last.Sequence, end(stream), stream.CachedInfo().TimeStamp; err != nil || l.Whole() {
		return l, err
	}
	if l.Last, err = lastMessage(ctx, stream, streams.AnySubject, nil); err != nil {
		return l, err
	}
	if _, err = lastMessage(ctx, stream, wire.LogSubject(damage), damage); err != nil {
		return l, err
	}
	l.Damage = damage.GetDamage()
	l.Commit, l.Journal, err = readJournal(ctx, stream)
	return l, err
}

// readJournal returns the commit in the last journal, or nil if a part is missing, and the last part that is stored.
func readJournal(ctx context.Context, stream jetstream.Stream) (commit []lease.Message, last recovery.Stamp, err error) {
	var parts []*ebbv1.JournalPart
	for len(parts) == 0 || len(parts) < int(parts[0].Count) {
		r := &ebbv1.LogRecord{}
		// A part that is not next in the stream belongs to an earlier journal.
		stamp, err := lastMessage(ctx, stream, wire.JournalSubject(uint32(len(parts))), r)
		if err != nil || r.GetJournal() == nil || len(parts) > 0 && stamp.Sequence != last.Sequence+1 {
			return nil, last, err
		}
		parts, last = append(parts, r.GetJournal()), stamp
	}
	commit, err = lease.ReadJournal(parts)
	return commit, last, err
}

// lostEvents sums up the events that EBB_EVENTS stored after the log's last message.
func lostEvents(ctx context.Context, js jetstream.JetStream, l recovery.Log) (lost *recovery.LostEvents, err error) {
	if lost = new(recovery.LostEvents); !l.LostEvents() {
		return lost, nil
	}
	return lost, streams.Scan(ctx, js, wire.Events, recovery.Evidence, func(msg streams.Message) bool {
		if _, event, err := wire.DecodeEvent(msg.Subject, msg.Data); err == nil && msg.StoredAt.After(l.Last.At) {
			lost.Add(event, msg.StoredAt)
		}
		return true
	})
}

// end returns the last sequence that a stream had used when it was looked up, or 0 if it had used none.
func end(stream jetstream.Stream) uint64 {
	if info := stream.CachedInfo(); info.State.LastSeq >= info.Config.FirstSeq {
		return info.State.LastSeq
	}
	return 0
}

// lastMessage finds the last message on a subject, and decodes it into m unless that is nil. The stamp is zero if there is none.
func lastMessage(ctx context.Context, stream jetstream.Stream, subject string, m proto.Message) (recovery.Stamp, error) {
	msg, err := streams.LastMessage(ctx, stream, subject)
	if err != nil || msg == nil {
		return recovery.Stamp{}, err
	}
	if m != nil {
		if err := proto.Unmarshal(msg.Data, m); err != nil {
			return recovery.Stamp{}, fmt.Errorf("decode %s: %w", subject, err)
		}
	}
	return recovery.Stamp{Sequence: msg.Sequence, At: msg.Time}, nil
}
