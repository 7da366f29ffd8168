package e2e

import (
	"bytes"
	"encoding/json"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/internal/words"
	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// downtime is how old a loaded state appears to be.
const downtime = 10 * time.Minute

// storedState is a copy of the durable streams.
type storedState struct {
	testing.TB
	lines []storedLine
}

// storedLine is one line of a stored state: a stream's settings, or one of its messages.
type storedLine struct {
	Stream  *jetstream.StreamConfig `json:"stream,omitempty"`
	TakenAt time.Time               `json:"taken_at,omitzero"`
	// Purged is how many requests came before the first one that is stored.
	Purged uint64 `json:"purged,omitempty"`

	Subject string      `json:"subject,omitempty"`
	Header  nats.Header `json:"header,omitempty"`
	Data    []byte      `json:"data,omitempty"`
}

func (s storage) dumpState() storedState {
	s.Helper()
	state, js := storedState{TB: s.TB}, s.jetStream()
	defer js.Conn().Close()
	for _, stream := range durableStreams {
		info, err := streams.Info(s.Context(), js, stream)
		testenv.Check(s, err)
		settings := storedLine{Stream: &info.Config, TakenAt: time.Now().UTC()}
		if stream == wire.Requests {
			settings.Purged = info.State.LastSeq - info.State.Msgs
		}
		state.lines = append(state.lines, settings)
		for _, msg := range s.messages(stream) {
			// These headers applied to the original write, and would make a new write fail.
			maps.DeleteFunc(msg.Header, func(name string, _ []string) bool {
				return strings.HasPrefix(name, "Nats-Batch-") || strings.HasPrefix(name, "Nats-Expected-")
			})
			state.lines = append(state.lines, storedLine{Subject: msg.Subject, Header: msg.Header, Data: msg.Data})
		}
	}
	return state
}

func (state storedState) encode() []byte {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	for _, line := range state.lines {
		testenv.Check(state, encoder.Encode(line))
	}
	return out.Bytes()
}

func readState(t testing.TB, path string) storedState {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatalf("%v; to record a new format: go test ./e2e -run StoredState -record-state=new", err)
	}
	state := storedState{TB: t}
	for text := range bytes.Lines(data) {
		var line storedLine
		testenv.Check(t, json.Unmarshal(text, &line))
		state.lines = append(state.lines, line)
	}
	return state
}

// cutAfterJournal returns the state as a power cut could have left it: the log ends with the journal of its last commit.
func (state storedState) cutAfterJournal() storedState {
	state.lines = state.lines[:1+slices.IndexFunc(state.lines, func(line storedLine) bool { return line.Subject == wire.JournalSubject(0) })]
	return state
}

// kinds returns the kinds of record that the state has, other than tombstones.
func (state storedState) kinds() []string {
	kinds := map[string]bool{}
	for _, line := range state.lines {
		switch r := decodeStored(state, line.Subject, line.Data).(type) {
		case *ebbv1.LogRecord:
			if d := r.GetDrain(); d != nil && !r.Removed {
				kinds["log.drain."+strings.ReplaceAll(words.Enum(d.Phase), " ", "_")] = true
			} else if !r.Removed {
				kinds["log."+kindOf(r)] = true
			}
		case *ebbv1.MirrorRecord:
			kind := "mirror." + kindOf(r)
			if r.GetBatch().GetSnapshot() {
				kind = "mirror.snapshot"
			}
			if !r.Removed {
				kinds[kind] = true
			}
			for _, inner := range batchRecords(state, r.GetBatch()) {
				kinds[kind+"."+kindOf(inner)] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(kinds))
}

func kindOf(record proto.Message) string {
	m := record.ProtoReflect()
	return string(m.WhichOneof(m.Descriptor().Oneofs().ByName("record")).Name())
}

// loadState fills an empty NATS. Every time in the state is moved up to the present, so that no deadline and no
// retention depends on the year in which this runs. edit, if any, may change each record.
func (s storage) loadState(state storedState, edit func(proto.Message)) {
	s.Helper()
	js := s.jetStream()
	var shift time.Duration
	var requestsCreated time.Time
	update := func(m proto.Message) {
		shiftTimes(m, shift)
		if r, ok := m.(*ebbv1.LogRecord); ok && r.GetHead() != nil {
			r.GetHead().RequestsCreatedAt = timestamppb.New(requestsCreated)
		}
		if edit != nil {
			edit(m)
		}
	}
	for _, line := range state.lines {
		if line.Stream != nil {
			stream, err := js.CreateStream(s.Context(), *line.Stream)
			testenv.Check(s, err)
			if line.Stream.Name == string(wire.Requests) {
				shift, requestsCreated = time.Since(line.TakenAt)-downtime, stream.CachedInfo().Created
				for range line.Purged {
					_, err := js.Publish(s.Context(), string(bus.DrainRequest), nil)
					testenv.Check(s, err)
				}
				testenv.Check(s, stream.Purge(s.Context()))
			}
			continue
		}
		if m := decodeStored(s, line.Subject, line.Data); m != nil {
			line.Data = rewrite(s, m, update)
		}
		_, err := js.PublishMsg(s.Context(), &nats.Msg{Subject: line.Subject, Header: line.Header, Data: line.Data})
		testenv.Check(s, err)
	}
}

// rewrite applies edit to a message, and to those that are encoded in it if it is a batch or a journal. It returns the new encoding.
func rewrite(t testing.TB, m proto.Message, edit func(proto.Message)) []byte {
	edit(m)
	if r, ok := m.(*ebbv1.MirrorRecord); ok && r.GetBatch() != nil {
		var records []byte
		for _, inner := range batchRecords(t, r.GetBatch()) {
			records = protowire.AppendBytes(records, rewrite(t, inner, edit))
		}
		r.GetBatch().Records = records
	} else if r, ok := m.(*ebbv1.LogRecord); ok && r.GetJournal() != nil {
		equal(t, "the parts of the journal", r.GetJournal().Count, 1)
		journal := &ebbv1.Journal{}
		testenv.Check(t, proto.Unmarshal(r.GetJournal().Data, journal))
		for _, entry := range journal.Entries {
			body, err := entry.Body.UnmarshalNew()
			testenv.Check(t, err)
			entry.Body.Value = rewrite(t, body, edit)
		}
		r.GetJournal().Data = rewrite(t, journal, func(proto.Message) {})
	}
	data, err := proto.Marshal(m)
	testenv.Check(t, err)
	return data
}

// batchRecords decodes the records of a batch, which may be nil.
func batchRecords(t testing.TB, batch *ebbv1.MirrorBatch) (records []*ebbv1.MirrorRecord) {
	for rest := batch.GetRecords(); len(rest) > 0; {
		encoded, n := protowire.ConsumeBytes(rest)
		testenv.Check(t, protowire.ParseError(n))
		r := &ebbv1.MirrorRecord{}
		testenv.Check(t, proto.Unmarshal(encoded, r))
		records, rest = append(records, r), rest[n:]
	}
	return records
}

// decodeStored is nil for a request, whose bytes stay as they are.
func decodeStored(t testing.TB, subject string, data []byte) (m proto.Message) {
	var err error
	switch {
	case strings.HasPrefix(subject, "ebb.mirror."):
		m = &ebbv1.MirrorRecord{}
		err = proto.Unmarshal(data, m)
	case strings.HasPrefix(subject, "ebb.log.state."):
		m = &ebbv1.LogRecord{}
		err = proto.Unmarshal(data, m)
	case strings.HasPrefix(subject, "ebb.log.answer."):
		m = &ebbv1.Accepted{}
		err = proto.Unmarshal(data, m)
	case strings.HasPrefix(subject, "ebb.log.event."):
		_, m, err = wire.DecodeEvent(subject, data)
	}
	testenv.Check(t, err)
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
