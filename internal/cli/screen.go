package cli

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"

	"github.com/mattn/go-runewidth"
	"github.com/spf13/cobra"
	"golang.org/x/term"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/internal/words"
)

// screen writes results to stdout and progress to stderr. Every line is made printable,
// since names and meta come from outside. On a terminal it keeps a live block below the lines.
type screen struct {
	stdout, stderr io.Writer
	terminal       bool
	// json is set if stdout is for events alone. Results then go to stderr.
	json bool

	mu   sync.Mutex
	live []string
	// lastWait is the problem that was last passed to wait.
	lastWait string
}

func newScreen(cmd *cobra.Command) *screen {
	stdout, stderr := cmd.OutOrStdout(), cmd.ErrOrStderr()
	return &screen{stdout: stdout, stderr: stderr, terminal: isTerminal(stdout) && isTerminal(stderr) && os.Getenv("TERM") != "dumb"}
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

func (s *screen) result(format string, args ...any) {
	s.results([]string{fmt.Sprintf(format, args...)})
}

func (s *screen) results(lines []string) {
	w := s.stdout
	if s.json {
		w = s.stderr
	}
	for _, line := range lines {
		s.line(w, line)
	}
}

func (s *screen) note(format string, args ...any) {
	s.line(s.stderr, fmt.Sprintf(asInvoked(format), args...))
}

// wait prints what the command is waiting for, unless it has just printed the same. An empty problem only resets that.
func (s *screen) wait(problem string) {
	s.mu.Lock()
	same := problem == s.lastWait
	s.lastWait = problem
	s.mu.Unlock()
	if !same && problem != "" {
		s.note("%s; still trying", problem)
	}
}

func (s *screen) line(w io.Writer, text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.erase()
	_, _ = fmt.Fprintln(w, words.Printable(text))
	s.draw()
}

// show replaces the live block. It is wrapped and cut to the terminal, since
// lines that the terminal wraps or scrolls away cannot be erased.
func (s *screen) show(lines []string) {
	file, ok := s.stderr.(*os.File)
	if !s.terminal || !ok {
		return
	}
	width, height, err := term.GetSize(int(file.Fd()))
	if err != nil || width < 20 || height < 4 {
		width, height = 80, 24
	}
	var fitted []string
	for _, line := range lines {
		fitted = append(fitted, wrap(words.Printable(line), width-1)...)
	}
	if limit := height - 2; len(fitted) > limit {
		fitted = append(fitted[:limit], fmt.Sprintf("... and %s", words.Count(len(fitted)-limit, "more line")))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.erase()
	s.live = fitted
	s.draw()
}

// wrap breaks a line at spaces, and indents the continuation lines.
func wrap(line string, width int) []string {
	var lines []string
	for runewidth.StringWidth(line) > width {
		const indent = "      "
		fits := runewidth.Truncate(line, width, "")
		if space := strings.LastIndexByte(fits, ' '); space > len(indent) {
			fits = fits[:space]
		}
		lines, line = append(lines, fits), indent+strings.TrimLeft(line[len(fits):], " ")
	}
	return append(lines, line)
}

func (s *screen) erase() {
	if len(s.live) > 0 {
		_, _ = fmt.Fprintf(s.stderr, "\r\x1b[%dA\x1b[J", len(s.live))
	}
}

func (s *screen) draw() {
	if len(s.live) > 0 {
		_, _ = fmt.Fprintln(s.stderr, strings.Join(s.live, "\n"))
	}
}

func (s *screen) printJSON(m proto.Message) error {
	data, err := wire.CompactJSON(m)
	if err == nil {
		_, err = fmt.Fprintf(s.stdout, "%s\n", data)
	}
	return err
}
