// Package natsd runs the NATS server that ebb embeds.
package natsd

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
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
}

// Listen is a loopback address to listen on. The zero Listen is none: only this process connects.
type Listen struct {
	host string
	port int
}

// ParseListen reads HOST:PORT, where port 0 is any free one. The server has no
// authentication, and whoever reaches it can empty a cluster, so the host must be loopback.
func ParseListen(address string) (Listen, error) {
	host, portText, err := net.SplitHostPort(address)
	if err != nil {
		return Listen{}, err
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return Listen{}, fmt.Errorf("%q is not a port", portText)
	}
	if host == "localhost" {
		host = "127.0.0.1"
	}
	if !net.ParseIP(host).IsLoopback() {
		return Listen{}, fmt.Errorf("%q is not a loopback address, and anyone who reached it could drain nodes; use 127.0.0.1:%d", address, port)
	}
	if port == 0 {
		return Listen{host, server.RANDOM_PORT}, nil
	}
	return Listen{host, int(port)}, nil
}

// Start returns once the server, with its streams under dir, takes connections.
func Start(dir string, listen Listen, log zerolog.Logger) (*Server, error) {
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
	ns, err := server.NewServer(&server.Options{
		ServerName: "ebb", Host: listen.host, Port: listen.port, DontListen: listen == Listen{}, NoSigs: true,
		JetStream: true, StoreDir: dir, JetStreamMaxStore: -1, JetStreamMaxMemory: -1,
		// By default NATS syncs every two minutes, and a power cut loses what it has acknowledged.
		SyncAlways: true,
	})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("set up NATS: %w", err), lock.Unlock())
	}
	s, logs := &Server{server: ns, lock: lock}, &logger{log: log, fatal: make(chan error, 1)}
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

// URL is where a server that listens is reached.
func (s *Server) URL() string { return s.server.ClientURL() }

// InProcess connects a client to the server without a socket.
func (s *Server) InProcess() nats.Option { return nats.InProcessServer(s.server) }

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
