package scenario

import (
	"strings"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/wire"

	"github.com/ebb/ebb/internal/driver/sim"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func TestATriggerCordonsNoMoreThanItsShare(t *testing.T) {
	r, nodes := newFleet(t, 100)
	r.stride = 2 * time.Second
	r.configure("triggers: [{condition: 'Sick=True,5m'}]")
	for _, node := range nodes[:80] {
		r.SetCondition(node, "Sick", "True")
	}
	r.pass(5*time.Minute - 2*time.Second)
	r.equal("the nodes cordoned before the condition has lasted", r.cordoned(), []string(nil))
	r.pass(time.Hour)
	r.start(services...)
	r.pass(time.Hour)
	r.equal("the nodes cordoned", len(r.cordoned()), 10)
	r.equal("the requests", len(eventsOf[*ebbv1.Accepted](r)), 80)
	r.equal("the first starts", r.starts()[:2], []time.Duration{5 * time.Minute, 15 * time.Minute})
	for _, node := range nodes[:80] {
		if !r.witness.cordoned[node] {
			r.wantBlocker(node, byLimit, "keeps 10 nodes cordoned")
		}
	}

	for _, node := range nodes {
		r.SetCondition(node, "Sick", "False")
	}
	r.pass(time.Minute)
	r.equal("the nodes cordoned once it has cleared", r.cordoned(), []string(nil))
	r.equal("the starts and revocations", []int{len(r.starts()), len(eventsOf[*ebbv1.DrainRevoked](r))}, []int{10, 10})
	r.equal("the endings", len(eventsOf[*ebbv1.DrainEnded](r)), 80)
}

func TestATriggerStaysQuietAfterAPersonUntilTheConditionHasCleared(t *testing.T) {
	for name, overrule := range map[string]func(*rig){
		"cancel": func(r *rig) { r.cancel("n1") }, "uncordon": func(r *rig) { r.Cordon("n1", false) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "n1", "n2")
			r.run(sim.Job{Name: "job", Class: batch}, "n1")
			r.configure("triggers: [{condition: Sick, spacing: 0s, retries: 3, backoff: 1s}]")
			r.SetCondition("n1", "Sick", "True")
			r.pass(time.Second)
			overrule(r)
			r.pass(time.Minute)
			r.start(services...)
			r.pass(time.Minute)
			r.equal("the starts", len(r.starts()), 1)
			r.SetCondition("n1", "Sick", "False")
			r.pass(time.Second)
			r.SetCondition("n1", "Sick", "True")
			r.pass(time.Second)
			r.equal("the starts", len(r.starts()), 2)
		})
	}
}

func TestATriggerRetriesOnlyAsItsPolicySays(t *testing.T) {
	for retries, want := range map[string][]time.Duration{"0": {0}, "2": {0, 6 * time.Minute, 17 * time.Minute}} {
		t.Run(retries, func(t *testing.T) {
			r, _ := newFleet(t, 2)
			r.stride = time.Second
			r.run(sim.Job{Name: "job", Class: batch}, "n001")
			r.configure("triggers: [{condition: Sick, spacing: 0s, deadline: 1m, retries: " + retries + "}]")
			r.SetCondition("n001", "Sick", "True")
			r.pass(2 * time.Hour)
			r.equal("the starts", r.starts(), want)
			r.wantCalls("0s cordon n001")
		})
	}
}

func TestATriggerLeavesAloneWhatIsNotItsOwn(t *testing.T) {
	r, nodes := newFleet(t, 4)
	r.Label("n004", "pool", "other")
	r.configure("triggers: [{condition: Sick, selector: pool=p, spacing: 0s, max_cordoned: 9}]")
	r.run(sim.Job{Name: "job", Class: batch, RunTime: time.Minute}, "n003")
	r.Cordon("n001", true)
	r.drain("n002")
	for _, status := range []string{"True", "False"} {
		for _, node := range nodes {
			r.SetCondition(node, "Sick", status)
		}
		if r.pass(time.Second); status == "True" {
			r.request(`{"nodes":["n003"]}`)
		}
	}
	r.pass(2 * time.Minute)
	r.equal("the nodes cordoned", r.cordoned(), nodes[:3])
	r.equal("the triggers that fired", len(eventsOf[*ebbv1.NodeTriggered](r)), 2)
}

func TestADryRunOnlyReports(t *testing.T) {
	r := newRig(t, "n1")
	r.configure("triggers: [{condition: Sick, dry_run: true}]")
	r.SetCondition("n1", "Sick", "True")
	r.pass(time.Minute)
	r.wantCalls()
	r.equal("the reports", len(eventsOf[*ebbv1.NodeTriggered](r)), 1)
	r.wantText(strings.Join(r.coordinator.Reporter.Status(&ebbv1.StatusQuery{}, r.now).Notes, ""), "would drain n1")

	r.configure("triggers: [{condition: Sick}]")
	r.pass(time.Second)
	r.awaitComplete("n1")
	// Without its trigger, nothing shows that the node has recovered.
	r.configure("")
	r.pass(time.Minute)
	r.equal("the nodes cordoned", r.cordoned(), []string{"n1"})
}

func TestARetryDoesNotWaitBehindNodesThatWaitForItsCordon(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "job", Class: batch, RunTime: 90 * time.Second}, "n1")
	r.configure("triggers: [{condition: Sick, spacing: 0s, max_cordoned: 1, deadline: 1m, retries: 1, backoff: 1s}]")
	for _, node := range []string{"n1", "n2"} {
		r.SetCondition(node, "Sick", "True")
		r.pass(time.Second)
	}
	r.pass(2 * time.Minute)
	r.wantPhase("n1", ebbv1.Phase_PHASE_COMPLETE)
}

func TestAShutdownGoesOnWhenTheConditionOfItsNodeClears(t *testing.T) {
	r := newRig(t, "n1")
	r.configure("triggers: [{condition: Sick}]")
	r.SetCondition("n1", "Sick", "True")
	r.pass(time.Second)
	r.send(wire.DrainPause, `{}`)
	r.drain("n1", `"shutting_down":true`)
	r.SetCondition("n1", "Sick", "False")
	r.pass(time.Minute)
	r.wantPhase("n1", ebbv1.Phase_PHASE_SCHEDULED)
}

func TestANodeStaysOutWhileAnyTriggerHolds(t *testing.T) {
	r := newRig(t, "n1")
	r.configure("triggers: [{condition: A}, {condition: B}]")
	for _, condition := range []string{"A", "B", "C"} {
		r.SetCondition("n1", condition, "True")
		r.pass(10 * time.Second)
	}
	r.wantCalls("100ms cordon n1", "20.1s uncordon n1")
}
