package bridge

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// tokenRate is the most tokens that one bridge checks in a second. It is apart from the rate of the calls for drains.
	tokenRate = 100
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
	limiter := rate.NewLimiter(tokenRate, tokenRate)
	for {
		select {
		case msg := <-queries:
			checks.Go(func() error {
				reply, err := proto.Marshal(checkToken(ctx, limiter, verify, msg.Data))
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

func checkToken(ctx context.Context, limiter *rate.Limiter, verify driver.TokenVerifier, data []byte) *ebbv1.TokenReply {
	ctx, cancel := context.WithTimeout(ctx, tokenTimeout)
	defer cancel()
	query := &ebbv1.TokenQuery{}
	if err := proto.Unmarshal(data, query); err != nil {
		return &ebbv1.TokenReply{Error: "the query is not a TokenQuery"}
	}
	// Part of the time is kept for the call to the cluster.
	turn, cancel := context.WithTimeout(ctx, tokenTimeout/2)
	defer cancel()
	if limiter.Wait(turn) != nil {
		return &ebbv1.TokenReply{Error: "too many nodes are logging in", Retry: true}
	}
	node, err := verify(ctx, query.Token)
	if err != nil {
		return &ebbv1.TokenReply{Error: words.Printable(words.Clip(err.Error(), 1000)), Retry: !errors.Is(err, driver.ErrBadToken)}
	}
	return &ebbv1.TokenReply{Node: node}
}
