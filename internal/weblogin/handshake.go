package weblogin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/time/rate"

	"github.com/ebb/ebb/internal/service"
)

const (
	maxHandshakes = 16
	// handshakeTimeout is above the time that NATS gives a bridge to check a token.
	handshakeTimeout = 8 * time.Second
	// A source may fail to log in failureBurst times, and then once a second.
	failureBurst = 20
	maxSources   = 4096
)

// logIn makes one handshake, within the limits on handshakes and on a source's failures.
func (p *Pool) logIn(ctx context.Context, key Key, source netip.Prefix, given credentials) (*Session, error) {
	turn, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	if p.handshakes.Acquire(turn, 1) != nil {
		return nil, &Error{http.StatusServiceUnavailable, "too many clients are logging in"}
	}
	defer p.handshakes.Release(1)
	if failures, ok := p.failures.Get(source); ok && failures.Tokens() < 1 {
		return nil, &Error{http.StatusTooManyRequests, fmt.Sprintf("too many logins from this address have failed; the limit is %d, and then one a second", failureBurst)}
	}
	server := p.server.Load()
	// The address has no user and password, which would replace the caller's.
	s, err := dial(ctx, key, service.Address(server.Own), append(slices.Clone(server.Transport), given.option))
	if err == nil && s.NATS.AuthRequired() != (given.option != nil) {
		s.NATS.Close()
		return nil, &Error{http.StatusServiceUnavailable, "the NATS servers do not agree on whether they have logins"}
	} else if err == nil {
		return s, nil
	}
	p.failures.ContainsOrAdd(source, rate.NewLimiter(1, failureBurst))
	if failures, ok := p.failures.Get(source); ok {
		failures.Reserve()
	}
	if !errors.Is(err, nats.ErrAuthorization) && !errors.Is(err, nats.ErrAuthExpired) && !errors.Is(err, nats.ErrAuthRevoked) {
		return nil, &Error{http.StatusServiceUnavailable, "NATS could not check the login, and its log may have the cause: " + err.Error()}
	}
	p.log.Warn().Str("from", source.String()).Msg("NATS refused a login that came over HTTP")
	return nil, refusef("NATS does not take this login: it is wrong, has expired or was revoked")
}
