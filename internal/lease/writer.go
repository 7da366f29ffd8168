package lease

import (
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/limits"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// resultTombstoneLife is brief, since each call may leave such a tombstone. A reader that misses one keeps a result that nothing refers to, and
// removes it when it leads.
const resultTombstoneLife = time.Minute

// TombstoneLife returns how long a stream keeps the record of a removal. A process that starts has to read those records, and a reader that falls
// further behind has to start again. The log removes a record for each move and each request, so its tombstones are brief.
func TombstoneLife(stream wire.Stream) time.Duration {
	if stream == wire.Log {
		return time.Minute
	}
	return 10 * time.Minute
}

// Writer makes one leader's batches for the mirror or the log, and does no I/O. Its first batch is the takeover. After a batch has failed, the
// Writer must be dropped, since it cannot know what was stored.
type Writer struct {
	validity
	epoch  uint64
	holder string
	// head is the sequence of the last head, which the next batch expects to replace.
	head uint64
	// journaled is the head of the last batch that had a journal.
	journaled *ebbv1.LogHead
	progress  state.ProgressWriter

	clock *skewEstimator
	// shift is the sum of the stream's clock corrections so far. skew is the correction that this leader has yet to add.
	shift, skew time.Duration
	// untilShift counts down to the first batch whose head is dated by this leader's clock.
	untilShift int
}

// Writer returns a writer for the epoch after the one that s last saw.
func (s *Standby) Writer(now Now) *Writer {
	return &Writer{
		epoch: s.lease.GetEpoch() + 1, holder: s.Holder, head: s.sequence,
		clock: &s.clock, shift: s.lease.GetClockShift().AsDuration(), skew: s.clock.skew(s.lease, now.Monotonic, now.Wall),
	}
}

// Epoch returns the leader's number, which rises with each takeover.
func (w *Writer) Epoch() uint64 { return w.epoch }

// Resign makes the next batch the leader's last. A standby that sees it takes over at once.
func (w *Writer) Resign() { w.holder = "" }

// Skew returns how far the leader's clock is ahead of the stream's. After the takeover, the leader moves the stored times by this much.
func (w *Writer) Skew() time.Duration { return w.skew }

// Shift tells the writer how many of the next batches move the stored times. If the leader dies half way, some times are moved twice or not at all.
// The direction of the skew decides which, so that a wait may grow but never shrinks.
func (w *Writer) Shift(batches int) {
	if w.untilShift = batches; w.skew < 0 {
		w.untilShift = 1
	}
}

// Batch is a list of messages that is stored atomically. Its last message is the head.
type Batch struct {
	Stream   wire.Stream
	Messages []Message
	// Replaces is the fence: the sequence that the stream's head must still have.
	Replaces uint64
	// SentAt is the monotonic time from which a stored batch renews the lease. It starts as the time of the event that led to the batch.
	// The sender moves it to just before the sending, so that a slow decision does not shorten the lease.
	SentAt time.Time

	lease  *ebbv1.Lease
	madeAt time.Time
}

// Message is one message of a batch. With a TTL of 0 it never expires.
type Message struct {
	Subject string
	Body    proto.Message
	TTL     time.Duration
}

func (w *Writer) batch(stream wire.Stream, now Now) Batch {
	if w.untilShift--; w.untilShift == 0 {
		w.shift, w.skew = w.shift+w.skew, 0
	}
	lease := &ebbv1.Lease{Format: Format, Epoch: w.epoch, Holder: w.holder, WrittenAt: timestamppb.New(now.Wall.Add(-w.skew))}
	if w.shift != 0 {
		lease.ClockShift = durationpb.New(w.shift)
	}
	return Batch{Stream: stream, Replaces: w.head, lease: lease, madeAt: now.Monotonic, SentAt: now.Monotonic}
}

func (b *Batch) add(subject string, body proto.Message, ttl time.Duration) {
	b.Messages = append(b.Messages, Message{subject, body, ttl})
}

// Log returns the batch for a coordinator's commit.
func (w *Writer) Log(c state.LogCommit, now Now) Batch {
	b := w.batch(wire.Log, now)
	for _, r := range c.Records {
		r = w.progress.Write(r)
		b.add(wire.LogSubject(r), r, ttl(r.Removed, TombstoneLife(wire.Log)))
	}
	for _, accepted := range c.Archived {
		b.add(wire.AnswerSubject(accepted.RequestId), accepted, limits.Retention)
	}
	for _, e := range c.Events {
		b.add(wire.StoredSubject(e.Subject, e.Serial, e.Message), e.Message, limits.Retention)
	}
	c.Head.Lease = b.lease
	head := &ebbv1.LogRecord{Record: &ebbv1.LogRecord_Head{Head: c.Head}}
	b.add(wire.LogSubject(head), head, 0)
	// A head that only renews the lease needs no journal, since the last journal has the same cursor.
	if c.Size() > 0 || w.journaled == nil || w.journaled.RequestCursor != c.Head.RequestCursor {
		b.Messages, w.journaled = append(journal(b.Messages), b.Messages...), c.Head
	}
	return b
}

// Mirror returns the batch for a bridge's commit.
func (w *Writer) Mirror(c state.MirrorCommit, now Now) Batch {
	b := w.batch(wire.Mirror, now)
	for _, r := range c.Records {
		life := TombstoneLife(wire.Mirror)
		if r.GetResult() != nil {
			life = resultTombstoneLife
		}
		b.add(wire.MirrorSubject(r), r, ttl(r.Removed, life))
	}
	c.Head.Lease = b.lease
	head := &ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Head{Head: c.Head}}
	b.add(wire.MirrorSubject(head), head, 0)
	return b
}

// Stored notes that the stream has acknowledged a batch, whose head has this sequence.
func (w *Writer) Stored(b Batch, sequence uint64, now time.Time) {
	w.head = sequence
	w.renewed(b.SentAt, now)
	w.clock.observe(b.lease, b.madeAt, b.madeAt)
}

// ttl returns a record's TTL. A removal is stored as a message, since a running reader cannot see a purge.
func ttl(removed bool, tombstoneLife time.Duration) time.Duration {
	if removed {
		return tombstoneLife
	}
	return 0
}
