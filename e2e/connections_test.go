package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"math/big"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nkeys"

	"github.com/ebb/ebb/internal/testenv"
)

func write(t *testing.T, path string, data []byte) {
	t.Helper()
	testenv.Check(t, os.WriteFile(path, data, 0o600))
}

// writeCertificate writes cert.pem and key.pem. The certificate is its own CA, and is valid for 127.0.0.1 and these names.
func writeCertificate(t *testing.T, e *testenv.Ebb, names ...string) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	testenv.Check(t, err)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, IsCA: true, BasicConstraintsValid: true,
		DNSNames: names,
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	testenv.Check(t, err)
	secret, err := x509.MarshalPKCS8PrivateKey(key)
	testenv.Check(t, err)
	write(t, e.Path("cert.pem"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}))
	write(t, e.Path("key.pem"), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: secret}))
}

// ownNATS starts a server that is not ebb's at e's address, from a configuration file's text.
func ownNATS(t *testing.T, e *testenv.Ebb, config string) {
	t.Helper()
	options := &server.Options{NoSigs: true}
	testenv.Check(t, options.ProcessConfigString(fmt.Sprintf("listen: %q\n%s", e.Listen, config)))
	ns, err := server.NewServer(options)
	testenv.Check(t, err)
	ns.Start()
	t.Cleanup(ns.Shutdown)
	if !ns.ReadyForConnections(testenv.Timeout) {
		t.Fatal("NATS did not start")
	}
}

func withJetStream(t *testing.T) string {
	return fmt.Sprintf("jetstream {store_dir: %q}\n", t.TempDir())
}

var quickSim = []string{"--cluster", "sim", "--sim-start-delay", "20ms"}

func TestTheEmbeddedServerWithAPasswordAndClientCertificates(t *testing.T) {
	t.Parallel()
	e := testenv.NewEbb(t)
	writeCertificate(t, e)
	e.Env = []string{"EBB_USER=ops", "EBB_PASSWORD=s3cret", "EBB_TLS_CA=cert.pem", "EBB_TLS_CERT=cert.pem", "EBB_TLS_KEY=key.pem"}
	serve := e.Serve(nil, quickSim...).Ready()
	e.Serve(nil, "jobwatcher").Ready()
	e.Run("drain", "node-1").Exits(0)

	e.Run("status", "--password", "wr0ng").Exits(1).Says("NATS at", "does not take the user and password")
	e.RunWith([]string{"EBB_TLS_CA="}, "status").Exits(1).Says("certificate signed by unknown authority")
	e.RunWith([]string{"EBB_TLS_CERT=", "EBB_TLS_KEY="}, "status").Says("cannot reach NATS").Kill()
	e.Run("status", "--tls-ca", "missing.pem").Exits(2).Says("missing.pem")
	wrong := e.Serve([]string{"EBB_PASSWORD=wr0ng"}, "deadline").Says("does not take the user and password")
	if logs := serve.Stderr() + wrong.Stderr(); strings.Contains(logs, "s3cret") || strings.Contains(logs, "wr0ng") {
		t.Errorf("a password is logged: %s", logs)
	}
}

func TestAServerOfOnesOwnWithTheDocumentedAccounts(t *testing.T) {
	t.Parallel()
	e := testenv.NewEbb(t)
	accounts, err := os.ReadFile(testenv.Source("internal/natsd/accounts.conf"))
	testenv.Check(t, err)
	ownNATS(t, e, withJetStream(t)+"EBB_PASSWORD: a\nEBB_OBSERVER_PASSWORD: b\nEBB_REQUESTER_PASSWORD: c\nEBB_OPERATOR_PASSWORD: d\n"+string(accounts))
	write(t, e.Path("password"), []byte("a\r\n"))
	e.Serve(nil, append(quickSim, "--nats", e.Listen, "--user", "ebb", "--password-file", "password")...).Ready()
	e.Run("drain", "node-1", "--user", "requester", "--password", "c").Exits(0)
	e.Run("check", "node-1", "--nats", "nats://observer:b@"+e.Listen).Exits(0)
}

func TestAServerOfOnesOwnWithCredentials(t *testing.T) {
	t.Parallel()
	e := testenv.NewEbb(t)
	pair := func(create func() (nkeys.KeyPair, error)) (nkeys.KeyPair, string) {
		keys, err := create()
		testenv.Check(t, err)
		public, err := keys.PublicKey()
		testenv.Check(t, err)
		return keys, public
	}
	sign := func(claims jwt.Claims, by nkeys.KeyPair) string {
		token, err := claims.Encode(by)
		testenv.Check(t, err)
		return token
	}
	operator, operatorID := pair(nkeys.CreateOperator)
	_, systemID := pair(nkeys.CreateAccount)
	account, accountID := pair(nkeys.CreateAccount)
	user, userID := pair(nkeys.CreateUser)
	claims := jwt.NewAccountClaims(accountID)
	claims.Limits.JetStreamLimits = jwt.JetStreamLimits{MemoryStorage: -1, DiskStorage: -1, Streams: -1, Consumer: -1}
	ownNATS(t, e, withJetStream(t)+fmt.Sprintf("operator: %q\nsystem_account: %s\nresolver: MEMORY\nresolver_preload {%[2]s: %q, %s: %q}",
		sign(jwt.NewOperatorClaims(operatorID), operator), systemID, sign(jwt.NewAccountClaims(systemID), operator), accountID, sign(claims, operator)))
	seed, err := user.Seed()
	testenv.Check(t, err)
	creds, err := jwt.FormatUserConfig(sign(jwt.NewUserClaims(userID), account), seed)
	testenv.Check(t, err)
	write(t, e.Path("ebb.creds"), creds)

	e.Serve(nil, append(quickSim, "--nats", e.Listen, "--creds", "ebb.creds")...).Ready()
	e.Run("drain", "node-1", "--creds", "ebb.creds").Exits(0)
	e.Run("status", "--creds", "missing.creds").Exits(2).Says("missing.creds")
	e.Serve(nil, "deadline", "--creds", "ebb.creds", "--replicas", "3").Says("replicas > 1 not supported")
}

func TestAServerWithNoJetStreamIsNamed(t *testing.T) {
	t.Parallel()
	e := testenv.NewEbb(t)
	ownNATS(t, e, "")
	e.Run("drain", "node-1").Exits(1).Says("has no JetStream")
	e.Serve(nil, "coordinator").Says("NATS at nats://"+e.Listen, "jetstream not enabled")
}

func TestARequestThatDoesNotFitIsVisiblyRefused(t *testing.T) {
	t.Parallel()
	s := newStack(t, append(watchersAndCoordinator, simBridge)...).ready()
	s.storage.editStream("EBB_REQUESTS", func(info *jetstream.StreamInfo) { info.Config.MaxBytes = 1 })

	s.ebb("drain node-1").Exits(1).Says("the request was not stored", "the stream is full")
	if reply := s.request("drain.request", `{"nodes":["node-1"]}`); !strings.Contains(reply, "maximum bytes exceeded") {
		t.Errorf("the reply is %s", reply)
	}
	s.ebb("status").Exits(0).Says("no drains")
}

func TestNoServerListensBeyondLoopbackWithoutAuthentication(t *testing.T) {
	t.Parallel()
	testenv.NewEbb(t).Run("serve", "nats", "--listen", "0.0.0.0:0").Exits(2).Says("not a loopback address", "--secrets")
}
