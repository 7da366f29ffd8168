package coordinator

import (
	"context"
	"fmt"
	"time"

	"github.com/ebb/ebb/internal/service"
	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/wire"
)

const (
	spaceInterval = time.Second
	// requestSpace is the size of a large request of the ordinary kind.
	requestSpace = 4 << 10
)

var errRequestsFull = fmt.Errorf("the stream %s is full, and refuses requests until those in it have been answered", wire.Requests)

// watchSpace makes a full stream of requests known to more than those whom it refuses.
func watchSpace(ctx context.Context, s *service.Session) error {
	tick := time.NewTicker(spaceInterval)
	defer tick.Stop()
	for {
		// Trouble with NATS is for the session's readers and commits to find.
		var full error
		if info, err := streams.Info(ctx, s.JS, wire.Requests); err == nil {
			if limit := info.Config.MaxBytes; limit > 0 && limit-int64(info.State.Bytes) < max(limit/100, requestSpace) {
				full = errRequestsFull
			}
		}
		s.Caveat(full)
		select {
		case <-tick.C:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
