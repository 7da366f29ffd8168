package store

import (
	"context"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/proto"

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
	defer reader.Close()
	var next state.LogUpdate
	var heads headChecker
	// The first update has all that is stored.
	for due, running := info.State.Msgs == 0, false; ; {
		if due {
			if err := Send(ctx, updates, next); err != nil {
				return err
			}
			next, running = state.LogUpdate{}, true
		}
		msg, err := reader.Next(ctx)
		if err != nil {
			return err
		}
		r := &ebbv1.LogRecord{}
		if err := proto.Unmarshal(msg.Data, r); err != nil {
			return fmt.Errorf("decode %s in %s: %w", msg.Subject, wire.Log, err)
		}
		if err := heads.check(wire.Log, r.GetHead().GetLease()); err != nil {
			return err
		}
		if progress := r.GetProgress(); progress != nil && !r.Removed {
			r.Record = &ebbv1.LogRecord_Drain{Drain: progress.Drain}
		}
		next.Sequence, next.Records = msg.Sequence, append(next.Records, r)
		due = r.GetHead() != nil || running && len(next.Records) >= maxHeld
	}
}
