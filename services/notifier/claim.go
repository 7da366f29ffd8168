package notifier

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ebb/ebb/internal/retry"
	"github.com/ebb/ebb/internal/store/streams"
)

var errClaimLapsed = errors.New("NATS may have given the event to another notifier")

// claim keeps NATS from giving an event to another notifier. A process that was frozen or cut off finds that its claim has lapsed,
// and so does not send a notice after the other has gone on to later ones.
type claim struct {
	nc  *nats.Conn
	msg jetstream.Msg
	// until is the time before which NATS does not deliver the event again.
	until    atomic.Pointer[time.Time]
	stop     context.CancelFunc
	renewing sync.WaitGroup
	acked    bool
}

// newClaim renews the claim on an event until release is called. NATS delivered the event at pulledAt or later.
func newClaim(nc *nats.Conn, msg jetstream.Msg, pulledAt time.Time) *claim {
	ctx, stop := context.WithCancel(context.Background())
	c := &claim{nc: nc, msg: msg, stop: stop}
	c.until.Store(new(pulledAt.Add(streams.NoticeAckWait)))
	c.renewing.Go(func() {
		for retry.Sleep(ctx, streams.NoticeAckWait/5) && c.held() {
			sentAt := time.Now()
			if streams.KeepNotice(ctx, nc, msg) == nil && c.held() {
				c.until.Store(new(sentAt.Add(streams.NoticeAckWait)))
			}
		}
	})
	return c
}

func (c *claim) held() bool { return time.Now().Before(*c.until.Load()) }

// ack tells NATS that the event is done with, even if ctx has ended.
func (c *claim) ack(ctx context.Context) error {
	acking, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownGrace)
	defer cancel()
	c.acked = true
	return cmp.Or(c.msg.DoubleAck(acking), ctx.Err())
}

// release ends the claim. An event that is not done with goes to the next notifier at once.
func (c *claim) release() {
	c.stop()
	if c.renewing.Wait(); !c.acked && c.held() && c.nc.IsConnected() {
		// If this is lost, NATS delivers the event again when the claim has lapsed.
		_ = streams.ReturnNotice(context.Background(), c.nc, c.msg)
	}
}
