package coordinator

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/ebb/ebb/internal/core/coordinator"
	"github.com/ebb/ebb/internal/lease"
	"github.com/ebb/ebb/internal/service"
	"github.com/ebb/ebb/internal/service/metrics"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// term is one session of the coordinator: it stands by, then leads until the first error.
type term struct {
	*service.Session
	interval time.Duration
	policy   *ebbv1.Policy
	start    time.Time
	view     *state.Mirror
	mirror   <-chan state.MirrorUpdate
	meters   *metrics.Coordinator

	core   *coordinator.Coordinator
	writer *lease.Writer
	inputs *inputs
	// rejections picks those that are logged.
	rejections zerolog.Sampler
	// planning is set while a plan is being made.
	planning atomic.Bool
}

func (t *term) reportReadiness() {
	t.Report(service.MirrorReadiness(t.view.Problem(t.Now()), t.start))
}

// takeOver opens the inputs first, so that the watchers, who repeat everything
// when they see a new epoch, are heard.
func (t *term) takeOver(ctx context.Context, log *state.State) (err error) {
	// The last leader may have seen more of the mirror than this one has yet.
	mirror, err := streams.Info(ctx, t.JS, wire.Mirror)
	if err != nil {
		return err
	}
	t.view.Await(mirror.State.LastSeq)
	if t.inputs, err = openInputs(ctx, t.JS, log); err != nil {
		return err
	}
	t.core, t.writer = coordinator.New(t.view, log, t.inputs.backlog, t.Now()), t.Standby.Writer(time.Now(), t.Now())
	if err := t.Store(ctx, t.writer, t.writer.Log(t.core.Idle(), time.Now())); err != nil {
		t.inputs.close()
		return err
	}
	t.core.SetPolicy(t.policy)
	t.Log.Info().Uint64("epoch", t.writer.Epoch()).Msg("leading")
	return nil
}

func (t *term) lead(ctx context.Context) error {
	defer t.inputs.close()
	t.rejections = newRejectionSampler()
	shift := t.core.Shift(t.writer.Skew(), t.Now())
	t.writer.Shift(len(shift))
	if err := t.store(ctx, shift); err != nil {
		return err
	}
	requests, reports := t.inputs.start(ctx, t.Session, t.meters)
	// Queries beyond the buffer are dropped, and their senders ask again.
	queries := make(chan *nats.Msg, 256)
	for _, subject := range []string{wire.DrainStatus, wire.DrainCheck, wire.DrainPlan, wire.Overview} {
		subscription, err := t.NATS.ChanSubscribe(subject, queries)
		if err != nil {
			return err
		}
		defer func() { _ = subscription.Unsubscribe() }()
	}

	tick, batch := time.NewTicker(tickInterval), time.NewTimer(0)
	defer tick.Stop()
	defer batch.Stop()
	var nextStep time.Time
	for {
		accepting := requests
		if t.core.Full() {
			accepting = nil
		}
		select {
		case u := <-t.mirror:
			t.see(u)
		case r := <-accepting:
			t.core.Request(r)
		case r := <-reports:
			t.core.Report(r)
		case q := <-queries:
			if err := t.answer(ctx, q); err != nil {
				return err
			}
		case <-batch.C:
			stored, err := t.step(ctx)
			if err != nil {
				return err
			}
			if !stored {
				continue
			}
			nextStep = time.Now().Add(t.interval)
		case <-tick.C:
			if err := t.renew(ctx); err != nil {
				return err
			}
		case <-ctx.Done():
			t.writer.Resign()
			return t.HandedOver(ctx, t.Store(ctx, t.writer, t.writer.Log(t.core.Idle(), time.Now())))
		}
		batch.Reset(time.Until(nextStep))
	}
}

func (t *term) see(u state.MirrorUpdate) {
	t.core.ApplyMirror(u, t.Now())
	t.meters.See(u)
}

func (t *term) catchUp() {
	for len(t.mirror) > 0 {
		t.see(<-t.mirror)
	}
}

// step decides, and reports whether that came to anything. Deciding is left until the moment
// of the commit, so that no decision waits out the batch interval and grows old.
func (t *term) step(ctx context.Context) (stored bool, err error) {
	if err := t.recall(ctx, t.core.Wanted()...); err != nil {
		return false, err
	}
	t.catchUp()
	if !t.writer.Valid(time.Now()) {
		return false, nil
	}
	commits := t.core.Step(t.Now())
	return len(commits) > 0, t.store(ctx, commits)
}

func (t *term) store(ctx context.Context, commits []state.LogCommit) error {
	for _, commit := range commits {
		if err := t.Store(ctx, t.writer, t.writer.Log(commit, time.Now())); err != nil {
			return err
		}
		t.inputs.answered.Store(commit.Head.RequestCursor)
		t.meters.Committed(len(commit.Records) + len(commit.Events) + len(commit.Archived))
		for _, event := range commit.Events {
			logEvent(t.Log, t.rejections, event)
			t.meters.Stored(event.Message)
		}
	}
	return nil
}

func (t *term) renew(ctx context.Context) error {
	t.reportReadiness()
	t.meters.Tally(t.core.Tally.Phases, t.core.Tally.Blocked)
	if !t.writer.RenewalDue(time.Now()) {
		return nil
	}
	return t.Store(ctx, t.writer, t.writer.Log(t.core.Idle(), time.Now()))
}
