package bus_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/natsd"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// fixture is a bus on a private NATS server, with no ebb services behind it.
type fixture struct {
	*testing.T
	// ctx ends a test that would otherwise wait for ever.
	ctx    context.Context
	bus    *bus.Bus
	js     jetstream.JetStream
	serial uint64
}

func newFixture(t *testing.T) *fixture {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	f := &fixture{T: t, ctx: ctx}
	server, err := natsd.Start(natsd.Config{Dir: t.TempDir()}, zerolog.Nop())
	f.must(err)
	t.Cleanup(server.Stop)
	nc, err := nats.Connect("", server.InProcess())
	f.must(err)
	t.Cleanup(nc.Close)
	f.bus, err = bus.Open(ctx, nc)
	f.must(err)
	f.js, err = jetstream.New(nc)
	f.must(err)
	return f
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

// emit stores the ending of a drain and then the head record that closes a commit, as the coordinator does.
func (f *fixture) emit(subject bus.Subject, drainID string) {
	f.Helper()
	data, err := proto.Marshal(&ebbv1.DrainEnded{DrainId: drainID})
	f.must(err)
	f.serial++
	_, err = f.js.Publish(f.ctx, wire.EventSubject(string(subject), f.serial), data)
	f.must(err)
	_, err = f.js.Publish(f.ctx, wire.LogSubject(&ebbv1.LogRecord{}), nil)
	f.must(err)
}

func describe(event bus.Event, err error) string {
	if err != nil {
		return err.Error()
	}
	ending, _ := event.Message.(*ebbv1.DrainEnded)
	return fmt.Sprintf("%d %s %s", event.Sequence, event.Subject, ending.GetDrainId())
}

func (f *fixture) wantHistory(after uint64, want ...string) {
	f.Helper()
	var got []string
	for event, err := range f.bus.History(f.ctx, after) {
		got = append(got, describe(event, err))
	}
	if !slices.Equal(got, want) {
		f.Errorf("the history after %d is %q, want %q", after, got, want)
	}
}

func TestEachInputIsStoredOnItsSubjectAndSurvivesAnotherOpen(t *testing.T) {
	f := newFixture(t)
	for _, c := range []struct {
		input           proto.Message
		stream, subject string
	}{
		{&ebbv1.DrainRequest{Id: "r1", Nodes: []string{"n1"}}, "EBB_REQUESTS", "drain.request"},
		{&ebbv1.CancelRequest{All: true}, "EBB_REQUESTS", "drain.cancel"},
		{&ebbv1.RestoreRequest{Id: "r2"}, "EBB_REQUESTS", "node.restore"},
		{&ebbv1.AllocProposal{}, "EBB_ALLOCS", "drain.request.allocs"},
		{&ebbv1.AllocsMigrated{}, "EBB_ALLOCS", "alloc.migrated"},
		{&ebbv1.NodesChanged{}, "EBB_NODES", "node.changed"},
		{&ebbv1.NodesDue{NodeIds: []string{"n1"}}, "EBB_NODES", "node.deadline"},
	} {
		_, err := f.bus.Publish(f.ctx, c.input)
		f.must(err)
		_, err = bus.Open(f.ctx, f.js.Conn())
		f.must(err)

		stream, err := f.js.Stream(f.ctx, c.stream)
		f.must(err)
		msg, err := stream.GetLastMsgForSubject(f.ctx, c.subject)
		f.must(err)
		stored := c.input.ProtoReflect().New().Interface()
		if err := proto.Unmarshal(msg.Data, stored); err != nil || !proto.Equal(stored, c.input) {
			t.Errorf("%s has {%v}, %v; want {%v}", c.subject, stored, err, c.input)
		}
	}
}

func TestPublishSaysWhenNothingWasStored(t *testing.T) {
	f := newFixture(t)
	if _, err := f.bus.Publish(f.ctx, &ebbv1.DrainEnded{}); err == nil || !strings.Contains(err.Error(), "DrainEnded") {
		t.Errorf("publishing an event gives %v", err)
	}
	f.must(f.js.DeleteStream(f.ctx, string(wire.Requests)))
	if _, err := f.bus.Publish(f.ctx, &ebbv1.DrainRequest{}); err == nil || !strings.Contains(err.Error(), "drain.request") {
		t.Errorf("publishing with no stream gives %v", err)
	}
}

func TestStatusIsTheCoordinatorsReplyOrSaysThatThereIsNone(t *testing.T) {
	f := newFixture(t)
	query := &ebbv1.StatusQuery{Node: "n1"}
	if _, err := f.bus.Status(f.ctx, query); !errors.Is(err, bus.ErrNoCoordinator) {
		t.Errorf("with nobody to answer, Status gives %v", err)
	}

	_, err := f.js.Conn().Subscribe("drain.status", func(msg *nats.Msg) {
		asked := &ebbv1.StatusQuery{}
		decoding := proto.Unmarshal(msg.Data, asked)
		data, encoding := proto.Marshal(&ebbv1.StatusReply{NextPage: "after " + asked.Node})
		if err := errors.Join(decoding, encoding, msg.Respond(data)); err != nil {
			t.Error(err)
		}
	})
	f.must(err)
	if reply, err := f.bus.Status(f.ctx, query); err != nil || reply.NextPage != "after n1" {
		t.Errorf("Status gives {%v}, %v", reply, err)
	}
}

func TestHistoryIsTheKnownEventsAfterASequenceAndThenEnds(t *testing.T) {
	f := newFixture(t)
	f.wantHistory(0)
	f.emit(bus.DrainComplete, "d1")
	between, err := f.bus.Sequence(f.ctx)
	f.must(err)
	f.wantHistory(between)

	f.emit(bus.DrainFailed, "d2")
	f.emit("drain.novelty", "d3")
	f.wantHistory(0, "1 drain.complete d1", "3 drain.failed d2")
	f.wantHistory(1, "3 drain.failed d2")
	f.wantHistory(between, "3 drain.failed d2")
}

func TestEventsCatchesUpThenWaitsForMoreUntilItsContextEnds(t *testing.T) {
	f := newFixture(t)
	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	next, stop := iter.Pull2(f.bus.Events(ctx, 0))
	defer stop()
	for i, want := range []string{"1 drain.cancelled d0", "3 drain.cancelled d1"} {
		f.emit(bus.DrainCancelled, fmt.Sprint("d", i))
		if event, err, _ := next(); describe(event, err) != want {
			t.Fatalf("got %q, want %q", describe(event, err), want)
		}
	}

	cancel()
	if _, err, _ := next(); !errors.Is(err, context.Canceled) {
		t.Errorf("it ends with %v", err)
	}
	if event, err, more := next(); more {
		t.Errorf("after its error it yields %q", describe(event, err))
	}
}
