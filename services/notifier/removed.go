package notifier

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ebb/ebb/internal/core/notifier"
	"github.com/ebb/ebb/internal/retry"
	"github.com/ebb/ebb/internal/store/streams"
)

const removedInterval = 30 * time.Second

// watchRemoved reports the targets that have left the policy with notices undelivered. It returns as soon as there are none.
// It deletes no consumer, since another notifier may have a newer file, and a target that is put back continues where it was.
func watchRemoved(ctx context.Context, nc *nats.Conn, board *board, targets []notifier.Target) {
	js, err := jetstream.New(nc)
	if err != nil {
		return
	}
	for {
		names, err := streams.Undelivered(ctx, js)
		names = slices.DeleteFunc(names, func(name string) bool {
			return slices.ContainsFunc(targets, func(t notifier.Target) bool { return t.Name == name })
		})
		known := err == nil || errors.Is(err, jetstream.ErrStreamNotFound)
		if known {
			board.setRemoved(names)
		}
		if known && len(names) == 0 || !retry.Sleep(ctx, removedInterval) {
			return
		}
	}
}
