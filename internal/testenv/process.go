package testenv

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
)

// Process is a program that a test has started.
type Process struct {
	tb             testing.TB
	name           string
	cmd            *exec.Cmd
	stdout, stderr buffer
	exited         chan struct{}
	hidden         bool
}

type buffer struct {
	mu   sync.Mutex
	data bytes.Buffer
}

func (b *buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.Write(p)
}

func (b *buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.String()
}

// Start runs a program in dir, with PATH and the given variables and no others, so that it
// finds no real cluster, proxy or credentials. If the test fails, its last lines are shown.
func Start(tb testing.TB, dir string, env []string, program string, args ...string) *Process {
	tb.Helper()
	p := &Process{tb: tb, exited: make(chan struct{})}
	p.name = strings.Join(append([]string{filepath.Base(program)}, args[:min(len(args), 2)]...), " ")
	p.cmd = exec.CommandContext(tb.Context(), program, args...)
	p.cmd.Dir, p.cmd.Env = dir, append([]string{"PATH=" + os.Getenv("PATH")}, env...)
	// Its children may keep its output open.
	p.cmd.Stdout, p.cmd.Stderr, p.cmd.WaitDelay = &p.stdout, &p.stderr, time.Second
	if err := p.cmd.Start(); err != nil {
		tb.Fatalf("%v (the scripts in e2e install what their suites need)", err)
	}
	go func() {
		_ = p.cmd.Wait()
		close(p.exited)
	}()
	tb.Cleanup(func() {
		<-p.exited
		// The race detector fails a program only as it exits, and most of these are killed.
		if _, report, raced := strings.Cut(p.Stderr(), "WARNING: DATA RACE"); raced {
			report, _, _ = strings.Cut(report, "==================")
			tb.Errorf("%s has a data race:%s", p.name, report)
		}
		if tb.Failed() && !p.hidden {
			lines := strings.Split(strings.TrimSpace(p.Stdout()+p.Stderr()), "\n")
			tb.Logf("--- %s\n%s", p.name, strings.Join(lines[max(len(lines)-15, 0):], "\n"))
		}
	})
	return p
}

// Stdout returns the standard output so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Stderr returns the standard error so far.
func (p *Process) Stderr() string { return p.stderr.String() }

// HideOutput keeps the process's output out of the log of a test that fails.
func (p *Process) HideOutput() *Process {
	p.hidden = true
	return p
}

// PID returns the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// PeakMiB returns the process's peak resident memory. It needs Linux.
func (p *Process) PeakMiB() float64 {
	p.tb.Helper()
	proc, err := procfs.NewProc(p.PID())
	Check(p.tb, err)
	status, err := proc.NewStatus()
	Check(p.tb, err)
	return float64(status.VmHWM) / (1 << 20)
}

// CPU is the processor time that a process has used. The process must have exited.
func (p *Process) CPU() time.Duration {
	return p.cmd.ProcessState.UserTime() + p.cmd.ProcessState.SystemTime()
}

// Exited reports whether the process has exited.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Await is like the package's Await, but fails at once if the process exits first.
func (p *Process) Await(what string, done func() bool) {
	p.tb.Helper()
	Await(p.tb, what+" from "+p.name, func() bool {
		exited := p.Exited()
		if done() {
			return true
		}
		if exited {
			p.tb.Fatalf("%s exited without %s", p.name, what)
		}
		return false
	})
}

// Says waits until the process has written each text to stdout or stderr.
func (p *Process) Says(texts ...string) *Process {
	p.tb.Helper()
	for _, text := range texts {
		p.Await("the words '"+text+"'", func() bool { return strings.Contains(p.Stdout()+p.Stderr(), text) })
	}
	return p
}

// Exits waits for the process to exit, and checks its exit code.
func (p *Process) Exits(code int) *Process {
	p.tb.Helper()
	Await(p.tb, p.name+" to exit", p.Exited)
	if got := p.cmd.ProcessState.ExitCode(); got != code {
		p.tb.Fatalf("%s exited with %d, want %d", p.name, got, code)
	}
	return p
}

// AwaitBuild is like Exits(0), but waits up to the test's own time limit, because compiling can take longer than Timeout.
func (p *Process) AwaitBuild() *Process {
	p.tb.Helper()
	<-p.exited
	return p.Exits(0)
}

// Signal sends the process a signal.
func (p *Process) Signal(signal syscall.Signal) *Process {
	p.tb.Helper()
	Check(p.tb, p.cmd.Process.Signal(signal))
	return p
}

// Kill ends the process with SIGKILL, and waits for it to exit.
func (p *Process) Kill() {
	p.tb.Helper()
	p.Signal(syscall.SIGKILL).Exits(-1)
}
