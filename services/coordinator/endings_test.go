package coordinator

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/ebb/ebb/internal/history"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// stalledLog is an empty log that answers no lookup until resumed is closed.
type stalledLog struct {
	jetstream.Stream
	resumed chan struct{}
	asked   atomic.Int32
}

func (l *stalledLog) GetLastMsgForSubject(context.Context, string) (*jetstream.RawStreamMsg, error) {
	l.asked.Add(1)
	<-l.resumed
	return nil, jetstream.ErrMsgNotFound
}

func TestLookupsOfEndingsAreBoundedAndNeverBlockTheCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		var workers errgroup.Group
		log := &stalledLog{resumed: make(chan struct{})}
		lookups := startEndingLookups(ctx, log, workers.Go)
		var answered, refused atomic.Int32
		for range endingWorkers + maxWaitingEndings + 1 {
			lookups.add(nil, endingLookup{"d", func(reply *ebbv1.StatusReply) {
				if reply.Error == "" {
					answered.Add(1)
				} else if strings.Contains(reply.Error, "too many") {
					refused.Add(1)
				}
			}})
			synctest.Wait()
		}
		if asked := int(log.asked.Load()); asked != endingWorkers*len(history.Endings) || refused.Load() != 1 || answered.Load() != 0 {
			t.Errorf("while the log is stalled, it has %d calls, and %d queries are refused and %d answered", asked, refused.Load(), answered.Load())
		}
		close(log.resumed)
		if synctest.Wait(); answered.Load() != endingWorkers+maxWaitingEndings {
			t.Errorf("%d queries were answered", answered.Load())
		}
		cancel()
		if err := workers.Wait(); err != nil {
			t.Error(err)
		}
	})
}
