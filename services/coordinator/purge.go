package coordinator

import (
	"context"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ebb/ebb/internal/wire"
)

// advance notes the cursor of a commit that has been stored, and reports whether it has changed.
func (in *inputs) advance(cursor uint64) bool {
	if in.answered.Swap(cursor) == cursor {
		return false
	}
	select {
	case in.advanced <- struct{}{}:
	default:
	}
	return true
}

// purge removes each request from its stream as soon as its answer is stored. If the log later loses that answer, the request cannot run again, and
// the gap in the stream of requests shows the loss.
func (in *inputs) purge(ctx context.Context) error {
	for {
		// Purging up to sequence 1 would remove nothing, and some servers take it to mean everything.
		if answered := in.answered.Load(); answered > 0 {
			if err := in.stream.Purge(ctx, jetstream.WithPurgeSequence(answered+1)); err != nil {
				return fmt.Errorf("purge %s: %w", wire.Requests, err)
			}
		}
		select {
		case <-in.advanced:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
