package chaos

import (
	"flag"
	"maps"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ebb/ebb/internal/chaos/checker"
)

var (
	seeds = flag.Uint64("seeds", 1500, "how many seeds to run")
	from  = flag.Uint64("from", 1, "the first seed")
	seed  = flag.Uint64("seed", 0, "run only this seed, and log all that happens")
	most  = flag.Int64("failures", 5, "stop after this many failures")
)

func TestSeeds(t *testing.T) {
	if *seed != 0 {
		if _, err := run(*seed, func(line string) { t.Log(line) }); err != nil {
			t.Fatal(err)
		}
		return
	}
	// A run's memory is small and soon garbage.
	defer debug.SetGCPercent(debug.SetGCPercent(1000))
	var next atomic.Uint64
	var failures atomic.Int64
	var workers sync.WaitGroup
	var mu sync.Mutex
	total := checker.Tally{}
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for n := next.Add(1); n <= *seeds && failures.Load() < *most; n = next.Add(1) {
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
	// Runs in which nothing got anywhere would keep every promise.
	for _, what := range []string{
		"stop", "forced stop", "uncordon", "revocation", "safe check", "END_REASON_EMPTY", "END_REASON_DEADLINE", "END_REASON_UNCORDONED",
		"completion after a surge", "at rest with BLOCK_REASON_NO_ROOM",
		"stop refused by a budget", "stop refused by a webhook", "stop sent again", "at rest with offers", "watch on drain.blocked",
		"completion after an operator's move", "at rest with a last copy", "at rest with BLOCK_REASON_PINNED", "stop of a pinned copy",
		"END_REASON_JOB_RETURNS", "END_REASON_NODE_DELETED", "completion of a deleted node", "stop of ebb's own copy",
		"stop of a misjudged copy", "preemption",
	} {
		if total[what] == 0 && *seeds >= 1000 && !t.Failed() {
			t.Errorf("no run had any %s", what)
		}
	}
}

func TestASeedReplaysExactly(t *testing.T) {
	for seed := range uint64(40) {
		var traces [2][]string
		for i := range traces {
			_, _ = run(seed, func(line string) { traces[i] = append(traces[i], line) })
		}
		for i, line := range traces[0] {
			if i >= len(traces[1]) || line != traces[1][i] {
				t.Fatalf("-seed %d goes another way the second time, at: %s", seed, line)
			}
		}
	}
}
