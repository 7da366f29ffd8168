package api_test

import (
	"bufio"
	"encoding/json"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/internal/wire"
)

// eventStream reads server-sent events.
type eventStream struct {
	*rig
	lines  *bufio.Scanner
	close  func()
	lastID string
}

func (c caller) follow(path string) *eventStream {
	c.Helper()
	response := c.open(http.MethodGet, path, "") //nolint:bodyclose // The stream's close does that.
	s := &eventStream{rig: c.rig, lines: bufio.NewScanner(response.Body), close: func() { _ = response.Body.Close() }}
	c.Cleanup(s.close)
	if response.StatusCode != http.StatusOK {
		c.Fatalf("%s: %s", path, response.Status)
	}
	return s
}

// next returns the name and the data of the next event, or a space for an id that has no event. It checks the data against the OpenAPI document.
func (s *eventStream) next() string {
	s.Helper()
	fields := map[string]string{"id": s.lastID}
	for s.lines.Scan() && s.lines.Text() != "" {
		name, value, _ := strings.Cut(s.lines.Text(), ": ")
		fields[name] = value
	}
	if s.lastID = fields["id"]; s.lines.Err() != nil {
		s.Fatal(s.lines.Err())
	}
	if name := fields["event"]; name != "" {
		reference := s.document.Paths.Value("/v1/events").Get.Extensions["x-events"].(map[string]any)[name].(map[string]any)["$ref"].(string)
		var data any
		testenv.Check(s, json.Unmarshal([]byte(fields["data"]), &data))
		testenv.Check(s, s.document.Components.Schemas[strings.TrimPrefix(reference, "#/components/schemas/")].Value.VisitJSON(data))
	}
	return fields["event"] + " " + fields["data"]
}

// await returns the events up to the first that has all of the texts.
func (s *eventStream) await(texts ...string) (events []string) {
	s.Helper()
	for range 100 {
		event := s.next()
		if event != " " {
			events = append(events, event)
		}
		if !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(event, text) }) {
			return events
		}
	}
	s.Fatalf("no event has %q: %q", texts, events)
	return nil
}

func (s *eventStream) awaitEnd() {
	s.Helper()
	if s.lines.Scan() || s.lines.Err() != nil {
		s.Errorf("the stream goes on: %s %v", s.lines.Text(), s.lines.Err())
	}
}

func TestEventsResumeFromTheLastID(t *testing.T) {
	r := newEbb(t)
	c := r.role("requester")
	whole, brief := c.follow("/v1/events"), c.follow("/v1/events")
	brief.next()
	brief.close()
	c.post("/v1/drains", `{"nodes": ["node-1"]}`).is(http.StatusAccepted)
	want := whole.await("drain.complete")

	// The client connects anew for each event, and had none before it first left.
	var got []string
	for range want {
		brief = c.with("Last-Event-ID", brief.lastID).follow("/v1/events?after=0")
		got = append(got, brief.await("{")...)
		brief.close()
	}
	if len(want) < 3 || !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := c.follow("/v1/events?after=0&subject=drain.complete&subject=drain.failed").await("drain.complete"); len(got) != 1 {
		t.Errorf("the filter has let through %q", got)
	}
	if first := r.role("observer").with("Last-Event-ID", whole.lastID).follow("/v1/events").next(); !strings.Contains(first, "another role") {
		t.Errorf("an id of another role's stream gave %s", first)
	}
}

func TestLostEventsAreReported(t *testing.T) {
	r := newRig(t, "")
	js, err := streams.Open(t.Context(), r.connect(), 0)
	testenv.Check(t, err)
	// The stream now keeps one event of each subject, instead of 100,000.
	info, err := streams.Info(t.Context(), js, wire.Events)
	testenv.Check(t, err)
	info.Config.MaxMsgsPerSubject = 1
	_, err = js.UpdateStream(t.Context(), info.Config)
	testenv.Check(t, err)
	c, serial := r.as(""), uint64(0)
	live := c.follow("/v1/events")
	publish := func(subjects ...string) {
		for _, subject := range subjects {
			serial++
			_, err := js.Publish(t.Context(), wire.EventSubject(subject, serial), nil)
			testenv.Check(t, err)
			live.await(subject)
		}
	}
	live.next()
	start := live.lastID
	publish(wire.DrainStarted, wire.DrainStarted, wire.DrainFailed, wire.DrainFailed, wire.DrainFailed, wire.DrainComplete)

	got := strings.Join(c.with("Last-Event-ID", start).follow("/v1/events").await("drain.complete"), "\n")
	if want := `^stream.lost .*"lost":"1"}\ndrain.started {}\nstream.lost .*"lost":"2"}\ndrain.failed {}\ndrain.complete {}$`; !regexp.MustCompile(want).MatchString(got) {
		t.Errorf("got:\n%s", got)
	}

	testenv.Check(t, js.DeleteStream(t.Context(), string(wire.Events)))
	live.await("stream.ended")
	_, err = streams.Open(t.Context(), js.Conn(), 0)
	testenv.Check(t, err)
	c.with("Last-Event-ID", live.lastID).follow("/v1/events").await("stream.lost", "replaced")
}
