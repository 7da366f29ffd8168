package natsd

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"
)

func streamDir(dir, name string) string {
	return filepath.Join(dir, "jetstream", server.DEFAULT_GLOBAL_ACCOUNT, "streams", name)
}

// wantProblem checks that NATS calls a stream damaged, and that the check of health says want, or nothing if want is empty.
func wantProblem(t *testing.T, s *Server, want string) {
	t.Helper()
	await(t, "both checks report what they should", func() bool {
		failed, problem := s.current.Load().checkHealth()
		if failed || problem != nil && (want == "" || !strings.Contains(problem.Error(), want)) {
			t.Fatalf("the check gives %t, %v; want %q", failed, problem, want)
		}
		return (problem == nil) == (want == "") && strings.Contains(s.current.Load().Healthz(nil).Error, "could not be recovered")
	})
}

func TestAStreamThatIsBeingCreatedIsNotTakenForADamagedOne(t *testing.T) {
	dir := t.TempDir()
	s := start(t, dir, Listen{})
	// NATS makes a stream's directory first, and knows of the stream only after it has synced some files.
	must(t, os.MkdirAll(streamDir(dir, "notes"), 0o700))
	wantProblem(t, s, "")
}

func TestAStoredStreamThatNATSCannotOpenIsReportedUntilItIsOpen(t *testing.T) {
	dir := t.TempDir()
	create := func(s *Server) jetstream.JetStream {
		js := connect(t, "", s.InProcess())
		_, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "notes"})
		must(t, err)
		return js
	}
	s := start(t, dir, Listen{})
	create(s)
	s.Stop()
	must(t, os.Truncate(filepath.Join(streamDir(dir, "notes"), server.JetStreamMetaFile), 0))

	s = start(t, dir, Listen{})
	for range 2 {
		wantProblem(t, s, "notes' could not be recovered")
	}
	js := create(s)
	await(t, "the check finds the stream open", func() bool {
		_, problem := s.current.Load().checkHealth()
		return problem == nil && s.current.Load().stored == nil
	})
	must(t, js.DeleteStream(t.Context(), "notes"))
	must(t, os.MkdirAll(streamDir(dir, "notes"), 0o700))
	wantProblem(t, s, "")
}

// await repeats a check. On a busy machine, NATS's check of health may give up before it looks at the streams.
func await(t *testing.T, what string, check func() bool) {
	t.Helper()
	for range 100 {
		if check() {
			return
		}
	}
	t.Fatalf("it never happens that %s", what)
}
