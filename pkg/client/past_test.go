package client_test

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/synadia-io/orbit.go/jetstreamext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/pkg/client"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
	"github.com/ebb/ebb/services/coordinator"
)

// past is a NATS server with the released accounts, and a coordinator. The test stores the events of past drains itself.
type past struct {
	testing.TB
	server          *server.Server
	js              jetstream.JetStream
	stopCoordinator func()
	// events counts the stored events.
	events uint64
	// released makes the endings be stored as the released version stores them, where they cannot be looked up.
	released bool
}

func newPast(tb testing.TB) *past {
	tb.Helper()
	accounts, err := os.ReadFile("../../internal/store/streams/testdata/released-accounts.conf")
	testenv.Check(tb, err)
	options := &server.Options{NoSigs: true, DontListen: true}
	testenv.Check(tb, options.ProcessConfigString(fmt.Sprintf(
		"jetstream {store_dir: %q}\nEBB_PASSWORD: p\nEBB_OBSERVER_PASSWORD: p\nEBB_REQUESTER_PASSWORD: p\nEBB_OPERATOR_PASSWORD: p\n%s", tb.TempDir(), accounts,
	)))
	p := &past{TB: tb}
	p.server, err = server.NewServer(options)
	testenv.Check(tb, err)
	p.server.Start()
	tb.Cleanup(func() {
		p.server.Shutdown()
		p.server.WaitForShutdown()
	})
	p.js, err = jetstream.New(p.connect("ebb"))
	testenv.Check(tb, err)

	ctx, cancel := context.WithCancel(tb.Context())
	var running sync.WaitGroup
	nc := p.connect("ebb")
	running.Go(func() {
		if err := coordinator.Run(ctx, coordinator.Config{NATS: nc}); err != nil {
			tb.Error(err)
		}
	})
	p.stopCoordinator = func() {
		cancel()
		running.Wait()
	}
	tb.Cleanup(p.stopCoordinator)
	c, _ := p.client("observer")
	_, err = c.Status(tb.Context(), nil)
	testenv.Check(tb, err)
	return p
}

func (p *past) connect(user string) *nats.Conn {
	nc, err := nats.Connect("", nats.InProcessServer(p.server), nats.UserInfo(user, "p"), nats.Timeout(time.Minute))
	testenv.Check(p, err)
	p.Cleanup(nc.Close)
	return nc
}

func (p *past) client(user string) (*client.Client, *nats.Conn) {
	// The coordinator sets up a role's copy of the events as it starts.
	nc := p.connect(user)
	js, err := jetstream.New(nc)
	testenv.Check(p, err)
	for logged := uint64(0); ; {
		// Each wait ends when more has been copied, so that a large backlog does not run into the timeout.
		testenv.Await(p, "the copy of the events", func() bool {
			info, err := streams.Info(p.Context(), js, wire.Events)
			if err != nil || info.State.LastSeq < min(logged+10_000, p.events) {
				return false
			}
			logged = info.State.LastSeq
			return true
		})
		if logged >= p.events {
			break
		}
	}
	c, err := client.New(p.Context(), nc)
	testenv.Check(p, err)
	return c, nc
}

func (p *past) event(subject string, event proto.Message) *nats.Msg {
	p.events++
	msg := nats.NewMsg(wire.StoredSubject(subject, p.events, event))
	if p.released {
		msg.Subject = wire.EventSubject(subject, p.events)
	}
	var err error
	msg.Data, err = proto.Marshal(event)
	testenv.Check(p, err)
	return msg
}

func (p *past) store(messages ...*nats.Msg) {
	for batch := range slices.Chunk(messages, 1000) {
		_, err := jetstreamext.PublishMsgBatch(p.Context(), p.js, batch)
		testenv.Check(p, err)
	}
}

// answer returns the answer to a new request for one node. The request, the node and the drain have the same id.
func (p *past) answer() *ebbv1.Accepted {
	id := fmt.Sprintf("%016x", p.events)
	return &ebbv1.Accepted{
		RequestId: id, Kind: ebbv1.RequestKind_REQUEST_KIND_DRAIN, At: timestamppb.Now(), Total: 1,
		Nodes: []*ebbv1.AcceptedNode{{Node: &ebbv1.NodeRef{Id: id, Name: id}, DrainId: id}},
	}
}

func (p *past) completion(answer *ebbv1.Accepted) *nats.Msg {
	return p.event(wire.DrainComplete, &ebbv1.DrainEnded{
		DrainId: answer.Nodes[0].DrainId, Node: answer.Nodes[0].Node, Phase: ebbv1.Phase_PHASE_COMPLETE, Message: "the node is empty",
		Requests: []*ebbv1.RequestRef{{Id: answer.RequestId, At: answer.At}}, RequestedAt: answer.At, StartedAt: answer.At, EndedAt: answer.At,
	})
}

// drain stores the answers and the completions of n requests, and returns the last answer.
func (p *past) drain(n int) (answer *ebbv1.Accepted) {
	var messages []*nats.Msg
	for range n {
		answer = p.answer()
		messages = append(messages, p.event(wire.DrainAccepted, answer), p.completion(answer))
	}
	p.store(messages...)
	return answer
}
