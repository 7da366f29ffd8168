// Package manual reads the README and the pages under docs/, for the tests that check them against the code.
package manual

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// regenerate is the command that rewrites the generated pages.
const regenerate = "go test ./internal/cli ./internal/config -run Reference -update"

var update = flag.Bool("update", false, "rewrite the generated pages under docs/")

// Path returns the absolute path of a file of the repository.
func Path(tb testing.TB, name string) string {
	tb.Helper()
	dir, err := os.Getwd()
	for ; err == nil && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "cmd", "ebb")); err == nil {
			return filepath.Join(dir, name)
		}
	}
	tb.Fatal("the test does not run inside the repository")
	return ""
}

// Read returns the text of a file of the repository.
func Read(tb testing.TB, name string) string {
	tb.Helper()
	data, err := os.ReadFile(Path(tb, name))
	if err != nil {
		tb.Fatal(err)
	}
	return string(data)
}

// CheckGenerated fails the test unless a generated page has this text. With -update, it writes the page instead.
func CheckGenerated(tb testing.TB, name, text string) {
	tb.Helper()
	text = "<!-- Do not edit. This page is generated from the code by: " + regenerate + " -->\n\n" + text
	if *update {
		if err := os.WriteFile(Path(tb, name), []byte(text), 0o600); err != nil {
			tb.Fatal(err)
		}
	} else if diff := cmp.Diff(Read(tb, name), text); diff != "" {
		tb.Errorf("%s is stale (-page +code). Run: %s\n%s", name, regenerate, diff)
	}
}

// Row returns a line of a Markdown table.
func Row(cells ...string) string {
	row := "|"
	for _, cell := range cells {
		row += " " + strings.ReplaceAll(cell, "|", `\|`) + " |"
	}
	return row + "\n"
}
