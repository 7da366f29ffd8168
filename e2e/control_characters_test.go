package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/nats-io/nats.go"

	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// controls has ESC, CSI, DEL, bidi overrides, and a forged line. An argument cannot hold NUL, and a protobuf string holds only UTF-8.
const (
	controls     = "\x1b[2J\u009b\x7f\u202e\u2066\u200f\u2028\r\nFORGED"
	inMessages   = controls + "\x00"
	inErrors     = inMessages + "\xff\x9b"
	inArguments  = controls + "\xff\x9b"
	controlsMark = "FORGED"
)

// checkEscaped checks that the output includes the text of controls, with every control character escaped.
func checkEscaped(t testing.TB, what, output string) {
	t.Helper()
	if !strings.Contains(output, controlsMark) {
		t.Errorf("%s does not show the text at all: %q", what, output)
	}
	for line := range strings.Lines(output) {
		line = strings.TrimSuffix(line, "\n")
		drives := strings.ContainsFunc(line, func(r rune) bool { return unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp) })
		if drives || !utf8.ValidString(line) || strings.HasPrefix(line, controlsMark) || strings.HasPrefix(line, "{") && !json.Valid([]byte(line)) {
			t.Errorf("%s has the line %q", what, line)
			return
		}
	}
}

func wantEscapedOutput(s *stack, code int, args ...string) {
	s.Helper()
	p := s.Run(args...).Exits(code).HideOutput()
	checkEscaped(s, fmt.Sprintf("ebb %q", args), p.Stdout()+p.Stderr())
}

// awaitSafe returns the output of ebb check once that finds a node safe. It retries, because no node is safe while the mirror is stale.
func (s *stack) awaitSafe(args ...string) (says string) {
	s.Helper()
	testenv.Await(s, "a safe node", func() bool {
		check := s.Run(append([]string{"check"}, args...)...).HideOutput()
		testenv.Await(s, "ebb check to exit", check.Exited)
		says = check.Stdout()
		return strings.Contains(says, "it is cordoned and empty")
	})
	return says
}

func TestControlCharactersReachNoTerminalAndForgeNoLogLine(t *testing.T) {
	s := newStack(t)
	logs := map[string]*testenv.Service{"console": s.Serve(nil, "coordinator", "--log-format", "console", "--log-level", "debug")}
	s.start("nodewatcher", "jobwatcher --log-format console", "deadline")
	c, node, job := sim.New(time.Now), "n1"+controls, "web"+inMessages
	c.AddNodes("spare"+inMessages, node)
	c.Run(sim.Job{Name: job}, node, "spare"+inMessages)
	c.Run(sim.Job{Name: "logs" + inMessages, Class: ebbv1.Class_CLASS_SYSTEM}, node)
	c.Fail(sim.Stop, sim.Fault{Err: errors.New("no stop" + inErrors)})
	s.RunBridge(c)
	logs["console"].Ready()

	id, text := "r1"+controls, "m"+controls
	wantEscapedOutput(s, 0, "drain", node, "--detach", "--id", id, "-m", text, "--meta", text+"="+text, "--ignore-system")
	wantEscapedOutput(s, 2, "drain", node, "--id", id)
	request, err := json.Marshal(map[string]any{"id": inMessages, "nodes": []string{node}, "message": inMessages, "meta": map[string]string{inMessages: inMessages}})
	testenv.Check(t, err)
	s.storage.publish(bus.DrainRequest, string(request))
	s.storage.publish(bus.DrainRequest, `{"id":"`+inErrors+`","`+inErrors+`":1}`)
	follower := s.Run("drain", node).Says("no stop")
	s.Run("pause", "--request", id, "-m", text).Exits(0)
	wantEscapedOutput(s, 0, "status", node)
	wantEscapedOutput(s, 0, "status")
	wantEscapedOutput(s, 1, "check", node)

	logs["console"].Signal(syscall.SIGTERM).Exits(0)
	logs["json"] = s.Serve(nil, "coordinator", "--log-format", "json", "--log-level", "debug")
	c.Fail(sim.Stop, sim.Fault{})
	s.Run("resume", "--request", id).Exits(0)
	follower.Exits(0)
	checkEscaped(t, "ebb drain", follower.Stdout()+follower.Stderr())
	checkEscaped(t, "ebb check", s.awaitSafe(node))
	checkEscaped(t, "ebb check --json", s.awaitSafe(node, "--json"))
	for _, args := range [][]string{
		{"status", node},
		{"status", "--json"},
		{"restore", node},
		{"self-drain", "--node", node},
		{"restore", "--self", node},
		{"events", "--no-follow"},
		{"events", "--no-follow", "--json"},
	} {
		wantEscapedOutput(s, 0, args...)
	}
	s.Run("pause", "-m", text).Exits(0)
	s.Run("drain", node, "--detach").Exits(0)
	wantEscapedOutput(s, 0, "cancel", node, "-m", text)
	for _, args := range [][]string{{"cancel", "--request", text}, {"resume", "--request", text}, {"status", inArguments}, {"check", inArguments}, {"drain", text}} {
		wantEscapedOutput(s, 2, args...)
	}

	c.Fail(sim.Watch, sim.Fault{Err: errors.New("no watch" + inErrors)})
	jobwatcher := s.services["jobwatcher"]
	for _, service := range []*testenv.Service{logs["json"], jobwatcher} {
		var page string
		service.Says("no watch").Await("/readyz to say why not", func() bool {
			_, page = service.Get("/readyz")
			return strings.Contains(page, "no watch")
		})
		checkEscaped(t, "/readyz", page)
	}
	logs["json"].Signal(syscall.SIGTERM).Exits(0)
	jobwatcher.Signal(syscall.SIGTERM).Exits(0)
	checkEscaped(t, "the jobwatcher's log", jobwatcher.Stderr())
	for format, service := range logs {
		checkEscaped(t, "the coordinator's "+format+" log", service.Stderr())
	}
}

func TestControlCharactersInArgumentsAreEscaped(t *testing.T) {
	s := bareStack(t)
	testenv.Check(t, os.WriteFile(s.Path("policy.yaml"), fmt.Appendf(nil, "%+q: 1", inMessages), 0o600))
	for _, args := range [][]string{
		{inArguments},
		{"drain", "-l", inArguments},
		{"drain", "n1", "--deadline", inArguments},
		{"password", inArguments},
		{"config", "check", inArguments},
		{"config", "check", "policy.yaml"},
		{"serve", "--cluster", inArguments},
		{"ready", "--http", inArguments},
	} {
		wantEscapedOutput(s, 2, args...)
	}
}

// The NATS server writes its own log lines, and they quote the name of any client that tries to log in.
func TestAnUnknownClientCannotForgeALineInTheLogOfNATS(t *testing.T) {
	for _, format := range []string{"console", "json"} {
		e := testenv.NewEbb(t)
		e.Env = []string{"EBB_SECRETS=" + testenv.Secrets}
		server := e.Serve(nil, "nats", "--log-format", format).Ready()
		if nc, err := nats.Connect("nats://"+e.Listen, nats.UserInfo(inMessages, "wrong"), nats.Name(inMessages)); err == nil {
			nc.Close()
			t.Fatal("an unknown client has logged in")
		}
		server.Says(controlsMark).Signal(syscall.SIGTERM).Exits(0)
		checkEscaped(t, "the "+format+" log", server.Stderr())
	}
}
