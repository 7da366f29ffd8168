package manual_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ebb/ebb/internal/testenv/manual"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// entries returns, in sorted order, the code in the first column of a section of the runbook. It leaves out the rows that lack a meaning or an action.
func entries(t *testing.T, heading string) (names []string) {
	t.Helper()
	_, section, _ := strings.Cut(manual.Read(t, "docs/runbook.md"), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	for _, row := range regexp.MustCompile(`(?m)^\| ([^|]+) \| [^|]+ \| [^|]+ \|$`).FindAllStringSubmatch(section, -1) {
		for _, code := range regexp.MustCompile("`([^`]+)`").FindAllStringSubmatch(row[1], -1) {
			names = append(names, code[1])
		}
	}
	if len(names) == 0 {
		t.Fatalf("the runbook has no entries under %q", heading)
	}
	return slices.Sorted(slices.Values(names))
}

func TestTheRunbookHasEveryBlocker(t *testing.T) {
	var reasons []string
	for number := range ebbv1.BlockReason_name {
		if number != 0 {
			reasons = append(reasons, words.Enum(ebbv1.BlockReason(number)))
		}
	}
	slices.Sort(reasons)
	if diff := cmp.Diff(reasons, entries(t, "A drain is blocked")); diff != "" {
		t.Errorf("-reasons +runbook:\n%s", diff)
	}
}

func TestTheRunbookHasEveryAlert(t *testing.T) {
	var alerts []string
	for _, rules := range sources(t, "deploy/prometheus") {
		for _, rule := range regexp.MustCompile(`\balert: *(\w+)`).FindAllStringSubmatch(rules, -1) {
			alerts = append(alerts, rule[1])
		}
	}
	slices.Sort(alerts)
	if diff := cmp.Diff(alerts, entries(t, "Alerts")); diff != "" {
		t.Errorf("-alerts +runbook:\n%s", diff)
	}
}

// The causes are free text, so this cannot find one that the runbook lacks. It finds one whose words have changed.
func TestTheRunbookQuotesCausesThatTheCodeHas(t *testing.T) {
	var code strings.Builder
	for name, text := range sources(t, "internal", "pkg", "services") {
		if strings.HasSuffix(name, ".go") && !strings.HasSuffix(name, "_test.go") {
			code.WriteString(text)
		}
	}
	for _, cause := range entries(t, "ebb is not ready") {
		if !strings.Contains(code.String(), cause) {
			t.Errorf("no message has the words %q", cause)
		}
	}
}
