package streams_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/wire"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// serve starts a server with a file of accounts, in which it first replaces each old text with the new one that follows it.
// It returns a function that logs in as a user.
func serve(t *testing.T, path, settings string, oldNew ...string) func(user string) jetstream.JetStream {
	t.Helper()
	accounts, err := os.ReadFile(path)
	must(t, err)
	options := &server.Options{NoSigs: true, DontListen: true}
	must(t, options.ProcessConfigString(fmt.Sprintf(
		"jetstream {store_dir: %q, max_file_store: 100G}\n%s\nEBB_PASSWORD: p\nEBB_OBSERVER_PASSWORD: p\nEBB_REQUESTER_PASSWORD: p\nEBB_OPERATOR_PASSWORD: p\n%s",
		t.TempDir(), settings, strings.NewReplacer(oldNew...).Replace(string(accounts)),
	)))
	ns, err := server.NewServer(options)
	must(t, err)
	ns.Start()
	t.Cleanup(ns.Shutdown)
	return func(user string) jetstream.JetStream {
		nc, err := nats.Connect("", nats.InProcessServer(ns), nats.UserInfo(user, "p"), nats.Timeout(time.Minute))
		must(t, err)
		t.Cleanup(nc.Close)
		js, err := jetstream.New(nc)
		must(t, err)
		return js
	}
}

const (
	shippedAccounts  = "../../natsd/accounts.conf"
	releasedAccounts = "testdata/released-accounts.conf"
)

func open(t *testing.T, js jetstream.JetStream) *streams.Copies {
	t.Helper()
	_, err := streams.Open(t.Context(), js.Conn(), 0)
	must(t, err)
	copies, err := streams.OpenCopies(t.Context(), js)
	must(t, err)
	return copies
}

func storeEvents(t *testing.T, js jetstream.JetStream, n, size int) {
	t.Helper()
	for i := range n {
		_, err := js.Publish(t.Context(), wire.EventSubject(wire.DrainComplete, uint64(i)), make([]byte, size))
		must(t, err)
	}
}

// awaitEvents reads events from a role's copy. It uses a push consumer with flow control, as a subscriber may.
func awaitEvents(t *testing.T, role jetstream.JetStream, n int) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	legacy, err := role.Conn().JetStream()
	must(t, err)
	subscription, err := legacy.SubscribeSync(wire.DrainComplete, nats.BindStream(string(wire.Events)), nats.AckNone(), nats.EnableFlowControl(), nats.IdleHeartbeat(time.Second))
	must(t, err)
	for i := range n {
		if _, err := subscription.NextMsgWithContext(ctx); err != nil {
			t.Fatalf("%d of %d events have come: %v", i, n, err)
		}
	}
}

func TestEventsReachARoleWithEitherFormOfFlowControl(t *testing.T) {
	for _, v2 := range []bool{false, true} {
		t.Run(fmt.Sprint("v2=", v2), func(t *testing.T) {
			login := serve(t, shippedAccounts, fmt.Sprintf("feature_flags {js_ack_fc_v2: %t}", v2))
			ebb := login("ebb")
			open(t, ebb)
			// This is more than NATS sends before it waits for an answer to flow control.
			storeEvents(t, ebb, 60, 128<<10)
			awaitEvents(t, login("observer"), 60)
		})
	}
}

func TestStreamsFitInAnAccountThatRequiresSizeLimits(t *testing.T) {
	for _, limits := range []string{"", "max_file: 200M", "disk_max_stream_bytes: 32M"} {
		t.Run(limits, func(t *testing.T) {
			login := serve(t, shippedAccounts, "",
				"jetstream: enabled", "jetstream: {max_bytes_required: true\n"+limits+"\n}", "max_streams: 1,", "max_bytes_required: true, max_streams: 1,")
			ebb := login("ebb")
			open(t, ebb)
			open(t, ebb)
			storeEvents(t, ebb, 1, 1)
			awaitEvents(t, login("observer"), 1)
		})
	}
}

func TestCopiesContinueFromAShorterLogWithTheReleasedAccounts(t *testing.T) {
	login := serve(t, releasedAccounts, "")
	ebb, observer := login("ebb"), login("observer")
	open(t, ebb)
	storeEvents(t, ebb, 3, 1)
	awaitEvents(t, observer, 3)

	// The copies have all three, so they repeat the last one only if they obey.
	must(t, open(t, ebb).Restart(t.Context(), 2))
	awaitEvents(t, observer, 4)
	open(t, ebb)
	storeEvents(t, ebb, 1, 1)
	awaitEvents(t, observer, 5)
	info, err := streams.Info(t.Context(), observer, wire.Events)
	if must(t, err); info.State.Msgs != 5 {
		t.Errorf("the copy has %d events, want 5", info.State.Msgs)
	}
}
