package e2e

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// ledger follows the log and the mirror with consumers, so it sees only what was stored. It has to read as
// they are written: a stream keeps one message for each subject, and a wrong head is soon replaced.
type ledger struct {
	t  testing.TB
	js jetstream.JetStream

	mu    sync.Mutex
	heads map[wire.Stream][]head
	// events has the log's by sequence, and endings each drain's first.
	events  map[uint64]proto.Message
	endings map[string]*ebbv1.DrainEnded
	// endedAt is when a drain last ended for each reason.
	endedAt map[ebbv1.EndReason]time.Time
	// read and missed count messages. One is missed if it is replaced before it is read.
	read, missed uint64
}

// head is the end of a commit.
type head struct {
	*ebbv1.Lease
	sequence uint64
	heardAt  time.Time
}

func newLedger(t testing.TB, nc *nats.Conn) *ledger {
	js, err := jetstream.New(nc)
	testenv.Check(t, err)
	l := &ledger{
		t: t, js: js, heads: map[wire.Stream][]head{}, events: map[uint64]proto.Message{},
		endings: map[string]*ebbv1.DrainEnded{}, endedAt: map[ebbv1.EndReason]time.Time{},
	}
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	for _, stream := range []wire.Stream{wire.Log, wire.Mirror} {
		running.Go(func() {
			for after := uint64(0); pause(t.Context(), 20*time.Millisecond); {
				after = l.follow(stream, after)
			}
		})
	}
	return l
}

// pause reports whether ctx has lasted for d.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

// follow reads until there is an error, and returns how far it has come.
func (l *ledger) follow(stream wire.Stream, after uint64) uint64 {
	reader, err := streams.Read(l.t.Context(), l.js, stream, after)
	if err != nil {
		return after
	}
	defer reader.Close()
	for {
		msg, err := reader.Next(l.t.Context())
		if err != nil {
			return after
		}
		if after == 0 {
			after = msg.Sequence - 1
		}
		l.note(stream, msg, msg.Sequence-after-1)
		after = msg.Sequence
	}
}

func (l *ledger) note(stream wire.Stream, msg streams.Message, missed uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.read, l.missed = l.read+1, l.missed+missed
	var err error
	switch msg.Subject {
	case wire.LogSubject(&ebbv1.LogRecord{}):
		record := &ebbv1.LogRecord{}
		err = proto.Unmarshal(msg.Data, record)
		l.noteHead(stream, head{record.GetHead().GetLease(), msg.Sequence, time.Now()})
	case wire.MirrorSubject(&ebbv1.MirrorRecord{}):
		record := &ebbv1.MirrorRecord{}
		err = proto.Unmarshal(msg.Data, record)
		l.noteHead(stream, head{record.GetHead().GetLease(), msg.Sequence, time.Now()})
	default:
		if strings.HasPrefix(msg.Subject, strings.TrimSuffix(wire.LogEvents[0], ">")) {
			_, l.events[msg.Sequence], err = wire.DecodeEvent(msg.Subject, msg.Data)
		}
	}
	if err != nil {
		l.t.Errorf("message %d of %s: %v", msg.Sequence, stream, err)
	}
	if ending, ok := l.events[msg.Sequence].(*ebbv1.DrainEnded); ok && stream == wire.Log && l.endings[ending.DrainId] == nil {
		l.endings[ending.DrainId], l.endedAt[ending.Reason] = ending, ending.EndedAt.AsTime()
	}
}

// noteHead is the check for a commit by a deposed leader: epochs never fall, and each has one holder until that resigns.
func (l *ledger) noteHead(stream wire.Stream, h head) {
	if heads := l.heads[stream]; len(heads) > 0 {
		last := heads[len(heads)-1]
		if h.GetEpoch() < last.GetEpoch() || h.GetEpoch() == last.GetEpoch() && h.GetHolder() != "" && h.GetHolder() != last.GetHolder() {
			l.t.Errorf("a deposed leader has committed to %s: %d is {%v}, after %d was {%v}", stream, h.sequence, h.Lease, last.sequence, last.Lease)
		}
	}
	l.heads[stream] = append(l.heads[stream], h)
}

// headsSince has a stream's heads that were heard after a time.
func (l *ledger) headsSince(stream wire.Stream, since time.Time) []head {
	l.mu.Lock()
	defer l.mu.Unlock()
	first, _ := slices.BinarySearchFunc(l.heads[stream], since, func(h head, t time.Time) int { return h.heardAt.Compare(t) })
	return l.heads[stream][first:]
}

// ending is nil for a drain that has not been seen to end.
func (l *ledger) ending(drainID string) *ebbv1.DrainEnded {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.endings[drainID]
}

func (l *ledger) endedSince(reason ebbv1.EndReason, since time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.endedAt[reason].After(since)
}
