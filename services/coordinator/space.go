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
	spaceInterval = 5 * time.Second
	// requestSpace is the size of a large but ordinary request.
	requestSpace = 4 << 10
)

var errRequestsFull = fmt.Errorf("the stream %s is full, and refuses requests until those in it have been answered", wire.Requests)

// watchSpace makes the service unready while the stream of requests is full. Otherwise only the refused senders would know.
func watchSpace(ctx context.Context, s *service.Session) error {
	tick := time.NewTicker(spaceInterval)
	defer tick.Stop()
	for {
		// An error is ignored here, since the session's readers and commits notice any problem with NATS.
		var full error
		if info, err := streams.Info(ctx, s.JS, wire.Requests); err == nil {
			if limit := info.Config.MaxBytes; limit > 0 && limit-int64(info.State.Bytes) < max(limit/100, requestSpace) {
				full = errRequestsFull
			}
		}
		s.SetWarning(full)
		select {
		case <-tick.C:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
