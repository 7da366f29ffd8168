package service

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/ebb/ebb/internal/lease"
	"github.com/ebb/ebb/internal/retry"
	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/words"
)

const (
	// linkInterval is the least time from the start of one measurement of the link to the start of the next.
	linkInterval = 500 * time.Millisecond
	// restingLinkInterval takes its place while the link is fast, since each measurement wakes two processes.
	restingLinkInterval = 2 * time.Second
)

// watchLink measures the link to NATS until ctx ends. It keeps running between sessions, since none begins while the link is too slow.
func (s *Session) watchLink(ctx context.Context) {
	var link lease.Link
	for {
		start := time.Now()
		roundTrip, err := s.measureLink(ctx)
		if err == nil {
			link.Measured(roundTrip)
		}
		var slow error
		if link.TooSlow() > 0 && s.NATS.IsConnected() {
			slow = streams.SlowLinkError(Address(s.NATS), link.TooSlow(), lease.MaxRoundTrip)
		}
		s.setCauses(func(c *causes) { c.slowLink, c.silentLink = slow, nil })
		interval := linkInterval
		if err == nil && link.Fast() {
			interval = restingLinkInterval
		}
		if !retry.Sleep(ctx, interval-time.Since(start)) {
			return
		}
	}
}

// measureLink times one round trip. If that outlasts a lease, it makes the service unready without waiting for the answer.
func (s *Session) measureLink(ctx context.Context) (time.Duration, error) {
	reported := make(chan struct{})
	silence := time.AfterFunc(lease.Duration, func() {
		defer close(reported)
		s.setCauses(func(c *causes) {
			c.silentLink = fmt.Errorf("NATS at %s has not answered for over %s", Address(s.NATS), words.Duration(lease.Duration))
		})
	})
	roundTrip, err := streams.RoundTrip(ctx, s.NATS)
	if !silence.Stop() {
		<-reported
	}
	return roundTrip, err
}

// awaitSlowLink returns when the link is too slow. That ends the session, so a leader hands over to a standby that may have a better link.
func (s *Session) awaitSlowLink(ctx context.Context) error {
	return cmp.Or(s.await(ctx, func(c causes) bool { return c.slowLink != nil }).slowLink, ctx.Err())
}

// watchBridgeLink asks about the bridge's link for as long as the mirror's problem is put down to the bridge.
func (s *Session) watchBridgeLink(ctx context.Context) {
	for {
		s.await(ctx, func(c causes) bool { return c.blamesBridge() || c.bridgeLink != "" })
		if !retry.Sleep(ctx, linkInterval) {
			return
		}
		reason := ""
		if s.blamesBridge() {
			reason = streams.SlowLink(ctx, s.NATS, "bridge")
		}
		s.setCauses(func(c *causes) { c.bridgeLink = reason })
	}
}

// Commit stores a batch and returns the sequence of its head. The service is not ready while its commits are too slow to keep the lease.
// That can happen on a fast link too, if the disks of the NATS servers or the links between them are slow.
func (s *Session) Commit(ctx context.Context, b *lease.Batch) (uint64, error) {
	sequence, err := s.Committer.Commit(ctx, b)
	if err != nil {
		return 0, err
	}
	now := time.Now()
	lapsing := s.renewals.Stored(b.SentAt, now)
	s.setCauses(func(c *causes) {
		if !lapsing {
			c.slowCommits = nil
		} else if c.slowCommits == nil {
			c.slowCommits = fmt.Errorf("the lease of %s lapses before each renewal: NATS at %s takes %s to acknowledge a commit",
				words.Duration(lease.Duration), Address(s.NATS), words.Duration(now.Sub(b.SentAt)))
		}
	})
	return sequence, nil
}
