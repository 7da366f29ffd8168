package notifier

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/webhook"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func render(t *testing.T, target Target, subject string, event proto.Message, body any) webhook.Message {
	t.Helper()
	notice, err := target.Notice(Event{Subject: subject, Message: event})
	if err == nil {
		err = json.Unmarshal(notice.Body, body)
	}
	if err != nil {
		t.Fatal(err)
	}
	return notice
}

func TestEveryEventHasAText(t *testing.T) {
	for _, subject := range wire.EventSubjects() {
		_, event, _ := wire.DecodeEvent(subject, nil)
		if summarize(event).text == "" {
			t.Errorf("%s has no text", subject)
		}
	}
}

func TestACloudEventHasTheWholeEvent(t *testing.T) {
	gate := &ebbv1.Gate{Node: &ebbv1.NodeRef{Name: "n1"}, Alloc: &ebbv1.AllocRef{Name: "db-0"}, Step: &ebbv1.StepStatus{
		Spec: &ebbv1.StepSpec{Name: "switchover"}, State: ebbv1.StepState_STEP_STATE_FAILED, Message: "409 Conflict", EndedAt: timestamppb.New(time.Unix(60, 0)),
	}}
	var got map[string]json.RawMessage
	notice := render(t, Target{Source: "prod"}, wire.GateFailed, gate, &got)
	for name, want := range map[string]string{
		"specversion": "1.0", "id": notice.ID, "source": "prod", "type": "ebb.gate.failed", "subject": "n1", "time": "1970-01-01T00:01:00Z",
		"datacontenttype": "application/json", "summary": "n1: the step switchover for db-0 has failed: 409 Conflict",
	} {
		if string(got[name]) != `"`+want+`"` {
			t.Errorf("%s is %s, want %s", name, got[name], want)
		}
	}
	data := &ebbv1.Gate{}
	if err := protojson.Unmarshal(got["data"], data); err != nil || !proto.Equal(data, gate) || notice.ContentType != "application/cloudevents+json" {
		t.Errorf("the data is %s, in %s: %v", got["data"], notice.ContentType, err)
	}
}

func TestAUsersWordsStayTextInSlack(t *testing.T) {
	const words = "<!channel> <@U1> @here `*b*` <https://x.test|click> &amp;\n# big"
	var got struct {
		Text   string
		Mrkdwn *bool
		Blocks []struct{ Text struct{ Type, Text string } }
	}
	render(t, Target{Format: Slack}, wire.DrainStarted, &ebbv1.DrainStarted{Node: &ebbv1.NodeRef{Name: words}, Requests: []*ebbv1.RequestRef{
		{Id: words, RequestedBy: words, Message: words, Meta: map[string]string{words: strings.Repeat(words, 100)}},
	}}, &got)
	const shown = "&lt;!channel&gt; &lt;@U1&gt; @here `*b*` &lt;https://x.test|click&gt; &amp;amp;\\n# big: the drain has started"
	if block := got.Blocks[0].Text; block.Type != "plain_text" || !strings.HasPrefix(block.Text, shown) || strings.ContainsAny(block.Text, "<>\n") || len(block.Text) > 3000 {
		t.Errorf("the block is %+v", block)
	}
	code := strings.Split(got.Text, "`")
	if len(code) != 3 || code[0]+code[2] != "" || strings.ContainsAny(got.Text, "<>\n") || strings.Contains(got.Text, "@here") || strings.Contains(got.Text, "://") || got.Mrkdwn == nil || *got.Mrkdwn {
		t.Errorf("the text is %q", got.Text)
	}
}

func TestAStuckDrainGoesToTheTargetsThatHaveItsTime(t *testing.T) {
	all := []Target{{StuckAfter: time.Minute}, {StuckAfter: time.Hour}}
	for after, want := range map[time.Duration]string{time.Minute: "true false", time.Hour: "false true", time.Second: "true true"} {
		stuck := &ebbv1.DrainStuck{StuckAfter: durationpb.New(after)}
		if got := fmt.Sprint(all[0].Wants(stuck, all), all[1].Wants(stuck, all)); got != want {
			t.Errorf("after %s: got %s, want %s", after, got, want)
		}
	}
}

func TestOnlyThreeRefusalsOfItsContentInARowDropANotice(t *testing.T) {
	var attempts Attempts
	var got []string
	for _, reply := range []webhook.Reply{
		{Status: 400},
		{Status: 400},
		{Err: errors.New("no answer")},
		{Status: 429, RetryAfter: time.Minute},
		{Status: 404},
		{Status: 404},
		{Status: 404},
		{Status: 400},
		{Status: 422},
		{Status: 413},
	} {
		result, wait := attempts.Judge(reply)
		got = append(got, strings.TrimPrefix(fmt.Sprint(result, " ", wait), "retried "))
	}
	if got, want := strings.Join(got, ", "), "500ms, 1s, 2s, 1m0s, 8s, 16s, 30s, 30s, 30s, dropped 0s"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestANoticeHasTheClustersWordsAndAReasonAsTyped(t *testing.T) {
	const job, reason = "deployment shop/web", "به\u200cروزرسانی"
	for want, event := range map[string]proto.Message{
		"stopping 2 pods of Deployment shop/web": &ebbv1.AllocTransition{Cluster: "kubernetes", Jobs: []*ebbv1.JobMoves{{Job: job, Moves: make([]*ebbv1.Move, 2)}}},
		"overridden: the window of Deployment shop/web; short of healthy copies: Deployment shop/web; request r: " + reason: &ebbv1.DrainEnded{
			Cluster: "kubernetes", Overridden: []*ebbv1.OverriddenGate{{Job: job}}, Short: []*ebbv1.ShortJob{{Job: job}},
			Requests: []*ebbv1.RequestRef{{Id: "r", Message: reason}},
		},
	} {
		var got struct{ Summary string }
		if render(t, Target{}, wire.DrainFailed, event, &got); !strings.HasSuffix(got.Summary, want) {
			t.Errorf("the summary is %q, and does not end in %q", got.Summary, want)
		}
	}
}
