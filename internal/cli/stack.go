package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/ebb/ebb/internal/health"
	"github.com/ebb/ebb/internal/natsd"
	"github.com/ebb/ebb/services/bridge"
	"github.com/ebb/ebb/services/coordinator"
	"github.com/ebb/ebb/services/deadline"
	"github.com/ebb/ebb/services/jobwatcher"
	"github.com/ebb/ebb/services/nodewatcher"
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
)

var allServices = []process{bridgeProcess, nodewatcherProcess, jobwatcherProcess, deadlineProcess, coordinatorProcess}

const natsUsage = "URL of the NATS server (default $NATS_URL, then " + nats.DefaultURL + ")"

// stack is the parts of ebb that run in this process.
type stack struct {
	log   zerolog.Logger
	board health.Board
	// natsURL is used unless server is set.
	natsURL string
	server  *natsd.Server

	cluster       bridge.Cluster
	adopt         bool
	batchInterval time.Duration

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

// connect returns at once, with a connection that keeps trying for as long as it takes.
func (s *stack) connect(name string) (*nats.Conn, error) {
	options := []nats.Option{
		nats.Name("ebb " + name), nats.RetryOnFailedConnect(true), nats.MaxReconnects(-1), nats.IgnoreAuthErrorAbort(),
		nats.ReconnectWait(250 * time.Millisecond), nats.PingInterval(5 * time.Second),
		// A message that waits out a disconnection is old news, and its sender has given up on it.
		nats.ReconnectBufSize(-1),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { s.log.Warn().Err(err).Msg("NATS error") }),
	}
	address := cmp.Or(s.natsURL, os.Getenv("NATS_URL"), nats.DefaultURL)
	if s.server != nil {
		address, options = s.server.URL(), append(options, s.server.InProcess())
	} else if strings.HasPrefix(address, "http") {
		return nil, exitf(exitUsage, "the address of NATS is not an HTTP one; it looks like %s", nats.DefaultURL)
	}
	nc, err := nats.Connect(address, options...)
	if _, malformed := errors.AsType[*url.Error](err); malformed {
		// The error would show the URL, and with it any password.
		return nil, exitf(exitUsage, "the address of NATS is not a URL such as %s", nats.DefaultURL)
	} else if err != nil {
		return nil, exitf(exitUsage, "connect to NATS: %v", err)
	}
	return nc, nil
}

// start runs those of the services that are not running yet, each on a connection of its own as if it were a process.
func (s *stack) start(ctx context.Context, services ...process) error {
	for _, name := range services {
		if slices.Contains(s.running, name) {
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
		return bridge.Run(ctx, bridge.Config{NATS: nc, Log: log, Ready: ready, Cluster: s.cluster, AdoptCluster: s.adopt})
	case nodewatcherProcess:
		return nodewatcher.Run(ctx, nodewatcher.Config{NATS: nc, Log: log, Ready: ready})
	case jobwatcherProcess:
		return jobwatcher.Run(ctx, jobwatcher.Config{NATS: nc, Log: log, Ready: ready})
	case deadlineProcess:
		return deadline.Run(ctx, deadline.Config{NATS: nc, Log: log, Ready: ready})
	case coordinatorProcess:
		return coordinator.Run(ctx, coordinator.Config{NATS: nc, Log: log, Ready: ready, BatchInterval: s.batchInterval})
	default:
		panic("not a service: " + name)
	}
}
