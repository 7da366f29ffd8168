package notifier

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/webhook"
	"github.com/ebb/ebb/internal/words"
)

// maxTextBytes keeps a text within the 3,000 characters of a Slack block.
const maxTextBytes = 2800

// An Event is one stored event.
type Event struct {
	Subject string
	// Data is the stored form of Message.
	Data     []byte
	Message  proto.Message
	StoredAt time.Time
}

// ID depends only on what the coordinator stored, which includes a time. So it stays the same even if the stream of events is built again.
func (e Event) ID() string {
	sum := sha256.Sum256(append([]byte(e.Subject+" "), e.Data...))
	return fmt.Sprintf("%x", sum[:16])
}

// Notice returns what the target is sent for an event.
func (t Target) Notice(e Event) (m webhook.Message, err error) {
	m.ID = e.ID()
	s := summarize(e.Message)
	s.text = words.Printable(cmp.Or(s.text, e.Subject))
	if t.Format == Slack {
		m.Body, err = json.Marshal(newSlackMessage(join(": ", t.Source, s.text)))
		return m, err
	}
	c := cloudEvent{
		SpecVersion: "1.0", ID: m.ID, Source: cmp.Or(t.Source, "ebb"), Type: "ebb." + e.Subject, Subject: words.Printable(s.about),
		Time: e.StoredAt.UTC(), Summary: words.Clip(s.text, maxTextBytes), DataContentType: "application/json",
	}
	if s.at != nil {
		c.Time = s.at.AsTime()
	}
	if c.Data, err = protojson.Marshal(e.Message); err != nil {
		return m, err
	}
	m.ContentType = "application/cloudevents+json"
	m.Body, err = json.Marshal(c)
	return m, err
}

// cloudEvent is the JSON format of CloudEvents 1.0. summary is an extension.
type cloudEvent struct {
	SpecVersion     string          `json:"specversion"`
	ID              string          `json:"id"`
	Source          string          `json:"source"`
	Type            string          `json:"type"`
	Subject         string          `json:"subject,omitempty"`
	Time            time.Time       `json:"time"`
	Summary         string          `json:"summary"`
	DataContentType string          `json:"datacontenttype"`
	Data            json.RawMessage `json:"data"`
}

// slackMessage has the text twice. Slack shows the block, which is plain text. A server that knows no blocks shows Text, and may
// read it as Markdown whatever the flags say, so that copy is one span of code.
type slackMessage struct {
	Text        string       `json:"text"`
	Blocks      []slackBlock `json:"blocks"`
	Markdown    bool         `json:"mrkdwn"`
	LinkNames   bool         `json:"link_names"`
	UnfurlLinks bool         `json:"unfurl_links"`
	UnfurlMedia bool         `json:"unfurl_media"`
}

type slackBlock struct {
	Type string    `json:"type"`
	Text slackText `json:"text"`
}

type slackText struct {
	Type  string `json:"type"`
	Text  string `json:"text"`
	Emoji bool   `json:"emoji"`
}

var (
	slackEscapes = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")
	// Some servers find mentions and links even in code. A space of no width breaks them up.
	codeEscapes = strings.NewReplacer("`", "'", "@", "@\u200b", "://", ":\u200b//")
)

func newSlackMessage(text string) slackMessage {
	text = words.Clip(slackEscapes.Replace(text), maxTextBytes)
	return slackMessage{Text: "`" + codeEscapes.Replace(text) + "`", Blocks: []slackBlock{{"section", slackText{Type: "plain_text", Text: text}}}}
}
