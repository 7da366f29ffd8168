package natsd

import (
	_ "embed"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/ebb/ebb/internal/store/streams"
)

//go:embed accounts.conf
var accounts string

// OwnUser is the NATS user of ebb's own processes. peerUser is the user of the other servers in a NATS cluster.
const (
	OwnUser  = "ebb"
	peerUser = "peer"
	// ownAccount is the account of OwnUser.
	ownAccount = "EBB"
)

// noStoreLimit lets JetStream use the whole disk. NATS's default limit is a share of the space that was free
// when it started, so it would keep refusing writes after space had been freed.
const noStoreLimit = 1 << 60

// ErrConfig is wrapped by the errors for an invalid Config.
var ErrConfig = errors.New("bad settings for NATS")

// Config says how to run a server. Only Dir is required.
type Config struct {
	Dir    string
	Listen Listen
	// Secrets is a directory with the passwords of ebb's accounts, which are made if they are missing.
	Secrets string
	// Logins is the directory of issued logins, if it is not within Secrets. The server only reads it.
	Logins string
	// User and Password are an alternative to Secrets. They give the server one account with one user.
	User, Password string
	// Guests is an alternative to Listen and a login. It lets in the processes that can read Dir: see GuestURL.
	Guests bool
	// Cert and Key turn TLS on. With CA, clients and peers must have certificates that it signed.
	Cert, Key, CA string

	// PeerListen and Peers make the server a member of a NATS cluster. Name identifies it among its peers.
	Name       string
	PeerListen Listen
	Peers      []Listen
}

// Listen is an address to listen on. With the zero Listen, the server opens no port and only this process can connect.
type Listen struct {
	host string
	port int
}

// ParseListen reads HOST:PORT, where port 0 is any free one.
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
	if port == 0 {
		return Listen{host, server.RANDOM_PORT}, nil
	}
	return Listen{host, int(port)}, nil
}

func (l Listen) String() string { return net.JoinHostPort(l.host, strconv.Itoa(max(l.port, 0))) }

func (c Config) check() error {
	clustered := c.PeerListen != Listen{}
	switch {
	case c.Secrets != "" && c.User+c.Password != "":
		return errors.New("--secrets has the passwords, and does not go with a user and password")
	case c.Logins != "" && c.Secrets == "":
		return errors.New("--logins needs --secrets")
	case (c.User == "") != (c.Password == ""):
		return errors.New("a user and a password go together")
	case (c.Cert == "") != (c.Key == "") || c.CA != "" && c.Cert == "":
		return errors.New("TLS needs both --tls-cert and --tls-key")
	case c.Listen != Listen{} && !net.ParseIP(c.Listen.host).IsLoopback() && c.Secrets+c.Password == "":
		return fmt.Errorf("%q is not a loopback address, and anyone who reached it could drain nodes; give --secrets DIR, or use 127.0.0.1", c.Listen)
	case clustered != (len(c.Peers) > 0) || clustered && (c.Secrets == "" || c.Name == ""):
		return errors.New("a cluster needs all of --name, --peer-listen, --peers and --secrets")
	default:
		return nil
	}
}

func (c Config) options() (*server.Options, error) {
	o := &server.Options{Username: c.User, Password: c.Password}
	if c.Secrets != "" {
		if err := c.addAccounts(o); err != nil {
			return nil, err
		}
	}
	o.ServerName, o.Host, o.Port, o.DontListen, o.NoSigs = OwnUser, c.Listen.host, c.Listen.port, c.Listen == Listen{}, true
	o.JetStream, o.StoreDir, o.JetStreamMaxStore, o.JetStreamMaxMemory = true, c.Dir, noStoreLimit, -1
	// By default NATS syncs every two minutes, and a power cut loses what it has acknowledged.
	o.SyncAlways = true
	if c.Cert != "" {
		config, err := server.GenTLSConfig(&server.TLSConfigOpts{CertFile: c.Cert, KeyFile: c.Key, CaFile: c.CA, Verify: c.CA != ""})
		if err != nil {
			return nil, fmt.Errorf("%w: %w", ErrConfig, err)
		}
		o.TLSConfig, o.TLS, o.TLSVerify = config, true, c.CA != ""
	}
	if len(c.Peers) > 0 {
		return o, c.addPeers(o)
	}
	return o, nil
}

func (c Config) addAccounts(o *server.Options) error {
	// The file is parsed with placeholders and the passwords are set afterwards, so that no password is parsed as syntax.
	variables := "EBB_PASSWORD: unset\n"
	for _, role := range streams.Roles {
		variables += "EBB_" + strings.ToUpper(role) + "_PASSWORD: unset\n"
	}
	if err := o.ProcessConfigString(variables + accounts); err != nil {
		return fmt.Errorf("read the accounts: %w", err)
	}
	for _, user := range o.Users {
		var err error
		if user.Password, err = makePassword(c.Secrets, user.Username); err != nil {
			return err
		}
	}
	return nil
}

func (c Config) addPeers(o *server.Options) error {
	password, err := makePassword(c.Secrets, peerUser)
	o.ServerName = c.Name
	// NoAdvertise is set because clients may be unable to reach the addresses that the servers use for each other.
	o.Cluster = server.ClusterOpts{Name: OwnUser, Host: c.PeerListen.host, Port: c.PeerListen.port, Username: peerUser, Password: password, NoAdvertise: true}
	if o.TLSConfig != nil {
		o.Cluster.TLSConfig = o.TLSConfig.Clone()
		o.Cluster.TLSConfig.RootCAs = o.TLSConfig.ClientCAs
	}
	for _, peer := range c.Peers {
		o.Routes = append(o.Routes, &url.URL{Scheme: "nats-route", User: url.UserPassword(peerUser, password), Host: peer.String()})
	}
	return err
}

func (c Config) login(o *server.Options) (user, password string) {
	if i := slices.IndexFunc(o.Users, func(u *server.User) bool { return u.Username == OwnUser }); i >= 0 {
		return OwnUser, o.Users[i].Password
	}
	return c.User, c.Password
}
