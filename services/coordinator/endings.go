package coordinator

import (
	"cmp"
	"context"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/ebb/ebb/internal/history"
	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// endingWorkers is how many endings are looked up at a time, and maxWaitingEndings is how many more lookups may wait.
	endingWorkers     = 8
	maxWaitingEndings = 256
)

// endingLookups has the queries for endings that wait for a worker. A lookup takes a round trip to NATS, for which the coordinator's loop must not wait.
type endingLookups chan endingLookup

type endingLookup struct {
	drainID string
	respond func(*ebbv1.StatusReply)
}

// startEndingLookups starts the workers with start. They run until ctx ends.
func startEndingLookups(ctx context.Context, log jetstream.Stream, start func(func() error)) endingLookups {
	lookups := make(endingLookups, maxWaitingEndings)
	for range endingWorkers {
		start(func() error {
			for {
				select {
				case l := <-lookups:
					l.respond(endingReply(ctx, log, l.drainID))
				case <-ctx.Done():
					return nil
				}
			}
		})
	}
	return lookups
}

// add never waits. It refuses the query if too many are waiting.
func (lookups endingLookups) add(caller *ebbv1.Caller, l endingLookup) {
	if wire.IsNode(caller) {
		l.respond(&ebbv1.StatusReply{Error: "a node's login cannot look up an ending by its drain's id"})
		return
	}
	select {
	case lookups <- l:
	default:
		l.respond(&ebbv1.StatusReply{Error: "too many endings are being looked up; ask again"})
	}
}

// endingReply looks up a drain's ending in the log. A role cannot do that itself, because its copy has the events under their public subjects.
func endingReply(ctx context.Context, log jetstream.Stream, drainID string) *ebbv1.StatusReply {
	ctx, cancel := context.WithTimeout(ctx, streams.RequestTimeout)
	defer cancel()
	found := make([]*ebbv1.DrainEnded, len(history.Endings))
	var group errgroup.Group
	for i, subject := range history.Endings {
		group.Go(func() (err error) {
			found[i], err = lastOn[ebbv1.DrainEnded](ctx, log, wire.EndingSubject(string(subject), drainID))
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return &ebbv1.StatusReply{Error: fmt.Sprintf("look up an ending in %s: %v", wire.Log, err)}
	}
	return &ebbv1.StatusReply{Ending: cmp.Or(found...)}
}
