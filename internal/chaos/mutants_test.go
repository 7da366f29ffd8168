package chaos

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

var mutate = flag.Bool("mutate", false, "build the simulation with each safeguard taken out in turn, and see a seed fail")

// mutants takes out one safeguard each. Where there are several lines of defence, it takes out all.
var mutants = map[string][]edit{
	"the fence": {{"chaos/stream_test.go", "if s.head != b.Replaces {", "if false {"}},
	"the counting of moves in flight": {
		{"drain/budget.go", "if standing < Leaving && inFlight(a.Id) {", "if false {"},
	},
	"the wait for the cordon": {
		{"drain/node.go", "case Cordoning(hold) && node.Cordoned && w.Done(hold.Step):", "case Cordoning(hold):"},
		{"drain/node.go", "(hold.Seen || !hold.Owned) && (!node.Cordoned || hold.Owned && node.ForeignCordon)", "false"},
		{"decide/reports.go", "!c.View.Result(hold.Step.Serial).FoundCordoned", "true"},
	},
	"the bridge's check for staleness": {{"relay/calls.go", `if b.Problem(now) != "" {`, "if false {"}},
	"the readers' check for staleness": {{"cluster/fresh.go", `v.Problem(now) == "" && !v.Head.Partial`, "v.Filled()"}},
	"the wait for exits": {
		{"drain/world.go", "return a != nil && (a.State != ", "return a != nil && a.State != ebbv1.AllocState_ALLOC_STATE_STOPPING && (a.State != "},
		{"relay/steps.go", "len(early) > 0 {", "false {"},
	},
	"the grace of a vanished alloc":      {{"drain/world.go", " || w.Now.Before(w.GraceEnd(a)))", ")"}},
	"the wait for a stored cancel":       {{"decide/reports.go", " || c.out.head.RequestCursor < r.LastCancel", ""}},
	"the bridge's own look at budgets":   {{"relay/moves.go", "if !b.Judge(made).Grant(a) {", "if b.Judge(made).Verdict(a) == drain.Stay {"}},
	"the ownership of cordons":           {{"decide/admit.go", "Owned: !node.Cordoned,", "Owned: true,"}, {"relay/steps.go", "FoundCordoned: foundCordoned", "FoundCordoned: false"}},
	"the doubt over an inherited cordon": {{"relay/steps.go", "if hold.Owned && !hold.Seen {", "if false {"}, {"relay/steps.go", "if !b.View.Head.GetQuiet() {", "if false {"}},
	"the wait for an extra copy":         {{"drain/surge.go", "return own.Healthy > int(s.Count)", "return true"}},
	"the wait before scaling back":       {{"drain/surge.go", "if job.Count != s.RaisedTo ||", "if true ||"}},
	"the undoing of a surge":             {{"relay/surges.go", "return driver.UndoSurge(ctx, s)", "return driver.UndoSurge(ctx, &ebbv1.Surge{JobId: s.JobId, Id: 1})"}},
	"the doubt over an added copy":       {{"relay/surges.go", "!b.Now.Before(task.strayUntil)", "true"}},
	"the wait for a surge to be gone":    {{"decide/advance.go", "len(surges)+len(c.Awaited(d))", "len(c.Awaited(d))"}},
	"the check for room":                 {{"relay/moves.go", "stop.CheckRoom = b.NeedsRoom(a) &&", "stop.CheckRoom = false &&"}},
	"the shift after a clock's jump":     {{"store/reckoning.go", "return own.Sub(r.least)", "return 0"}},
}

type edit struct{ file, old, replacement string }

// overlay writes the edited files, and returns a file for go's -overlay. So the checkout stays as it is.
func overlay(t *testing.T, edits []edit) string {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir, replace := t.TempDir(), map[string]string{}
	for _, e := range edits {
		path, err := filepath.Abs(filepath.Join("..", e.file))
		must(err)
		source := path
		if replace[path] != "" {
			source = replace[path]
		}
		text, err := os.ReadFile(source)
		must(err)
		if n := strings.Count(string(text), e.old); n != 1 {
			t.Fatalf("%s has %q %d times; bring the mutant up to date", e.file, e.old, n)
		}
		replace[path] = filepath.Join(dir, strings.ReplaceAll(e.file, "/", "-"))
		must(os.WriteFile(replace[path], []byte(strings.Replace(string(text), e.old, e.replacement, 1)), 0o600))
	}
	data, err := json.Marshal(map[string]map[string]string{"Replace": replace})
	must(err)
	path := filepath.Join(dir, "overlay.json")
	must(os.WriteFile(path, data, 0o600))
	return path
}

// TestMutants makes sure that each mutant still fits the code, and with -mutate that the checker catches it.
func TestMutants(t *testing.T) {
	for name, edits := range mutants {
		t.Run(name, func(t *testing.T) {
			if file := overlay(t, edits); *mutate {
				out, _ := exec.CommandContext(t.Context(), "go", "test", "-overlay", file, "-vet=off", "-run", "Seeds", ".", "-seeds", "20000", "-failures", "1").CombinedOutput()
				caught := regexp.MustCompile(`-seed (\d+): promise.{0,150}`).FindSubmatch(out)
				if caught == nil {
					t.Fatalf("no seed broke a promise:\n%s", out)
				}
				t.Logf("%s", caught[0])
				seed, _ := strconv.ParseUint(string(caught[1]), 10, 64)
				if _, err := run(seed, nil); err != nil {
					t.Errorf("that seed fails with the safeguard too: %v", err)
				}
			}
		})
	}
}
