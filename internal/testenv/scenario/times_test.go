package scenario

import (
	"testing"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func TestTheStatusOfARequestThatFailsSaysWhenAnotherForces(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "report", Class: batch}, "n1")
	r.drain("n1", `"deadline":"25s"`)
	forceAt := r.status("n1").Deadline.AsTime()
	r.pass(3 * time.Second)
	r.request(`{"id":"update","nodes":["n1"],"update":true,"settle":"0s"}`, `{"id":"later","nodes":["n1"],"on_deadline":"fail"}`)
	for _, id := range []string{"update", "later"} {
		own := r.coordinator.Reporter.Status(&ebbv1.StatusQuery{RequestId: id}, r.now).Drains[0]
		r.equal("the status of "+id, []any{own.OnDeadline, own.ForceAt.AsTime()}, []any{ebbv1.OnDeadline_ON_DEADLINE_FAIL, forceAt})
	}
	r.request(`{"nodes":["n1"]}`)
	r.equal("the warning for a request with defaults", r.warnings(), "n1 already has a drain that another request forces at its deadline, unless this one sets update (--update)")
	r.request(`{"nodes":["n1"],"update":true,"on_deadline":"fail"}`)
	r.equal("whether the drain is still to be forced", r.status("n1").ForceAt != nil, false)
}

func TestARollHasNoEstimateWhileANodeWaitsForBatchWorkOrTakesFarLonger(t *testing.T) {
	r, _ := newFleet(t, 4)
	r.run(sim.Job{Name: "report", Class: batch}, "n002")
	ro := r.roll(`{"id":"r","drain":{"nodes":["n001","n002","n003","n004"]},"steps":[%s]}`, execStep)
	ro.stepTime = 20 * time.Second
	wantEstimate := func(when string, want bool) {
		t.Helper()
		r.equal("whether there is an estimate "+when, ro.reply().Roll.Remaining != nil, want)
	}
	ro.workUntil("the drain of n002", func() bool { return ro.node("n002").DrainId != "" })
	ro.work(10 * time.Second)
	wantEstimate("while batch work runs", false)
	r.Purge("report")
	ro.awaitRun("exec n002")
	ro.stepTime = 3 * time.Minute
	ro.awaitRun("exec n003")
	ro.work(40 * time.Second)
	wantEstimate("while a node is a little slow", true)
	ro.work(time.Minute)
	wantEstimate("while a node is far slower", false)
	ro.awaitRun("exec n004")
	wantEstimate("as the last node begins", true)
	ro.work(100 * time.Second)
	wantEstimate("once the last node has used up the estimate", false)
}

func TestTheDrainTimeOfANodeThatIsTriedAgainHasBothDrains(t *testing.T) {
	r, _ := newFleet(t, 2)
	r.run(sim.Job{Name: "web", StopDelay: 20 * time.Second}, "n001")
	ro := r.roll(`{"id":"r","drain":{"nodes":["n001"]},"steps":[%s]}`, execStep)
	ro.do = func(string, string) ebbv1.StepOutcome { return stepFailed }
	ro.awaitState(rollFailed)
	ro.do = nil
	ro.work(time.Minute)
	r.send(wire.DrainResume, `{"requestId":"r","retryFailed":true}`)
	ro.awaitComplete()
	r.equal("the time of the drains", ro.node("n001").DrainTime.AsDuration().Truncate(10*time.Second), 20*time.Second)
}
