package scenario

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const byDeadline = ebbv1.EndReason_END_REASON_DEADLINE

// join requests n1 under an id. Unlike drain, it does not restart the test's times.
func (r *rig) join(id string, fields ...string) {
	r.Helper()
	r.request("{" + strings.Join(append(fields, fmt.Sprintf(`"id":%q,"nodes":["n1"]`, id)), ",") + "}")
}

func (r *rig) cancelRequest(id string) {
	r.send(wire.DrainCancel, fmt.Sprintf(`{"request_id":%q}`, id))
}

func (r *rig) warnings() string { return strings.Join(last[*ebbv1.Accepted](r).Warnings, "\n") }

// wantEndings compares every ending, a line each: "10s a,b complete". That of a request which leaves its drain ends in "early".
func (r *rig) wantEndings(want ...string) {
	r.Helper()
	var got []string
	for _, e := range eventsOf[*ebbv1.DrainEnded](r) {
		var ids []string
		for _, request := range e.Requests {
			ids = append(ids, request.Id)
		}
		line := fmt.Sprintf("%s %s %s", e.EndedAt.AsTime().Sub(r.began).Truncate(time.Second), strings.Join(ids, ","), words.Enum(e.Phase))
		if e.SharedDrainId != "" {
			line += " early"
		}
		got = append(got, line)
	}
	r.equal("the endings", got, want)
}

func TestEachRequestKeepsItsOwnDeadline(t *testing.T) {
	const tenFails, tenForces, never = `"deadline":"10m","on_deadline":"fail"`, `"deadline":"10m"`, `"no_deadline":true`
	// b joins a minute after a. The node has batch work that never finishes, and the cluster forces by default.
	for _, c := range []struct {
		a, b    string
		endings []string
		warning string
	}{
		{never, `"deadline":"5s","on_deadline":"fail"`, []string{"1m5s b failed early"}, ""},
		{never, `"deadline":"5s"`, []string{"1m6s a,b complete"}, ""},
		{never, `"message":"no options"`, nil, ""},
		{tenForces, `"message":"no options"`, []string{"10m1s a,b complete"}, ""},
		{tenForces, `"deadline":"2m","on_deadline":"fail"`, []string{"3m0s b failed early", "10m1s a complete"}, ""},
		{tenForces, never, []string{"10m1s a,b complete"}, "another request forces"},
		{`"deadline":"90m"`, `"message":"no options"`, []string{"1h30m1s a,b complete"}, ""},
		{tenFails, `"message":"no options"`, []string{"10m0s a failed early", "1h1m0s b failed"}, "so this request does too"},
		{tenFails, `"deadline":"2m"`, []string{"3m0s b failed early", "10m0s a failed"}, "so this request does too"},
		{tenFails, `"deadline":"9m","on_deadline":"fail"`, []string{"10m0s a,b failed"}, ""},
		{tenFails, `"deadline":"20m","on_deadline":"force"`, []string{"10m0s a failed early", "21m1s b complete"}, ""},
		{tenFails, never, []string{"10m0s a failed early"}, ""},
		{tenFails, `"now":true`, []string{"1m1s a,b complete"}, ""},
		{tenFails, `"update":true`, []string{"10m0s a,b failed"}, ""},
		{tenForces, `"update":true`, []string{"10m1s a,b complete"}, ""},
		{tenFails, `"update":true,"deadline":"20m"`, []string{"21m0s a,b failed"}, ""},
		{tenForces, `"update":true,` + never, nil, ""},
		{tenFails, `"update":true,"on_deadline":"force"`, []string{"10m1s a,b complete"}, ""},
	} {
		t.Run(c.a+" joined by "+c.b, func(t *testing.T) {
			r := newRig(t, "n1")
			r.run(sim.Job{Name: "job", Class: batch}, "n1")
			r.mayForceAfter(0)
			r.drain("n1", `"id":"a"`, c.a)
			r.pass(time.Minute)
			r.join("b", c.b)
			r.equal("whether it warns", r.warnings() != "", c.warning != "")
			r.wantText(r.warnings(), c.warning)
			r.start(services...)
			r.stride = time.Second / 2
			r.pass(100 * time.Minute)
			r.wantEndings(c.endings...)
		})
	}
}

func TestACancelledRequestLeavesTheDrainToTheOthers(t *testing.T) {
	for _, order := range [][]string{{"a", "b"}, {"b", "a"}} {
		t.Run(order[0]+" first", func(t *testing.T) {
			r := newRig(t, "n1")
			r.run(sim.Job{Name: "job", Class: batch}, "n1")
			r.drain("n1", `"id":"a"`)
			r.join("b")
			drainID := r.status("n1").DrainId
			r.cancelRequest(order[0])
			r.wantText(r.warnings(), "goes on for other requests ("+order[1]+")")
			own := r.coordinator.Reporter.Status(&ebbv1.StatusQuery{RequestId: order[0]}, r.now).Drains[0]
			r.equal("the request's own status", []any{own.Phase, own.Ending.SharedDrainId}, []any{ebbv1.Phase_PHASE_CANCELLED, drainID})
			r.equal("whether its ending has the drain's id", last[*ebbv1.DrainEnded](r).DrainId == drainID, false)
			r.pass(time.Minute)
			r.cancelRequest(order[1])
			r.wantEndings("0s "+order[0]+" cancelled early", "1m0s "+order[1]+" cancelled")
			r.wantCalls("0s cordon n1", "1m0s uncordon n1")
		})
	}
}

func TestForceAndWaiversLeaveWithTheRequestThatAskedForThem(t *testing.T) {
	for _, fields := range []string{`"deadline":"1m"`, `"update":true,"deadline":"1m"`, `"update":true,"stop_batch":true`} {
		t.Run(fields, func(t *testing.T) {
			r := newRig(t, "n1")
			r.run(sim.Job{Name: "job", Class: batch}, "n1")
			r.drain("n1", `"id":"a"`, `"no_deadline":true`)
			r.send(wire.DrainPause, `{}`)
			r.join("b", fields)
			r.cancelRequest("b")
			r.send(wire.DrainResume, `{}`)
			r.pass(5 * time.Minute)
			r.wantCalls("0s cordon n1")
		})
	}
}

func TestAJoinerWaivesNothingWithoutUpdate(t *testing.T) {
	r := newRig(t, "n1")
	r.run(sim.Job{Name: "job", Class: batch}, "n1")
	r.drain("n1", `"id":"a"`)
	r.join("b", `"stop_batch":true,"no_room_check":true,"evict_unmanaged":true`)
	r.wantText(r.warnings(), "does not count: stop_batch (--stop-batch), no_room_check (--no-room-check), evict_unmanaged (--evict-unmanaged)")
	r.cancelRequest("a")
	r.pass(time.Minute)
	r.equal("the risks", r.status("n1").Risks, []string(nil))
	r.mayForceAfter(0)
	r.join("c", `"stop_batch":true,"update":true`)
	r.wantCalls("0s cordon n1", "1m0s stop job n1")
}

func TestTheWidestScopeWins(t *testing.T) {
	for name, c := range map[string]struct {
		a, b           string
		calls, endings []string
	}{
		"the joiner is wider": {`"ignore_system":true`, `"ignore_system":false`, []string{"1s stop shipper n1"}, []string{"31s a,b complete"}},
		"the first is wider":  {`"ignore_system":false`, `"ignore_system":true`, []string{"1s stop shipper n1"}, []string{"31s a,b complete"}},
		"an update keeps it":  {`"ignore_system":true`, `"update":true`, nil, []string{"11s a,b complete"}},
		"the narrower one's deadline comes first": {
			`"ignore_system":true,"deadline":"20s","on_deadline":"fail"`, `"no_deadline":true`,
			[]string{"1s stop shipper n1"},
			[]string{"20s a complete early", "31s b complete"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "n1", "n2")
			r.run(sim.Job{Name: "web"}, "n1", "n2")
			r.run(sim.Job{Name: "shipper", Class: system, StopDelay: 30 * time.Second}, "n1")
			r.drain("n1", `"id":"a"`, c.a)
			r.join("b", c.b)
			r.pass(time.Minute)
			r.wantCalls(append(c.calls, "0s cordon n1", "0s stop web n1")...)
			r.wantEndings(c.endings...)
		})
	}
}

func TestADeadlineStaysPostponedWhenItsUpdateIsCancelled(t *testing.T) {
	r := newRig(t, "n1")
	r.run(sim.Job{Name: "job", Class: batch}, "n1")
	r.drain("n1", `"id":"a"`, `"deadline":"1m"`)
	r.join("b", `"update":true,"deadline":"10m"`)
	r.pass(5 * time.Minute)
	r.cancelRequest("b")
	r.mayForceAfter(5 * time.Minute)
	r.awaitComplete("n1")
	r.wantCalls("0s cordon n1", "10m0s stop job n1")
}

func TestADefaultDoesNotForceAtTheDeadlineOfAnUpdateThatFails(t *testing.T) {
	r := newRig(t, "n1")
	r.Label("n1", "pool", "p")
	r.run(sim.Job{Name: "job", Class: batch}, "n1")
	r.drain("n1", `"id":"a"`, `"no_deadline":true`)
	r.request(`{"id":"b","selector":"pool=p","update":true,"deadline":"1m"}`)
	r.await("n1", byDeadline)
	r.wantCalls("0s cordon n1")
}

func TestANodeThatIsHeldAndDrainingTakesOneSlotOfTheFleet(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.configure("limits: {max_draining: 2}")
	r.run(sim.Job{Name: "job", Class: batch}, "n1")
	r.drain("n1", `"deadline":"1s"`, `"on_deadline":"fail"`, `"hold_until":"restored"`)
	r.join("b", `"no_deadline":true`)
	r.pass(time.Minute)
	r.drain("n2")
	r.wantEndedAt(r.awaitComplete("n2"), 0)
}

// newLabelledRig has a copy each of blue and of green on n1. Neither can move within its budget if it is stuck.
func newLabelledRig(t *testing.T, stuck ...string) *rig {
	t.Helper()
	r := newRig(t, "n1", "n2")
	r.Declare(ebbv1.Feature_FEATURE_ALLOC_LABELS)
	r.start(bridgeProcess)
	for _, name := range []string{"blue", "green"} {
		if ids := r.run(sim.Job{Name: name, Labels: map[string]string{"app": name}}, "n1", "n2"); strings.Contains(strings.Join(stuck, " "), name) {
			r.SetHealth(ids[1], bad)
		}
	}
	r.pass(time.Second)
	return r
}

func TestARequestForSomePodsCompletesWhenThoseHaveMoved(t *testing.T) {
	r := newLabelledRig(t, "green")
	r.drain("n1", `"id":"a"`, `"pod_selector":"app=blue"`)
	r.join("b", `"no_deadline":true`)
	r.pass(time.Minute)
	r.wantEndings("11s a complete early")
	completion := last[*ebbv1.DrainEnded](r)
	r.equal("what was left running", jobsOf(completion.Exempt), "green")

	// The completion keeps the cordon, and is revoked with it.
	r.cancelRequest("b")
	r.equal("the nodes cordoned", r.cordoned(), []string{"n1"})
	r.restore("n1")
	r.equal("the completion that is revoked", last[*ebbv1.DrainRevoked](r).DrainId, completion.DrainId)
}

func TestARequestForcesOnlyThePodsThatItSelects(t *testing.T) {
	for name, first := range map[string]string{"beside every pod": `"message":"all"`, "beside another selector": `"pod_selector":"app=green"`} {
		t.Run(name, func(t *testing.T) {
			r := newLabelledRig(t, "blue", "green")
			r.drain("n1", `"id":"a"`, `"no_deadline":true`, first)
			r.mayForceAfter(time.Minute)
			r.join("b", `"pod_selector":"app=blue","deadline":"1m","on_deadline":"force"`)
			r.pass(5 * time.Minute)
			r.wantCalls("0s cordon n1", "1m0s stop blue n1")
			r.wantEndings("1m1s b complete early")
			r.equal("what was forced", jobsOf(last[*ebbv1.DrainEnded](r).Forced), "blue")
		})
	}
}

func TestAWaiverReachesOnlyThePodsThatItsRequestSelects(t *testing.T) {
	r := newLabelledRig(t)
	localData := []*ebbv1.Guard{{Kind: ebbv1.GuardKind_GUARD_KIND_LOCAL_DATA, Detail: "has an emptyDir"}}
	r.run(sim.Job{Name: "cache", Labels: map[string]string{"app": "blue"}, Guards: localData}, "n1")
	r.run(sim.Job{Name: "scratch", Guards: localData}, "n1")
	r.run(sim.Job{Name: "report", Class: batch}, "n1")
	r.send(wire.DrainPause, `{}`)
	r.drain("n1", `"id":"a"`, `"pod_selector":"app=blue"`, `"delete_emptydir_data":true`, `"stop_batch":true`)
	r.join("b")
	r.send(wire.DrainResume, `{}`)
	r.pass(time.Minute)
	r.wantCalls("0s cordon n1", "0s stop blue n1", "0s stop green n1", "0s stop cache n1")
	r.wantEndings("11s a complete early")
}

func TestAQueuedDrainMovesToTheQueueOfItsNextRequest(t *testing.T) {
	r := newRig(t, "n1", "n2", "n3")
	r.run(sim.Job{Name: "job", Class: batch}, "n1", "n2", "n3")
	r.began = r.now
	r.request(`{"id":"a","nodes":["n1","n2","n3"]}`, `{"id":"b","nodes":["n3","n2"]}`)
	r.pass(time.Second)
	r.cancelRequest("a")
	r.pass(time.Second)
	r.equal("the nodes cordoned", r.cordoned(), []string{"n3"})
	r.cancel("n3")
	r.pass(time.Second)
	r.equal("the nodes cordoned", r.cordoned(), []string{"n2"})
}

func TestAJoinerDoesNotCarryADrainBeyondItsWindow(t *testing.T) {
	r := newRig(t, "n1")
	r.configure(`limits: {windows: [{from: "00:00", to: "00:30"}]}`)
	r.run(sim.Job{Name: "job", Class: batch}, "n1")
	r.drain("n1", `"id":"a"`, `"deadline":"10m"`, `"on_deadline":"fail"`)
	r.join("b", `"deadline":"2h"`, `"on_deadline":"force"`)
	r.wantText(r.warnings(), "outside the window")
	r.await("n1", byDeadline)
	r.wantEndings("10m0s a,b failed")
}

func TestARetryOfARejectedRequestIsJudgedAgain(t *testing.T) {
	r := newRig(t, "n2")
	for range 2 {
		r.join("a")
		r.request(`{"id":"invalid","nodes":[]}`)
	}
	r.AddNodes("n1")
	r.pass(time.Second)
	r.join("a")
	r.wantAnswers(1, 3)
	r.awaitComplete("n1")
}

func TestADrainJustAfterAnUncordonRuns(t *testing.T) {
	for name, before := range map[string]func(*rig){
		"of an open drain": func(r *rig) { r.run(sim.Job{Name: "job", Class: batch}, "n1"); r.drain("n1") },
		"ahead of a queued drain": func(r *rig) {
			r.AddNodes("n2", "n3")
			r.run(sim.Job{Name: "job", Class: batch}, "n2")
			r.request(`{"nodes":["n2","n1"],"cordon_first":true}`)
		},
		"of a completed drain": func(r *rig) { r.drain("n1") },
		"of a person's cordon": func(r *rig) { r.Cordon("n1", true) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "n1")
			before(r)
			r.pass(time.Second)
			r.mayForceAfter(0)
			r.lag = 2 * time.Second
			r.Cordon("n1", false)
			r.join("b", `"stop_batch":true`)
			r.pass(30 * time.Second)
			answer, ending := last[*ebbv1.Accepted](r), last[*ebbv1.DrainEnded](r)
			r.equal("the ending", []any{ending.DrainId, ending.Phase, len(ending.Requests)}, []any{answer.Nodes[0].DrainId, ebbv1.Phase_PHASE_COMPLETE, 1})
			r.equal("whether n1 is cordoned", r.witness.cordoned["n1"], true)
		})
	}
}

func TestAJoinIsAnsweredWithAWarningIfTheBridgeCannotAskTheCluster(t *testing.T) {
	r := newRig(t, "n1")
	r.run(sim.Job{Name: "job", Class: batch}, "n1")
	r.drain("n1")
	r.holdCalls = true
	r.join("b")
	r.wantAnswers(1, 0)
	r.pass(6 * time.Second)
	r.wantAnswers(2, 0)
	r.wantText(r.warnings(), "could not confirm")
}
