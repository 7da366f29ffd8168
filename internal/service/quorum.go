package service

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ebb/ebb/internal/retry"
	"github.com/ebb/ebb/internal/store"
)

const (
	quorumInterval = 2 * time.Second
	// electionTime is longer than NATS takes to elect a leader.
	electionTime = 10 * time.Second
	// jetStreamUnavailable is the error code of a NATS server that knows of no leader.
	jetStreamUnavailable jetstream.ErrorCode = 10008
)

// watchQuorum makes the service unready while its server in a NATS cluster reaches no leader of the streams, and after an election's time
// moves to another server. A server that is cut off from its peers still answers pings and sends heartbeats to readers, so nothing else would notice.
func (s *Session) watchQuorum(ctx context.Context) {
	answeredAt := time.Now()
	for retry.Sleep(ctx, quorumInterval) {
		problem := s.askLeaders(ctx)
		s.setCauses(func(c *causes) { c.noQuorum = problem })
		if problem == nil {
			answeredAt = time.Now()
		} else if time.Since(answeredAt) >= quorumInterval+electionTime {
			answeredAt = time.Now()
			_ = s.NATS.ForceReconnect()
		}
	}
}

// askLeaders returns an error if the server is in a cluster, and the leaders of the log and the mirror do not answer through it.
func (s *Session) askLeaders(ctx context.Context) error {
	js, err := jetstream.New(s.NATS)
	if err != nil || s.NATS.ConnectedClusterName() == "" || s.slowLink() != nil {
		return err
	}
	// Only a stream's leader answers for its head, which is what this reads.
	err = store.CheckFormat(ctx, js)
	refusal, refused := errors.AsType[*jetstream.APIError](err)
	if errors.Is(err, context.DeadlineExceeded) || refused && refusal.ErrorCode == jetStreamUnavailable {
		return fmt.Errorf("NATS at %s has no leader for ebb's streams: it is electing one, or has no quorum", Address(s.NATS))
	}
	return nil
}
