package wire

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func marshal(t *testing.T, m proto.Message) []byte {
	t.Helper()
	data, err := proto.Marshal(m)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func wantDecoded(t *testing.T, data []byte, want *ebbv1.DrainRequest) {
	t.Helper()
	got := &ebbv1.DrainRequest{}
	if err := BodyOf("", data).Decode(got); err != nil || !proto.Equal(got, want) {
		t.Errorf("%q decodes to {%v}, %v; want {%v}", data, got, err, want)
	}
}

func TestJSONIsKnownByItsBraceWhateverAnEditorPutsFirst(t *testing.T) {
	for _, lead := range []string{"", " \t", "\n", "\r\n", "\ufeff", "\ufeff\n "} {
		wantDecoded(t, []byte(lead+`{"id":"r1"}`), &ebbv1.DrainRequest{Id: "r1"})
	}
}

func TestTheHeaderCanSayJSON(t *testing.T) {
	for contentType, want := range map[string]bool{
		"application/json": true, "Application/JSON; charset=utf-8": true, "application/protobuf": false, "": false,
	} {
		if got := BodyOf(contentType, []byte(`["n1"]`)).JSON; got != want {
			t.Errorf("with Content-Type %q, JSON = %t", contentType, got)
		}
	}
}

// The id's tag is a newline, and its length may be a brace or a space.
func TestProtobufIsNotTakenForJSONWhateverTheLengthOfItsID(t *testing.T) {
	wantDecoded(t, nil, &ebbv1.DrainRequest{})
	for length := range 257 {
		request := &ebbv1.DrainRequest{Id: strings.Repeat("{", length), Nodes: []string{"n1"}}
		wantDecoded(t, marshal(t, request), request)
	}
}

func TestJSONTakesTheSpellingsOfTheCommandLineAndOfProtobuf(t *testing.T) {
	for text, want := range map[string]*ebbv1.DrainRequest{
		`{"deadline":"600s"}`:                 {Deadline: durationpb.New(10 * time.Minute)},
		`{"deadline":"10m","nodes":["n1"]}`:   {Deadline: durationpb.New(10 * time.Minute), Nodes: []string{"n1"}},
		`{"settle":"1h0.5s"}`:                 {Settle: durationpb.New(time.Hour + 500*time.Millisecond)},
		`{"deadline":null,"onDeadline":null}`: {},
		`{"on_deadline":"force"}`:             {OnDeadline: ebbv1.OnDeadline_ON_DEADLINE_FORCE},
		`{"onDeadline":"Fail"}`:               {OnDeadline: ebbv1.OnDeadline_ON_DEADLINE_FAIL},
		`{"onDeadline":"ON_DEADLINE_FAIL"}`:   {OnDeadline: ebbv1.OnDeadline_ON_DEADLINE_FAIL},
		`{"id":"10m","message":"force","meta":{"deadline":"10m"},"settle":"1m"}`: {
			Id: "10m", Message: "force", Meta: map[string]string{"deadline": "10m"}, Settle: durationpb.New(time.Minute),
		},
	} {
		wantDecoded(t, []byte(text), want)
	}
}

func TestWhatIsNotUnderstoodIsRefusedAndNamed(t *testing.T) {
	later := protowire.AppendVarint(protowire.AppendTag(marshal(t, &ebbv1.DrainRequest{Id: "r1"}), 999, protowire.VarintType), 1)
	for data, want := range map[string]string{
		`{"dead_line":"10m"}`:                 "dead_line",
		`{"deadline":"10m","dry_run":true}`:   "dry_run",
		`{"deadline":"soon"}`:                 "soon",
		`{"on_deadline":"retry"}`:             "retry",
		`{"deadline":"10m","deadline":"20m"}`: "duplicate",
		`{"deadline":"10m","nodes":["n1"`:     "bad JSON",
		`{"deadline":"10m"} {"now":true}`:     "bad JSON",
		`{"deadline":"10m","now":true,}`:      "at byte 30: invalid character '}'",
		"drain n1 please":                     "neither protobuf nor a JSON object",
		string(later):                         "field 999",
	} {
		if err := BodyOf("", []byte(data)).Decode(&ebbv1.DrainRequest{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want an error with %q", data, err, want)
		}
	}
}

func TestTheIDIsFoundInARequestThatDoesNotDecode(t *testing.T) {
	for data, want := range map[string]string{
		`{"bogus":1,"id":"r1"}`:             "r1",
		"\ufeff" + `{"id":"r1","nodes":["n`: "r1",
		`{"meta":{"id":"inner"},"id":"r1"}`: "r1",
		`{"meta":{"id":"inner"}}`:           "",
		`{"id":7}`:                          "",
		`["id","r1"]`:                       "",
		"":                                  "",
	} {
		if got := BodyOf("", []byte(data)).ID(); got != want {
			t.Errorf("the id of %q is %q, want %q", data, got, want)
		}
	}
}

func TestAReplyIsInTheEncodingOfItsQuery(t *testing.T) {
	reply := &ebbv1.StatusReply{Error: "unknown node"}
	for _, query := range []Body{{JSON: true}, {JSON: false}} {
		data, err := query.Encode(reply)
		if err != nil {
			t.Fatal(err)
		}
		got := &ebbv1.StatusReply{}
		if err := (Body{Data: data, JSON: query.JSON}).Decode(got); err != nil || !proto.Equal(got, reply) {
			t.Errorf("with JSON %t, the reply %q reads back as {%v}, %v", query.JSON, data, got, err)
		}
	}
}

func TestEachEventDecodesToTheTypeOfItsSubject(t *testing.T) {
	for subject, want := range map[string]proto.Message{
		"drain.accepted":   &ebbv1.Accepted{RequestId: "r1"},
		"drain.rejected":   &ebbv1.Rejected{RequestId: "r1"},
		"drain.started":    &ebbv1.DrainStarted{DrainId: "d1"},
		"drain.blocked":    &ebbv1.DrainBlocked{DrainId: "d1"},
		"drain.complete":   &ebbv1.DrainEnded{DrainId: "d1"},
		"drain.failed":     &ebbv1.DrainEnded{DrainId: "d2"},
		"drain.cancelled":  &ebbv1.DrainEnded{DrainId: "d3"},
		"drain.revoked":    &ebbv1.DrainRevoked{DrainId: "d1"},
		"alloc.transition": &ebbv1.AllocTransition{},
		"node.transition":  &ebbv1.NodeTransition{Steps: []*ebbv1.Step{{NodeId: "n1"}}},
	} {
		public, got, err := DecodeEvent(EventSubject(subject, 42), marshal(t, want))
		if err != nil || public != subject || !proto.Equal(got, want) {
			t.Errorf("%s decodes to %q, %T{%v}, %v", subject, public, got, got, err)
		}
	}
}

func TestAnEventOfALaterReleaseIsNoErrorButADamagedOneIs(t *testing.T) {
	damaged := []byte{0xff}
	if public, event, err := DecodeEvent(EventSubject("drain.paused", 1), damaged); public != "drain.paused" || event != nil || err != nil {
		t.Errorf("an unknown kind decodes to %q, %v, %v", public, event, err)
	}
	stored := EventSubject(DrainComplete, 2)
	if _, _, err := DecodeEvent(stored, damaged); err == nil || !strings.Contains(err.Error(), stored) {
		t.Errorf("a damaged event gives %v, want an error that names %s", err, stored)
	}
}
