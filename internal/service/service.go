// Package service is the outer loop of every service. A service works in sessions. Each session builds its state from the streams, and any error
// ends it and starts the next. So recovery from a lost connection is the same code as start-up.
package service

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/ebb/ebb/internal/lease"
	"github.com/ebb/ebb/internal/login"
	"github.com/ebb/ebb/internal/service/health"
	"github.com/ebb/ebb/internal/service/metrics"
	"github.com/ebb/ebb/internal/store"
	"github.com/ebb/ebb/internal/store/streams"
)

const (
	retryDelay = 250 * time.Millisecond
	// updateBuffer lets a reader run a little ahead of its service.
	updateBuffer = 64
)

// Env is what every service is given.
type Env struct {
	NATS *nats.Conn
	Log  zerolog.Logger
	// Ready, if set, is called with nil when the service can act or stands by, and otherwise with the reason why not.
	Ready func(error)
	// Replicas, unless 0, is how many servers are to have each stream.
	Replicas int
	Metrics  prometheus.Registerer
}

// Session is one period of a service's work on an unbroken connection.
type Session struct {
	Env
	// Committer also has the session's JetStream.
	store.Committer
	// Standby is kept from one session to the next. It has the name under which this process holds a lease.
	Standby lease.Standby

	group *errgroup.Group
	jumps prometheus.Counter
	// began is the monotonic time at which the wall clock read wall.
	began, wall time.Time
	renewals    lease.Renewals
	readiness
}

// Run runs sessions until ctx ends, and then returns nil. Its only errors are stored state that is too new, and a NATS server that is too old.
func Run(ctx context.Context, name string, env Env, work func(context.Context, *Session) error) error {
	if env.NATS == nil {
		return errors.New("no NATS connection was given")
	}
	host, _ := os.Hostname()
	s := Session{Env: env, jumps: metrics.NewClockJumps(env.Metrics, name)}
	s.causes.reported, s.problem, s.responder = health.ErrStarting, health.ErrStarting.Error(), streams.NewUnreadyResponder(env.NATS, name)
	defer s.responder.Set(nil)
	defer streams.AnswerRunning(env.NATS)()
	var watching sync.WaitGroup
	defer watching.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	watching.Go(func() { s.watchLink(ctx) })
	watching.Go(func() { s.watchQuorum(ctx) })
	watching.Go(func() { s.watchBridgeLink(ctx) })
	s.Standby.Holder = fmt.Sprintf("%s/%d/%s", host, os.Getpid(), rand.Text()[:8])
	for {
		err := s.run(ctx, work)
		if ctx.Err() != nil {
			return nil
		}
		s.ended(err)
		if errors.Is(err, store.ErrNewerFormat) || errors.Is(err, streams.ErrOldServer) {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(retryDelay):
		}
	}
}

func (s *Session) run(ctx context.Context, work func(context.Context, *Session) error) (err error) {
	lost := s.NATS.StatusChanged(nats.RECONNECTING, nats.DISCONNECTED, nats.CLOSED)
	defer s.NATS.RemoveStatusListener(lost)
	if !s.NATS.IsConnected() {
		return Unreachable(s.NATS)
	}
	if err := s.slowLink(); err != nil {
		return err
	}
	s.Committer, s.renewals = store.Committer{}, lease.Renewals{}
	s.group, ctx = errgroup.WithContext(ctx)
	s.began, s.wall = time.Now(), wallClock(ctx)
	s.Standby.Begin(s.began)
	s.Go(func() error { return s.watchClock(ctx) })
	s.Go(func() error { return s.awaitSlowLink(ctx) })
	s.Go(func() error {
		select {
		case <-lost:
			return Unreachable(s.NATS)
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	s.Go(func() error {
		if s.JS, err = streams.Open(ctx, s.NATS, s.Replicas); err != nil {
			if errors.Is(err, nats.ErrPermissionViolation) {
				err = fmt.Errorf("a service must log in to ebb's own account, and not as a role: %w", err)
			}
			return fmt.Errorf("NATS at %s: %w", Address(s.NATS), err)
		}
		if err := store.CheckFormat(ctx, s.JS); err != nil {
			return err
		}
		return work(ctx, s)
	})
	return s.group.Wait()
}

// Address returns where nc connects to, without credentials.
func Address(nc *nats.Conn) string {
	var hosts []string
	for _, server := range nc.Servers() {
		if u, err := url.Parse(server); err == nil {
			hosts = append(hosts, u.Scheme+"://"+u.Host)
		}
	}
	return strings.Join(hosts, ",")
}

// Unreachable returns the error of a connection that is down.
func Unreachable(nc *nats.Conn) error {
	if err := nc.LastError(); errors.Is(err, nats.ErrAuthorization) && login.Named(nc) {
		return fmt.Errorf("NATS at %s does not take this login, which may have been revoked; the server's log has the cause (%w)", Address(nc), err)
	} else if errors.Is(err, nats.ErrAuthorization) {
		return fmt.Errorf("NATS at %s does not take the user and password or credentials, or none was given: "+
			"set EBB_SECRETS or --secrets to the server's directory of passwords, or see --user and --creds (%w)", Address(nc), err)
	} else if err != nil && !errors.Is(err, nats.ErrNoServers) {
		return fmt.Errorf("cannot reach NATS at %s: %w", Address(nc), err)
	}
	return fmt.Errorf("cannot reach NATS at %s", Address(nc))
}

// Go runs f in the background. An error from f ends the session.
func (s *Session) Go(f func() error) { s.group.Go(f) }

// HandedOver returns the error with which a session ends after its context has. err is that of a leader's last commit.
func (s *Session) HandedOver(ctx context.Context, leading bool, err error) error {
	if leading && err == nil {
		s.Log.Info().Msg("handed over")
	}
	return errors.Join(ctx.Err(), err)
}

// Follow runs a follower for as long as ctx lasts. An error of the follower ends the session, and the end of ctx does not.
func Follow[U any](ctx context.Context, s *Session, follow store.Follower[U]) <-chan U {
	updates := make(chan U, updateBuffer)
	s.Go(func() error {
		if err := follow(ctx, s.JS, updates); ctx.Err() == nil {
			return err
		}
		return nil
	})
	return updates
}
