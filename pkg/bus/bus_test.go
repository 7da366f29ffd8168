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

// rig is a bus on a NATS server of the test's own, with no ebb behind it.
type rig struct {
	*testing.T
	// ctx ends a test that would otherwise wait for ever.
	ctx    context.Context
	bus    *bus.Bus
	js     jetstream.JetStream
	serial uint64
}

func newRig(t *testing.T) *rig {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	r := &rig{T: t, ctx: ctx}
	server, err := natsd.Start(natsd.Config{Dir: t.TempDir()}, zerolog.Nop())
	r.must(err)
	t.Cleanup(server.Stop)
	nc, err := nats.Connect("", server.InProcess())
	r.must(err)
	t.Cleanup(nc.Close)
	r.bus, err = bus.Open(ctx, nc)
	r.must(err)
	r.js, err = jetstream.New(nc)
	r.must(err)
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// emit stores the ending of a drain and then a head, as a coordinator does.
func (r *rig) emit(subject bus.Subject, drainID string) {
	r.Helper()
	data, err := proto.Marshal(&ebbv1.DrainEnded{DrainId: drainID})
	r.must(err)
	r.serial++
	_, err = r.js.Publish(r.ctx, wire.EventSubject(string(subject), r.serial), data)
	r.must(err)
	_, err = r.js.Publish(r.ctx, wire.LogSubject(&ebbv1.LogRecord{}), nil)
	r.must(err)
}

func describe(event bus.Event, err error) string {
	if err != nil {
		return err.Error()
	}
	ending, _ := event.Message.(*ebbv1.DrainEnded)
	return fmt.Sprintf("%d %s %s", event.Sequence, event.Subject, ending.GetDrainId())
}

func (r *rig) wantHistory(after uint64, want ...string) {
	r.Helper()
	var got []string
	for event, err := range r.bus.History(r.ctx, after) {
		got = append(got, describe(event, err))
	}
	if !slices.Equal(got, want) {
		r.Errorf("the history after %d is %q, want %q", after, got, want)
	}
}

func TestEachInputIsStoredOnItsSubjectAndOutlastsAnotherOpen(t *testing.T) {
	r := newRig(t)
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
		_, err := r.bus.Publish(r.ctx, c.input)
		r.must(err)
		_, err = bus.Open(r.ctx, r.js.Conn())
		r.must(err)

		stream, err := r.js.Stream(r.ctx, c.stream)
		r.must(err)
		msg, err := stream.GetLastMsgForSubject(r.ctx, c.subject)
		r.must(err)
		stored := c.input.ProtoReflect().New().Interface()
		if err := proto.Unmarshal(msg.Data, stored); err != nil || !proto.Equal(stored, c.input) {
			t.Errorf("%s has {%v}, %v; want {%v}", c.subject, stored, err, c.input)
		}
	}
}

func TestPublishSaysWhenNothingWasStored(t *testing.T) {
	r := newRig(t)
	if _, err := r.bus.Publish(r.ctx, &ebbv1.DrainEnded{}); err == nil || !strings.Contains(err.Error(), "DrainEnded") {
		t.Errorf("publishing an event gives %v", err)
	}
	r.must(r.js.DeleteStream(r.ctx, string(wire.Requests)))
	if _, err := r.bus.Publish(r.ctx, &ebbv1.DrainRequest{}); err == nil || !strings.Contains(err.Error(), "drain.request") {
		t.Errorf("publishing with no stream gives %v", err)
	}
}

func TestStatusIsTheCoordinatorsReplyOrSaysThatThereIsNone(t *testing.T) {
	r := newRig(t)
	query := &ebbv1.StatusQuery{Node: "n1"}
	if _, err := r.bus.Status(r.ctx, query); !errors.Is(err, bus.ErrNoCoordinator) {
		t.Errorf("with nobody to answer, Status gives %v", err)
	}

	_, err := r.js.Conn().Subscribe("drain.status", func(msg *nats.Msg) {
		asked := &ebbv1.StatusQuery{}
		decoding := proto.Unmarshal(msg.Data, asked)
		data, encoding := proto.Marshal(&ebbv1.StatusReply{NextPage: "after " + asked.Node})
		if err := errors.Join(decoding, encoding, msg.Respond(data)); err != nil {
			t.Error(err)
		}
	})
	r.must(err)
	if reply, err := r.bus.Status(r.ctx, query); err != nil || reply.NextPage != "after n1" {
		t.Errorf("Status gives {%v}, %v", reply, err)
	}
}

func TestHistoryIsTheKnownEventsAfterASequenceAndThenEnds(t *testing.T) {
	r := newRig(t)
	r.wantHistory(0)
	r.emit(bus.DrainComplete, "d1")
	between, err := r.bus.Sequence(r.ctx)
	r.must(err)
	r.wantHistory(between)

	r.emit(bus.DrainFailed, "d2")
	r.emit("drain.novelty", "d3")
	r.wantHistory(0, "1 drain.complete d1", "3 drain.failed d2")
	r.wantHistory(1, "3 drain.failed d2")
	r.wantHistory(between, "3 drain.failed d2")
}

func TestEventsCatchesUpThenWaitsForMoreUntilItsContextEnds(t *testing.T) {
	r := newRig(t)
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	next, stop := iter.Pull2(r.bus.Events(ctx, 0))
	defer stop()
	for i, want := range []string{"1 drain.cancelled d0", "3 drain.cancelled d1"} {
		r.emit(bus.DrainCancelled, fmt.Sprint("d", i))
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
