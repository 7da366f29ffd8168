package cli

import (
	"cmp"
	"errors"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"
	"github.com/spf13/pflag"

	"github.com/ebb/ebb/internal/login"
	"github.com/ebb/ebb/internal/natsd"
	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/wire"
)

const natsUsage = "URL of the NATS server, or several with commas (default $NATS_URL, then " + nats.DefaultURL + ")"

// natsFlags say how to connect and log in to NATS. For an embedded server, they say what it requires of its clients.
type natsFlags struct {
	url, creds, tokenFile, user, password, passwordFile, secrets, ca, cert, key string
	// role is the default user. Its password is read from the secrets directory.
	role string
}

var natsFlagNames = []string{"nats", "creds", "token-file", "user", "password", "password-file", "secrets", "tls-ca", "tls-cert", "tls-key"}

func (f *natsFlags) add(flags *pflag.FlagSet, urlUsage string) {
	flags.StringVar(&f.url, "nats", "", urlUsage)
	flags.StringVar(&f.creds, "creds", "", "log in with this `FILE` from 'ebb credentials add', or with other NATS credentials")
	flags.StringVar(&f.tokenFile, "token-file", "", "log in as this machine's node, with the Kubernetes or Nomad token in this `FILE`")
	f.addForServer(flags)
}

func (f *natsFlags) addForServer(flags *pflag.FlagSet) {
	flags.StringVar(&f.user, "user", "", "NATS user")
	flags.StringVar(&f.password, "password", "", "the NATS user's password; set EBB_PASSWORD instead to keep it out of the process list")
	flags.StringVar(&f.passwordFile, "password-file", "", "`FILE` with the NATS user's password")
	flags.StringVar(&f.secrets, "secrets", "", "`DIR` with a password for each user; the embedded server generates missing ones, and requires clients to log in")
	flags.StringVar(&f.ca, "tls-ca", "", "`FILE` with the CA certificate that verifies the other end of a NATS connection")
	flags.StringVar(&f.cert, "tls-cert", "", "`FILE` with this process's certificate for NATS connections")
	flags.StringVar(&f.key, "tls-key", "", "`FILE` with the private key of --tls-cert")
}

// security returns the login and TLS options for a server that is not embedded. A setting that has
// no flag and no EBB_ variable falls back to the NATS_ variable that the nats command reads.
func (f natsFlags) security(log zerolog.Logger) ([]nats.Option, error) {
	if f.creds = f.credsFile(); f.creds+f.tokenFile != "" {
		f.secrets = ""
	}
	if f.secrets != "" && f.passwordFile == "" {
		f.user = cmp.Or(f.user, os.Getenv("NATS_USER"), f.role)
		f.passwordFile = filepath.Join(f.secrets, filepath.Base(f.user))
	}
	f.user = cmp.Or(f.user, os.Getenv("NATS_USER"))
	f = f.withTLSFromEnv()
	password, err := f.readPassword()
	if errors.Is(err, fs.ErrNotExist) && f.secrets != "" && f.user == natsd.OwnUser {
		// The embedded server may not have generated the password yet. Logins fail with this placeholder until it has.
		log.Warn().Err(err).Msg("there is no password yet")
		password, err = "none", nil
	}
	password = cmp.Or(password, os.Getenv("NATS_PASSWORD"))

	var options []nats.Option
	switch {
	case err != nil:
		return nil, err
	case (f.cert == "") != (f.key == ""):
		return nil, errors.New("--tls-cert and --tls-key go together")
	case f.creds != "" && f.tokenFile != "":
		return nil, errors.New("give either --creds or --token-file")
	case f.tokenFile != "":
		options = append(options, login.WithTokenFile(f.tokenFile))
	case f.creds != "":
		options = append(options, login.WithFile(f.creds))
	case (f.user == "") != (password == ""):
		return nil, errors.New("--user and a password go together")
	case f.user != "":
		options = append(options, nats.UserInfoHandler(func() (string, string) {
			current, _ := f.readPassword()
			return f.user, cmp.Or(current, password)
		}))
	}
	return append(options, f.tlsOptions()...), nil
}

func (f natsFlags) withTLSFromEnv() natsFlags {
	f.ca, f.cert, f.key = cmp.Or(f.ca, os.Getenv("NATS_CA")), cmp.Or(f.cert, os.Getenv("NATS_CERT")), cmp.Or(f.key, os.Getenv("NATS_KEY"))
	return f
}

func (f natsFlags) tlsOptions() (options []nats.Option) {
	if f.ca != "" {
		options = append(options, nats.RootCAs(f.ca))
	}
	if f.cert != "" {
		options = append(options, nats.ClientCert(f.cert, f.key))
	}
	return options
}

// credsFile returns the credentials file to log in with, if any.
func (f natsFlags) credsFile() string {
	if f.creds+f.tokenFile+f.secrets+f.user+f.password+f.passwordFile == "" {
		return os.Getenv("NATS_CREDS")
	}
	return f.creds
}

// isNode reports whether the login is that of a node.
func (f natsFlags) isNode() bool {
	return f.tokenFile != "" || wire.IsNode(login.HolderOf(f.credsFile()))
}

// readPassword prefers --password to --password-file, so that it can override a file that is set by default.
func (f natsFlags) readPassword() (string, error) {
	if f.password != "" || f.passwordFile == "" {
		return f.password, nil
	}
	return natsd.ReadPassword(f.passwordFile)
}

// connect returns immediately. The connection keeps trying to reach NATS in the background.
func (s *stack) connect(name string) (*nats.Conn, error) {
	address := cmp.Or(s.hostURL, s.nats.url, os.Getenv("NATS_URL"), "nats://"+defaultListen)
	options := append(streams.Persistent(address), nats.Name("ebb "+name), nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
		if !errors.Is(err, nats.ErrAuthorization) { // The readiness check already reports a refused login.
			s.log.Warn().Err(err).Msg("NATS error")
		}
	}))
	switch {
	case s.server != nil:
		address, options = nats.DefaultURL, append(options, s.server.InProcess())
	case strings.HasPrefix(address, "http"):
		return nil, exitf(exitUsage, "the address of NATS is not an HTTP one; it looks like %s", nats.DefaultURL)
	case s.hostURL == "":
		security, err := s.nats.security(s.log)
		if err != nil {
			return nil, usageError(err)
		}
		options = append(options, security...)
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
