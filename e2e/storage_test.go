package e2e

import (
	"bytes"
	"encoding/json"
	"maps"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// storage reads and writes a stack's streams directly, through ebb's own NATS account.
type storage struct {
	testing.TB
	ebb *testenv.Ebb
}

// storedLine is one line of a stored state: a stream's settings, or one of its messages.
type storedLine struct {
	Stream  *jetstream.StreamConfig `json:"stream,omitempty"`
	TakenAt time.Time               `json:"taken_at,omitzero"`

	Subject string      `json:"subject,omitempty"`
	Header  nats.Header `json:"header,omitempty"`
	Data    []byte      `json:"data,omitempty"`
}

// durableStreams has the streams that survive a restart and are not copies of another. The log comes last, because it points into the
// requests.
var durableStreams = []wire.Stream{wire.Requests, wire.Mirror, wire.Log}

// downtime is how old a loaded state appears to be.
const downtime = 10 * time.Minute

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

// dumpState returns what is stored. Nothing may be writing.
func (s storage) dumpState() []byte {
	s.Helper()
	var out bytes.Buffer
	js, encoder := s.jetStream(), json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	for _, stream := range durableStreams {
		info, err := streams.Info(s.Context(), js, stream)
		testenv.Check(s, err)
		testenv.Check(s, encoder.Encode(storedLine{Stream: &info.Config, TakenAt: time.Now().UTC()}))
		reader, err := streams.Read(s.Context(), js, stream, 0)
		testenv.Check(s, err)
		for range reader.Backlog {
			msg, err := reader.Next(s.Context())
			testenv.Check(s, err)
			// These headers applied to the original write, and would make a new write fail.
			maps.DeleteFunc(msg.Header, func(name string, _ []string) bool {
				return strings.HasPrefix(name, "Nats-Batch-") || strings.HasPrefix(name, "Nats-Expected-")
			})
			testenv.Check(s, encoder.Encode(storedLine{Subject: msg.Subject, Header: msg.Header, Data: msg.Data}))
		}
		reader.Close()
	}
	return out.Bytes()
}

// loadState fills an empty NATS from a file. Every time in it is moved up to the present, so that no deadline and no
// retention depends on the year in which this runs. edit, if any, may change each record.
func (s storage) loadState(path string, edit func(proto.Message)) {
	s.Helper()
	data, err := os.ReadFile(path)
	testenv.Check(s, err)
	js := s.jetStream()
	var shift time.Duration
	var requestsCreated time.Time
	for text := range bytes.Lines(data) {
		var line storedLine
		testenv.Check(s, json.Unmarshal(text, &line))
		if line.Stream != nil {
			stream, err := js.CreateStream(s.Context(), *line.Stream)
			testenv.Check(s, err)
			if line.Stream.Name == string(wire.Requests) {
				shift, requestsCreated = time.Since(line.TakenAt)-downtime, stream.CachedInfo().Created
			}
			continue
		}
		if m := s.decodeStored(line); m != nil {
			shiftTimes(m, shift)
			if r, ok := m.(*ebbv1.LogRecord); ok && r.GetHead() != nil {
				r.GetHead().RequestsCreatedAt = timestamppb.New(requestsCreated)
			}
			if edit != nil {
				edit(m)
			}
			line.Data, err = proto.Marshal(m)
			testenv.Check(s, err)
		}
		_, err := js.PublishMsg(s.Context(), &nats.Msg{Subject: line.Subject, Header: line.Header, Data: line.Data})
		testenv.Check(s, err)
	}
}

// decodeStored is nil for a request, whose bytes stay as they are.
func (s storage) decodeStored(line storedLine) (m proto.Message) {
	s.Helper()
	var err error
	switch {
	case strings.HasPrefix(line.Subject, "ebb.mirror."):
		m = &ebbv1.MirrorRecord{}
		err = proto.Unmarshal(line.Data, m)
	case strings.HasPrefix(line.Subject, "ebb.log.state."):
		m = &ebbv1.LogRecord{}
		err = proto.Unmarshal(line.Data, m)
	case strings.HasPrefix(line.Subject, "ebb.log.answer."):
		m = &ebbv1.Accepted{}
		err = proto.Unmarshal(line.Data, m)
	case strings.HasPrefix(line.Subject, "ebb.log.event."):
		_, m, err = wire.DecodeEvent(line.Subject, line.Data)
	}
	testenv.Check(s, err)
	return m
}

func shiftTimes(m proto.Message, by time.Duration) {
	_ = protorange.Range(m.ProtoReflect(), func(path protopath.Values) error {
		if inner, ok := path.Index(-1).Value.Interface().(protoreflect.Message); ok {
			if t, ok := inner.Interface().(*timestamppb.Timestamp); ok {
				moved := timestamppb.New(t.AsTime().Add(by))
				t.Seconds, t.Nanos = moved.Seconds, moved.Nanos
			}
		}
		return nil
	})
}
