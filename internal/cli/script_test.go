package cli_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/ebb/ebb/internal/cli"
)

func TestMain(m *testing.M) {
	main := func() {
		cli.SetDefaultAddress(os.Getenv("DEFAULT_ADDRESS"))
		os.Exit(cli.Main(os.Args[1:], os.Stdout, os.Stderr))
	}
	testscript.Main(m, map[string]func(){"ebb": main, "kubectl-ebb": main, "kubectl_complete-ebb": main})
}

func TestCommandLineScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata", Setup: setUp,
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits, "listen": listen, "unquote-env": unquoteEnv},
	})
}

// setUp isolates a script from any real state, NATS or Nomad. Nothing listens at $CLOSED.
func setUp(env *testscript.Env) error {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	closed := listener.Addr().String()
	env.Setenv("CLOSED", closed)
	env.Setenv("DEFAULT_ADDRESS", closed)
	env.Setenv("NATS_URL", "nats://"+closed)
	env.Setenv("NOMAD_ADDR", "http://"+closed)
	env.Setenv("EBB_LISTEN", "127.0.0.1:0")
	env.Setenv("XDG_STATE_HOME", filepath.Join(env.WorkDir, "state"))
	return listener.Close()
}

// exits runs ebb and requires exactly this exit code. With -interrupt, it presses
// Ctrl-C at the first line of stderr that matches.
//
//	exits CODE [-interrupt REGEXP] ebb ARG...
func exits(ts *testscript.TestScript, negated bool, args []string) {
	var cue *regexp.Regexp
	if len(args) > 3 && args[1] == "-interrupt" {
		cue, args = regexp.MustCompile(args[2]), append(args[:1:1], args[3:]...)
	}
	if negated || len(args) < 2 || !strings.HasSuffix(args[1], "ebb") {
		ts.Fatalf("usage: exits CODE [-interrupt REGEXP] ebb ARG...")
	}
	// A command that would wait for ever is killed, and so has no exit code.
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, args[1], args[2:]...)
	cmd.Dir, cmd.Stdout = ts.MkAbs("."), ts.Stdout()
	for _, name := range strings.Fields("TMPDIR GOCOVERDIR GORACE DEFAULT_ADDRESS XDG_STATE_HOME NATS_URL NOMAD_ADDR EBB_LISTEN EBB_BATCH_INTERVAL EBB_SECRETS EBB_CLUSTER EBB_KUBECONFIG") {
		cmd.Env = append(cmd.Env, name+"="+ts.Getenv(name))
	}
	stderr, err := cmd.StderrPipe()
	ts.Check(err)
	ts.Check(cmd.Start())
	for lines := bufio.NewScanner(io.TeeReader(stderr, ts.Stderr())); lines.Scan(); {
		if cue != nil && cue.Match(lines.Bytes()) {
			cue = nil
			ts.Check(cmd.Process.Signal(os.Interrupt))
		}
	}
	err = cmd.Wait()
	if cue != nil {
		ts.Fatalf("ebb never said %q", cue)
	}
	if got := fmt.Sprint(cmd.ProcessState.ExitCode()); got != args[0] {
		ts.Fatalf("exit code %s, want %s: %v", got, args[0], err)
	}
}

// listen sets a variable to an address that accepts connections and says nothing, until the script ends.
//
//	listen NAME
func listen(ts *testscript.TestScript, negated bool, args []string) {
	if negated || len(args) != 1 {
		ts.Fatalf("usage: listen NAME")
	}
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	ts.Check(err)
	ts.Defer(func() { _ = listener.Close() })
	ts.Setenv(args[0], listener.Addr().String())
}

// unquoteEnv sets a variable to text with Go's escapes in it.
//
//	unquote-env NAME TEXT
func unquoteEnv(ts *testscript.TestScript, negated bool, args []string) {
	if negated || len(args) != 2 {
		ts.Fatalf("usage: unquote-env NAME TEXT")
	}
	text, err := strconv.Unquote(`"` + args[1] + `"`)
	ts.Check(err)
	ts.Setenv(args[0], text)
}
