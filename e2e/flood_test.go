package e2e

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ebb/ebb/internal/limits"
	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// bulkRequester sends requests as fast as NATS stores them, and counts the events that it receives.
type bulkRequester struct {
	*stack
	js                  jetstream.JetStream
	junkSent            int
	rejected, completed atomic.Int64
}

// newBulkRequester also ends the stack's own subscriptions to the given subjects, which would otherwise buffer many events.
func newBulkRequester(s *stack, ignored ...bus.Subject) *bulkRequester {
	c := &bulkRequester{stack: s}
	for _, subject := range ignored {
		testenv.Check(s, s.subscriptions[subject].Unsubscribe())
	}
	for subject, count := range map[bus.Subject]*atomic.Int64{bus.DrainRejected: &c.rejected, bus.DrainComplete: &c.completed} {
		_, err := s.nc.Subscribe(string(subject), func(*nats.Msg) { count.Add(1) })
		testenv.Check(s, err)
	}
	var err error
	c.js, err = jetstream.New(s.nc)
	testenv.Check(s, err)
	return c
}

// request returns once n drain requests are stored.
func (c *bulkRequester) request(n int, body func(i int) string) {
	c.Helper()
	const window = 500
	for first := 0; first < n; first += window {
		var acks []jetstream.PubAckFuture
		for i := first; i < min(first+window, n); i++ {
			ack, err := c.js.PublishAsync(wire.DrainRequest, []byte(body(i)))
			testenv.Check(c, err)
			acks = append(acks, ack)
		}
		testenv.Await(c, "requests to be stored", func() bool { return c.js.PublishAsyncPending() == 0 })
		for _, ack := range acks {
			select {
			case <-ack.Ok():
			case err := <-ack.Err():
				c.Fatal(err)
			}
		}
	}
}

// junk stores n requests, no two alike: noise, JSON with an unknown field, and requests for unknown nodes.
func (c *bulkRequester) junk(n int) {
	c.Helper()
	kinds := []string{"\xff noise %d", `{"id":"junk-%d","nods":["node-1"]}`, `{"id":"junk-%d","nodes":["nowhere"]}`}
	c.request(n, func(i int) string { return fmt.Sprintf(kinds[i%len(kinds)], c.junkSent+i) })
	c.junkSent += n
}

func (c *bulkRequester) awaitRejections() {
	c.Helper()
	testenv.Await(c, "an answer to all the junk", func() bool { return c.rejected.Load() >= int64(c.junkSent) })
	equal(c, "rejections", c.rejected.Load(), int64(c.junkSent))
}

func TestAFloodNeitherHoldsUpADeadlineNorFillsTheLog(t *testing.T) {
	t.Parallel()
	// With no nodewatcher, the drain makes no progress. This coordinator needs over 40 batches for the junk.
	s := newStack(t, simBridge, "coordinator --batch-interval 1s").ready()
	c := newBulkRequester(s, bus.DrainRejected)
	s.ebb("drain node-1 --deadline 1s --on-deadline fail --detach").Exits(0)
	c.junk(limits.MaxRejections + 500)
	s.start("deadline")
	equal(t, "the reason", s.ending(bus.DrainFailed).Reason, ebbv1.EndReason_END_REASON_DEADLINE)
	slow := s.services["coordinator"]
	s.terminate("coordinator")
	s.start("coordinator")
	c.awaitRejections()

	b, err := bus.Open(t.Context(), s.Connect(s.As("ebb")))
	testenv.Check(t, err)
	var last bus.Subject
	for event, err := range b.History(t.Context(), 0, bus.DrainFailed, bus.DrainRejected) {
		testenv.Check(t, err)
		last = event.Subject
	}
	equal(t, "what came last, of the ending and the junk that was stored before it", last, bus.DrainRejected)

	equal(t, "rejections among the events", s.storage.count(wire.Log, wire.EventFilter(wire.DrainRejected)), limits.MaxRejections)
	equal(t, "endings among the events", s.storage.count(wire.Log, wire.EventFilter(wire.DrainFailed)), 1)
	if n := s.storage.count(wire.Log, "ebb.log.>"); n > 2*limits.MaxRejections+20 {
		t.Errorf("the log has %d messages, which is more than its two rings and one drain", n)
	}
	if n := strings.Count(slow.Stderr()+s.services["coordinator"].Stderr(), wire.DrainRejected); n == 0 || n > 200 {
		t.Errorf("%d rejections were logged, want a few", n)
	}
}

func TestASuccessorKnowsAnIDThatHasLeftTheState(t *testing.T) {
	t.Parallel()
	s := newStack(t, append(watchersAndCoordinator, simBridge+" --sim-allocs-per-node 0")...).ready()
	s.ebb("drain node-1 --id a").Exits(0)
	s.receive(bus.DrainAccepted, &ebbv1.Accepted{})
	testenv.Await(t, "the answer to be archived", func() bool { return s.storage.count(wire.Log, wire.AnswerSubject("a")) == 1 })
	s.terminate("coordinator")
	s.start("coordinator")

	s.ebb("drain node-2 --id a").Exits(2).Says("an earlier request has had the id a")
	newBulkRequester(s).request(2, func(i int) string { return fmt.Sprintf(`{"id":"%c","nodes":["node-2"]}`, 'a'+i) })
	next := &ebbv1.Accepted{}
	s.receive(bus.DrainAccepted, next)
	equal(t, "the next to be accepted", next.RequestId, "b")
	s.ebb("cancel --request a").Exits(0)
}
