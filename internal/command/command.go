// Package command runs the shell command of a step.
package command

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Shell runs every command.
const Shell = "/bin/sh"

const (
	// exitNotYet is EX_TEMPFAIL of sysexits.h.
	exitNotYet = 75
	// A shell exits with a code above exitSignalled when a signal has ended its command, and ssh with 255 when it has lost its connection.
	exitSignalled = 128
	// A shell exits with exitCannotRun if it cannot run a command, and with the next code if it does not find it.
	exitCannotRun = 126
	// killDelay is how long a command has between SIGTERM and SIGKILL. outputDelay is how long a process that it leaves behind can add to its output.
	killDelay   = 5 * time.Second
	outputDelay = 200 * time.Millisecond
	// tailBytes is how much of the output is kept.
	tailBytes = 2000
)

// Step is a step's definition. It never leaves the process that was given it.
type Step struct {
	Spec    *ebbv1.StepSpec
	Text    string
	Timeout time.Duration
	// Root, unless it is empty, is the directory that the command sees as /.
	Root string
	// Env, unless it is nil, replaces the environment that the command would inherit.
	Env []string
}

// Run runs the step for one claim, and ends it early when ctx ends. The node reaches the command only through its environment.
// Each line of output is passed to show, unless that is nil.
func (s Step) Run(ctx context.Context, requestID string, grant *ebbv1.StepGrant, show func(line string)) *ebbv1.StepResult {
	ctx, cancel := context.WithTimeout(ctx, s.Timeout)
	defer cancel()
	output := &tail{show: show}
	err := s.run(ctx, output, "EBB_NODE="+grant.NodeName, "EBB_NODE_ID="+grant.Run.NodeId, "EBB_NODE_ADDRESS="+grant.NodeAddress, "EBB_REQUEST="+requestID)
	output.showRest()
	result := &ebbv1.StepResult{Run: grant.Run, Outcome: ebbv1.StepOutcome_STEP_OUTCOME_UNKNOWN, Output: words.Tail(string(output.kept), tailBytes)}
	switch exit, ran := errors.AsType[*exec.ExitError](err); {
	case errors.Is(ctx.Err(), context.DeadlineExceeded) && err != nil:
		result.Message = "did not end within " + words.Duration(s.Timeout)
	case err == nil:
		result.Outcome, result.Output = ebbv1.StepOutcome_STEP_OUTCOME_DONE, ""
	case !ran:
		// A node must not be skipped because its command could not be started.
		if result.Message = "could not be started: " + err.Error(); !s.Spec.Skips {
			result.Outcome = ebbv1.StepOutcome_STEP_OUTCOME_FAILED
		}
	case !exit.Exited():
		result.Message = "was ended by a " + exit.String()
	case exit.ExitCode() == exitNotYet:
		result.Outcome, result.Message = ebbv1.StepOutcome_STEP_OUTCOME_NOT_YET, `answered "not yet"`
	default:
		// A typing mistake or a lost connection does not say that a node can be skipped.
		unknown := s.Spec.Reboots && exit.ExitCode() > exitSignalled || s.Spec.Skips && exit.ExitCode() >= exitCannotRun
		if result.Message = fmt.Sprint("exited with code ", exit.ExitCode()); !unknown {
			result.Outcome = ebbv1.StepOutcome_STEP_OUTCOME_FAILED
		}
	}
	return result
}

// run runs a command in a session of its own. It so gets no Ctrl-C, cannot ask questions on the terminal, and can be ended with all its processes.
func (s Step) run(ctx context.Context, output io.Writer, env ...string) error {
	cmd := s.shell(ctx, s.Text)
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = append(cmd.Environ(), env...), output, output, outputDelay
	if err := cmd.Start(); err != nil {
		return err
	}
	group := -cmd.Process.Pid
	defer s.guard(ctx, group)()
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	select {
	case err := <-ended:
		if errors.Is(err, exec.ErrWaitDelay) {
			return nil
		}
		return err
	case <-ctx.Done():
	}
	_ = syscall.Kill(group, syscall.SIGTERM)
	kill := time.AfterFunc(killDelay, func() { _ = syscall.Kill(group, syscall.SIGKILL) })
	defer kill.Stop()
	err := <-ended
	_ = syscall.Kill(group, syscall.SIGKILL)
	return errors.Join(err, ctx.Err())
}

func (s Step) shell(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(context.WithoutCancel(ctx), Shell, append([]string{"-c"}, args...)...)
	cmd.Env = s.Env
	if cmd.SysProcAttr = (&syscall.SysProcAttr{Setsid: true, Chroot: s.Root}); s.Root != "" {
		// The PATH of this process is about another root.
		cmd.Dir, cmd.Env = "/", append(os.Environ(), "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin")
	}
	return cmd
}

// guard has a process group killed if this process dies before release is called. Otherwise a retry could run beside the run that it replaces.
// The guard is a shell that reads a pipe, which the kernel closes when this process dies.
func (s Step) guard(ctx context.Context, group int) (release func()) {
	cmd := s.shell(ctx, `read -r line || kill -s KILL -- "$1"`, "ebb-guard", strconv.Itoa(group))
	pipe, err := cmd.StdinPipe()
	if err != nil || cmd.Start() != nil {
		return func() {}
	}
	return func() {
		_, _ = io.WriteString(pipe, "\n")
		_ = cmd.Wait()
	}
}

// tail keeps the end of a command's output.
type tail struct {
	kept []byte
	show func(line string)
	// line is the start of a line that has not been shown.
	line []byte
}

func (t *tail) Write(p []byte) (int, error) {
	t.kept = append(t.kept[max(len(t.kept)-tailBytes, 0):], p...)
	if t.show == nil {
		return len(p), nil
	}
	for part := range bytes.Lines(p) {
		if t.line = append(t.line, part...); bytes.HasSuffix(part, []byte("\n")) || len(t.line) > tailBytes {
			t.showRest()
		}
	}
	return len(p), nil
}

func (t *tail) showRest() {
	if len(t.line) > 0 {
		t.show(string(bytes.TrimRight(t.line, "\r\n")))
		t.line = nil
	}
}
