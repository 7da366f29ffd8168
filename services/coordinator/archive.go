package coordinator

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// parallelLookups lets a step's lookups take a few round trips, without filling the queue of JetStream's API.
const parallelLookups = 32

// lookUp returns what the archive has for each request id, or nil for it. It runs between commits
// and asks the stream's leader, so it misses nothing that has been decided.
func lookUp(ctx context.Context, log jetstream.Stream, ids []string) (map[string]*ebbv1.Accepted, error) {
	found := make([]*ebbv1.Accepted, len(ids))
	// Like a commit, a lookup is not cut short when ctx ends, so that the leader can still resign.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), streams.RequestTimeout)
	defer cancel()
	var group errgroup.Group
	group.SetLimit(parallelLookups)
	for i, id := range ids {
		group.Go(func() (err error) {
			found[i], err = lastOn[ebbv1.Accepted](ctx, log, wire.AnswerSubject(id))
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, fmt.Errorf("look up an answer in %s: %w", wire.Log, err)
	}
	byID := map[string]*ebbv1.Accepted{}
	for i, id := range ids {
		byID[id] = found[i]
	}
	return byID, nil
}

// lastOn returns the log's last message on a subject, or nil if there is none.
func lastOn[M any, P interface {
	*M
	proto.Message
}](ctx context.Context, log jetstream.Stream, subject string) (*M, error) {
	msg, err := log.GetLastMsgForSubject(ctx, subject)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	m := new(M)
	return m, proto.Unmarshal(msg.Data, P(m))
}
