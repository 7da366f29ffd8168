package streams

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ebb/ebb/internal/words"
)

// roundTripTimeout is longer than any round trip that a connection survives.
const roundTripTimeout = 15 * time.Second

// RoundTrip measures how long the NATS server takes to answer a ping.
func RoundTrip(ctx context.Context, nc *nats.Conn) (time.Duration, error) {
	if !nc.IsConnected() {
		return 0, nats.ErrDisconnected
	}
	ctx, cancel := context.WithTimeout(ctx, roundTripTimeout)
	defer cancel()
	start := time.Now()
	if err := nc.FlushWithContext(ctx); err != nil {
		return 0, err
	}
	return time.Since(start), nil
}

// slowLinkText is the part of a process's reason by which another process recognizes a slow link.
const slowLinkText = " is too slow: a round trip takes "

// SlowLinkError returns the error of a process whose round trips to NATS take longer than limit.
func SlowLinkError(address string, roundTrip, limit time.Duration) error {
	return fmt.Errorf("its link to NATS at %s%s%s, and ebb's lease allows at most %s", address, slowLinkText, words.Duration(roundTrip), words.Duration(limit))
}

// SlowLink returns why one of these processes is not ready if the cause is a slow link, and otherwise "".
func SlowLink(ctx context.Context, nc *nats.Conn, processes ...string) string {
	for _, reason := range UnreadyReasons(ctx, nc, processes...) {
		if strings.Contains(reason, slowLinkText) {
			return reason
		}
	}
	return ""
}
