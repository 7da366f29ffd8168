package e2e

import (
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/pkg/bus"
)

// storage reads and writes a stack's streams directly, through ebb's own NATS account.
type storage struct {
	testing.TB
	ebb *testenv.Ebb
}

// durableStreams has the streams that survive a restart and are not copies of another. The log comes last, because it points into the
// requests.
var durableStreams = []wire.Stream{wire.Requests, wire.Mirror, wire.Log}

// jetStream connects to ebb's own account.
func (s storage) jetStream() jetstream.JetStream {
	s.Helper()
	js, err := jetstream.New(s.ebb.Connect(s.ebb.As("ebb")))
	testenv.Check(s, err)
	return js
}

// publish stores a request in JSON.
func (s storage) publish(subject bus.Subject, body string) {
	s.Helper()
	_, err := s.jetStream().Publish(s.Context(), string(subject), []byte(body))
	testenv.Check(s, err)
}

// count counts the messages of a stream of ebb's own account on the subjects that match a filter.
func (s storage) count(name wire.Stream, filter string) (messages int) {
	s.Helper()
	js := s.jetStream()
	defer js.Conn().Close()
	reader, err := streams.Read(s.Context(), js, name, 0, filter)
	testenv.Check(s, err)
	defer reader.Close()
	return int(reader.Backlog)
}

// messages returns all messages of a stream. Nothing may be removing any.
func (s storage) messages(name wire.Stream) (messages []streams.Message) {
	s.Helper()
	js := s.jetStream()
	defer js.Conn().Close()
	testenv.Check(s, streams.Scan(s.Context(), js, name, nil, func(msg streams.Message) bool {
		messages = append(messages, msg)
		return true
	}))
	return messages
}

func (s storage) events() (events eventLog) {
	s.Helper()
	nc := s.ebb.Connect(s.ebb.As("ebb"))
	defer nc.Close()
	b, err := bus.Open(s.Context(), nc)
	testenv.Check(s, err)
	for event, err := range b.History(s.Context(), 0) {
		testenv.Check(s, err)
		events = append(events, event)
	}
	return events
}

// editStream changes a stream's settings, as an operator might.
func (s storage) editStream(name string, edit func(*jetstream.StreamInfo)) {
	s.Helper()
	js := s.jetStream()
	testenv.Await(s, "a change to "+name, func() bool {
		stream, err := js.Stream(s.Context(), name)
		if err == nil {
			info := stream.CachedInfo()
			edit(info)
			_, err = js.UpdateStream(s.Context(), info.Config)
		}
		return err == nil
	})
}

func (s storage) streamEnds() map[wire.Stream]uint64 {
	s.Helper()
	js, err := streams.Open(s.Context(), s.jetStream().Conn(), 0)
	testenv.Check(s, err)
	ends := map[wire.Stream]uint64{}
	for _, stream := range append([]wire.Stream{wire.Allocs, wire.Nodes}, durableStreams...) {
		info, err := streams.Info(s.Context(), js, stream)
		testenv.Check(s, err)
		ends[stream] = info.State.LastSeq
	}
	return ends
}
