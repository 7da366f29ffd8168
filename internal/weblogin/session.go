package weblogin

import (
	"context"
	"crypto/sha256"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ebb/ebb/internal/login"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Key identifies one login at one source address. It does not reveal the login.
type Key [sha256.Size]byte

// ErrDisconnected means that NATS has ended a session's connection. It does that when it stops, and when the login is revoked or expires.
var ErrDisconnected = errors.New("NATS has ended this login's connection")

// Session is a connection to NATS with a caller's login. It never reconnects, so it ends when the login does.
type Session struct {
	Key  Key
	NATS *nats.Conn
	// Caller is nil unless the login was issued by ebb or is a token.
	Caller *ebbv1.Caller

	connected context.Context
	// Pool.mu guards these two.
	users  int
	expiry *time.Timer

	mu sync.Mutex
	// calls has the calls under way. Each has the prefixes of the subjects that it depends on.
	calls map[*context.CancelCauseFunc][]string
}

// dial connects, and asks NATS who the caller is.
func dial(ctx context.Context, key Key, address string, options []nats.Option) (_ *Session, err error) {
	connected, disconnect := context.WithCancel(context.Background())
	s := &Session{Key: key, connected: connected, calls: map[*context.CancelCauseFunc][]string{}}
	s.NATS, err = nats.Connect(address, append(options,
		nats.Name("ebb http"), nats.NoReconnect(), nats.Timeout(handshakeTimeout), nats.PingInterval(5*time.Second),
		nats.ClosedHandler(func(*nats.Conn) { disconnect() }), nats.ErrorHandler(s.endRefusedCalls),
	)...)
	if err == nil {
		s.Caller, err = login.CallerOf(ctx, s.NATS)
	}
	if err != nil {
		s.NATS.Close()
		disconnect()
		return nil, err
	}
	return s, nil
}

// Call returns a context that ends when the connection does, or when NATS refuses a message whose subject has one of these prefixes. Its cause says which.
// NATS reports a refusal on the connection, where the next one replaces it, so calls that share a connection could otherwise miss theirs.
func (s *Session) Call(ctx context.Context, prefixes ...string) (_ context.Context, done func()) {
	ctx, end := context.WithCancelCause(ctx)
	stop := context.AfterFunc(s.connected, func() { end(ErrDisconnected) })
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls[&end] = prefixes
	return ctx, func() {
		stop()
		end(nil)
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.calls, &end)
	}
}

func (s *Session) endRefusedCalls(_ *nats.Conn, _ *nats.Subscription, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	named := func(prefix string) bool { return strings.Contains(err.Error(), `"`+prefix) }
	for end, prefixes := range s.calls {
		if errors.Is(err, nats.ErrPermissionViolation) && slices.ContainsFunc(prefixes, named) {
			(*end)(err)
		}
	}
}
