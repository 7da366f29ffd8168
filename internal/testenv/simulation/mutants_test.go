package simulation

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
	"the bridge's own look at budgets":   {{"relay/moves.go", "!judge.Grant(a) && (!offer || !judge.Offer(a)) {", "judge.Verdict(a) == drain.Stay {"}},
	"the ownership of cordons":           {{"decide/admit.go", "Owned: !node.Cordoned || node.LateCordon,", "Owned: true,"}, {"relay/steps.go", "FoundCordoned: foundCordoned", "FoundCordoned: false"}},
	"the doubt over an inherited cordon": {{"relay/steps.go", "if hold.Owned && !hold.Seen {", "if false {"}, {"relay/steps.go", "if !b.View.Head.GetQuiet() {", "if false {"}},
	"the wait for an extra copy":         {{"drain/surge.go", "return own.Healthy > int(s.Count)", "return true"}},
	"the wait before scaling back":       {{"drain/surge.go", "if job.Count != s.RaisedTo ||", "if true ||"}},
	"the undoing of a surge":             {{"relay/surges.go", "return driver.UndoSurge(ctx, s)", "return driver.UndoSurge(ctx, &ebbv1.Surge{JobId: s.JobId, Id: 1})"}},
	"the doubt over an added copy":       {{"relay/surges.go", "!b.Now.Before(task.strayUntil)", "true"}},
	"the wait for a surge to be gone":    {{"decide/advance.go", "len(surges)+len(c.Awaited(d))", "len(c.Awaited(d))"}},
	"the check for room":                 {{"relay/moves.go", "stop.CheckRoom = asks &&", "stop.CheckRoom = false &&"}},
	"the shift after a clock's jump":     {{"store/reckoning.go", "return own.Sub(r.least)", "return 0"}},

	"each owner's last copy":                        {{"drain/moves.go", "budgets[0].Allows(standing) && (standing != Healthy || !j.lastCopy(a))", "budgets[0].Allows(standing)"}},
	"the last copy in an offer":                     {{"drain/offers.go", " || j.lastCopy(a) {", " {"}},
	"the last copy of a version":                    {{"drain/owners.go", "return cmp.Or(a.VersionId, a.JobId)", "return cmp.Or(a.JobId)"}},
	"the last copy beside copies that have no node": {{"drain/owners.go", "return counted == wanted", "return true"}},
	"the making of offers":                          {{"drain/moves.go", "{j.Grant, j.Offer}", "{j.Grant}"}},
	"the wait before an offer":                      {{"drain/offers.go", "!stalled && !j.neverOpens(b)", "!stalled && false"}},
	"ebb's own rules in an offer":                   {{"drain/offers.go", " || j.held(a) ||", " ||"}},
	"the withdrawal of a refused offer":             {{"relay/moves.go", "if offer && !now.forced &&", "if false &&"}},
	"the back-off after a refusal": {
		{"drain/offers.go", " || w.backsOff(a) ||", " ||"},
		{"relay/moves.go", "last.waits(now, b.Now) {", "false {"},
	},
	"the honouring of Retry-After":           {{"relay/refusals.go", "min(asked, drain.MaxRetryAfter)", "0"}},
	"the memory of a refusal after its move": {{"relay/moves.go", "delete(b.moves, allocID)", "delete(b.moves, allocID); delete(b.refused, allocID)"}},
	"the steadiness of drain.blocked":        {{"drain/blockers.go", `(!move.Offer || w.View.Result(move.Serial).GetDetail() != "")`, "true"}},
	"the keeping of a pinned copy":           {{"drain/moves.go", " || j.world.Pinned(a)", ""}},
	"the naming of a pinned copy":            {{"drain/blockers.go", "explain(w.Pinned, w.pinBlocker)", ""}},
	"the keeping of a copy that must return": {{"drain/moves.go", "return exempt(a) || returns(a)", "return exempt(a) || returns(a) && a.PinnedBy == \"\""}},
	"the order past a returning copy":        {{"drain/gate.go", "if returns(a) {", "if false && returns(a) {"}},
	"the stages behind a returning copy": {
		{"drain/gate.go", "if returning.Stage < front.Stage {", "if front.Stage == ebbv1.Stage_STAGE_EMPTY {"},
		{"drain/pinned.go", "case RankOf(w.View.Job(a.JobId)).Stage > d.Stage:", ""},
		{"relay/steps.go", "len(early) > 0 {", "false {"},
	},
	"the rest leaving before a job's return fails a drain": {{"drain/pinned.go", "case !returns(a):\n\t\t\treturn \"\"", "case !returns(a):"}},
	"the completion of a node that was deleted empty":      {{"relay/observe.go", "b.noteDeletedEmpty(id)", ""}},
	"the failure of a node that was deleted early":         {{"decide/reports.go", "if !c.DeletedEmpty(d) {", "if false {"}},
	"the place of ebb's own jobs in the order":             {{"drain/gate.go", "case job.PartOfEbb:", "case false:"}},
	"the moving of ebb's own copies one at a time":         {{"drain/moves.go", " || j.movingPartOfEbb(a) != nil", ""}},
	"the wait for an own copy whose drain has ended":       {{"drain/self.go", "j.ownJobs = w.unsettledPartsOfEbb()", "j.ownJobs = w.PartsOfEbb()"}},
	"the slot of a bad copy that runs":                     {{"drain/moves.go", "budgets[0].allowsRunning() &&", "budgets[0].Allows(Bad) &&"}},
	"the room for a bad copy that runs":                    {{"drain/budget.go", "(standing != Bad || a.Running)", "standing != Bad"}},
	"the pin of a bad copy that runs":                      {{"drain/pinned.go", "(w.Standing(a) != Bad || a.Running)", "w.Standing(a) != Bad"}},
	"the preemption by a dead copy's replacement":          {{"relay/moves.go", "if asks && !stop.CheckRoom {", "if false {"}},
	"the wait for batch work before an uncordon":           {{"relay/steps.go", `!over && exiting != "":`, `exiting == "?":`}},
	"the lifting of a late mark's cordon":                  {{"decide/advance.go", "c.liftLateCordon(nodeID)", ""}},
	"the obstacle to a surge":                              {{"drain/surge.go", ` || w.View.Job(jobID).SurgeObstacle != ""`, ""}},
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
