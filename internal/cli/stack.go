package cli

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/ebb/ebb/internal/natsd"
	"github.com/ebb/ebb/internal/service"
	"github.com/ebb/ebb/internal/service/health"
	"github.com/ebb/ebb/services/bridge"
	"github.com/ebb/ebb/services/coordinator"
	"github.com/ebb/ebb/services/deadline"
	"github.com/ebb/ebb/services/jobwatcher"
	"github.com/ebb/ebb/services/nodewatcher"
	"github.com/ebb/ebb/services/notifier"
	"github.com/ebb/ebb/services/steprunner"
)

// process is one of the parts that ebb serve can run.
type process string

const (
	natsProcess        process = "nats"
	bridgeProcess      process = "bridge"
	nodewatcherProcess process = "nodewatcher"
	jobwatcherProcess  process = "jobwatcher"
	deadlineProcess    process = "deadline"
	coordinatorProcess process = "coordinator"
	steprunnerProcess  process = "steprunner"
	notifierProcess    process = "notifier"
)

var allServices = []process{bridgeProcess, nodewatcherProcess, jobwatcherProcess, deadlineProcess, coordinatorProcess, steprunnerProcess, notifierProcess}

// stack runs the services, and perhaps the NATS server, that live in this process.
type stack struct {
	log   zerolog.Logger
	board health.Board
	// nats says how to reach an external server. It is unused if server, the embedded one, is set.
	nats   natsFlags
	server *natsd.Server
	// dir is the data directory of a command with --cluster.
	dir string
	// hostURL replaces both for a command that is the guest of another.
	hostURL string

	// deployed is set for ebb serve, and not for a command with --cluster.
	deployed bool

	cluster       bridge.Cluster
	adopt         bool
	agentIdentity string
	batchInterval time.Duration
	policy        policyFile
	replicas      int
	metrics       prometheus.Registerer

	// runningSteps is locked while the step runner runs.
	runningSteps sync.Mutex

	running []process
	group   errgroup.Group
	// cancel ends the services. A service that ends with an error calls it.
	cancel context.CancelCauseFunc
}

// begin returns a context that lasts until ctx ends, a service fails, or stop is called.
func (s *stack) begin(ctx context.Context) context.Context {
	ctx, s.cancel = context.WithCancelCause(ctx)
	return ctx
}

// stop ends the services, then NATS, which they need to hand over their leases.
func (s *stack) stop() error {
	s.cancel(nil)
	err := s.group.Wait()
	if s.server != nil {
		s.server.Stop()
	}
	return err
}

// start runs the services that are not running yet. Each gets its own connection, as it would in its own process.
func (s *stack) start(ctx context.Context, services ...process) error {
	for _, name := range services {
		if slices.Contains(s.running, name) || name == steprunnerProcess && !s.deployed && len(s.policy.Steps) == 0 {
			continue
		}
		s.running = append(s.running, name)
		nc, err := s.connect(string(name))
		if err != nil {
			return err
		}
		ready := s.board.Add(string(name))
		s.group.Go(func() error {
			defer nc.Close()
			err := s.run(ctx, name, nc, ready)
			if err != nil {
				err = fmt.Errorf("%s: %w", name, err)
				s.cancel(&exitError{exitFailed, err.Error()})
			}
			return err
		})
	}
	return nil
}

func (s *stack) run(ctx context.Context, name process, nc *nats.Conn, ready func(error)) error {
	log := s.log.With().Str("service", string(name)).Logger()
	switch name {
	case bridgeProcess:
		return bridge.Run(ctx, bridge.Config{
			NATS: nc, Log: log, Ready: ready, Replicas: s.replicas, Metrics: s.metrics,
			Cluster: s.cluster, AdoptCluster: s.adopt, Advertise: s.advertised(nc), AgentIdentity: s.agentIdentity,
		})
	case nodewatcherProcess:
		return nodewatcher.Run(ctx, nodewatcher.Config{NATS: nc, Log: log, Ready: ready, Replicas: s.replicas, Metrics: s.metrics})
	case jobwatcherProcess:
		return jobwatcher.Run(ctx, jobwatcher.Config{NATS: nc, Log: log, Ready: ready, Replicas: s.replicas, Metrics: s.metrics})
	case deadlineProcess:
		return deadline.Run(ctx, deadline.Config{NATS: nc, Log: log, Ready: ready, Replicas: s.replicas, Metrics: s.metrics})
	case steprunnerProcess:
		s.runningSteps.Lock()
		defer s.runningSteps.Unlock()
		return s.policy.runStepRunner(ctx, steprunner.Config{NATS: nc, Log: log, Ready: ready, Replicas: s.replicas, Metrics: s.metrics})
	case notifierProcess:
		return s.policy.runNotifier(ctx, notifier.Config{NATS: nc, Log: log, Ready: ready, Replicas: s.replicas, Metrics: s.metrics})
	case coordinatorProcess:
		ctx, cancel := s.outlastStepRunner(ctx)
		defer cancel()
		return s.policy.runCoordinator(ctx, coordinator.Config{NATS: nc, Log: log, Ready: ready, Replicas: s.replicas, Metrics: s.metrics, BatchInterval: s.batchInterval})
	default:
		panic("not a service: " + name)
	}
}

// outlastStepRunner returns a context that ends when ctx has ended and the step runner has left, so that its last results are stored.
func (s *stack) outlastStepRunner(ctx context.Context) (context.Context, context.CancelFunc) {
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	context.AfterFunc(ctx, func() {
		s.runningSteps.Lock()
		defer s.runningSteps.Unlock()
		cancel()
	})
	return longer, cancel
}

// advertised returns the address of NATS for the bridge's record in the cluster, or "" if it is to keep none.
func (s *stack) advertised(nc *nats.Conn) string {
	switch {
	case !s.deployed:
		return ""
	case s.server != nil:
		return s.server.URL()
	default:
		return service.Address(nc)
	}
}
