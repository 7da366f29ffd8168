package streams

import (
	"strings"
	"time"

	"github.com/nats-io/nats.go"
)

// Persistent returns the options for a connection that reconnects for ever. servers is a list with commas.
func Persistent(servers string) []nats.Option {
	// The client gives up on a frozen server at the third ping. Quicker pings help only if there is another server.
	// The handshake takes two round trips, or more with TLS, and a frozen server delays the next attempt by its whole timeout.
	ping, handshake := 5*time.Second, 8*time.Second
	if strings.Contains(servers, ",") {
		ping, handshake = 2*time.Second, 4*time.Second
	}
	return []nats.Option{
		nats.RetryOnFailedConnect(true), nats.MaxReconnects(-1), nats.IgnoreAuthErrorAbort(), nats.Timeout(handshake),
		nats.ReconnectWait(250 * time.Millisecond), nats.ReconnectJitter(100*time.Millisecond, 100*time.Millisecond), nats.PingInterval(ping),
		// A message that was buffered during a disconnection would be outdated, and its sender has given up on it.
		nats.ReconnectBufSize(-1),
	}
}
