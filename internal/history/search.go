// Package history finds the events of one request or one drain, without reading the seven days of events before them.
// It needs no coordinator and no right clock. Each call makes one attempt, and changes nothing.
package history

import (
	"context"
	"math"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/retry"
	"github.com/ebb/ebb/pkg/bus"
)

const (
	// nearby is how many sequences a search goes back at first. Each further step goes growth times as far.
	nearby = 256
	growth = 8
	// copyWait is the time that a role's copy of the events gets to catch up with an answer from the coordinator.
	copyWait = 50 * time.Millisecond
)

// search looks for an event that is expected near a sequence. Its methods return the zero event if they find none.
type search struct {
	bus      *bus.Bus
	subjects []bus.Subject
	matches  func(proto.Message) bool
	expected uint64
}

func (s search) back(distance uint64) uint64 { return s.expected - min(s.expected, distance) }

// find first reads from just before the expected sequence to the end. It then goes back in steps, of which the first reads to the end again.
func (s search) find(ctx context.Context) (event bus.Event, err error) {
	if event, err = s.between(ctx, s.back(nearby), math.MaxUint64); err != nil || event.Message != nil || s.back(nearby) == 0 {
		return event, err
	}
	if !retry.Sleep(ctx, copyWait) {
		return event, ctx.Err()
	}
	for distance, last := uint64(nearby*growth), uint64(math.MaxUint64); last > 0 && event.Message == nil && err == nil; distance *= growth {
		event, err = s.between(ctx, s.back(distance), last)
		last = s.back(distance)
	}
	return event, err
}

func (s search) between(ctx context.Context, after, last uint64) (bus.Event, error) {
	for event, err := range s.bus.History(ctx, after, s.subjects...) {
		if err != nil || s.matches(event.Message) {
			return event, err
		} else if event.Sequence >= last {
			break
		}
	}
	return bus.Event{}, nil
}
