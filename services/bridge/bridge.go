package bridge

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"
	"golang.org/x/time/rate"

	"github.com/ebb/ebb/internal/core/bridge"
	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/lease"
	"github.com/ebb/ebb/internal/service"
	"github.com/ebb/ebb/internal/service/metrics"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/wire"
)

// Config is what the service needs. NATS and Cluster are required.
type Config struct {
	NATS *nats.Conn
	Log  zerolog.Logger
	// Ready is told nil when the service can act or stands by, and otherwise why not.
	Ready func(error)
	// Replicas, unless 0, is how many NATS servers are to have each stream.
	Replicas int
	// Metrics, if set, is where the service registers its own.
	Metrics prometheus.Registerer
	Cluster Cluster
	// AdoptCluster takes over stored state that was made for another cluster.
	AdoptCluster bool
}

// tickInterval paces what no input prompts: renewing, taking over, and retries.
const tickInterval = 100 * time.Millisecond

// Run serves until ctx ends, and then hands over. It keeps trying while NATS or the cluster is away.
func Run(ctx context.Context, c Config) error {
	link := driver.Link(c.Cluster)
	if link.Driver() == nil {
		return errors.New("no cluster was given")
	}
	env, meters := service.Env{NATS: c.NATS, Log: c.Log, Ready: c.Ready, Replicas: c.Replicas, Metrics: c.Metrics}, metrics.NewBridge(c.Metrics)
	return service.Run(ctx, "bridge", env, func(ctx context.Context, s *service.Session) error {
		t := &term{Session: s, driver: link.Driver(), limiter: link.Limiter(), log: s.FollowLog(ctx), meters: meters}
		s.Report(service.ErrCatchingUp)
		if err := t.standBy(ctx, c.AdoptCluster); err != nil {
			return err
		}
		defer meters.Lead()()
		return t.lead(ctx)
	})
}

// term is one session of the bridge: it stands by, then leads until the first error.
type term struct {
	*service.Session
	driver  driver.Driver
	limiter *rate.Limiter
	log     <-chan state.LogUpdate
	meters  *metrics.Bridge

	core   *bridge.Bridge
	writer *lease.Writer
	// lost is why the last watch on the cluster ended, until the next one reports.
	lost error
	// losses is how many watches have ended since the last report.
	losses int
	// offered is set while the stored head lets a standby take over.
	offered bool
}

// standBy keeps up with the mirror and the log until it has taken over.
func (t *term) standBy(ctx context.Context, adopt bool) error {
	following, stop := context.WithCancel(ctx)
	defer stop()
	mirror, standby := t.FollowMirror(following, wire.WholeMirror), &t.Standby
	view, log, logRead, heads := state.NewMirror(), state.New(), false, 0
	tick := time.NewTicker(tickInterval)
	defer tick.Stop()
	var trial trial
	for {
		select {
		case u := <-mirror:
			view.Apply(u, t.Now(), func(string, string) {})
			standby.Saw(view.Sequence, view.Head.GetLease(), time.Now())
			heads++
		case read := <-trial.done:
			trial.judge(read, view, adopt)
		case u := <-t.log:
			log.Apply(u, func(string, string) {})
			logRead = true
		case <-tick.C:
		case <-ctx.Done():
			return ctx.Err()
		}
		// A second head shows a live leader, and not the remains of our own last run.
		if heads > 1 && logRead {
			if trial.due(standby.Offered()) {
				trial.start(ctx, t, view)
			}
			t.Report(trial.readiness())
		}
		if logRead && (standby.Due(time.Now()) || standby.Offered() && trial.justPassed()) && len(mirror) == 0 {
			trial.abandon()
			t.writer = standby.Writer(time.Now(), t.Now())
			if err := t.Store(ctx, t.writer, t.writer.Mirror(bridge.Takeover(view), time.Now())); err == nil {
				return t.begin(ctx, view, log, adopt)
			} else if !errors.Is(err, lease.ErrDeposed) {
				return err
			}
		}
	}
}

// catchUp reads as much of the log as the last leader may have made calls for.
func (t *term) catchUp(ctx context.Context, log *state.State) error {
	stored, err := streams.Info(ctx, t.JS, wire.Log)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, streams.RequestTimeout)
	defer cancel()
	for log.Sequence < stored.State.LastSeq {
		select {
		case u := <-t.log:
			log.Apply(u, func(string, string) {})
		case <-ctx.Done():
			return fmt.Errorf("catch up with %s: %w", wire.Log, ctx.Err())
		}
	}
	return nil
}

// begin follows the takeover. It changes the view, so there is no going back to standing by.
func (t *term) begin(ctx context.Context, view *state.Mirror, log *state.State, adopt bool) error {
	if err := t.catchUp(ctx, log); err != nil {
		return err
	}
	t.core = bridge.New(view, log, adopt, t.Now())
	shift := t.core.Shift(t.writer.Skew())
	t.writer.Shift(len(shift))
	t.Log.Info().Uint64("epoch", t.writer.Epoch()).Msg("leading")
	if err := t.store(ctx, shift); err != nil {
		return err
	}
	return t.flush(ctx, false)
}
