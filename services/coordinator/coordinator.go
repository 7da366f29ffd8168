package coordinator

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"github.com/ebb/ebb/internal/core/coordinator"
	"github.com/ebb/ebb/internal/service"
	"github.com/ebb/ebb/internal/service/metrics"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/store"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Config is what the service needs. Only NATS is required.
type Config struct {
	NATS *nats.Conn
	Log  zerolog.Logger
	// Ready is called with nil when the service can act or stands by, and otherwise with the reason why not.
	Ready func(error)
	// Replicas, unless 0, is how many NATS servers are to have each stream.
	Replicas int
	// Metrics, if set, is where the service registers its metrics.
	Metrics prometheus.Registerer
	// BatchInterval is the least time between commits, 5ms if zero. An idle coordinator commits at once.
	BatchInterval time.Duration
	// Policy has the limits and triggers, if any. It replaces the stored one when the service takes the lead, unless another
	// coordinator has stored a newer one since Run was called.
	Policy *ebbv1.Policy
	// PolicyFile, if set, is read in place of Policy, and read again whenever it changes. Run fails if the file is invalid at first.
	PolicyFile string
	// Reload, if set, makes the service read PolicyFile at once for each signal, and accept it even if it looks cut short.
	Reload <-chan os.Signal
}

// Run serves until ctx ends, and then hands over. It keeps trying while NATS is away.
func Run(ctx context.Context, c Config) error {
	policy, err := openPolicy(c)
	if err != nil {
		return fmt.Errorf("the policy: %w", err)
	}
	env, meters := service.Env{NATS: c.NATS, Log: c.Log, Ready: c.Ready, Replicas: c.Replicas, Metrics: c.Metrics}, metrics.NewCoordinator(c.Metrics)
	defer policy.watch(ctx, c, meters)()
	return service.Run(ctx, "coordinator", env, func(ctx context.Context, s *service.Session) error {
		config := coordinator.Config{BatchInterval: cmp.Or(c.BatchInterval, coordinator.DefaultBatchInterval)}
		sh := &shell{Session: s, loop: coordinator.NewLoop(config, &s.Standby, s.Clock()), meters: meters, policy: policy, mirror: service.Follow(ctx, s, store.FollowMirror)}
		s.Report(state.ErrCatchingUp)
		if err := store.RecoverLog(ctx, &s.Committer, s.Log); err != nil {
			return err
		}
		s.Go(func() error { return watchSpace(ctx, s) })
		return sh.run(ctx)
	})
}
