// Package weblogin connects to NATS with the login of an HTTP request. The page and the API use no other connection,
// so NATS decides what a caller may do, and who is recorded as the caller.
package weblogin

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"
	"golang.org/x/sync/semaphore"
	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"

	"github.com/ebb/ebb/internal/service"
)

const (
	maxConnections = 256
	// reuseTime is how long a connection is given to new requests. NATS then checks the login again, and so notices a token whose pod is gone.
	reuseTime = time.Minute
)

// Error is why a request got no session, with the HTTP status that fits.
type Error struct {
	Status int
	Cause  string
}

func (e *Error) Error() string { return e.Cause }

func refusef(format string, args ...any) error {
	return &Error{http.StatusUnauthorized, fmt.Sprintf(format, args...)}
}

// Challenge is the WWW-Authenticate header that makes a browser ask for a login. The page and the API have one realm, so it asks once.
const Challenge = `Basic realm="ebb", charset="UTF-8"`

// Server says how to reach NATS.
type Server struct {
	// Own is a connection of this process. It shows where NATS is, whether it is up, and whether it has logins. Nothing is sent on it.
	Own *nats.Conn
	// Transport has the options for a connection, without any login.
	Transport []nats.Option
}

// Pool keeps a session for each login and source address. It is safe for concurrent use.
type Pool struct {
	log                     zerolog.Logger
	server                  atomic.Pointer[Server]
	connections, handshakes *semaphore.Weighted
	dials                   singleflight.Group

	mu       sync.Mutex
	reusable map[Key]*Session
	failures *lru.Cache[netip.Prefix, *rate.Limiter]
}

// NewPool returns a pool that gives out no session until Start is called.
func NewPool(log zerolog.Logger) *Pool {
	failures, _ := lru.New[netip.Prefix, *rate.Limiter](maxSources)
	return &Pool{
		log:         log.Sample(&zerolog.BurstSampler{Burst: 20, Period: time.Minute}),
		connections: semaphore.NewWeighted(maxConnections), handshakes: semaphore.NewWeighted(maxHandshakes),
		reusable: map[Key]*Session{}, failures: failures,
	}
}

// Start lets the pool connect to a server, until ctx ends. It then closes the server's Own.
func (p *Pool) Start(ctx context.Context, server Server) {
	p.server.Store(&server)
	context.AfterFunc(ctx, func() {
		server.Own.Close()
		p.mu.Lock()
		defer p.mu.Unlock()
		for _, s := range p.reusable {
			p.retire(s)
		}
	})
}

// HasLogins reports whether NATS asks its clients to log in. It returns an [*Error] while NATS cannot be reached.
func (p *Pool) HasLogins() (bool, error) {
	switch server := p.server.Load(); {
	case server == nil:
		return false, &Error{http.StatusServiceUnavailable, "ebb is starting"}
	case !server.Own.IsConnected():
		return false, &Error{http.StatusServiceUnavailable, service.Unreachable(server.Own).Error()}
	default:
		return server.Own.AuthRequired(), nil
	}
}

// Open returns the session for a request's login, or an [*Error]. The session has no login if NATS has none. Call Release when the request is over.
func (p *Pool) Open(r *http.Request) (*Session, error) {
	hasLogins, err := p.HasLogins()
	var given credentials
	if hasLogins {
		given, err = credentialsOf(r)
	}
	if err != nil {
		return nil, err
	}
	source := sourceOf(r)
	key := Key(sha256.Sum256([]byte(source.String() + " " + given.text)))
	if s := p.reuse(key); s != nil {
		return s, nil
	}
	// Other requests with this login wait for the same handshake, so it does not end with this request.
	_, err, _ = p.dials.Do(string(key[:]), func() (any, error) { return nil, p.add(context.WithoutCancel(r.Context()), key, source, given) })
	if err != nil {
		return nil, err
	} else if s := p.reuse(key); s != nil {
		return s, nil
	}
	return nil, &Error{http.StatusServiceUnavailable, ErrDisconnected.Error()}
}

// Release ends one use of a session.
func (p *Pool) Release(s *Session) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if s.users--; s.users == 0 && p.reusable[s.Key] != s {
		p.close(s)
	}
}

func (p *Pool) reuse(key Key) *Session {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.reusable[key]
	if s == nil {
		return nil
	} else if s.NATS.IsClosed() {
		p.retire(s)
		return nil
	}
	s.users++
	return s
}

// retire keeps a session from being given out again. It is closed as soon as nobody uses it. p.mu must be held.
func (p *Pool) retire(s *Session) {
	if p.reusable[s.Key] != s {
		return
	}
	s.expiry.Stop()
	if delete(p.reusable, s.Key); s.users == 0 {
		p.close(s)
	}
}

func (p *Pool) close(s *Session) {
	// Closing writes to the connection, which can block while NATS is frozen.
	go s.NATS.Close()
	p.connections.Release(1)
}

// add logs in, and makes the session reusable.
func (p *Pool) add(ctx context.Context, key Key, source netip.Prefix, given credentials) error {
	if s := p.reuse(key); s != nil {
		p.Release(s)
		return nil
	}
	s, err := p.logIn(ctx, key, source, given)
	if err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.makeSpace() {
		go s.NATS.Close()
		return &Error{http.StatusServiceUnavailable, fmt.Sprintf("%d logins are in use over HTTP, which is the limit", maxConnections)}
	}
	p.reusable[key], s.expiry = s, time.AfterFunc(reuseTime, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.retire(s)
	})
	return nil
}

// makeSpace counts one more connection. At the limit, it closes one that nobody uses. p.mu must be held.
func (p *Pool) makeSpace() bool {
	for _, s := range p.reusable {
		if p.connections.TryAcquire(1) {
			return true
		} else if s.users == 0 {
			p.retire(s)
		}
	}
	return p.connections.TryAcquire(1)
}
