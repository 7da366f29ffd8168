// Package natsd runs the NATS server that ebb embeds.
package natsd

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"
)

// ErrInUse means that another process has the data directory.
var ErrInUse = errors.New("another ebb is using it")

// Server is a running NATS server with JetStream.
type Server struct {
	server *server.Server
	lock   *flock.Flock
	login  nats.Option
}

// Start returns once the server takes connections.
func Start(c Config, log zerolog.Logger) (*Server, error) {
	options, err := c.options()
	if err != nil {
		return nil, err
	}
	dir := c.Dir
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("make the data directory: %w", err)
	}
	lock := flock.New(filepath.Join(dir, "lock"))
	locked, err := lock.TryLock()
	if err == nil && !locked {
		err = ErrInUse
	}
	if err != nil {
		return nil, fmt.Errorf("open the data directory %s: %w", dir, err)
	}
	var ns *server.Server
	if err = c.moveStreams(); err == nil {
		ns, err = server.NewServer(options)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("set up NATS: %w", err), lock.Unlock())
	}
	s, logs := &Server{server: ns, lock: lock, login: c.login(options)}, &logger{log: log, fatal: make(chan error, 1)}
	ns.SetLogger(logs, false, false)
	ns.Start()
	for len(logs.fatal) == 0 {
		if ns.ReadyForConnections(100 * time.Millisecond) {
			return s, nil
		}
	}
	s.Stop()
	return nil, fmt.Errorf("start NATS: %w", <-logs.fatal)
}

// moveStreams gives ebb's streams to the account that it will use, if authentication has been turned on or off.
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

// URL is where a server that listens is reached.
func (s *Server) URL() string { return s.server.ClientURL() }

// InProcess connects a client to the server without a socket, as ebb's own user.
func (s *Server) InProcess() nats.Option {
	return func(o *nats.Options) error { return errors.Join(nats.InProcessServer(s.server)(o), s.login(o)) }
}

// Stop returns once everything is on disk and the directory is free.
func (s *Server) Stop() {
	s.server.Shutdown()
	s.server.WaitForShutdown()
	_ = s.lock.Unlock()
}

// logger implements server.Logger.
type logger struct {
	log   zerolog.Logger
	fatal chan error
}

func (l *logger) Noticef(format string, v ...any) { l.log.Debug().Msgf(format, v...) }
func (l *logger) Warnf(format string, v ...any)   { l.log.Warn().Msgf(format, v...) }
func (l *logger) Errorf(format string, v ...any)  { l.log.Error().Msgf(format, v...) }
func (*logger) Debugf(string, ...any)             {}
func (*logger) Tracef(string, ...any)             {}

func (l *logger) Fatalf(format string, v ...any) {
	l.Errorf(format, v...)
	select {
	case l.fatal <- fmt.Errorf(format, v...):
	default:
	}
}
