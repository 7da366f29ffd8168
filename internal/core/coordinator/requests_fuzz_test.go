package coordinator_test

import (
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/core/coordinator"
	"github.com/ebb/ebb/internal/core/coordinator/intake"
	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/limits"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

var requestSubjects = []string{wire.DrainRequest, wire.DrainCancel, wire.NodeRestore, wire.DrainPause, wire.DrainResume}

// fixture is a coordinator of three nodes, with the request "old" draining n1 and then n2.
type fixture struct {
	*testing.T
	core     *coordinator.Coordinator
	now      time.Time
	sequence uint64
	archive  map[string]*ebbv1.Accepted
}

// answer is an Accepted or a Rejected.
type answer interface{ GetRequestId() string }

func newFixture(t *testing.T) *fixture {
	d := &fixture{T: t, now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), archive: map[string]*ebbv1.Accepted{}}
	d.core = coordinator.New(state.NewMirror(), state.New(), 0, d.now)
	var records []*ebbv1.MirrorRecord
	for _, name := range []string{"n1", "n2", "n3"} {
		records = append(records,
			&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Node{Node: &ebbv1.Node{Id: "id-" + name, Name: name, Labels: map[string]string{"zone": name}}}},
			&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Alloc{Alloc: &ebbv1.Alloc{
				Id: "web-" + name, Name: "web", NodeId: "id-" + name, JobId: "web", State: ebbv1.AllocState_ALLOC_STATE_HEALTHY,
			}}})
	}
	head := &ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Head{Head: &ebbv1.MirrorHead{
		Cluster: "test", Features: []ebbv1.Feature{ebbv1.Feature_FEATURE_ALLOC_LABELS, ebbv1.Feature_FEATURE_GRACE_PERIOD},
	}}}
	// A mirror is fresh from its second head.
	d.core.ApplyMirror(state.MirrorUpdate{Sequence: 1, Records: append(records, head, head)}, d.now)
	if answers, changes := d.send(wire.DrainRequest, wire.BodyOf("", []byte(`{"id":"old","nodes":["n1","n2"]}`))); changes == 0 {
		t.Fatalf("a plain request is answered with %v", answers)
	}
	return d
}

// send returns the answers to a request, and how many records it changed other than a rejection. All that is committed must be fit to store.
func (d *fixture) send(subject string, body wire.Body) (answers []answer, changes int) {
	d.sequence++
	d.core.Inbox.Add(intake.Request{Subject: subject, Sequence: d.sequence, Body: body})
	for _, id := range d.core.Inbox.Wanted() {
		d.core.Inbox.Recall(map[string]*ebbv1.Accepted{id: d.archive[id]})
	}
	var cursor uint64
	for _, commit := range d.core.Step(d.now) {
		for _, r := range commit.Records {
			d.checkStorable(wire.LogSubject(r), r)
			if r.GetRejection() == nil {
				changes++
			}
		}
		for _, e := range commit.Events {
			d.checkStorable(wire.EventSubject(e.Subject, e.Serial), e.Message)
			if a, ok := e.Message.(answer); ok {
				answers = append(answers, a)
			}
		}
		for _, accepted := range commit.Archived {
			d.checkStorable(wire.AnswerSubject(accepted.RequestId), accepted)
			d.archive[accepted.RequestId] = accepted
		}
		cursor = commit.Head.RequestCursor
	}
	if cursor != d.sequence {
		d.Fatalf("the cursor is at %d after request %d, which holds up all the rest", cursor, d.sequence)
	}
	return answers, changes
}

// checkStorable fails the test for a message that could not be committed, or could not be shown in JSON.
func (d *fixture) checkStorable(subject string, m proto.Message) {
	data, err := proto.Marshal(m)
	if err == nil {
		_, err = protojson.Marshal(m)
	}
	// A drain's record must have space for as many requests as it can list.
	if err != nil || len(data) > limits.MaxPayload/rules.MaxRequests || !server.IsValidPublishSubject(subject) {
		d.Fatalf("%d bytes cannot be stored on %q: %v", len(data), subject, err)
	}
	_ = protorange.Range(m.ProtoReflect(), func(path protopath.Values) error {
		if inner, ok := path.Index(-1).Value.Interface().(protoreflect.Message); ok && len(inner.GetUnknown()) > 0 {
			d.Fatalf("%s holds bytes that nobody has checked, in %s", subject, path.Path)
		}
		return nil
	})
}

func seedRequests(f *testing.F) {
	for kind, bodies := range [][]string{
		{
			`{"id":"r1","nodes":["n3","node/n1","id-n2"],"deadline":"10m","on_deadline":"fail","message":"a\u001b[2J\r\n","meta":{"a.b":"*"}}`,
			`{"selector":"zone in (n1,n3),!gpu","concurrency":2,"spacing":"1m","one_at_a_time_by":"zone","cordon_first":true,"hold_until":"restored","return_timeout":"1h"}`,
			`{"nodes":["n1"],"update":true,"no_deadline":true,"pod_selector":"a=b","grace_period":"5s","settle":"0s","evict_unmanaged":true,"max_failures":0}`,
			`{"nodes":["n1","n3"],"terminates_at":"9999-12-31T23:59:59Z","shutting_down":true}`, `{"nodes":["n2"],"now":true}`,
			`{"id":"old"}`, "{\"id\":\"\xff\",\"\xfe\":1}", `{"id":"` + strings.Repeat("é", 200) + `x"}`, "",
		},
		{`{"nodes":["n1"],"keep_cordon":true,"message":"m"}`, `{"request_id":"old"}`, `{"all":true}`},
		{`{"nodes":["n3"],"after_reboot":true}`, `{"nodes":["n1"],"starting_up":true}`},
		{`{"request_id":"old","message":"m"}`, ""},
		{`{"request_id":"old"}`, ""},
	} {
		types := []proto.Message{&ebbv1.DrainRequest{}, &ebbv1.CancelRequest{}, &ebbv1.RestoreRequest{}, &ebbv1.PauseRequest{}, &ebbv1.ResumeRequest{}}
		for _, body := range bodies {
			f.Add(uint8(kind), false, []byte(body))
			if m := proto.Clone(types[kind]); wire.BodyOf("", []byte(body)).Decode(m) == nil {
				data, _ := proto.Marshal(m)
				f.Add(uint8(kind), false, data)
			}
		}
	}
}

func FuzzRequest(f *testing.F) {
	seedRequests(f)
	overfull, _ := proto.Marshal(&ebbv1.DrainRequest{Nodes: []string{"n3"}, Settle: &durationpb.Duration{Nanos: 2e9}})
	f.Add(uint8(0), false, overfull)
	f.Fuzz(func(t *testing.T, kind uint8, saysJSON bool, data []byte) {
		d, subject, header := newFixture(t), requestSubjects[int(kind)%len(requestSubjects)], nats.Header{}
		if saysJSON {
			header.Set("Content-Type", "application/json")
		}
		body := wire.BodyOf(header.Get("Content-Type"), data)
		answers, changes := d.send(subject, body)
		d.checkStorable(wire.DrainStatus, d.core.Reporter.Status(&ebbv1.StatusQuery{}, d.now))
		switch {
		case len(answers) == 0 && changes == 0 && names(body, "old"):
			return
		case len(answers) != 1:
			t.Fatalf("it has %d answers, and made %d changes", len(answers), changes)
		}
		if rejected, ok := answers[0].(*ebbv1.Rejected); ok && (changes > 0 || rejected.Cause == "") {
			t.Fatalf("it is rejected with %q, and made %d changes", rejected.Cause, changes)
		}
		if again, changes := d.send(subject, body); !strings.HasPrefix(answers[0].GetRequestId(), "auto-") && len(again)+changes > 0 {
			t.Fatalf("its repeat has the answers %v, and made %d changes", again, changes)
		}
	})
}

// names reports whether a request has this id, however damaged the rest of it is.
func names(body wire.Body, id string) bool {
	return body.ID() == id || strings.Contains(string(body.Data), id)
}

func FuzzQuery(f *testing.F) {
	for _, body := range []string{`{"node":"n1"}`, `{"request_id":"old","answer_only":true}`, `{"node":"id-n","drain_id":"d"}`, "\n\x02n2", `{"` + strings.Repeat("k", 3000) + `":1}`, ""} {
		f.Add([]byte(body))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		d, body := newFixture(t), wire.BodyOf("", data)
		status, check := &ebbv1.StatusQuery{}, &ebbv1.CheckQuery{}
		for query, reply := range map[proto.Message]func() proto.Message{
			status: func() proto.Message { return d.core.Reporter.Status(status, d.now) },
			check:  func() proto.Message { return explain.Check(d.core.Snapshot, check) },
		} {
			// The error is the reply.
			if err := body.Decode(query); err == nil {
				d.checkStorable("reply", reply())
			} else if text := err.Error(); !utf8.ValidString(text) || len(text) > 2000 {
				t.Fatalf("no reply can hold these %d bytes: %.200q", len(text), text)
			}
		}
		if explain.Check(d.core.Snapshot, check).GetSafe() {
			t.Fatalf("%q finds a safe node, and none is drained", data)
		}
	})
}

// The drain would store the padded time twice, since it is also the deadline, and no commit would fit in a message again.
func TestNothingCanBeSmuggledIntoARecordInsideATimeOrADuration(t *testing.T) {
	padding := protowire.AppendBytes(protowire.AppendTag(nil, 9, protowire.BytesType), make([]byte, 600<<10))
	end, settle := timestamppb.New(time.Date(2031, 1, 1, 0, 0, 0, 0, time.UTC)), durationpb.New(time.Minute)
	end.ProtoReflect().SetUnknown(padding)
	settle.ProtoReflect().SetUnknown(padding)
	for _, request := range []*ebbv1.DrainRequest{{Nodes: []string{"n3"}, TerminatesAt: end}, {Nodes: []string{"n3"}, Settle: settle}} {
		data, err := proto.Marshal(request)
		if err != nil {
			t.Fatal(err)
		}
		answers, _ := newFixture(t).send(wire.DrainRequest, wire.BodyOf("", data))
		if rejected, _ := answers[0].(*ebbv1.Rejected); !strings.Contains(rejected.GetCause(), "field 9") {
			t.Errorf("the answer is %v", answers[0])
		}
	}
}
