package coordinator

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/ebb/ebb/internal/core/coordinator"
	"github.com/ebb/ebb/internal/service"
	"github.com/ebb/ebb/internal/service/metrics"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/store"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// shell does the I/O of one session: it sends events to the loop, and carries out the effects.
type shell struct {
	*service.Session
	loop   *coordinator.Loop
	meters *metrics.Coordinator
	policy *ownPolicy
	// policyNotes is what has been logged about the policy, and still applies.
	policyNotes []string

	mirror  <-chan state.MirrorUpdate
	log     <-chan state.LogUpdate
	stopLog context.CancelFunc
	step    *time.Timer
	ticker  *service.Ticker
	// inputs is nil until the loop tries to take over. The channels are nil until it leads.
	inputs   *inputs
	requests <-chan coordinator.RequestRead
	reports  <-chan coordinator.Report
	queries  chan *nats.Msg
	endings  endingLookups
	// cleanups run when the session ends.
	cleanups []func()

	// rejections picks the rejections that are logged.
	rejections zerolog.Sampler
	// planning is set while a plan is being made.
	planning atomic.Bool
}

func (s *shell) run(ctx context.Context) (err error) {
	following, stop := context.WithCancel(ctx)
	defer stop()
	s.log, s.stopLog, s.step, s.rejections = service.Follow(following, s.Session, store.FollowLog), stop, service.StoppedTimer(), newRejectionSampler()
	defer func() {
		s.inputs.close()
		for _, cleanup := range s.cleanups {
			cleanup()
		}
	}()
	for s.ticker = service.NewTicker(); err == nil; {
		core, requests := s.loop.Core(), s.requests
		if core != nil && core.Inbox.Full() {
			requests = nil
		}
		select {
		case u := <-s.mirror:
			s.sendMirror(u)
		case u := <-s.log:
			s.loop.Handle(coordinator.LogRead(u), s.Clock())
			// A leader that has resigned is replaced at once.
			err = s.tick(ctx)
		case r := <-requests:
			err = s.send(ctx, r)
		case r := <-s.reports:
			err = s.send(ctx, r)
		case q := <-s.queries:
			err = s.answer(ctx, q)
		case <-s.step.C:
			err = s.takeStep(ctx)
		case <-s.ticker.C:
			err = s.tick(ctx)
			s.ticker.Ticked(s.loop.RestUntil(s.Clock()))
		case <-ctx.Done():
			return s.HandedOver(ctx, core != nil, s.send(ctx, coordinator.Stop{}))
		}
	}
	return err
}

func (s *shell) tick(ctx context.Context) error {
	// The policy comes first, since the tick may begin a takeover.
	if err := s.send(ctx, *s.policy.latest.Load()); err != nil {
		return err
	}
	if err := s.send(ctx, coordinator.Tick{LogWaiting: len(s.log) > 0}); err != nil {
		return err
	}
	if core := s.loop.Core(); core != nil {
		s.meters.Tally(core.Reporter.Counts.Phases, core.Reporter.Counts.Blocked, core.Reporter.Counts.HaltedRolls)
		s.reportPolicy(core)
	} else {
		// A takeover may have been tried and lost.
		s.inputs.close()
		s.inputs = nil
	}
	// On a slow link, heads of the mirror queue up during a takeover. The mirror would look stale without them.
	s.sendWaitingMirror()
	s.Report(s.loop.Readiness(s.Clock()))
	return nil
}

// send handles an event, and then the answer to each effect that asks for one.
func (s *shell) send(ctx context.Context, e coordinator.Event) (err error) {
	for err == nil {
		out := s.handle(e)
		s.committed(out.Committed)
		if out.Lead != nil {
			if err := s.lead(ctx, out.Lead); err != nil {
				return err
			}
		}
		switch {
		case out.OpenInputs:
			s.inputs = &inputs{meters: s.meters, advanced: make(chan struct{}, 1)}
			e, err = s.inputs.open(ctx, s.JS, s.loop)
		case out.CatchUp:
			e, err = s.catchUp(ctx, out.Lookup)
		case out.Commit != nil:
			sequence, err := s.Commit(ctx, out.Commit)
			e = coordinator.Stored{Sequence: sequence, Err: err}
		default:
			return out.Err
		}
	}
	return err
}

// handle gives the loop an event, and schedules the step that it asks for. The caller carries out the other effects.
func (s *shell) handle(e coordinator.Event) coordinator.Effects {
	out := s.loop.Handle(e, s.Clock())
	if out.StepAt != nil {
		s.step.Reset(time.Until(*out.StepAt))
	}
	return out
}

func (s *shell) sendMirror(u state.MirrorUpdate) {
	s.handle(coordinator.MirrorRead(u))
	s.meters.See(u)
}

func (s *shell) sendWaitingMirror() {
	for len(s.mirror) > 0 {
		s.sendMirror(<-s.mirror)
	}
}

func (s *shell) takeStep(ctx context.Context) error {
	if err := s.sendWaiting(ctx); err != nil {
		return err
	}
	// What has just been sent has asked for this same step.
	s.step.Stop()
	return s.send(ctx, coordinator.StepDue{})
}

// queryTime is how long waiting queries may delay a step.
const queryTime = 20 * time.Millisecond

// sendWaiting takes in what has come during the last step. While one step follows another, the select in run would take only about one
// message of each kind in between.
func (s *shell) sendWaiting(ctx context.Context) (err error) {
	for n, start := len(s.queries), time.Now(); n > 0 && err == nil && time.Since(start) < queryTime; n-- {
		err = s.answer(ctx, <-s.queries)
	}
	for n := len(s.reports); n > 0 && err == nil; n-- {
		err = s.send(ctx, <-s.reports)
	}
	for n := len(s.requests); n > 0 && err == nil && !s.loop.Core().Inbox.Full(); n-- {
		err = s.send(ctx, <-s.requests)
	}
	return err
}

// catchUp looks up answers in the archive, and then sends the mirror updates that are waiting.
func (s *shell) catchUp(ctx context.Context, requestIDs []string) (coordinator.CaughtUp, error) {
	archived, err := lookUp(ctx, s.inputs.log, requestIDs)
	s.sendWaitingMirror()
	return coordinator.CaughtUp{Archived: archived}, err
}

func (s *shell) lead(ctx context.Context, leadership *coordinator.Leadership) error {
	s.stopLog()
	s.Log.Info().Uint64("epoch", leadership.Epoch).Msg("leading")
	s.log, s.cleanups = nil, append(s.cleanups, s.meters.Lead())
	if err := s.subscribe(); err != nil {
		return err
	}
	s.endings = startEndingLookups(ctx, s.inputs.log, s.Go)
	s.requests, s.reports = s.inputs.start(ctx, s.Session)
	return nil
}

// committed logs and counts what has been stored. A commit that only renews the lease is not counted.
func (s *shell) committed(commits []state.LogCommit) {
	for _, commit := range commits {
		if s.inputs.advance(commit.Head.RequestCursor) || commit.Size() > 0 {
			s.meters.Committed(commit.Size())
			s.ticker.Worked()
		}
		if slices.ContainsFunc(commit.Records, func(r *ebbv1.LogRecord) bool { return r.GetPolicy() != nil }) {
			s.Log.Info().Msg("a new policy is in force")
		}
		for _, event := range commit.Events {
			logEvent(s.Log, s.rejections, event)
			s.meters.Stored(event.Message)
		}
	}
}
