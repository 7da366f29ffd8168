package scenario

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/config"
	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	byFailures = ebbv1.BlockReason_BLOCK_REASON_FAILURES
	byLimit    = ebbv1.BlockReason_BLOCK_REASON_LIMIT
	byPause    = ebbv1.BlockReason_BLOCK_REASON_PAUSED
	byQueue    = ebbv1.BlockReason_BLOCK_REASON_QUEUED
	byWindow   = ebbv1.BlockReason_BLOCK_REASON_WINDOW
)

// newFleet has the nodes n001, n002 and so on, in the pool p. The clock starts on a Tuesday at midnight, UTC.
func newFleet(t *testing.T, size int) (r *rig, nodes []string) {
	t.Helper()
	for i := range size {
		nodes = append(nodes, fmt.Sprintf("n%03d", i+1))
	}
	r = newRig(t, nodes...)
	for _, node := range nodes {
		r.Label(node, "pool", "p")
	}
	r.quiesce()
	r.began = r.now
	return r, nodes
}

// load reads a policy file that has this text.
func (r *rig) load(text string) *ebbv1.Policy {
	r.Helper()
	path := filepath.Join(r.TempDir(), "policy.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		r.Fatal(err)
	}
	contents, err := config.Load(path)
	if err != nil {
		r.Fatal(err)
	}
	return contents.Policy
}

// configure gives the coordinator a policy file.
func (r *rig) configure(text string) {
	r.Helper()
	r.policy = r.load(text)
	r.coordinator.SetPolicy(r.policy)
	r.quiesce()
}

func (r *rig) cordoned() (nodes []string) {
	for node, cordoned := range r.witness.cordoned {
		if cordoned {
			nodes = append(nodes, node)
		}
	}
	slices.Sort(nodes)
	return nodes
}

// starts returns when each drain started.
func (r *rig) starts() (starts []time.Duration) {
	for _, started := range eventsOf[*ebbv1.DrainStarted](r) {
		starts = append(starts, started.At.AsTime().Sub(r.began))
	}
	return starts
}

func TestSpacingHoldsAcrossARestartAndEachNodeIsToldItsTime(t *testing.T) {
	r, nodes := newFleet(t, 20)
	r.stride = 2 * time.Second
	r.run(sim.Job{Name: "shipper", Class: system, StopDelay: 10 * time.Second}, nodes...)
	r.request(`{"selector":"pool=p","spacing":"30m"}`)
	var promised []time.Duration
	for i, node := range last[*ebbv1.Accepted](r).Nodes {
		promised = append(promised, node.ExpectedStart.AsTime().Sub(r.began))
		r.equal("the start promised", promised[i], time.Duration(i)*30*time.Minute)
	}
	r.pass(285 * time.Minute)
	r.start(services...)
	r.pass(time.Minute)
	r.request(`{"nodes":["n015"]}`)
	joined := last[*ebbv1.Accepted](r).Nodes[0]
	r.equal("the second answer", []any{joined.AlreadyScheduled, joined.ExpectedStart.AsTime().Sub(r.began)}, []any{true, promised[14]})
	r.equal("the status", r.status("n015").ExpectedStart.AsTime().Sub(r.began), promised[14])
	r.pass(285 * time.Minute)
	r.equal("the starts", r.starts(), promised)
	r.equal("what the deadline of a selector does", last[*ebbv1.DrainStarted](r).OnDeadline, ebbv1.OnDeadline_ON_DEADLINE_FAIL)
}

func TestCopiesAreNeverDownInTwoZonesAtOnce(t *testing.T) {
	r, nodes := newFleet(t, 12)
	zoneOf := map[string]string{}
	for i, node := range nodes[:9] {
		zoneOf[node] = fmt.Sprint("z", i%3)
		r.Label(node, "zone", zoneOf[node])
	}
	r.run(sim.Job{Name: "store", MaxParallel: 3}, nodes[:9]...)
	r.request(`{"selector":"pool","one_at_a_time_by":"zone"}`)
	r.wantText(last[*ebbv1.Rejected](r).Cause, `"zone"`, "missing from n010, n011, n012")
	r.request(`{"selector":"zone","one_at_a_time_by":"zone","concurrency":9,"cordon_first":true}`)
	r.wantBlocker("n002", byQueue, "the nodes in z0 go first")
	r.awaitComplete("n009")

	var stops []string
	for _, c := range r.witness.history {
		if c.Called && c.Alloc != "" {
			stops = append(stops, fmt.Sprint(c.At.Sub(r.began), " ", zoneOf[c.Node]))
		}
	}
	r.equal("the stops", stops, []string{"0s z0", "0s z0", "0s z0", "11s z1", "11s z1", "11s z1", "22s z2", "22s z2", "22s z2"})
}

func TestWithCordonFirstEachAllocMovesOnceAndACancelLiftsTheCordons(t *testing.T) {
	r := newRig(t, "n1", "n2", "n3", "n4")
	r.run(sim.Job{Name: "web"}, "n1", "n2", "n3")
	r.began = r.now
	r.request(`{"id":"r1","nodes":["n1","n2","n3"],"cordon_first":true}`)
	r.pass(15 * time.Second)
	r.start(services...)
	r.send(wire.DrainCancel, `{"request_id":"r1"}`)
	r.pass(time.Minute)
	// The new bridge first waits out any call that the dead one had made.
	r.wantCalls("0s cordon n1", "0s cordon n2", "0s cordon n3", "0s stop web n1", "11s stop web n2", "25s uncordon n2", "25s uncordon n3")
}

func TestWhenTheRebootScriptDiesOnlyItsNodesAreOutAndTheRequestPauses(t *testing.T) {
	r, nodes := newFleet(t, 200)
	r.stride = time.Second
	r.request(`{"id":"patch","selector":"pool=p","concurrency":5,"hold_until":"restored","return_timeout":"10m"}`)
	r.wantBlocker("n006", byQueue, "1 node of the request must be back in service")
	r.send(wire.NodeRestore, `{"nodes":["n001","n002"],"after_reboot":true}`)
	r.pass(time.Minute)
	r.equal("the nodes out", r.cordoned(), nodes[:5])
	r.Boot("n001")
	r.Delete("n003")
	delete(r.witness.cordoned, "n003")
	r.pass(5 * time.Second)
	out := []string{"n002", "n004", "n005", "n006", "n007"}
	r.equal("the nodes out", r.cordoned(), out)

	r.start(services...)
	r.pass(time.Hour)
	r.equal("the nodes out", r.cordoned(), out)
	r.wantBlocker("n008", byFailures, "was not back within 10m", "ebb resume --request patch")
	r.equal("what drain.blocked says", last[*ebbv1.DrainBlocked](r).Blockers[0].Reason, byFailures)
	r.send(wire.DrainResume, `{"request_id":"patch"}`)
	r.pass(time.Hour)
	r.equal("the nodes out after a resume", r.cordoned(), out)
	blocker := r.wantBlocker("n008", byQueue, "keep their slots", "n002")
	r.equal("whether waiting helps", blocker.WaitingHelps, false)
	r.wantText(blocker.WaysOut[0].Command, "ebb restore n00")

	// A node is counted as failed only once, so the request goes on with the slot that is freed.
	r.restore("n004")
	r.pass(time.Minute)
	r.equal("the nodes out", r.cordoned(), []string{"n002", "n005", "n006", "n007", "n008"})
	r.send(wire.DrainCancel, `{"all":true}`)
	r.wantText(r.warnings(), "request patch is no longer waiting for 5 drained nodes", "n002, n005, n006, n007, n008")
}

func TestAFailedOrForcedDrainPausesItsRequest(t *testing.T) {
	r := newRig(t, "n1", "n2", "n3")
	r.run(sim.Job{Name: "job", Class: batch}, "n1", "n2")
	r.mayForceAfter(0)
	r.request(`{"nodes":["n1","n2","n3"],"deadline":"1m","max_failures":2}`)
	r.pass(5 * time.Minute)
	r.wantBlocker("n3", byFailures, "2 failures", "n2 was forced")
}

func TestAPauseHaltsEverythingDurablyAndCostsNoDeadlineItsTime(t *testing.T) {
	r := newRig(t, "n1", "n2", "n3", "n4")
	r.run(sim.Job{Name: "web"}, "n1", "n1")
	r.run(sim.Job{Name: "job", Class: batch}, "n1")
	r.mayForceAfter(11 * time.Minute)
	r.drain("n1", `"deadline":"1m"`)
	r.pass(5 * time.Second)
	r.crash(coordinatorProcess)
	r.send(wire.DrainPause, `{"message":"incident"}`)
	r.start(services...)
	r.request(`{"nodes":["n4"],"now":true}`)
	r.pass(5 * time.Minute)
	r.start(services...)
	r.pass(5 * time.Minute)
	r.wantBlocker("n1", byPause, "all drains are paused (incident)")
	r.wantBlocker("n4", byPause)

	r.send(wire.DrainResume, ``)
	r.awaitComplete("n1")
	calls := slices.DeleteFunc(slices.Clone(r.witness.history), func(c sim.Change) bool { return !c.Called || c.Node != "n1" })
	r.equal("when the second copy and the batch work were stopped",
		[]time.Duration{calls[2].At.Sub(r.began), calls[3].At.Sub(r.began)}, []time.Duration{10*time.Minute + 5*time.Second, 11 * time.Minute})
}

func TestAPauseOfOneRequestLeavesTheRestAlone(t *testing.T) {
	r := newRig(t, "n1", "n2", "n3")
	r.holdCalls = true
	r.request(`{"id":"r1","nodes":["n1"]}`, `{"id":"r2","nodes":["n2"]}`)
	r.send(wire.DrainPause, `{"request_id":"r1"}`)
	r.holdCalls = false
	r.pass(time.Minute)
	r.equal("the nodes cordoned", r.cordoned(), []string{"n2"})
	r.send(wire.DrainResume, `{}`)
	r.wantText(strings.Join(last[*ebbv1.Accepted](r).Warnings, ""), "paused by themselves", "r1")
	r.send(wire.DrainResume, `{"request_id":"r1"}`)
	r.awaitComplete("n1")
}

func TestThePolicysLimitsHoldOverAllRequests(t *testing.T) {
	r, nodes := newFleet(t, 20)
	r.run(sim.Job{Name: "job", Class: batch, RunTime: 10 * time.Minute}, nodes...)
	r.configure("limits: {max_draining: 10%, spacing: 30s}")
	r.request(`{"nodes":["n001"]}`, `{"nodes":["n002"]}`, `{"nodes":["n003"]}`)
	r.pass(time.Minute)
	r.wantBlocker("n003", byLimit, "max_draining", "2 nodes out")
	r.awaitComplete("n003")
	r.equal("the starts", r.starts(), []time.Duration{0, 30 * time.Second, 10 * time.Minute})
}

func TestADrainStartsOnlyInAWindowThatItsDeadlineFitsIn(t *testing.T) {
	r, _ := newFleet(t, 3)
	r.stride = 2 * time.Second
	r.configure(`limits: {windows: [{days: [mon, tue], from: "22:00", to: "06:00"}]}`)
	r.pass(5*time.Hour + 55*time.Minute)
	r.drain("n001", `"deadline":"9h"`)
	r.wantText(last[*ebbv1.Rejected](r).Cause, "no window", "9h")
	r.drain("n001")
	r.wantBlocker("n001", byWindow, "opens at Tue 2030-01-01 22:00:00 UTC")
	r.equal("the expected start", r.status("n001").ExpectedStart.AsTime().Format(time.TimeOnly), "22:00:00")
	r.request(`{"nodes":["n002"],"deadline":"4m"}`, `{"nodes":["n003"],"shutting_down":true}`)
	r.equal("the nodes cordoned", r.cordoned(), []string{"n002", "n003"})
	r.pass(16*time.Hour + 6*time.Minute)
	r.equal("the start", r.status("n001").StartedAt.AsTime().Format("15:04"), "22:00")
}
