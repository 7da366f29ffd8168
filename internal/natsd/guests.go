package natsd

import (
	"crypto/rand"
	"net/url"
	"os"
	"path/filepath"
	"slices"

	"github.com/nats-io/nats-server/v2/server"
)

// guestFile has the address and the login for guests. Only the owner of the data directory can read it.
const guestFile = "guests"

// withGuests returns the settings of a server that listens on loopback, behind a password that is new for each run.
func (c Config) withGuests() Config {
	c.Listen, c.User, c.Password = Listen{"127.0.0.1", server.RANDOM_PORT}, OwnUser, rand.Text()
	return c
}

func (s *Server) inviteGuests() error {
	address := url.URL{Scheme: "nats", User: url.UserPassword(s.config.User, s.config.Password), Host: s.config.Listen.String()}
	return os.WriteFile(filepath.Join(s.config.Dir, guestFile), []byte(address.String()), 0o600)
}

func (s *Server) forgetGuests() { _ = os.Remove(filepath.Join(s.config.Dir, guestFile)) }

// GuestURL returns the address, with its login, of the server that has a data directory. It returns "" unless that server takes guests.
func GuestURL(dir string) string {
	address, _ := os.ReadFile(filepath.Join(dir, guestFile))
	return string(address)
}

// HasGuests reports whether the server takes guests, and another process is connected.
func (s *Server) HasGuests() bool {
	connections, err := s.current.Load().Connz(nil)
	return s.config.Guests && err == nil && slices.ContainsFunc(connections.Conns, func(c *server.ConnInfo) bool { return c.IP != "" })
}
