package store

import (
	"context"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// maxHeld is how many records FollowDrains gathers at most while it finds no head. A reader that is behind finds none, since each commit removes the last.
const maxHeld = 200

// FollowDrains is like FollowLog, for a process that looks at each drain alone and needs no departures. It reads only the drains and the heads, and
// an update may end in the middle of a commit. So it is less far behind than FollowLog when the coordinator is busy.
func FollowDrains(ctx context.Context, js jetstream.JetStream, updates chan<- state.LogUpdate) error {
	info, err := streams.Info(ctx, js, wire.Log)
	if err != nil {
		return err
	}
	reader, err := streams.Read(ctx, js, wire.Log, 0, wire.LogDrains...)
	if err != nil {
		return err
	}
	var records []*ebbv1.LogRecord
	read := func(r *ebbv1.LogRecord, _ []byte) error {
		if progress := r.GetProgress(); progress != nil && !r.Removed {
			r.Record = &ebbv1.LogRecord_Drain{Drain: progress.Drain}
		}
		records = append(records, r)
		return nil
	}
	return follow(ctx, &drainSource{reader: reader, wasEmpty: info.State.Msgs == 0}, wire.Log, logLease, read, func(sequence uint64) error {
		u := state.LogUpdate{Sequence: sequence, Records: records}
		records = nil
		return Send(ctx, updates, u)
	})
}

// drainSource keeps the server's filter, which a cursor gives up in order to see gaps. So NATS sends it no journals and no events.
type drainSource struct {
	reader            *streams.Reader
	wasEmpty, sawHead bool
}

func (s *drainSource) empty() bool { return s.wasEmpty }

func (s *drainSource) close() { s.reader.Close() }

func (s *drainSource) nextOf(ctx context.Context, _ bool) (streams.Message, error) {
	return s.reader.Next(ctx)
}

// endsUpdate applies maxHeld only after the first update, which has all that is stored.
func (s *drainSource) endsUpdate(_ context.Context, head bool, held int) (bool, error) {
	s.sawHead = s.sawHead || head
	return head || (s.wasEmpty || s.sawHead) && held >= maxHeld, nil
}
