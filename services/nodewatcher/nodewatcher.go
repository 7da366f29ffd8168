package nodewatcher

import (
	"context"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"github.com/ebb/ebb/internal/core/nodewatcher"
	"github.com/ebb/ebb/internal/service"
	"github.com/ebb/ebb/internal/store"
)

// Config is what the service needs. Only NATS is required.
type Config struct {
	NATS *nats.Conn
	Log  zerolog.Logger
	// Ready is called with nil when the service can do its work, and otherwise with the reason why not.
	Ready func(error)
	// Replicas, unless 0, is how many NATS servers are to have each stream.
	Replicas int
	// Metrics, if set, is where the service registers its metrics.
	Metrics prometheus.Registerer
}

// Run serves until ctx ends, and keeps trying while NATS is away.
func Run(ctx context.Context, c Config) error {
	return service.RunWatcher(ctx, "nodewatcher", service.Env(c), store.FollowNodes, nodewatcher.New)
}
