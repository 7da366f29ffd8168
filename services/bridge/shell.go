package bridge

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/time/rate"

	"github.com/ebb/ebb/internal/core/bridge"
	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/service"
	"github.com/ebb/ebb/internal/service/metrics"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/store"
	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/wire"
)

const (
	// reportBuffer is how far a driver may run ahead of the loop.
	reportBuffer = 1024
	// spareShare is the part of the rate limit's burst that is kept for the calls that drains wait for.
	spareShare = 0.9
)

// shell does the I/O of one session: it sends events to the loop, and carries out the effects.
type shell struct {
	*service.Session
	loop    *bridge.Loop
	driver  driver.Driver
	limiter *rate.Limiter
	focus   *driver.Focus
	meters  *metrics.Bridge
	record  *recordKeeper
	// address tells commands the address of the cluster, while this bridge leads.
	address *streams.UnreadyResponder

	log        <-chan state.LogUpdate
	mirror     <-chan state.MirrorUpdate
	stopMirror context.CancelFunc
	// logTimeout is set from the takeover until the loop leads.
	logTimeout <-chan time.Time
	returned   chan bridge.CallReturned
	// A standby has a watch while it probes, and a leader all the time unless one has just failed.
	watch           watch
	rewatch, wakeUp *time.Timer
	ticker          *service.Ticker
	stopLeading     func()
}

// watch is one run of the driver's Watch. The zero value is none.
type watch struct {
	reports chan driver.Report
	ended   chan error
	stop    context.CancelFunc
}

func (s *shell) run(ctx context.Context) (err error) {
	following, stop := context.WithCancel(ctx)
	defer stop()
	s.log, s.mirror, s.stopMirror = service.Follow(ctx, s.Session, store.FollowLog), service.Follow(following, s.Session, store.FollowMirror), stop
	s.returned, s.rewatch, s.wakeUp, s.stopLeading = make(chan bridge.CallReturned, bridge.MaxCalls), service.StoppedTimer(), service.StoppedTimer(), func() {}
	defer func() { s.stopLeading() }()
	s.address = streams.NewUnreadyResponder(s.NATS, streams.ClusterNote)
	defer s.address.Set(nil)
	for s.ticker = service.NewTicker(); err == nil; {
		ticked := false
		// A process is not ready until what it has read is stored.
		if !s.loop.Gathering() {
			s.Report(s.loop.Readiness(s.Clock()))
		}
		select {
		case u := <-s.mirror:
			err = s.send(ctx, bridge.MirrorRead(u))
		case u := <-s.log:
			if err = s.send(ctx, bridge.LogRead(u)); len(u.Records) > 1 {
				s.ticker.Worked()
			}
		case r := <-s.watch.reports:
			err = s.sendReports(ctx, r)
		case cause := <-s.watch.ended:
			if ctx.Err() != nil {
				// The watch has ended because the session has, and not for any problem of the cluster.
				s.watch.ended <- cause
				return s.handOver(ctx)
			}
			err = s.watchEnded(ctx, cause)
		case e := <-s.returned:
			s.callReturned(e)
		case <-s.rewatch.C:
			s.configure()
			s.startWatch(ctx)
		case <-s.wakeUp.C:
		case <-s.ticker.C:
			s.record.offer(s.loop)
			ticked, err = true, s.send(ctx, bridge.Tick{MirrorWaiting: len(s.mirror) > 0})
		case <-s.logTimeout:
			err = fmt.Errorf("catch up with %s: %w", wire.Log, context.DeadlineExceeded)
		case <-ctx.Done():
			return s.handOver(ctx)
		}
		if err == nil {
			err = s.idle(ctx)
		}
		// The lease has been renewed by now, if that was due.
		if ticked {
			s.ticker.Ticked(s.loop.RestUntil(s.Clock()))
		}
	}
	return err
}

func (s *shell) handOver(ctx context.Context) error {
	return s.HandedOver(ctx, s.loop.Leading(), s.send(ctx, bridge.Stop{}))
}

// idle follows every input. It sends whatever else is waiting, and then lets the loop act.
func (s *shell) idle(ctx context.Context) error {
	if s.sendLog(); !s.loop.Leading() {
		return s.send(ctx, bridge.Tick{MirrorWaiting: len(s.mirror) > 0})
	}
	if s.configure() && s.watch.stop != nil {
		if err := s.send(ctx, bridge.WatchOutdated{}); err != nil {
			return err
		}
	}
	for len(s.returned) > 0 {
		s.callReturned(<-s.returned)
	}
	return s.send(ctx, bridge.Idle{ReportsWaiting: len(s.watch.reports) > 0, Spare: s.limiter.Tokens() >= spareShare*float64(s.limiter.Burst())})
}

// send handles an event, and then the answer to each effect that asks for one.
func (s *shell) send(ctx context.Context, e bridge.Event) error {
	for {
		out := s.loop.Handle(e, s.Clock())
		s.start(ctx, out)
		switch {
		case out.AskPermit:
			e = s.permit()
		case out.AskLogEnd:
			s.stopMirror()
			info, err := streams.Info(ctx, s.JS, wire.Log)
			if err != nil {
				return err
			}
			s.mirror, s.logTimeout, e = nil, time.After(streams.RequestTimeout), bridge.LogEnd(info.State.LastSeq)
		case out.Yield:
			s.sendLog()
			e = bridge.Resume{}
		case out.Commit != nil:
			if !s.loop.Leading() {
				s.endProbe()
			}
			sequence, err := s.Commit(ctx, out.Commit)
			if e = (bridge.Stored{Sequence: sequence, Err: err}); err == nil && s.loop.Leading() {
				s.meters.Committed(len(out.Commit.Messages) - 1)
			}
		default:
			return out.Err
		}
	}
}

// start carries out the effects that need no answer at once.
func (s *shell) start(ctx context.Context, out bridge.Effects) {
	if out.Probe {
		s.startWatch(ctx)
	}
	if out.Lead != 0 {
		s.logTimeout, s.stopLeading = nil, s.meters.Lead()
		s.address.SetText(s.driver.Address())
		s.Log.Info().Uint64("epoch", out.Lead).Msg("leading")
	}
	if out.StopWatch {
		s.watch.stop()
		s.watch = watch{}
	}
	if out.WatchAt != nil {
		s.rewatch.Reset(time.Until(*out.WatchAt))
	}
	if out.IdleAt != nil {
		s.wakeUp.Reset(time.Until(*out.IdleAt))
	}
	if out.PurgeBefore != 0 {
		s.Go(func() error {
			// The purge after the next snapshot makes up for one that fails.
			if err := store.PurgeMirror(ctx, s.JS, out.PurgeBefore); err != nil && ctx.Err() == nil {
				s.Log.Warn().Err(err).Msg("could not purge the records that a snapshot has replaced")
			}
			return nil
		})
	}
	if out.Call != nil {
		s.limiter.Reserve()
		s.ticker.Worked()
		s.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, bridge.CallTimeout)
			defer cancel()
			s.returned <- bridge.CallReturned{Call: out.Call, Err: out.Call.Do(ctx, s.driver)}
			return nil
		})
	}
}

func (s *shell) permit() bridge.Permit {
	tokens := s.limiter.Tokens()
	if tokens < 1 {
		s.wakeUp.Reset(time.Duration((1 - tokens) / float64(s.limiter.Limit()) * float64(time.Second)))
	}
	return tokens >= 1
}

// sendLog sends the log updates that are waiting. They have no effects.
func (s *shell) sendLog() {
	for len(s.log) > 0 {
		s.loop.Handle(bridge.LogRead(<-s.log), s.Clock())
	}
}

func (s *shell) callReturned(e bridge.CallReturned) {
	s.loop.Handle(e, s.Clock())
	s.meters.Called(e.Call.What, e.Err)
	level := zerolog.DebugLevel
	if e.Err != nil && !errors.Is(e.Err, driver.ErrNoCapacity) {
		level = zerolog.WarnLevel
	}
	s.Log.WithLevel(level).Err(e.Err).Str("call", e.Call.What).Str("node", e.Call.NodeID).Str("alloc", e.Call.AllocID).Msg("called the cluster")
}
