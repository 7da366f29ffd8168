package bridge

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// tokenRate is the most tokens that one bridge checks in a second. It is apart from the rate of the calls for drains.
	tokenRate = 250
	// maxTokenCalls leaves most of the 100 connections that Nomad allows a client to the calls for drains.
	maxTokenCalls = 16
	// tokenTimeout limits one check, including the wait for its turn. The NATS server waits a little longer.
	tokenTimeout   = 3 * time.Second
	maxTokenChecks = 256
)

// answerTokens tells the NATS server which node each token proves, until ctx ends. It needs no lease and no mirror, so a standby answers too.
func answerTokens(ctx context.Context, nc *nats.Conn, verify driver.TokenVerifier) {
	queries := make(chan *nats.Msg, maxTokenChecks)
	// The error is ignored, since nobody can ask on a closed connection.
	subscription, _ := nc.ChanQueueSubscribe(wire.TokenCheck, "bridge", queries)
	defer func() { _ = subscription.Unsubscribe() }()
	var checks errgroup.Group
	checks.SetLimit(maxTokenChecks)
	defer func() { _ = checks.Wait() }()
	checker := tokenChecker{verify, rate.NewLimiter(tokenRate, tokenRate), semaphore.NewWeighted(maxTokenCalls)}
	for {
		select {
		case msg := <-queries:
			checks.Go(func() error {
				reply, err := proto.Marshal(checker.check(ctx, msg.Data))
				if err != nil {
					return err
				}
				// If the reply is lost, the client logs in again.
				return msg.Respond(reply)
			})
		case <-ctx.Done():
			return
		}
	}
}

type tokenChecker struct {
	verify  driver.TokenVerifier
	limiter *rate.Limiter
	calls   *semaphore.Weighted
}

func (c tokenChecker) check(ctx context.Context, data []byte) *ebbv1.TokenReply {
	ctx, cancel := context.WithTimeout(ctx, tokenTimeout)
	defer cancel()
	query := &ebbv1.TokenQuery{}
	if err := proto.Unmarshal(data, query); err != nil {
		return &ebbv1.TokenReply{Error: "the query is not a TokenQuery"}
	}
	// Part of the time is kept for the call to the cluster.
	turn, cancel := context.WithTimeout(ctx, tokenTimeout/2)
	defer cancel()
	if c.limiter.Wait(turn) != nil || c.calls.Acquire(turn, 1) != nil {
		return &ebbv1.TokenReply{Error: "too many nodes are logging in", Retry: true}
	}
	defer c.calls.Release(1)
	node, err := c.verify(ctx, query.Token)
	if err != nil {
		return &ebbv1.TokenReply{Error: words.Printable(words.Clip(err.Error(), 1000)), Retry: !errors.Is(err, driver.ErrBadToken)}
	}
	return &ebbv1.TokenReply{Node: node}
}
