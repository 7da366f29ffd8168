package simulation

import (
	"flag"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"

	"github.com/ebb/ebb/internal/testenv/simulation/checker"
)

var (
	seeds       = flag.Uint64("seeds", 1500, "how many seeds to run")
	from        = flag.Uint64("from", 1, "the first seed")
	seed        = flag.Uint64("seed", 0, "run only this seed, and log all that happens")
	traces      = flag.String("traces", "", "write each seed's trace to a file in this directory, and check nothing")
	maxFailures = flag.Int64("failures", 5, "stop after this many failures")
)

func TestSeeds(t *testing.T) {
	if *seeds == 0 || *maxFailures < 1 {
		t.Fatal("-seeds and -failures must be at least 1, or no seed would run")
	}
	if *traces != "" {
		writeTraces(t, *traces)
		return
	}
	if *seed != 0 {
		if _, err := run(*seed, func(line string) { t.Log(line) }); err != nil {
			t.Fatal(err)
		}
		return
	}
	// A run uses little memory and frees it soon, so frequent collections only waste time.
	defer debug.SetGCPercent(debug.SetGCPercent(1000))
	var next atomic.Uint64
	var failures atomic.Int64
	var workers sync.WaitGroup
	var mu sync.Mutex
	total := checker.Tally{}
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for n := next.Add(1); n <= *seeds && failures.Load() < *maxFailures; n = next.Add(1) {
				tally, err := run(*from+n-1, nil)
				if err != nil {
					failures.Add(1)
					t.Errorf("-seed %d: %v", *from+n-1, err)
				}
				mu.Lock()
				for what, count := range tally {
					total[what] += count
				}
				mu.Unlock()
			}
		})
	}
	workers.Wait()
	for _, what := range slices.Sorted(maps.Keys(total)) {
		t.Logf("%9d %s", total[what], what)
	}
	// A run in which nothing happens keeps every promise, so each of these situations must occur in some run.
	for _, what := range []string{
		"stop", "forced stop", "uncordon", "revocation", "safe check", "END_REASON_EMPTY", "END_REASON_DEADLINE", "END_REASON_UNCORDONED",
		"completion after a surge", "settled with BLOCK_REASON_NO_ROOM",
		"stop refused by a budget", "stop refused by a webhook", "stop sent again", "settled with offers", "watch on drain.blocked",
		"completion after an operator's move", "settled with a last copy", "settled with BLOCK_REASON_PINNED", "stop of a pinned copy",
		"END_REASON_JOB_RETURNS", "END_REASON_NODE_DELETED", "completion of a deleted node", "stop of ebb's own copy",
		"stop of a misjudged copy", "preemption", "status of an open drain", "cordon", "surge", "unsurge", "stop with no capacity",
		"END_REASON_NODE_DOWN", "settled with extra copies", "settled with BLOCK_REASON_BUDGET", "settled with BLOCK_REASON_QUEUED",
		"settled with BLOCK_REASON_LIMIT", "urgent start beyond max_draining", "start spaced by a policy", "start in a window",
		"drain by a trigger", "dry run of a trigger", "retry by a trigger", "start spaced by a trigger", "wait for max_cordoned",
		"cancel by a trigger", "node given back by a trigger",
		"drain by a tag", "withdrawal of a running drain", "tag that was not withdrawn", "tag on a node that is out of service", "result complete", "result failed",
		"result cancelled", "result after a removed one", "settled with a tag at max_cordoned", "reload of the policy",
		"request that left with END_REASON_CANCELLED", "request that left with END_REASON_DEADLINE", "request that left with END_REASON_EMPTY",
		"retry of a rejected request", "drain just after an uncordon", "resume that leaves another pause", "safe check in a pause",
		"purge after a snapshot", "completion of a cut commit", "reuse of a request's sequence", "loss of commits", "loss of an unanswered request", "END_REASON_STATE_LOST", "repair",
		"step exec", "step reboot", "step verify", "interrupted step", "retry of a step", "start beside a node that is away",
		"update of one drain of a roll", "update of a roll that is draining", "update of a roll's shared drain", "restore after an update",
		"reboot by an agent", "sentinel that outlasted its reboot", "sentinel that was gone at its turn", "restart that is no reboot", "reboots halted",
		"run of a slow gate", "run of a flapping gate", "run of a silent gate", "run of a refusing gate", "gate asked again after an interruption",
		"stop after a pass", "stop that overrode a step", "stop that overrode a window", "stop in a window", "start after a pass", "start that overrode a step",
		"uncordon after a pass", "safe check after a pass", "END_REASON_STEP_FAILED", "settled with BLOCK_REASON_STEP",
		"settled with a requested cordon", "requested cordon after a cancel", "requested cordon after a roll", "requested cordon after a restart",
		"uncordon of a requested cordon", "cordon request for someone else's cordon",
		"ROLL_PHASE_DONE", "ROLL_PHASE_SKIPPED", "ROLL_PHASE_FAILED", "settled with ROLL_STATE_COMPLETE", "settled with ROLL_STATE_HALTED",
	} {
		if total[what] == 0 && *seeds >= 1000 && !t.Failed() {
			t.Errorf("no run had any %s", what)
		}
	}
}

// traceOf returns every line that a seed logs. It fails the test if ebb accepted no request, since empty traces are always equal.
func traceOf(t *testing.T, seed uint64) (lines []string) {
	t.Helper()
	_, _ = run(seed, func(line string) { lines = append(lines, line) })
	if !slices.ContainsFunc(lines, func(line string) bool { return strings.Contains(line, " stores Accepted ") }) {
		t.Fatalf("the trace of -seed %d shows no accepted request in its %d lines", seed, len(lines))
	}
	return lines
}

func TestASeedReplaysExactly(t *testing.T) {
	for seed := range uint64(40) {
		if diff := gocmp.Diff(traceOf(t, seed), traceOf(t, seed)); diff != "" {
			t.Fatalf("-seed %d runs differently the second time:\n%s", seed, diff)
		}
	}
}

// writeTraces stores one trace per seed, so that two versions of the code can be compared with diff.
func writeTraces(t *testing.T, dir string) {
	for n := *from; n < *from+*seeds; n++ {
		if err := os.WriteFile(filepath.Join(dir, strconv.FormatUint(n, 10)), []byte(strings.Join(traceOf(t, n), "\n")+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}
