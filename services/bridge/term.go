package bridge

import (
	"context"
	"errors"
	"time"

	"github.com/rs/zerolog"

	"github.com/ebb/ebb/internal/core/bridge"
	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/service"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/store"
)

const (
	// maxCalls keeps well under the 100 connections that a Nomad agent allows one host.
	maxCalls = 32
	// rewatchDelay follows a watch that failed.
	rewatchDelay = time.Second
	// lossesToOffer is how many watches in a row must fail for the lease to be offered. One may just have expired.
	lossesToOffer = 2
	// reportBuffer is how far a driver may run ahead. What has gathered goes in one commit.
	reportBuffer = 1024
	// gatherTime is how long news may wait for its commit while calls are queued. No call starts during a commit.
	gatherTime = 15 * time.Millisecond
)

// outcome is a call that has returned.
type outcome struct {
	call bridge.Call
	err  error
}

// watch is one run of the driver's Watch.
type watch struct {
	reports chan driver.Report
	ended   chan error
	stop    context.CancelFunc
}

func (t *term) startWatch(ctx context.Context) watch {
	ctx, stop := context.WithCancel(ctx)
	w := watch{reports: make(chan driver.Report, reportBuffer), ended: make(chan error, 1), stop: stop}
	if resumer, ok := t.driver.(driver.Resumer); ok {
		resumer.Resume(t.core.Cluster(), t.core.Mirror)
	}
	t.Go(func() error {
		w.ended <- t.driver.Watch(ctx, func(r driver.Report) { _ = store.Send(ctx, w.reports, r) })
		return nil
	})
	return w
}

var errNewPolicy = errors.New("the policy has changed, and the bridge is reading the cluster afresh")

// configure gives the driver the stored policy, and reports whether that outdates a running watch.
func (t *term) configure() bool {
	configurer, ok := t.driver.(driver.Configurer)
	return ok && configurer.Configure(t.core.State.Policy.Policy)
}

func (t *term) lead(ctx context.Context) error {
	tick, permit, rewatch := time.NewTicker(tickInterval), time.NewTimer(time.Hour), time.NewTimer(0)
	gathered, flushedAt := time.NewTimer(time.Hour), time.Time{}
	outcomes, running := make(chan outcome, maxCalls), 0
	var w watch
	lose := func(err error) {
		w.stop()
		w, t.lost, t.losses = watch{}, err, t.losses+1
		t.core.Lost(err)
		rewatch.Reset(rewatchDelay)
	}
	var unstored error
	var unfollowed []state.LogUpdate
	t.core.Breathe = func() {
		// NATS forgets a reader that waits for as long as a large cluster takes.
		for len(t.log) > 0 {
			unfollowed = append(unfollowed, <-t.log)
		}
		if parts := t.core.Part(t.writer.RenewalDue(time.Now())); unstored == nil {
			unstored = t.store(ctx, parts)
		}
	}
	for {
		select {
		case <-rewatch.C:
			t.configure()
			w = t.startWatch(ctx)
		case r := <-w.reports:
			if err := t.observe(r, w.reports); unstored != nil {
				return unstored
			} else if err != nil {
				lose(err)
			}
		case err := <-w.ended:
			lose(err)
		case u := <-t.log:
			t.core.ApplyLog(u)
		case o := <-outcomes:
			running--
			t.finish(o)
		case <-permit.C:
		case <-gathered.C:
		case <-tick.C:
			t.core.Tick(t.Now())
		case <-ctx.Done():
			// News may be gathering, and of an exit the cluster may have no record left.
			if err := t.flush(ctx, false); err != nil {
				return t.HandedOver(ctx, err)
			}
			t.writer.Resign()
			return t.HandedOver(ctx, t.Store(ctx, t.writer, t.writer.Mirror(t.core.Farewell(), time.Now())))
		}
		for _, u := range unfollowed {
			t.core.ApplyLog(u)
		}
		for unfollowed = nil; len(t.log) > 0; {
			t.core.ApplyLog(<-t.log)
		}
		if t.configure() && w.stop != nil {
			// No call is made until the cluster has been read under the new policy.
			w.stop()
			w = watch{}
			t.core.Lost(errNewPolicy)
			rewatch.Reset(0)
		}
		for ; len(outcomes) > 0; running-- {
			t.finish(<-outcomes)
		}
		// News that has arrived is read before any call is cleared.
		if len(w.reports) == 0 && !t.offered {
			running += t.dispatch(ctx, maxCalls-running, outcomes, permit)
		}
		if wait := gatherTime - time.Since(flushedAt); wait > 0 && (running > maxCalls/2 || len(w.reports) > 0) {
			gathered.Reset(wait)
			continue
		}
		if err := t.flush(ctx, t.losses >= lossesToOffer && running == 0); err != nil {
			return err
		}
		flushedAt = time.Now()
	}
}

// observe takes in r and the reports that are waiting behind it.
func (t *term) observe(r driver.Report, waiting <-chan driver.Report) error {
	err := t.core.Observe(r, t.Now())
	for n := len(waiting); n > 0 && err == nil; n-- {
		err = t.core.Observe(<-waiting, t.Now())
	}
	if err == nil {
		t.lost, t.losses = nil, 0
	}
	return err
}

// dispatch starts up to room calls, and returns how many. Each is cleared only when the
// rate limit lets it go at once, so that nothing comes between the check and the call.
func (t *term) dispatch(ctx context.Context, room int, outcomes chan<- outcome, permit *time.Timer) (started int) {
	for ; started < room && t.writer.Valid(time.Now()); started++ {
		if tokens := t.limiter.Tokens(); tokens < 1 {
			permit.Reset(time.Duration((1 - tokens) / float64(t.limiter.Limit()) * float64(time.Second)))
			break
		}
		call, ok := t.core.Next(t.Now())
		if !ok {
			break
		}
		t.limiter.Reserve()
		t.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, bridge.CallTimeout)
			defer cancel()
			outcomes <- outcome{call, call.Do(ctx, t.driver)}
			return nil
		})
	}
	return started
}

func (t *term) finish(o outcome) {
	t.core.Finish(o.call, o.err, t.Now())
	t.meters.Called(o.call.What, o.err)
	level := zerolog.DebugLevel
	if o.err != nil && !errors.Is(o.err, driver.ErrNoCapacity) {
		level = zerolog.WarnLevel
	}
	t.Log.WithLevel(level).Err(o.err).Str("call", o.call.What).Str("node", o.call.NodeID).Str("alloc", o.call.AllocID).Msg("called the cluster")
}

func (t *term) store(ctx context.Context, commits []state.MirrorCommit) error {
	for _, commit := range commits {
		if err := t.Store(ctx, t.writer, t.writer.Mirror(commit, time.Now())); err != nil {
			return err
		}
		t.meters.Committed(len(commit.Records))
	}
	return nil
}

// flush commits what has changed, and the head alone when it is due or has something new to say.
// With offer, the head invites a standby that can read the cluster to take over.
func (t *term) flush(ctx context.Context, offer bool) error {
	now, doubt := t.Now(), ""
	if !t.writer.Valid(time.Now()) {
		doubt = "the bridge was held up, and is catching up"
	}
	if t.core.Dirty(now, doubt) || t.writer.RenewalDue(time.Now()) || offer != t.offered {
		t.writer.Offer(&t.Standby, offer)
		t.offered = offer
		if err := t.store(ctx, t.core.Flush(now, doubt)); err != nil {
			return err
		}
	}
	switch problem := t.core.Problem(now); {
	case t.lost != nil:
		t.Report(t.lost)
	case problem == bridge.Unread:
		t.Report(service.ErrCatchingUp)
	case problem == "" && t.core.Lacks() != "":
		t.Report(driver.Because(errors.New(t.core.Lacks()), bridge.ErrLacks))
	default:
		t.Report(service.Stale(problem))
	}
	return nil
}
