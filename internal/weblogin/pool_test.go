package weblogin

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"
	"github.com/rs/zerolog"

	"github.com/ebb/ebb/internal/testenv"
)

// start returns a pool for a server on loopback. The pool's own connection logs in with the user information in its URL, or with the options.
func start(t *testing.T, options *server.Options, userInfo string, own ...nats.Option) (*Pool, *server.Server) {
	options.Host, options.Port, options.NoSigs = "127.0.0.1", server.RANDOM_PORT, true
	ns, err := server.NewServer(options)
	testenv.Check(t, err)
	ns.Start()
	t.Cleanup(ns.Shutdown)
	testenv.Await(t, "NATS", func() bool { return ns.ReadyForConnections(time.Second) })
	nc, err := nats.Connect("nats://"+userInfo+ns.Addr().String(), append(own, nats.Timeout(time.Minute))...)
	testenv.Check(t, err)
	p := NewPool(zerolog.Nop())
	p.Start(t.Context(), Server{Own: nc})
	return p, ns
}

// open returns a session and 200, or the status of the refusal.
func open(t *testing.T, p *Pool, source int, user, password string) (*Session, int) {
	r := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil)
	r.RemoteAddr = fmt.Sprintf("[2001:db8:%x::1]:1", source)
	r.SetBasicAuth(user, password)
	s, err := p.Open(r)
	if refusal, ok := errors.AsType[*Error](err); ok {
		return nil, refusal.Status
	}
	return s, http.StatusOK
}

func TestTheProcessDoesNotLendItsOwnLogin(t *testing.T) {
	p, _ := start(t, &server.Options{Username: "ebb", Password: "right"}, "ebb:right@")
	if _, status := open(t, p, 0, "ebb", "wrong"); status != http.StatusUnauthorized {
		t.Errorf("a wrong password got %d", status)
	}
}

func TestConnectionsAreSharedAndBounded(t *testing.T) {
	p, ns := start(t, &server.Options{Username: "ebb", Password: "right"}, "ebb:right@")
	var sessions []*Session
	for source := range maxConnections {
		s, status := open(t, p, source, "ebb", "right")
		if status != http.StatusOK {
			t.Fatalf("session %d got %d", source, status)
		}
		sessions = append(sessions, s)
	}
	if again, _ := open(t, p, 0, "ebb", "right"); again != sessions[0] {
		t.Error("a second request did not share the connection")
	}
	if _, status := open(t, p, maxConnections, "ebb", "right"); status != http.StatusServiceUnavailable {
		t.Errorf("a session over the limit got %d", status)
	}
	p.Release(sessions[1])
	if _, status := open(t, p, maxConnections, "ebb", "right"); status != http.StatusOK {
		t.Errorf("the unused connection was not replaced: %d", status)
	}
	testenv.Await(t, "the surplus connections to close", func() bool { return ns.NumClients() == maxConnections+1 })

	// A session whose time is up goes on for the request that has it, and is then closed.
	p.Release(sessions[3])
	sessions[2].expiry.Reset(0)
	testenv.Await(t, "a new session", func() bool {
		s, _ := open(t, p, 2, "ebb", "right")
		defer p.Release(s)
		return s != sessions[2]
	})
	testenv.Check(t, sessions[2].NATS.Flush())
	p.Release(sessions[2])
	testenv.Await(t, "the old session to close", sessions[2].NATS.IsClosed)
}

func TestAFileOfANATSInOperatorModeLogsIn(t *testing.T) {
	pair := func(create func() (nkeys.KeyPair, error)) (nkeys.KeyPair, string) {
		keys, err := create()
		testenv.Check(t, err)
		public, err := keys.PublicKey()
		testenv.Check(t, err)
		return keys, public
	}
	operator, operatorKey := pair(nkeys.CreateOperator)
	account, accountKey := pair(nkeys.CreateAccount)
	user, userKey := pair(nkeys.CreateUser)
	accountJWT, accountErr := jwt.NewAccountClaims(accountKey).Encode(operator)
	userJWT, userErr := jwt.NewUserClaims(userKey).Encode(account)
	seed, seedErr := user.Seed()
	resolver := &server.MemAccResolver{}
	testenv.Check(t, errors.Join(accountErr, userErr, seedErr, resolver.Store(accountKey, accountJWT)))
	p, _ := start(t, &server.Options{TrustedKeys: []string{operatorKey}, AccountResolver: resolver}, "", nats.UserJWTAndSeed(userJWT, string(seed)))
	if _, status := open(t, p, 0, userJWT, string(seed)); status != http.StatusOK {
		t.Errorf("the file got %d", status)
	}
	if _, status := open(t, p, 0, "alice", string(seed)); status != http.StatusUnauthorized {
		t.Errorf("the key without its JWT got %d", status)
	}
}
