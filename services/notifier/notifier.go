package notifier

import (
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"github.com/ebb/ebb/internal/config"
	"github.com/ebb/ebb/internal/core/notifier"
	"github.com/ebb/ebb/internal/service"
	"github.com/ebb/ebb/internal/store"
	"github.com/ebb/ebb/internal/store/streams"
)

// Config is what the service needs. Only NATS is required.
type Config struct {
	NATS *nats.Conn
	Log  zerolog.Logger
	// Ready is called with nil when the service can do its work, and otherwise with the reason why not. A target that fails is no such reason.
	Ready func(error)
	// Replicas, unless 0, is how many NATS servers are to have each stream.
	Replicas int
	// Metrics, if set, is where the service registers its metrics.
	Metrics prometheus.Registerer
	// PolicyFile has the targets. It is read again whenever it changes. Run fails if the file is invalid at first.
	PolicyFile string
	// Reload, if set, makes the service read PolicyFile at once for each signal, and accept it even if it looks cut short.
	Reload <-chan os.Signal
	// Policy is used if PolicyFile is empty. It is for a file that can be read only once.
	Policy config.Contents
}

// Run serves until ctx ends, and keeps trying while NATS or a target is away.
func Run(ctx context.Context, c Config) (err error) {
	if c.NATS == nil {
		return errors.New("no NATS connection was given")
	}
	current, changes, board := reading{c.Policy.Notify, time.Now()}, make(chan reading), newBoard(c)
	defer board.close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if c.PolicyFile != "" {
		file, err := config.Open(c.PolicyFile)
		if err != nil {
			return fmt.Errorf("the policy: %w", err)
		}
		current.targets = file.Notify
		stop := file.Watch(ctx, c.Log, c.Reload, func(accepted bool) {
			if board.policyRead(file.Err); accepted {
				_ = store.Send(ctx, changes, reading{file.Notify, time.Now()})
			}
		})
		defer func() { cancel(); stop() }()
	}
	for err == nil && ctx.Err() == nil {
		current, err = serveUntilChange(ctx, c, board, current, changes)
	}
	return err
}

// reading has the targets of the policy, and when they were read. A target that NATS does not know yet gets the events from that time on.
type reading struct {
	targets []notifier.Target
	at      time.Time
}

// serveUntilChange runs serve until it returns by itself, or until a reading has other targets. It then returns that reading.
func serveUntilChange(ctx context.Context, c Config, board *board, current reading, changes <-chan reading) (reading, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ended := make(chan error, 1)
	go func() { ended <- serve(ctx, c, board, current.targets, current.at) }()
	for {
		select {
		case err := <-ended:
			return current, err
		case next := <-changes:
			if !reflect.DeepEqual(next.targets, current.targets) {
				cancel()
				return next, <-ended
			}
		}
	}
}

// serve delivers to one list of targets until ctx ends.
func serve(ctx context.Context, c Config, board *board, targets []notifier.Target, since time.Time) error {
	board.setTargets(targets)
	var background sync.WaitGroup
	defer background.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	background.Go(func() { watchRemoved(ctx, c.NATS, board, targets) })
	// A session measures its link to NATS all the time, so none runs while there is nothing to deliver.
	if len(targets) == 0 {
		defer streams.AnswerRunning(c.NATS)()
		if c.Ready != nil {
			c.Ready(nil)
		}
		<-ctx.Done()
		return nil
	}
	return service.Run(ctx, "notifier", service.Env{NATS: c.NATS, Log: c.Log, Ready: c.Ready, Replicas: c.Replicas}, func(ctx context.Context, s *service.Session) error {
		var opening sync.WaitGroup
		for _, t := range targets {
			opening.Add(1)
			sender := &sender{Target: t, all: targets, since: since, js: s.JS, board: board}
			s.Go(func() error { return sender.run(ctx, sync.OnceFunc(opening.Done)) })
		}
		opening.Wait()
		s.Report(nil)
		return nil
	})
}
