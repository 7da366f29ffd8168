package scenario

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func (r *rig) endsIn(d time.Duration) string {
	return fmt.Sprintf(`"shutting_down":true,"terminates_at":%q`, r.now.Add(d).Format(time.RFC3339Nano))
}

func (r *rig) startUp(node string) {
	r.Boot(node)
	r.send(wire.NodeRestore, fmt.Sprintf(`{"nodes":[%q],"starting_up":true}`, node))
}

func TestANodeRestoresItselfOnlyFromItsOwnShutdown(t *testing.T) {
	r := newRig(t, "n1", "n2", "n3", "n4")
	r.Cordon("n2", true)
	r.drain("n3")
	for _, node := range []string{"n1", "n2", "n3"} {
		r.drain(node, `"shutting_down":true`)
		r.awaitComplete(node)
		r.startUp(node)
	}
	r.pass(time.Second)
	r.equal("the nodes cordoned", r.cordoned(), []string{"n2", "n3"})
	r.wantText(strings.Join(last[*ebbv1.Accepted](r).Warnings, ""), "n3 stays cordoned")
}

func TestTheTimerOfAShutdownDoesNotOutliveIt(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "job", Class: batch}, "n1")
	r.drain("n1", r.endsIn(15*time.Second))
	r.pass(10 * time.Second)
	r.startUp("n1")
	r.run(sim.Job{Name: "web"}, "n1")
	r.pass(time.Minute)
	r.wantPhase("n1", ebbv1.Phase_PHASE_CANCELLED)
	r.wantCalls("0s cordon n1", "10s uncordon n1")
}

func TestEachAllocIsForcedInTimeToKeepItsGracePeriod(t *testing.T) {
	r := newRig(t, "n1", "n2")
	for name, grace := range map[string]time.Duration{"slow": 5 * time.Minute, "quick": 10 * time.Second} {
		r.SetHealth(r.run(sim.Job{Name: name, StopDelay: grace}, "n1", "n2")[1], bad)
	}
	r.run(sim.Job{Name: "shipper", Class: system, StopDelay: 20 * time.Second}, "n1")
	r.mayForceAfter(14 * time.Minute)
	r.drain("n1", r.endsIn(20*time.Minute))
	r.equal("the warnings", last[*ebbv1.Accepted](r).Warnings, []string(nil))
	r.pass(10 * time.Minute)
	r.start(services...)
	ending := r.awaitComplete("n1")
	r.wantCalls("0s cordon n1", "14m36s stop slow n1", "19m26s stop quick n1", "19m36s stop shipper n1")
	r.equal("what was forced", jobsOf(ending.Forced), "quick slow")
	r.wantEndedAt(ending, 20*time.Minute-4*time.Second)
}

func TestAGracePeriodThatWillNotFitIsForcedAtOnceWithAWarning(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.SetHealth(r.run(sim.Job{Name: "slow", StopDelay: 5 * time.Minute}, "n1", "n2")[1], bad)
	r.drain("n1", `"on_deadline":"fail"`)
	r.pass(time.Minute)
	r.mayForceAfter(0)
	r.request(`{"nodes":["n1"],` + r.endsIn(10*time.Second) + `}`)
	r.wantText(strings.Join(last[*ebbv1.Accepted](r).Warnings, ""), "will not fit")
	r.pass(time.Second)
	r.wantCalls("0s cordon n1", "1m0s stop slow n1")
}

func TestAShutdownThatJoinedADrainLeavesItAsItWas(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "job", Class: batch}, "n1")
	r.drain("n1", `"id":"a"`, `"on_deadline":"fail"`)
	r.join("shutdown", r.endsIn(15*time.Second))
	r.pass(10 * time.Second)
	r.startUp("n1")
	r.wantEndedAt(r.await("n1", byDeadline), time.Hour)
	r.wantEndings("10s shutdown cancelled early", "1h0m0s a failed")
	r.wantCalls("0s cordon n1")
}

func TestAShutdownIsTheOnlyReasonForItsCordonOnceTheOthersAreCancelled(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "job", Class: batch}, "n1")
	r.drain("n1", `"id":"a"`)
	r.join("shutdown", r.endsIn(15*time.Second))
	r.cancelRequest("a")
	r.wantText(r.warnings(), "n1 is shutting down")
	r.pass(10 * time.Second)
	r.startUp("n1")
	r.wantCalls("0s cordon n1", "10s uncordon n1")
}

func TestASelfDrainIsPartOfTheRebootThatANodeIsOutFor(t *testing.T) {
	r := newRig(t, "patched", "sick")
	r.configure("triggers: [{condition: Sick}]")
	r.SetCondition("sick", "Sick", "True")
	r.drain("patched")
	r.Boot("patched")
	r.pass(time.Second)
	r.send(wire.NodeRestore, `{"nodes":["patched"],"after_reboot":true}`)
	r.request(`{"nodes":["patched","sick"],"shutting_down":true}`)
	r.pass(time.Second)
	r.equal("the nodes cordoned", r.cordoned(), []string{"patched", "sick"})
	r.startUp("patched")
	r.startUp("sick")
	r.SetCondition("sick", "Sick", "False")
	r.pass(time.Second)
	r.equal("the nodes cordoned", r.cordoned(), []string(nil))
}
