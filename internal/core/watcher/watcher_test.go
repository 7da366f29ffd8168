package watcher

import (
	"strconv"
	"testing"
)

func TestRepeatsReachEveryIDThoughEachIsAddedAgain(t *testing.T) {
	const ids = 3*BatchSize + 1
	var r Repeats
	for i := range ids {
		r.Add(strconv.Itoa(i))
	}
	seen := map[string]bool{}
	for range 4 {
		next := r.Next()
		if len(next) > BatchSize {
			t.Fatalf("one repeat has %d ids", len(next))
		}
		for _, id := range next {
			seen[id] = true
			r.Add(id)
		}
	}
	if len(seen) != ids {
		t.Errorf("four repeats reached %d of %d ids", len(seen), ids)
	}
}
