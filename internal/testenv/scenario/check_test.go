package scenario

import (
	"testing"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/internal/explain"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func (r *rig) wantCheck(node string, safe bool, says string) {
	r.Helper()
	reply := explain.Check(r.coordinator.Snapshot, &ebbv1.CheckQuery{Node: node})
	r.equal("whether "+node+" is safe", reply.GetSafe(), safe)
	r.wantText(reply.Reason, says)
}

func TestANodeIsSafeOnlyWhileCordonedAndEmptyOnAFreshMirror(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "web"}, "n1")
	r.run(sim.Job{Name: "shipper", Class: system}, "n1")
	r.drain("n1", `"ignore_system":true`)
	r.pass(5 * time.Second)
	r.wantCheck("n1", false, "its drain has not ended")
	r.awaitComplete("n1")
	r.wantCheck("n1", true, "but for 1 exempt alloc")

	r.crash(bridgeProcess)
	r.pass(4 * time.Second)
	r.wantCheck("n1", false, "stale")
	r.start(bridgeProcess)
	r.run(sim.Job{Name: "intruder", Class: batch, RunTime: time.Minute}, "n1")
	r.pass(time.Second)
	r.wantCheck("n1", false, "it runs intruder")
	r.pass(time.Minute)
	r.wantCheck("n1", true, "cordoned and empty")

	// The check answers from the mirror, before any watcher has reported.
	r.crash(nodewatcherProcess)
	r.Cordon("n1", false)
	r.pass(tick)
	r.Cordon("n1", true)
	r.pass(tick)
	r.wantCheck("n1", false, "back in service")
}
