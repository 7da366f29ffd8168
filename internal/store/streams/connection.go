package streams

import (
	"strings"
	"time"

	"github.com/nats-io/nats.go"
)

// Persistent returns the options for a connection that reconnects for ever. servers is a list with commas.
func Persistent(servers string) []nats.Option {
	// The client gives up on a frozen server at the third ping. Quicker pings help only if there is another server.
	ping := 5 * time.Second
	if strings.Contains(servers, ",") {
		ping = 2 * time.Second
	}
	return []nats.Option{
		nats.RetryOnFailedConnect(true), nats.MaxReconnects(-1), nats.IgnoreAuthErrorAbort(),
		nats.ReconnectWait(250 * time.Millisecond), nats.ReconnectJitter(100*time.Millisecond, 100*time.Millisecond), nats.PingInterval(ping),
		// A message that was buffered during a disconnection would be outdated, and its sender has given up on it.
		nats.ReconnectBufSize(-1),
	}
}
