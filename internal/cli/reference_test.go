package cli

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func read(t *testing.T, patterns ...string) (text string) {
	t.Helper()
	for _, pattern := range patterns {
		paths, _ := filepath.Glob(filepath.Join("..", "..", pattern))
		if len(paths) == 0 {
			t.Fatalf("no file matches %s", pattern)
		}
		for _, path := range paths {
			data, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			text += string(data)
		}
	}
	return text
}

func wholeManual(t *testing.T) string {
	t.Helper()
	return read(t, "README.md", "docs/*.md", "docs/*/*.md")
}

func walk(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, sub := range cmd.Commands() {
		walk(sub, visit)
	}
}

// checkCommandLine fails the test unless line names an existing command and uses only flags that the command has.
func checkCommandLine(t *testing.T, line string) {
	t.Helper()
	var args []string
	for _, word := range strings.Fields(regexp.MustCompile(`'[^']*'`).ReplaceAllString(line, "text"))[1:] {
		if strings.ContainsAny(word[:1], "#|&>") {
			break
		}
		args = append(args, word)
	}
	cmd, rest, err := newRoot().Find(args)
	for _, word := range rest {
		if name, isFlag := strings.CutPrefix(strings.Split(word, "=")[0], "--"); isFlag && err == nil && cmd.Flags().Lookup(name) == nil {
			t.Errorf("%s: there is no such flag as --%s", line, name)
		}
	}
	if err != nil && args[0] != "completion" {
		t.Errorf("%s: %v", line, err)
	}
}

func TestEveryCommandHasAnExample(t *testing.T) {
	if commands := newRoot().Commands(); len(commands) < 10 {
		t.Fatalf("only %d commands were found", len(commands))
	}
	walk(newRoot(), func(cmd *cobra.Command) {
		if !strings.Contains(cmd.Example, cmd.CommandPath()) {
			t.Errorf("%s lacks an example", cmd.CommandPath())
		}
		for line := range strings.Lines(cmd.Example) {
			if _, command, found := strings.Cut(line, " ebb "); found {
				checkCommandLine(t, "ebb "+command)
			}
		}
	})
}

func TestTheManualsCommandsExist(t *testing.T) {
	docs := wholeManual(t)
	lines := regexp.MustCompile("`(ebb [a-z][^`]*)`").FindAllStringSubmatch(docs, -1)
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllString(strings.ReplaceAll(docs, "\\\n", ""), -1) {
		// The path of a Nomad variable can end in /ebb, and is not a command.
		block = regexp.MustCompile(`nomad/jobs/\S+`).ReplaceAllString(block, "PATH")
		lines = append(lines, regexp.MustCompile(`(?m)(?:^ *|/)(ebb [a-z].*)$`).FindAllStringSubmatch(block, -1)...)
	}
	if len(lines) < 50 {
		t.Fatalf("only %d commands were found", len(lines))
	}
	for _, line := range lines {
		checkCommandLine(t, line[1])
	}
}

func TestEverySubjectIsInTheManualWithItsMessage(t *testing.T) {
	source, docs := read(t, "internal/wire/subjects.go", "internal/wire/events.go"), read(t, "docs/reference/subjects.md")
	subjects := regexp.MustCompile(`Subject = wire\.(\w+) +// (\w+)`).FindAllStringSubmatch(read(t, "pkg/bus/subjects.go"), -1)
	if len(subjects) < 20 {
		t.Fatalf("only %d subjects were found", len(subjects))
	}
	for _, subject := range subjects {
		name := regexp.MustCompile(`\b` + subject[1] + ` += "(.*)"`).FindStringSubmatch(source)[1]
		if !regexp.MustCompile("(?m)^\\|.*`" + regexp.QuoteMeta(name) + "`.*`" + subject[2] + "`").MatchString(docs) {
			t.Errorf("docs/reference/subjects.md has no row for %s and its %s", name, subject[2])
		}
	}
}
