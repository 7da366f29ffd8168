package scenario

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func (r *rig) requestCordon(node string) {
	r.send(wire.NodeCordon, fmt.Sprintf(`{"nodes":[%q]}`, node))
}

func TestACordonRequestMovesNothingAndSurvivesARestart(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "web"}, "n1", "n1")
	r.requestCordon("n1")
	r.pass(time.Second)
	r.start(services...)
	r.pass(time.Minute)
	r.wantCheck("n1", false, "has not been drained")
	r.equal("the cordoned nodes and the moves", []any{r.cordoned(), r.moves()}, []any{[]string{"n1"}, 0})
	r.restore("n1")
	r.equal("the cordoned nodes after the restore", r.cordoned(), []string(nil))
}

func TestOnlyARestoreLiftsARequestedCordon(t *testing.T) {
	for name, meet := range map[string]func(*rig){
		"the cancel of a later drain": func(r *rig) {
			r.run(sim.Job{Name: "job", Class: batch}, "n001")
			r.requestCordon("n001")
			r.drain("n001")
			r.cancel("n001")
			r.wantText(r.warnings(), "cordoned on request")
		},
		"the end of a roll that was under way": func(r *rig) {
			ro := r.roll(`{"id":"a","drain":{"nodes":["n001"]},"steps":[%s]}`, execStep)
			ro.awaitRun("exec n001")
			r.requestCordon("n001")
			ro.awaitComplete()
			r.wantText(ro.node("n001").Message, "cordoned on request")
		},
		"a trigger that drains the node and clears": func(r *rig) {
			r.configure("triggers: [{condition: Sick, spacing: 0s}]")
			r.requestCordon("n001")
			r.SetCondition("n001", "Sick", "True")
			r.pass(time.Second)
			r.awaitComplete("n001")
			r.SetCondition("n001", "Sick", "False")
		},
		"a drain that fails before the cordon is placed": func(r *rig) {
			r.Fail(sim.Cordon, sim.Fault{Err: errors.New("timed out")})
			r.requestCordon("n001")
			r.drain("n001", `"deadline":"1s","on_deadline":"fail"`)
			r.pass(5 * time.Second)
			r.wantPhase("n001", ebbv1.Phase_PHASE_FAILED)
			r.Fail(sim.Cordon, sim.Fault{})
		},
		"a boot before the cordon is placed": func(r *rig) {
			r.Fail(sim.Cordon, sim.Fault{Err: errors.New("timed out")})
			r.requestCordon("n001")
			r.startUp("n001")
			r.Fail(sim.Cordon, sim.Fault{})
		},
		"the restore of an earlier request": func(r *rig) {
			r.drain("n001", `"id":"old"`)
			r.awaitComplete("n001")
			r.restore("n001")
			r.pass(time.Minute)
			r.requestCordon("n001")
			r.send(wire.NodeRestore, `{"request_id":"old"}`)
			r.wantText(r.warnings(), "cordoned on request")
		},
		"the boot after a self-drain": func(r *rig) {
			r.drain("n001", `"shutting_down":true`)
			r.awaitComplete("n001")
			r.requestCordon("n001")
			r.startUp("n001")
		},
	} {
		t.Run(name, func(t *testing.T) {
			r, _ := newFleet(t, 2)
			meet(r)
			r.pass(time.Minute)
			r.equal("the cordoned nodes", r.cordoned(), []string{"n001"})
			r.restore("n001")
			r.pass(time.Minute)
			r.equal("the cordoned nodes after the restore", r.cordoned(), []string(nil))
		})
	}
}

func TestACordonRequestLeavesSomeoneElsesCordonToThem(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.Cordon("n1", true)
	r.pass(time.Second)
	r.requestCordon("n1")
	r.equal("whether the cordon is foreign", last[*ebbv1.Accepted](r).Nodes[0].ForeignCordon, true)
	r.send(wire.NodeRestore, `{"selector":"!none"}`)
	r.wantText(r.warnings(), "ebb did not cordon n1")
	r.pass(time.Minute)
	r.equal("the cordoned nodes", r.cordoned(), []string{"n1"})
}

func TestAStatusListsEveryCordonOverSeveralPages(t *testing.T) {
	r, nodes := newFleet(t, 250)
	r.send(wire.NodeCordon, fmt.Sprintf(`{"selector":"!none","message":%q}`, strings.Repeat("x", 1000)))
	r.pass(10 * time.Second)
	listed, pages := 0, 0
	for query := new(ebbv1.StatusQuery); pages == 0 || query.Page != ""; pages++ {
		reply := r.coordinator.Reporter.Status(query, r.now)
		listed, query.Page = listed+len(reply.Cordons), reply.NextPage
	}
	r.equal("the cordons and the pages", []int{listed, pages}, []int{len(nodes), 2})
}

func TestACordonRequestDoesNotBringBackTheCompletionOfADeletedNode(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.drain("n1")
	r.awaitComplete("n1")
	r.Delete("n1")
	r.pass(time.Second)
	r.AddNodes("n1")
	r.pass(time.Second)
	r.requestCordon("n1")
	r.pass(time.Second)
	r.wantCheck("n1", false, "back in service")
}

func TestARequestedCordonDoesNotHoldUpATriggersQueue(t *testing.T) {
	r := newRig(t, "n1", "n2", "n3")
	r.configure("triggers: [{condition: Sick, spacing: 0s, max_cordoned: 1}]")
	r.requestCordon("n3")
	for _, node := range []string{"n1", "n2", "n3"} {
		r.SetCondition(node, "Sick", "True")
		r.pass(time.Second)
	}
	r.SetCondition("n1", "Sick", "False")
	r.pass(2 * time.Minute)
	r.wantPhase("n2", ebbv1.Phase_PHASE_COMPLETE)
}

func TestTheClustersReasonForRefusingACordonSurvivesARestart(t *testing.T) {
	r, _ := newFleet(t, 25)
	r.Fail(sim.Cordon, refused)
	r.send(wire.NodeCordon, `{"id":"disks","selector":"!none"}`)
	r.pass(time.Minute)
	r.start(services...)
	r.pass(time.Minute)
	reply := r.coordinator.Reporter.Status(&ebbv1.StatusQuery{CordonsOnly: true}, r.now)
	r.equal("the cordons and the refusals", []int{len(reply.Cordons), len(reply.RefusedCordons)}, []int{0, 20})
	r.equal("the request", reply.RefusedCordons[0].RequestId, "disks")
	r.wantText(reply.RefusedCordons[0].Cause, refused.Err.Error())
	// These are the two queries that a node's login can make.
	for _, query := range []*ebbv1.StatusQuery{{CordonsOnly: true, Node: "n001"}, {CordonsOnly: true, RequestId: "own"}} {
		r.equal("the refusals that a node learns of", len(r.coordinator.Reporter.Status(query, r.now).RefusedCordons), 0)
	}
}

func TestARestoreSaysWhatItChangesBesidesTheCordons(t *testing.T) {
	r := newRig(t, "n1", "n2", "n3", "n4")
	r.run(sim.Job{Name: "job", Class: batch}, "n3")
	for _, node := range []string{"n1", "n2"} {
		r.drain(node)
		r.awaitComplete(node)
	}
	r.drain("n3", `"shutting_down":true`)
	r.pass(time.Second)
	r.send(wire.NodeRestore, `{"all":true}`)
	r.equal("the warnings", last[*ebbv1.Accepted](r).Warnings, []string{"the self-drain of n3 is cancelled", "n1, n2 were drained, and are no longer safe to switch off"})
}

func TestARefusedReadDoesNotLiftARequestedCordonThatIsInPlace(t *testing.T) {
	r := newRig(t, "n1")
	r.Fail(sim.Cordon, sim.Fault{Err: errors.New("timed out"), Lands: true})
	r.Fail(sim.Inspect, refused)
	r.requestCordon("n1")
	r.pass(time.Second)
	r.Fail(sim.Cordon, sim.Fault{})
	r.pass(5 * time.Minute)
	r.equal("the cordoned nodes", r.cordoned(), []string{"n1"})
}
