//go:build realcluster

package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/ebb/ebb/internal/testenv"
)

// sshStandIn connects to nothing. It leaves its arguments in a file, and exits with the code that the test then writes beside it.
const sshStandIn = `#!/bin/sh
[ "$1" != -o ] || shift 2
call="$HOME/ssh/$$"
echo "$*" >"$call.new" && mv "$call.new" "$call.asked"
until [ -s "$call.code" ]; do sleep 0.05; done
read -r code <"$call.code"
rm "$call.code"
exit "$code"
`

// docShell runs blocks of the docs as a reader's shell would, with ebb and a stand-in for ssh on its PATH.
type docShell struct {
	t   *testing.T
	ebb *testenv.Ebb
	// ssh plays the node, and returns the exit code of a command.
	ssh func(node, command string) int
}

func newDocShell(t *testing.T, ebb *testenv.Ebb, ssh func(node, command string) int) docShell {
	t.Helper()
	testenv.Check(t, os.Mkdir(ebb.Path("ssh"), 0o700))
	testenv.Check(t, os.Mkdir(ebb.Path("bin"), 0o700))
	// Another test may fork while this process has the file open, which would keep it from being run. So a child writes it.
	testenv.Start(t, ebb.Path("bin"), nil, "sh", "-c", `printf %s "$1" >ssh && chmod +x ssh`, "sh", sshStandIn).Exits(0)
	return docShell{t, ebb, ssh}
}

// run runs a script, and fails the test unless every command succeeds.
func (d docShell) run(script string, env ...string) *testenv.Process {
	d.t.Helper()
	path := strings.Join([]string{d.ebb.Path("bin"), filepath.Dir(testenv.Binary()), os.Getenv("PATH")}, ":")
	env = slices.Concat([]string{"PATH=" + path, "HOME=" + d.ebb.Path(""), "NATS_URL=nats://" + d.ebb.Listen, "EBB_LISTEN=" + d.ebb.Listen}, d.ebb.Env, env)
	// The shell leads a process group, so that the test can end what the script has started in the background.
	shell := testenv.Start(d.t, d.ebb.Path(""), env, "setsid", "bash", "-euo", "pipefail", "-c", script)
	defer func() { _ = syscall.Kill(-shell.PID(), syscall.SIGKILL) }()
	// Each call of ssh is progress, and starts the time limit again.
	for !shell.Exited() {
		testenv.Await(d.t, "the script to call ssh or to end", func() bool { return d.answerSSH() || shell.Exited() })
	}
	return shell.Exits(0)
}

// answerSSH answers the calls that are waiting, and reports whether there were any.
func (d docShell) answerSSH() bool {
	d.t.Helper()
	calls, _ := filepath.Glob(d.ebb.Path("ssh/*.asked"))
	for _, call := range calls {
		arguments, err := os.ReadFile(call)
		testenv.Check(d.t, err)
		testenv.Check(d.t, os.Remove(call))
		node, command, _ := strings.Cut(strings.TrimSpace(string(arguments)), " ")
		code := strconv.Itoa(d.ssh(node, command)) + "\n"
		testenv.Check(d.t, os.WriteFile(strings.TrimSuffix(call, ".asked")+".code", []byte(code), 0o600))
	}
	return len(calls) > 0
}
