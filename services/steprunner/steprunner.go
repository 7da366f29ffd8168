package steprunner

import (
	"context"
	"fmt"
	"os"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"github.com/ebb/ebb/internal/config"
	"github.com/ebb/ebb/internal/service"
	"github.com/ebb/ebb/internal/service/metrics"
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
	// PolicyFile has the steps. It is read again whenever it changes. Run fails if the file is invalid at first.
	PolicyFile string
	// Reload, if set, makes the service read PolicyFile at once for each signal, and accept it even if it looks cut short.
	Reload <-chan os.Signal
	// Policy is used if PolicyFile is empty. It is for a file that can be read only once.
	Policy config.Contents
}

// Run serves until ctx ends, and keeps trying while NATS is away. It then gives the running steps a few seconds to end, and reports their results.
func Run(ctx context.Context, c Config) error {
	meters := metrics.NewStepRunner(c.Metrics)
	steps, stop, err := followSteps(ctx, c, meters)
	if err != nil {
		return fmt.Errorf("the policy: %w", err)
	}
	defer stop()
	// The shell outlasts the sessions, so that a break in the connection does not end a run.
	sh := newShell(c, steps, meters)
	defer sh.leave(context.WithoutCancel(ctx))
	return service.Run(ctx, "steprunner", service.Env{NATS: c.NATS, Log: c.Log, Ready: c.Ready, Replicas: c.Replicas, Metrics: c.Metrics}, sh.run)
}
