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

// streamRecorder follows the log and the mirror with consumers, so it sees only what was stored. It has to read the messages as they are
// written, because a stream keeps one message for each subject and a wrong head is soon replaced.
type streamRecorder struct {
	t  testing.TB
	js jetstream.JetStream

	mu    sync.Mutex
	heads map[wire.Stream][]head
	// events has the log's events by sequence, and endings has the first ending of each drain.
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

func newStreamRecorder(t testing.TB, nc *nats.Conn) *streamRecorder {
	js, err := jetstream.New(nc)
	testenv.Check(t, err)
	l := &streamRecorder{
		t: t, js: js, heads: map[wire.Stream][]head{}, events: map[uint64]proto.Message{},
		endings: map[string]*ebbv1.DrainEnded{}, endedAt: map[ebbv1.EndReason]time.Time{},
	}
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	for _, stream := range []wire.Stream{wire.Log, wire.Mirror} {
		running.Go(func() {
			for after := uint64(0); sleep(t.Context(), 20*time.Millisecond); {
				after = l.follow(stream, after)
			}
		})
	}
	return l
}

// sleep waits for d, and returns false if ctx has ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

// follow reads until there is an error, and returns the last sequence that it read.
func (r *streamRecorder) follow(stream wire.Stream, after uint64) uint64 {
	reader, err := streams.Read(r.t.Context(), r.js, stream, after)
	if err != nil {
		return after
	}
	defer reader.Close()
	for {
		msg, err := reader.Next(r.t.Context())
		if err != nil {
			return after
		}
		if after == 0 {
			after = msg.Sequence - 1
		}
		r.note(stream, msg, msg.Sequence-after-1)
		after = msg.Sequence
	}
}

func (r *streamRecorder) note(stream wire.Stream, msg streams.Message, missed uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.read, r.missed = r.read+1, r.missed+missed
	var err error
	switch msg.Subject {
	case wire.LogSubject(&ebbv1.LogRecord{}):
		record := &ebbv1.LogRecord{}
		err = proto.Unmarshal(msg.Data, record)
		r.noteHead(stream, head{record.GetHead().GetLease(), msg.Sequence, time.Now()})
	case wire.MirrorSubject(&ebbv1.MirrorRecord{}):
		record := &ebbv1.MirrorRecord{}
		err = proto.Unmarshal(msg.Data, record)
		r.noteHead(stream, head{record.GetHead().GetLease(), msg.Sequence, time.Now()})
	default:
		if strings.HasPrefix(msg.Subject, strings.TrimSuffix(wire.LogEvents[0], ">")) {
			_, r.events[msg.Sequence], err = wire.DecodeEvent(msg.Subject, msg.Data)
		}
	}
	if err != nil {
		r.t.Errorf("message %d of %s: %v", msg.Sequence, stream, err)
	}
	if ending, ok := r.events[msg.Sequence].(*ebbv1.DrainEnded); ok && stream == wire.Log && r.endings[ending.DrainId] == nil {
		r.endings[ending.DrainId], r.endedAt[ending.Reason] = ending, ending.EndedAt.AsTime()
	}
}

// noteHead checks that no former leader has committed: the epoch never decreases, and each epoch has one holder until that releases the lease.
func (r *streamRecorder) noteHead(stream wire.Stream, h head) {
	if heads := r.heads[stream]; len(heads) > 0 {
		last := heads[len(heads)-1]
		if h.GetEpoch() < last.GetEpoch() || h.GetEpoch() == last.GetEpoch() && h.GetHolder() != "" && h.GetHolder() != last.GetHolder() {
			r.t.Errorf("a deposed leader has committed to %s: %d is {%v}, after %d was {%v}", stream, h.sequence, h.Lease, last.sequence, last.Lease)
		}
	}
	r.heads[stream] = append(r.heads[stream], h)
}

// headsSince returns the heads of a stream that were received after a time.
func (r *streamRecorder) headsSince(stream wire.Stream, since time.Time) []head {
	r.mu.Lock()
	defer r.mu.Unlock()
	first, _ := slices.BinarySearchFunc(r.heads[stream], since, func(h head, t time.Time) int { return h.heardAt.Compare(t) })
	return r.heads[stream][first:]
}

// ending is nil for a drain that has not been seen to end.
func (r *streamRecorder) ending(drainID string) *ebbv1.DrainEnded {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.endings[drainID]
}

func (r *streamRecorder) endedSince(reason ebbv1.EndReason, since time.Time) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.endedAt[reason].After(since)
}
