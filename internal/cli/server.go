package cli

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/pflag"

	"github.com/ebb/ebb/internal/natsd"
	"github.com/ebb/ebb/internal/retry"
	"github.com/ebb/ebb/internal/service/health"
	"github.com/ebb/ebb/internal/store/streams"
)

// defaultListen is where the embedded NATS server listens, and where commands look for one. Tests replace it with an address of their own.
var defaultListen = "127.0.0.1:4222"

// serverFlags configure the embedded NATS server.
type serverFlags struct {
	listen, data, name, peerListen, logins string
	peers                                  []string
}

var serverFlagNames = []string{"listen", "data", "name", "peer-listen", "peers", "logins"}

func (f *serverFlags) add(flags *pflag.FlagSet) {
	flags.StringVar(&f.listen, "listen", defaultListen, "`HOST:PORT` for the embedded NATS server; beyond loopback it needs --secrets or a password")
	flags.StringVar(&f.data, "data", "", dataUsage)
	flags.StringVar(&f.name, "name", "", "this server's name among its peers")
	flags.StringVar(&f.peerListen, "peer-listen", "", "`HOST:PORT` on which the other NATS servers reach this one")
	flags.StringSliceVar(&f.peers, "peers", nil, "`HOST:PORT` of each NATS server, with commas")
	flags.StringVar(&f.logins, "logins", "", "the `DIR` in which 'ebb credentials' records logins (default: logins, within --secrets)")
}

func (f *serverFlags) config(login natsFlags) (c natsd.Config, err error) {
	c = natsd.Config{Secrets: login.secrets, Logins: f.logins, Name: f.name, User: login.user, Cert: login.cert, Key: login.key, CA: login.ca}
	if login.tokenFile != "" {
		return c, exitf(exitUsage, "--token-file is the login of a node, and not for a server")
	} else if login.creds != "" {
		return c, exitf(exitUsage, "--creds is for an external NATS server, with --nats; the embedded one takes --secrets")
	}
	if c.Password, err = login.readPassword(); err != nil {
		return c, usageError(err)
	}
	if c.Listen, err = natsd.ParseListen(f.listen); err != nil {
		return c, exitf(exitUsage, "--listen: %v", err)
	}
	if f.peerListen != "" {
		if c.PeerListen, err = natsd.ParseListen(f.peerListen); err != nil {
			return c, exitf(exitUsage, "--peer-listen: %v", err)
		}
	}
	for _, address := range f.peers {
		peer, err := natsd.ParseListen(address)
		if err != nil {
			return c, exitf(exitUsage, "--peers: %v", err)
		}
		c.Peers = append(c.Peers, peer)
	}
	return c, nil
}

// start starts the server for a cluster of this kind and address. If the disk is full, it waits for free space.
func (f *serverFlags) start(ctx context.Context, s *stack, kind, address string) error {
	config, err := f.config(s.nats)
	if err != nil {
		return err
	}
	if config.Dir, err = dataDir(f.data, kind, address); err != nil {
		return err
	}
	log, report := s.serverLog()
	shown, _ := filepath.Abs(config.Dir)
	log.Info().Str("directory", shown).Msg("ebb keeps its state in this directory")
	for s.server, err = natsd.Start(config, log); natsd.DiskFull(err); s.server, err = natsd.Start(config, log) {
		if report(err); !retry.Sleep(ctx, time.Second) {
			return err
		}
	}
	if errors.Is(err, natsd.ErrConfig) {
		return usageError(err)
	} else if err != nil {
		return err
	}
	log.Info().Str("url", s.server.URL()).Str("data", config.Dir).Msg("listening")
	return s.supervise(ctx, report)
}

// supervise monitors the embedded server in the background until ctx ends, and publishes why it is not ready.
func (s *stack) supervise(ctx context.Context, report func(error)) error {
	nc, err := s.connect(string(natsProcess))
	if err != nil {
		return err
	}
	s.group.Go(func() error {
		defer nc.Close()
		responder := streams.NewUnreadyResponder(nc, string(natsProcess))
		s.server.Supervise(ctx, func(problem error) {
			responder.Set(problem)
			report(problem)
		})
		return nil
	})
	return nil
}

// serverLog returns the server's logger, and a function that reports its readiness and logs each change.
func (s *stack) serverLog() (zerolog.Logger, func(error)) {
	log := s.log.With().Str("service", string(natsProcess)).Logger()
	ready, last := s.board.Add(string(natsProcess)), health.ErrStarting.Error()
	return log, func(problem error) {
		if fmt.Sprint(problem) == last {
			return
		}
		last = fmt.Sprint(problem)
		if ready(problem); problem == nil {
			log.Info().Msg("ready")
		} else {
			log.Warn().Err(problem).Msg("not ready; still trying")
		}
	}
}
