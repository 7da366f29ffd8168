package coordinator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// endingTimeout keeps a lookup, during which the coordinator does nothing else, well within the lease.
const endingTimeout = 500 * time.Millisecond

// endingReply looks up a drain's ending in the log. A role cannot do that itself, because its copy has the events under their public subjects.
func endingReply(ctx context.Context, log jetstream.Stream, caller *ebbv1.Caller, drainID string) *ebbv1.StatusReply {
	if wire.IsNode(caller) {
		return &ebbv1.StatusReply{Error: "a node's login cannot look up an ending by its drain's id"}
	}
	ctx, cancel := context.WithTimeout(ctx, endingTimeout)
	defer cancel()
	subjects := []string{wire.DrainComplete, wire.DrainFailed, wire.DrainCancelled}
	found := make([]*ebbv1.DrainEnded, len(subjects))
	var group errgroup.Group
	for i, subject := range subjects {
		group.Go(func() error {
			msg, err := log.GetLastMsgForSubject(ctx, wire.EndingSubject(subject, drainID))
			if errors.Is(err, jetstream.ErrMsgNotFound) {
				return nil
			} else if err != nil {
				return err
			}
			found[i] = &ebbv1.DrainEnded{}
			return proto.Unmarshal(msg.Data, found[i])
		})
	}
	if err := group.Wait(); err != nil {
		return &ebbv1.StatusReply{Error: fmt.Sprintf("look up an ending in %s: %v", wire.Log, err)}
	}
	return &ebbv1.StatusReply{Ending: cmp.Or(found...)}
}
