package scenario

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/wire"
)

func TestAStepStartsOnlyAsManyDrainsAsItsQuotaAllows(t *testing.T) {
	const nodes, rolls, commitSize = 120, 6, 5
	request := fmt.Sprintf(`{"selector":"!none","concurrency":%d}`, nodes)
	// Each case leaves the drains of all nodes ready to start, but for a pause.
	for name, prepare := range map[string]func(r *rig, names []string){
		"one request": func(r *rig, _ []string) {
			r.send(wire.DrainPause, `{}`)
			r.request(request)
		},
		"several rolls": func(r *rig, names []string) {
			r.send(wire.DrainPause, `{}`)
			for i, size := 0, nodes/rolls; i < rolls; i++ {
				r.roll(`{"id":"r%d","drain":{"nodes":["%s"],"concurrency":%d},"steps":[%s]}`,
					i, strings.Join(names[i*size:][:size], `","`), size, execStep).work(tick)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			r, names := newFleet(t, nodes)
			prepare(r, names)
			r.pass(time.Second)

			r.coordinator.CommitSize = commitSize
			r.coordinator.Inbox.Add(r.store(wire.DrainResume, `{}`))
			for steps, started := 1, 0; started < nodes; steps++ {
				r.coordinator.Step(r.now)
				now, inSlots := r.coordinator.State.Started(), 0
				for range r.coordinator.State.Rolls.AllInSlots() {
					inSlots++
				}
				if steps > nodes || max(now, inSlots)-started > 2*commitSize || now < nodes && !r.coordinator.Unfinished {
					t.Fatalf("step %d went from %d started drains to %d, with %d nodes in the slots of rolls, and Unfinished is %t",
						steps, started, now, inSlots, r.coordinator.Unfinished)
				}
				started = now
			}
		})
	}
}
