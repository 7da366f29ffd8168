package streams

import (
	"strings"
	"time"

	"github.com/nats-io/nats.go"
)

// Persistent is the options of a connection to these servers, with commas, that keeps trying for as long as it takes.
func Persistent(servers string) []nats.Option {
	// A server that has frozen is given up at the third ping. Haste helps only where there is another to go to.
	ping := 5 * time.Second
	if strings.Contains(servers, ",") {
		ping = 2 * time.Second
	}
	return []nats.Option{
		nats.RetryOnFailedConnect(true), nats.MaxReconnects(-1), nats.IgnoreAuthErrorAbort(),
		nats.ReconnectWait(250 * time.Millisecond), nats.ReconnectJitter(100*time.Millisecond, 100*time.Millisecond), nats.PingInterval(ping),
		// A message that waits out a disconnection is old news, and its sender has given up on it.
		nats.ReconnectBufSize(-1),
	}
}
