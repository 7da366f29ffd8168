package cli

import (
	"errors"

	"github.com/spf13/pflag"

	"github.com/ebb/ebb/internal/natsd"
)

// serverFlags are those of the embedded NATS server.
type serverFlags struct {
	listen, data, name, peerListen string
	peers                          []string
}

var serverFlagNames = []string{"listen", "data", "name", "peer-listen", "peers"}

func (f *serverFlags) add(flags *pflag.FlagSet) {
	flags.StringVar(&f.listen, "listen", "127.0.0.1:4222", "`HOST:PORT` for the embedded NATS server; beyond loopback it needs --secrets or a password")
	flags.StringVar(&f.data, "data", "", dataUsage)
	flags.StringVar(&f.name, "name", "", "this server's name among its peers")
	flags.StringVar(&f.peerListen, "peer-listen", "", "`HOST:PORT` on which the other NATS servers reach this one")
	flags.StringSliceVar(&f.peers, "peers", nil, "`HOST:PORT` of each NATS server, with commas")
}

func (f *serverFlags) config(login natsFlags) (c natsd.Config, err error) {
	c = natsd.Config{Secrets: login.secrets, Name: f.name, User: login.user, Cert: login.cert, Key: login.key, CA: login.ca}
	if login.creds != "" {
		return c, exitf(exitUsage, "--creds is for a NATS server of your own, with --nats; the embedded one takes --secrets")
	}
	if c.Password, err = login.readPassword(); err != nil {
		return c, exitf(exitUsage, "%v", err)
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

// start starts the server for a cluster of this kind and address.
func (f *serverFlags) start(s *stack, kind, address string) error {
	config, err := f.config(s.nats)
	if err != nil {
		return err
	}
	if config.Dir, err = dataDir(f.data, kind, address); err != nil {
		return err
	}
	log := s.log.With().Str("service", string(natsProcess)).Logger()
	if s.server, err = natsd.Start(config, log); errors.Is(err, natsd.ErrConfig) {
		return exitf(exitUsage, "%v", err)
	} else if err != nil {
		return err
	}
	s.board.Add(string(natsProcess))(nil)
	log.Info().Str("url", s.server.URL()).Str("data", config.Dir).Msg("listening")
	return nil
}
