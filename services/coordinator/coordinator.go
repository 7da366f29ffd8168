package coordinator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"github.com/ebb/ebb/internal/lease"
	"github.com/ebb/ebb/internal/service"
	"github.com/ebb/ebb/internal/service/metrics"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Config is what the service needs. Only NATS is required.
type Config struct {
	NATS *nats.Conn
	Log  zerolog.Logger
	// Ready is told nil when the service can act or stands by, and otherwise why not.
	Ready func(error)
	// Replicas, unless 0, is how many NATS servers are to have each stream.
	Replicas int
	// Metrics, if set, is where the service registers its own.
	Metrics prometheus.Registerer
	// BatchInterval is the least time between commits, 20ms if zero. An idle coordinator commits at once.
	BatchInterval time.Duration
	// Policy has the limits and triggers, if any. It replaces the stored one when the service takes the lead.
	Policy *ebbv1.Policy
}

const (
	defaultBatchInterval = 20 * time.Millisecond
	// tickInterval paces what no input prompts: renewing, taking over, and noticing a wait.
	tickInterval = 100 * time.Millisecond
)

// Run serves until ctx ends, and then hands over. It keeps trying while NATS is away.
func Run(ctx context.Context, c Config) error {
	if _, err := state.CompilePolicy(c.Policy); err != nil {
		return fmt.Errorf("the policy: %w", err)
	}
	env, meters := service.Env{NATS: c.NATS, Log: c.Log, Ready: c.Ready, Replicas: c.Replicas, Metrics: c.Metrics}, metrics.NewCoordinator(c.Metrics)
	return service.Run(ctx, "coordinator", env, func(ctx context.Context, s *service.Session) error {
		t := &term{
			Session: s, interval: cmp.Or(c.BatchInterval, defaultBatchInterval), start: time.Now(), meters: meters, policy: c.Policy,
			view: state.NewMirror(), mirror: s.FollowMirror(ctx, wire.WholeMirror),
		}
		s.Report(service.ErrCatchingUp)
		if err := streams.OpenRoles(ctx, s.NATS, s.Replicas); err != nil {
			return err
		}
		s.Go(func() error { return watchRoom(ctx, s) })
		if err := t.standBy(ctx); err != nil {
			return err
		}
		defer meters.Lead()()
		return t.lead(ctx)
	})
}

// standBy keeps up with the mirror and the log until it has taken over.
func (t *term) standBy(ctx context.Context) error {
	following, stop := context.WithCancel(ctx)
	defer stop()
	updates, log, standby := t.FollowLog(following), state.New(), &t.Standby
	tick := time.NewTicker(tickInterval)
	defer tick.Stop()
	for heads := 0; ; {
		select {
		case u := <-t.mirror:
			t.view.Apply(u, t.Now(), func(string, string) {})
			t.meters.See(u)
		case u := <-updates:
			log.Apply(u, func(string, string) {})
			standby.Saw(log.Sequence, log.Head.GetLease(), time.Now())
			heads++
		case <-tick.C:
		case <-ctx.Done():
			return ctx.Err()
		}
		if standby.Due(time.Now()) && len(updates) == 0 {
			if err := t.takeOver(ctx, log); !errors.Is(err, lease.ErrDeposed) {
				return err
			}
		} else if heads > 1 {
			// Only a second head shows that the log takes commits, and that there is a leader to stand by for.
			t.reportReadiness()
		}
	}
}
