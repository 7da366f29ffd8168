package service

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/core/watcher"
	"github.com/ebb/ebb/internal/service/metrics"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/store"
	"github.com/ebb/ebb/pkg/bus"
)

// catchUpTime is how long a watcher reads waiting updates before it polls. Under steady churn there are always some.
const catchUpTime = 100 * time.Millisecond

// RunWatcher feeds a new watcher the log and the updates of followMirror, and publishes what it says.
// If followMirror is nil, the watcher has no snapshot to keep consistent, and is given only the log's drains.
func RunWatcher[W watcher.Watcher](ctx context.Context, name string, env Env, followMirror store.Follower[state.MirrorUpdate], newWatcher func() W) error {
	age := &metrics.MirrorAge{}
	if followMirror != nil {
		age = metrics.NewMirrorAge(env.Metrics, name)
	}
	return Run(ctx, name, env, func(ctx context.Context, s *Session) error {
		b, err := bus.Open(ctx, s.NATS)
		if err != nil {
			return err
		}
		var mirror <-chan state.MirrorUpdate
		var log <-chan state.LogUpdate
		if followMirror != nil {
			mirror, log = Follow(ctx, s, followMirror), Follow(ctx, s, store.FollowLog)
		} else {
			log = Follow(ctx, s, store.FollowDrains)
		}
		watcher, start := newWatcher(), time.Now()
		s.Report(state.ErrCatchingUp)
		select {
		case u := <-log:
			watcher.ApplyLog(u)
		case <-ctx.Done():
			return ctx.Err()
		}

		wake, polledAt := time.NewTimer(0), time.Time{}
		defer wake.Stop()
		for {
			select {
			case u := <-mirror:
				watcher.ApplyMirror(u, s.Now())
				age.See(u)
			case u := <-log:
				watcher.ApplyLog(u)
			case <-wake.C:
			case <-ctx.Done():
				return ctx.Err()
			}
			if len(mirror)+len(log) > 0 && time.Since(polledAt) < catchUpTime {
				continue
			}
			messages, next := watcher.Poll(s.Now())
			if err := publishAll(ctx, b, messages); err != nil {
				return err
			}
			polledAt = time.Now()
			s.Report(state.MirrorReadiness(watcher.Problem(s.Now()), time.Since(start)))
			wake.Reset(next.Sub(s.Now()))
		}
	})
}

// parallelReports bounds how many of a watcher's messages are on their way at once.
const parallelReports = 4

// publishAll sends messages without waiting for each other, so that a poll's reports take one round trip. Their order does not matter.
func publishAll(ctx context.Context, b *bus.Bus, messages []proto.Message) error {
	var group errgroup.Group
	group.SetLimit(parallelReports)
	for _, m := range messages {
		group.Go(func() error {
			_, err := b.Publish(ctx, m)
			return err
		})
	}
	return group.Wait()
}
