// Package natsd runs the NATS server that ebb embeds.
package natsd

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/ebb/ebb/internal/login"
)

// ErrInUse means that another process has locked the data directory.
var ErrInUse = errors.New("another ebb is using it")

// Server is a running NATS server with JetStream.
type Server struct {
	config Config
	log    zerolog.Logger
	lock   *flock.Flock
	// current is replaced when Supervise restarts NATS.
	current atomic.Pointer[instance]
}

// instance is one run of the NATS server, from its start to its stop.
type instance struct {
	*server.Server
	user, password string
	logs           *logger
	// callout is nil unless the server has a directory of secrets.
	callout *callout
	// stored has the streams that were on disk at the start, until a check of health has found them all open.
	stored []streamName
}

type streamName struct{ account, stream string }

// Start starts the server, and returns once it accepts connections.
func Start(c Config, log zerolog.Logger) (*Server, error) {
	if c.Guests {
		c = c.withGuests()
	}
	if err := c.check(); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrConfig, err)
	}
	if err := os.MkdirAll(c.Dir, 0o700); err != nil {
		return nil, fmt.Errorf("make the data directory: %w", err)
	}
	s := &Server{config: c, log: log, lock: flock.New(filepath.Join(c.Dir, "lock"))}
	locked, err := s.lock.TryLock()
	if err == nil && !locked {
		err = ErrInUse
	}
	if err != nil {
		return nil, fmt.Errorf("open the data directory %s: %w", c.Dir, err)
	}
	s.forgetGuests()
	if err := s.launch(); err != nil {
		return nil, errors.Join(err, s.lock.Unlock())
	}
	if address, ok := s.current.Load().Addr().(*net.TCPAddr); ok {
		s.config.Listen.port = address.Port
	}
	if c.Guests {
		if err := s.inviteGuests(); err != nil {
			s.Stop()
			return nil, err
		}
	}
	return s, nil
}

// launch starts a new instance. It first checks for free space, because NATS tries to finish
// an interrupted commit only once, as it starts.
func (s *Server) launch() error {
	if err := tryWrite(s.config.Dir, spaceToStart); err != nil {
		return err
	}
	options, err := s.config.options()
	if err != nil {
		return err
	}
	next := &instance{logs: &logger{log: s.log, fatal: make(chan error, 1), logins: newRefusalSampler()}}
	next.user, next.password = s.config.login(options)
	if s.config.Secrets != "" {
		if next.callout, err = newCallout(options, login.DirOf(s.config.Secrets, s.config.Logins), s.log); err != nil {
			return err
		}
	}
	if err = s.config.moveStreams(); err == nil {
		next.Server, err = server.NewServer(options)
	}
	if err != nil {
		return fmt.Errorf("set up NATS: %w", err)
	}
	next.stored = s.config.storedStreams()
	next.SetLogger(next.logs, false, false)
	next.Start()
	for len(next.logs.fatal) == 0 {
		if next.ReadyForConnections(100 * time.Millisecond) {
			if err := next.callout.start(next); err != nil {
				next.stop()
				return fmt.Errorf("start to answer logins: %w", err)
			}
			s.current.Store(next)
			return nil
		}
	}
	next.stop()
	return fmt.Errorf("start NATS: %w", <-next.logs.fatal)
}

func (i *instance) stop() {
	i.Shutdown()
	i.WaitForShutdown()
	i.callout.stop()
}

// moveStreams moves ebb's streams to the account that ebb will use, if authentication has been turned on or off.
func (c Config) moveStreams() error {
	from, to := filepath.Join(c.Dir, "jetstream", server.DEFAULT_GLOBAL_ACCOUNT), filepath.Join(c.Dir, "jetstream", ownAccount)
	if c.Secrets == "" {
		from, to = to, from
	}
	if streams, _ := os.ReadDir(filepath.Join(from, "streams")); len(streams) == 0 {
		return nil
	}
	return os.Rename(from, to)
}

// storedStreams lists the streams that have a directory. Like NATS's check of health, it skips what it cannot read.
func (c Config) storedStreams() (names []streamName) {
	root := filepath.Join(c.Dir, "jetstream")
	accounts, _ := os.ReadDir(root)
	for _, account := range accounts {
		streams, _ := os.ReadDir(filepath.Join(root, account.Name(), "streams"))
		for _, stream := range streams {
			names = append(names, streamName{account.Name(), stream.Name()})
		}
	}
	return names
}

// URL returns the address for clients, if the server listens on one.
func (s *Server) URL() string { return s.current.Load().ClientURL() }

// InProcess connects a client to the server without a socket, as ebb's own user.
func (s *Server) InProcess() nats.Option {
	login := nats.UserInfoHandler(func() (string, string) {
		current := s.current.Load()
		return current.user, current.password
	})
	return func(o *nats.Options) error { return errors.Join(nats.InProcessServer(s)(o), login(o)) }
}

// InProcessConn implements nats.InProcessConnProvider.
func (s *Server) InProcessConn() (net.Conn, error) { return s.current.Load().InProcessConn() }

// Stop returns once everything is on disk and the directory is free. Supervise must have returned.
func (s *Server) Stop() {
	s.forgetGuests()
	s.current.Load().stop()
	_ = s.lock.Unlock()
}
