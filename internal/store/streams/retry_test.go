package streams_test

import (
	"bytes"
	"net"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/ebb/ebb/internal/natsd"
	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/wire"
)

// lossy is a connection on which the first request to JetStream with a prefix goes to $NO instead.
type lossy struct {
	net.Conn
	prefix string
	armed  atomic.Bool
}

func (l *lossy) Dial(network, address string) (_ net.Conn, err error) {
	l.Conn, err = new(net.Dialer).Dial(network, address)
	return l, err
}

func (l *lossy) Write(p []byte) (int, error) {
	if subject := []byte("$JS.API." + l.prefix); bytes.Contains(p, subject) && l.armed.Swap(false) {
		p = bytes.Replace(p, subject, []byte("$NO.API."+l.prefix), 1)
	}
	return l.Conn.Write(p)
}

func TestAStreamIsReadThoughARequestIsDropped(t *testing.T) {
	for _, prefix := range []string{"STREAM.INFO", "CONSUMER.CREATE", "CONSUMER.MSG.NEXT"} {
		t.Run(prefix, func(t *testing.T) {
			must := func(err error) {
				t.Helper()
				if err != nil {
					t.Fatal(err)
				}
			}
			listen, err := natsd.ParseListen("127.0.0.1:0")
			must(err)
			server, err := natsd.Start(natsd.Config{Dir: t.TempDir(), Listen: listen}, zerolog.Nop())
			must(err)
			defer server.Stop()
			link := &lossy{prefix: prefix}
			nc, err := nats.Connect(server.URL(), nats.SetCustomDialer(link))
			must(err)
			defer nc.Close()
			// With no subscriber, the server would say that nobody is there.
			dropped, err := nc.SubscribeSync("$NO.>")
			must(err)
			js, err := streams.Open(t.Context(), nc, 0)
			must(err)
			_, err = js.Publish(t.Context(), wire.DrainRequest, []byte("first"))
			must(err)

			link.armed.Store(true)
			_, err = streams.Info(t.Context(), js, wire.Requests)
			must(err)
			reader, err := streams.Read(t.Context(), js, wire.Requests, 0)
			must(err)
			defer reader.Close()
			msg, err := reader.Next(t.Context())
			must(err)
			if n, _, _ := dropped.Pending(); string(msg.Data) != "first" || n != 1 {
				t.Errorf("read %q with %d requests dropped, want the first message and 1", msg.Data, n)
			}
		})
	}
}
