package store

import (
	"context"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/wire"
)

// PurgeMirror removes the jobs and allocs that were stored before a batch, with which a complete snapshot starts.
// It needs no fence, since those records are of no use whoever leads.
func PurgeMirror(ctx context.Context, js jetstream.JetStream, batch uint64) error {
	stream, err := streams.Lookup(ctx, js, wire.Mirror)
	if err != nil {
		return err
	}
	first, err := lastMessage(ctx, stream, wire.BatchSubject(batch), nil)
	// Some servers take a purge up to sequence 1 to mean everything.
	if err != nil || first.Sequence <= 1 {
		return err
	}
	for _, subject := range wire.MirrorWorkloads {
		if err := stream.Purge(ctx, jetstream.WithPurgeSubject(subject), jetstream.WithPurgeSequence(first.Sequence)); err != nil {
			return fmt.Errorf("purge %s: %w", subject, err)
		}
	}
	return nil
}
