// Package recovery decides how to continue from streams that have lost messages. It does no I/O.
package recovery

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/lease"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Log is what a coordinator finds at the end of the log before it reads the state. Its times are by the clock of NATS.
type Log struct {
	ReadAt time.Time
	// End is the last sequence that the stream has used, or 0 if it has used none. Last is its last message, or zero if it is empty.
	End  uint64
	Last Stamp
	// Head is nil, and HeadSequence is 0, if the stream has no head.
	Head         *ebbv1.LogHead
	HeadSequence uint64
	// Commit has the messages of the last journal, if all of its parts are stored. Journal is where the parts end that are stored.
	Commit  []lease.Message
	Journal Stamp
	// Damage is the stored record, or nil.
	Damage *ebbv1.Damage

	// Copied is the log sequence of the last event in EBB_EVENTS, with the time at which that stream stored it.
	Copied Stamp
}

// Whole reports whether the log is new or ends in a head, and no copy shows a later event. It needs neither the journal nor Damage.
func (l Log) Whole() bool { return l.HeadSequence >= l.End && !l.LostEvents() }

// LostEvents reports whether EBB_EVENTS has an event of a commit that the log has lost. It compares the times too, because a log that has been
// recovered once uses sequences again.
func (l Log) LostEvents() bool {
	return l.Copied.Sequence > max(l.Last.Sequence, l.Journal.Sequence+uint64(len(l.Commit))) && l.Copied.At.After(l.Last.At)
}

// batchSize leaves space for the head in JetStream's limit of 1,000 messages.
const batchSize = 999

// Recover returns the batches that make the log whole again, and what is lost for good, or "". lost sums up the events that only EBB_EVENTS has.
// Each batch after the first replaces the head of the one before it.
func (l Log) Recover(lost *LostEvents) (batches []lease.Batch, loss string) {
	var first []lease.Message
	head := l.Head
	switch {
	case len(l.Commit) > 0 && l.Journal.Sequence > l.HeadSequence:
		first, head = l.remainder(), l.Commit[len(l.Commit)-1].Body.(*ebbv1.LogRecord).GetHead()
	case l.Last.Sequence == 0:
		loss = fmt.Sprintf("%s has lost all of its messages", wire.Log)
	case head == nil || l.Last.Sequence > max(l.HeadSequence, l.Journal.Sequence):
		loss = fmt.Sprintf("%s has lost the end of a commit, after sequence %d", wire.Log, l.Last.Sequence)
	}
	if loss == "" && l.LostEvents() {
		loss = fmt.Sprintf("%s has lost the commits after %s", wire.Log, l.Last.At.UTC().Format(time.RFC3339))
	}
	if loss != "" {
		// The record comes first, so that the loss is known even if this batch is cut short too.
		damage := message(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Damage{Damage: lost.addTo(WithLoss(l.Damage, loss))}})
		first = append([]lease.Message{damage}, slices.DeleteFunc(first, func(m lease.Message) bool { return m.Subject == damage.Subject })...)
	}
	last := message(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Head{Head: cmp.Or(head, &ebbv1.LogHead{Lease: newLease()})}})
	// The first batch has all that must be stored together, and as many of the answers as fit.
	for messages := range slices.Chunk(append(first, lost.archive()...), batchSize) {
		batches = append(batches, lease.Batch{Stream: wire.Log, Replaces: l.HeadSequence, Messages: append(messages, last)})
	}
	if len(batches) == 0 {
		batches = []lease.Batch{{Stream: wire.Log, Replaces: l.HeadSequence, Messages: []lease.Message{last}}}
	}
	return batches, loss
}

// remainder returns the messages of the journal's commit that the stream lacks, without the head and without the events and answers that would have
// expired. A tombstone is stored however old it is, since the record that it removes is still there.
func (l Log) remainder() []lease.Message {
	body := l.Commit[:len(l.Commit)-1]
	stored := min(l.Last.Sequence-l.Journal.Sequence, uint64(len(body)))
	return slices.DeleteFunc(slices.Clone(body[stored:]), func(m lease.Message) bool {
		_, isState := m.Body.(*ebbv1.LogRecord)
		return !isState && l.ReadAt.Sub(l.Journal.At) >= m.TTL
	})
}

func message(r *ebbv1.LogRecord) lease.Message {
	return lease.Message{Subject: wire.LogSubject(r), Body: r}
}

// newLease returns the lease of a stream that has lost its head. Its epoch is 0, which makes a reader that has seen a later one start again.
// It has a holder, so that no standby replaces it before those readers have seen it.
func newLease() *ebbv1.Lease { return &ebbv1.Lease{Format: lease.Format, Holder: "recovery"} }

// maxLosses bounds the losses that are listed until a repair.
const maxLosses = 4

// WithLoss returns a copy of a damage record, which may be nil, with one more loss that the coordinator has to act on.
func WithLoss(old *ebbv1.Damage, loss string) *ebbv1.Damage {
	d := proto.CloneOf(cmp.Or(old, &ebbv1.Damage{}))
	if d.Pending = true; len(d.Losses) < maxLosses && !slices.Contains(d.Losses, loss) {
		d.Losses = append(d.Losses, loss)
	}
	return d
}
