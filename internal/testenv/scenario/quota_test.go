package scenario

import (
	"fmt"
	"testing"

	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/wire"
)

func TestAStepStartsOnlyAsManyDrainsAsItsQuotaAllows(t *testing.T) {
	const nodes, commitSize = 200, 5
	var names []string
	for i := range nodes {
		names = append(names, fmt.Sprint("n", i))
	}
	r := newRig(t, names...)
	r.send(wire.DrainPause, `{}`)
	r.request(fmt.Sprintf(`{"selector":"!none","concurrency":%d}`, nodes))
	r.pass(tick)

	r.coordinator.CommitSize = commitSize
	r.coordinator.Inbox.Add(r.store(wire.DrainResume, `{}`))
	for steps, started := 1, 0; started < nodes; steps++ {
		r.coordinator.Step(r.now)
		now := 0
		for d := range r.coordinator.State.OpenDrains() {
			if state.Started(d) {
				now++
			}
		}
		if now == started || now-started > 2*commitSize || now < nodes && !r.coordinator.Unfinished {
			t.Fatalf("step %d went from %d started drains to %d, and Unfinished is %t", steps, started, now, r.coordinator.Unfinished)
		}
		started = now
	}
}
