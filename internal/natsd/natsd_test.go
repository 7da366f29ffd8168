package natsd

import (
	"context"
	"errors"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T, dir string, listen Listen) *Server {
	t.Helper()
	s, err := Start(Config{Dir: dir, Listen: listen}, zerolog.Nop())
	must(t, err)
	t.Cleanup(s.Stop)
	return s
}

func connect(t *testing.T, url string, options ...nats.Option) jetstream.JetStream {
	t.Helper()
	nc, err := nats.Connect(url, append(options, nats.NoReconnect(), nats.Timeout(time.Minute))...)
	must(t, err)
	t.Cleanup(nc.Close)
	js, err := jetstream.New(nc)
	must(t, err)
	return js
}

func TestLoopbackAddressesAreAccepted(t *testing.T) {
	for address, want := range map[string]Listen{
		"127.0.0.1:4222": {"127.0.0.1", 4222},
		"localhost:4222": {"127.0.0.1", 4222},
		"[::1]:65535":    {"::1", 65535},
		"127.0.0.2:0":    {"127.0.0.2", server.RANDOM_PORT},
	} {
		if got, err := ParseListen(address); got != want || err != nil {
			t.Errorf("ParseListen(%q) = %v, %v; want %v", address, got, err, want)
		}
	}
}

func TestOtherAddressesAreRefusedWithoutAuthentication(t *testing.T) {
	for address, want := range map[string]string{
		":4222":                  "not a loopback address",
		"0.0.0.0:4222":           "not a loopback address",
		"[::]:4222":              "not a loopback address",
		"192.0.2.1:4222":         "not a loopback address",
		"localhost.example:4222": "not a loopback address",
		"127.0.0.1":              "missing port",
		"127.0.0.1:65536":        "not a port",
		"127.0.0.1:-1":           "not a port",
	} {
		listen, err := ParseListen(address)
		if err == nil {
			_, err = Start(Config{Dir: t.TempDir(), Listen: listen}, zerolog.Nop())
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("ParseListen(%q) gives %v, want %q", address, err, want)
		}
	}
}

func TestADirectoryServesOneServerAtATime(t *testing.T) {
	dir := t.TempDir()
	first := start(t, dir, Listen{})
	// A refusal must leave the lock as it was.
	for range 2 {
		if _, err := Start(Config{Dir: dir}, zerolog.Nop()); !errors.Is(err, ErrInUse) || !strings.Contains(err.Error(), dir) {
			t.Fatalf("a second server gives %v, want ErrInUse and the directory", err)
		}
	}
	first.Stop()
	start(t, dir, Listen{})
}

func TestStoredMessagesSurviveARestart(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	dir := filepath.Join(t.TempDir(), "not", "made", "yet")
	first := start(t, dir, Listen{})
	if address := first.current.Load().Addr(); address != nil {
		t.Errorf("with no address, it listens on %s", address)
	}
	js := connect(t, "", first.InProcess())
	_, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: "notes"})
	must(t, err)
	_, err = js.Publish(ctx, "notes", []byte("kept"))
	must(t, err)
	first.Stop()

	anyPort, err := ParseListen("127.0.0.1:0")
	must(t, err)
	stream, err := connect(t, start(t, dir, anyPort).URL()).Stream(ctx, "notes")
	must(t, err)
	msg, err := stream.GetMsg(ctx, 1)
	must(t, err)
	if string(msg.Data) != "kept" {
		t.Errorf("the message is %q", msg.Data)
	}
}

func TestAPortThatIsTakenIsAnErrorAndFreesTheDirectory(t *testing.T) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	defer func() { _ = listener.Close() }()
	taken, err := ParseListen(listener.Addr().String())
	must(t, err)

	dir := t.TempDir()
	if _, err := Start(Config{Dir: dir, Listen: taken}, zerolog.Nop()); err == nil || !strings.Contains(err.Error(), listener.Addr().String()) {
		t.Fatalf("got %v, want an error that names %s", err, listener.Addr())
	}
	start(t, dir, Listen{})
}
