package natsd

import (
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"
	"github.com/rs/zerolog"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/login"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// startWithLogins starts a server that has no logins yet.
func startWithLogins(t *testing.T) (*Server, login.Dir) {
	t.Helper()
	listen, err := ParseListen("127.0.0.1:0")
	must(t, err)
	c := Config{Dir: t.TempDir(), Listen: listen, Secrets: t.TempDir(), Logins: filepath.Join(t.TempDir(), "logins")}
	s, err := Start(c, zerolog.Nop())
	must(t, err)
	t.Cleanup(s.Stop)
	return s, login.Dir(c.Logins)
}

func TestAKeyLogsInOnlyIfItWasIssuedAndHasSignedTheChallenge(t *testing.T) {
	s, dir := startWithLogins(t)
	issue := func(dir login.Dir) (path, key string) {
		path = filepath.Join(t.TempDir(), "creds")
		l, err := dir.Add(&ebbv1.Caller{Role: ebbv1.Role_ROLE_OPERATOR, Name: "a.b *>"}, time.Now(), func(content []byte) error { return os.WriteFile(path, content, 0o600) })
		must(t, err)
		return path, l.Key
	}
	own, key := issue(dir)
	foreign, _ := issue(login.Dir(t.TempDir()))
	stranger, err := nkeys.CreateUser()
	must(t, err)

	for what, option := range map[string]nats.Option{
		"no login":                       nats.Name("nobody"),
		"the name of a login":            nats.UserInfo("operator.alice", "x"),
		"a role with a wrong password":   nats.UserInfo("operator", "x"),
		"the callout's user":             nats.UserInfo(calloutUser, ""),
		"another server's file":          login.WithFile(foreign),
		"another server's file as a JWT": nats.UserCredentials(foreign),
		"only the public key":            nats.Nkey(key, stranger.Sign),
		"a token that is no JWT":         nats.Token("secret"),
	} {
		if _, err := nats.Connect(s.URL(), option, nats.Timeout(time.Minute)); !errors.Is(err, nats.ErrAuthorization) {
			t.Errorf("%s gives %v, want a refusal", what, err)
		}
	}
	caller, err := login.CallerOf(t.Context(), connect(t, s.URL(), login.WithFile(own)).Conn())
	if err != nil || caller.GetName() != "a.b *>" {
		t.Errorf("the issued file logs in as %v, with the error %v", caller, err)
	}
}

func TestAConnectionEndsWithItsTokenAndComesBackWithTheNext(t *testing.T) {
	s, _ := startWithLogins(t)
	path := filepath.Join(t.TempDir(), "token")
	write := func(life time.Duration) string {
		claims := fmt.Appendf(nil, `{"exp": %d, "nomad_allocation_id": "a1"}`, time.Now().Add(life).Unix())
		token := "x." + base64.RawURLEncoding.EncodeToString(claims) + ".x"
		must(t, os.WriteFile(path, []byte(token), 0o600))
		return token
	}
	var checked atomic.Value
	bridge := connect(t, "", s.InProcess()).Conn()
	_, err := bridge.Subscribe(wire.TokenCheck, func(msg *nats.Msg) {
		query := &ebbv1.TokenQuery{}
		_ = proto.Unmarshal(msg.Data, query)
		checked.Store(query.Token)
		reply, _ := proto.Marshal(&ebbv1.TokenReply{Node: "n1"})
		_ = msg.Respond(reply)
	})
	must(t, errors.Join(err, bridge.Flush()))

	write(3 * time.Second)
	back := make(chan struct{}, 1)
	nc, err := nats.Connect(s.URL(), login.WithTokenFile(path), nats.Timeout(time.Minute),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}), nats.ReconnectHandler(func(*nats.Conn) { back <- struct{}{} }))
	must(t, err)
	defer nc.Close()
	next := write(time.Hour)
	select {
	case <-back:
	case <-time.After(time.Minute):
		t.Fatal("the connection has outlasted its token")
	}
	if checked.Load() != next {
		t.Error("the client did not read its token again")
	}
}
