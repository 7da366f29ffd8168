package store

import (
	"net"
	"regexp"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// overcounting is a connection to a server that says one message is pending when none is.
type overcounting struct {
	net.Conn
	server nats.InProcessConnProvider
	lies   atomic.Int32
}

// The count is the last token of a delivery's reply subject.
var nonePending = regexp.MustCompile(`\$JS\.ACK\.\S+\.0 `)

func (o *overcounting) InProcessConn() (_ net.Conn, err error) {
	o.Conn, err = o.server.InProcessConn()
	return o, err
}

func (o *overcounting) Read(p []byte) (int, error) {
	n, err := o.Conn.Read(p)
	for _, match := range nonePending.FindAllIndex(p[:n], -1) {
		p[match[1]-2] = '1'
		o.lies.Add(1)
	}
	return n, err
}

func TestAFollowerDoesNotWaitForEverForAMessageThatIsSaidToBePending(t *testing.T) {
	r := newRig(t)
	r.lead("dead")
	options := r.js.Conn().Opts
	link := &overcounting{server: options.InProcessServer}
	options.InProcessServer = link
	nc, err := options.Connect()
	r.must(err)
	t.Cleanup(nc.Close)
	r.js, err = jetstream.New(nc)
	r.must(err)

	if holder := r.log().Head.GetLease().GetHolder(); holder != "dead" || link.lies.Load() == 0 {
		t.Errorf("the holder is %q after %d wrong counts, want the dead leader after at least one", holder, link.lies.Load())
	}
}
