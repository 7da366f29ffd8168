package streams

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ebb/ebb/internal/wire"
)

const (
	// refillTime is how long empty copies may delay the repair of the log.
	refillTime     = 5 * time.Second
	refillInterval = 100 * time.Millisecond
)

// AwaitEmpty waits until the copies that were empty when they were opened have the log's events, or for refillTime. After Restart, they would not
// get those events any more. It changes no copy's settings.
func (c *Copies) AwaitEmpty(ctx context.Context) error {
	empty := slices.DeleteFunc(slices.Clone(c.all), func(e eventCopy) bool { return e.info.State.Msgs > 0 })
	sources := c.own.CachedInfo().Config.Sources
	if len(empty) == 0 || len(sources) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, refillTime)
	defer cancel()
	// Every copy has the same start as ebb's own.
	events, err := Read(ctx, c.all[0].js, wire.Log, max(sources[0].OptStartSeq, 1)-1, storedEvents)
	if err != nil {
		return err
	}
	events.Close()
	for _, e := range empty {
		if err := e.awaitSequence(ctx, e.info.State.LastSeq+events.Backlog); err != nil {
			return fmt.Errorf("wait for NATS to copy %d events to %s: %w", events.Backlog, wire.Events, err)
		}
	}
	return nil
}

// awaitSequence reads the copy's state by creating it again, as openRole does. That fails if another coordinator has restarted the copy.
func (e eventCopy) awaitSequence(ctx context.Context, sequence uint64) error {
	for tick := time.Tick(refillInterval); ; {
		stream, err := e.js.CreateStream(ctx, e.info.Config)
		if err != nil || stream.CachedInfo().State.LastSeq >= sequence {
			return err
		}
		select {
		case <-tick:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
