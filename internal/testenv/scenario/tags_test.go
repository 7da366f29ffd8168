package scenario

import (
	"strings"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// watchTags gives ebb a trigger for the label drain=true, with more keys if any.
func (r *rig) watchTags(keys ...string) {
	r.Helper()
	r.DeclareTags("drain")
	r.start(bridgeProcess)
	r.configure("triggers: [{" + strings.Join(append(keys, "label: drain=true"), ", ") + "}]")
	r.pass(time.Second)
	r.began = r.now
}

// ask sets the label and removes any result in one change, as docs/triggers.md says.
func (r *rig) ask(node string) { r.Tag(node, "drain", "true", true) }

func (r *rig) untag(node string) { r.Tag(node, "", "", false) }

// wantResult checks a node's result, and what its status says.
func (r *assertions) wantResult(node, want string, says ...string) {
	r.Helper()
	result, text := r.TagStatus(node)
	r.equal("the result of "+node+", whose status is '"+text+"'", result, want)
	r.wantText(text, says...)
}

// drainedByTag returns a rig whose node n1 has been drained for its label.
func drainedByTag(t *testing.T, keys ...string) *rig {
	t.Helper()
	r := newRig(t, "n1", "n2")
	r.watchTags(append(keys, "spacing: 0s")...)
	r.ask("n1")
	r.pass(5 * time.Second)
	r.wantResult("n1", "complete", r.status("n1").DrainId)
	return r
}

func TestATagGetsItsResultOnlyWhenTheNodeIsEmpty(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "job", Class: batch, RunTime: time.Minute}, "n1")
	r.watchTags("for: 10s")
	r.Tag("n2", "drain", "false", false)
	r.ask("n1")
	r.pass(5 * time.Second)
	r.wantResult("n1", "", "queued: the label has to stay for 10s")
	r.pass(30 * time.Second)
	r.wantResult("n1", "", "running: ")
	r.pass(30 * time.Second)
	r.wantResult("n1", "complete", "complete: the node is empty")
	r.equal("the nodes cordoned", r.cordoned(), []string{"n1"})

	r.untag("n1")
	r.pass(5 * time.Second)
	r.equal("the nodes cordoned", r.cordoned(), []string(nil))
	result, text := r.TagStatus("n1")
	r.equal("what is left on the node", result+text, "")
}

func TestTagsOnEveryNodeCordonNoMoreThanTheTriggersShare(t *testing.T) {
	r, nodes := newFleet(t, 20)
	r.stride = 2 * time.Second
	r.watchTags()
	for _, node := range nodes {
		r.ask(node)
		r.pass(time.Second)
	}
	r.pass(30 * time.Minute)
	r.start(services...)
	r.pass(30 * time.Minute)
	r.equal("the starts", r.starts(), []time.Duration{0, 10 * time.Minute})
	r.equal("the nodes cordoned", r.cordoned(), nodes[:2])
	r.wantResult("n003", "", "queued: ", "keeps 2 nodes cordoned")
	r.wantResult("n004", "", "queued: it waits its turn")

	r.untag("n001")
	r.pass(time.Minute)
	r.equal("the nodes cordoned", r.cordoned(), nodes[1:3])
}

func TestRemovingATagWithdrawsOnlyItsOwnRequest(t *testing.T) {
	for name, c := range map[string]struct {
		withdraw string
		joined   bool
		phase    ebbv1.Phase
		cordoned []string
	}{
		"alone":           {"true", false, ebbv1.Phase_PHASE_CANCELLED, nil},
		"beside a person": {"true", true, ebbv1.Phase_PHASE_COMPLETE, []string{"n1"}},
		"withdraw: false": {"false", false, ebbv1.Phase_PHASE_COMPLETE, []string{"n1"}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "n1", "n2")
			r.run(sim.Job{Name: "job", Class: batch, RunTime: time.Minute}, "n1")
			r.watchTags("withdraw: " + c.withdraw)
			r.ask("n1")
			if r.pass(5 * time.Second); c.joined {
				r.drain("n1")
			}
			r.untag("n1")
			r.pass(2 * time.Minute)
			r.wantPhase("n1", c.phase)
			r.equal("the nodes cordoned", r.cordoned(), c.cordoned)
		})
	}
}

func TestATagLeavesTheCordonOfAnEarlierDrain(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.watchTags()
	r.drain("n1")
	r.awaitComplete("n1")
	r.ask("n1")
	r.pass(5 * time.Second)
	r.wantResult("n1", "complete")
	r.untag("n1")
	r.pass(time.Minute)
	r.equal("the nodes cordoned", r.cordoned(), []string{"n1"})
}

func TestATagOnACordonedNodeDoesNotWaitBehindARetryThatWaitsForMaxCordoned(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.watchTags("spacing: 0s, max_cordoned: 1, deadline: 5s, retries: 1, backoff: 1m")
	r.drain("n1")
	r.awaitComplete("n1")
	r.holdCalls = true
	r.ask("n2")
	r.pass(10 * time.Second)
	r.holdCalls = false
	r.send(wire.DrainPause, `{}`)
	r.ask("n1")
	r.pass(2 * time.Minute)
	r.equal("the nodes cordoned before the retry", r.cordoned(), []string{"n1"})
	r.send(wire.DrainResume, `{}`)
	r.pass(time.Minute)
	r.wantResult("n1", "complete")
	r.wantResult("n2", "", "which is its max_cordoned")
}

func TestATagThatStaysAsksOnceAndLosesItsResultWithTheCordon(t *testing.T) {
	for name, overrule := range map[string]func(*rig){
		"restore": func(r *rig) { r.restore("n1") }, "uncordon": func(r *rig) { r.Cordon("n1", false) },
	} {
		t.Run(name, func(t *testing.T) {
			r := drainedByTag(t)
			overrule(r)
			r.pass(time.Second)
			r.wantResult("n1", "cancelled", "back in service")
			r.start(services...)
			r.pass(time.Minute)
			r.equal("the starts", len(r.starts()), 1)

			r.untag("n1")
			r.pass(time.Second)
			r.Tag("n1", "drain", "true", false)
			r.pass(5 * time.Second)
			r.equal("the starts", len(r.starts()), 2)
			r.wantResult("n1", "complete", r.status("n1").DrainId)
		})
	}
}

func TestACancelledOrFailedDrainSaysSoAndIsNotRepeated(t *testing.T) {
	for result, starts := range map[string]int{"cancelled": 1, "failed": 2} {
		t.Run(result, func(t *testing.T) {
			r := newRig(t, "n1", "n2")
			r.run(sim.Job{Name: "job", Class: batch}, "n1")
			r.watchTags("spacing: 0s, deadline: 10s, retries: 1, backoff: 10s")
			r.ask("n1")
			if r.pass(5 * time.Second); result == "cancelled" {
				r.cancel("n1")
			} else {
				r.pass(10 * time.Second)
				r.wantResult("n1", "", "queued: it is tried again")
			}
			r.pass(2 * time.Minute)
			r.wantResult("n1", result)
			r.equal("the starts", len(r.starts()), starts)
		})
	}
}

func TestANewRequestNeverGetsTheResultOfAnEarlierDrain(t *testing.T) {
	for _, down := range [][]service{nil, {bridgeProcess}, {coordinatorProcess}, {nodewatcherProcess}, services} {
		t.Run("", func(t *testing.T) {
			r := drainedByTag(t)
			first := r.status("n1").DrainId
			r.send(wire.DrainPause, `{}`)
			r.crash(down...)
			r.untag("n1")
			r.ask("n1")
			for i := range 200 {
				if r.pass(tick); i == 100 {
					r.start(down...)
				}
				r.wantResult("n1", "")
			}
			r.send(wire.DrainResume, `{}`)
			r.pass(30 * time.Second)
			r.wantResult("n1", "complete", r.status("n1").DrainId)
			r.equal("whether it is the first drain", r.status("n1").DrainId == first, false)
		})
	}
}

func TestWhatHappensToTagsWhileEbbIsDownCountsAsItStandsAfterwards(t *testing.T) {
	r := drainedByTag(t, "max_cordoned: 9")
	r.AddNodes("n3")
	r.crash(services...)
	r.untag("n1")
	r.ask("n2")
	r.ask("n3")
	r.pass(time.Minute)
	r.untag("n3")
	r.start(services...)
	r.pass(time.Minute)
	r.equal("the nodes cordoned", r.cordoned(), []string{"n2"})
	r.equal("the starts", len(r.starts()), 2)
	r.wantResult("n1", "")
	r.wantResult("n2", "complete")
}

func TestAResultDoesNotOutliveItsTrigger(t *testing.T) {
	t.Run("while the bridge runs", func(t *testing.T) {
		r := drainedByTag(t)
		r.configure("")
		r.pass(5 * time.Second)
		r.wantResult("n1", "")
		r.equal("the nodes cordoned", r.cordoned(), []string{"n1"})
	})
	t.Run("while the bridge is down", func(t *testing.T) {
		r := drainedByTag(t)
		r.crash(bridgeProcess)
		r.configure("")
		r.start(bridgeProcess)
		r.pass(5 * time.Second)
		r.wantResult("n1", "complete")
		r.Cordon("n1", false)
		r.pass(time.Second)
		r.wantResult("n1", "cancelled", "back in service")
	})
}

func TestATagsDryRunWritesNothing(t *testing.T) {
	r := newRig(t, "n1")
	r.watchTags("dry_run: true")
	r.ask("n1")
	r.pass(time.Minute)
	r.wantCalls()
	r.equal("the reports", len(eventsOf[*ebbv1.NodeTriggered](r)), 1)
	_, text := r.TagStatus("n1")
	r.equal("the status", text, "")
}

func TestATagSaysThatARolledNodeReturnsOnlyIfTheCordonIsEbbs(t *testing.T) {
	for name, byHand := range map[string]bool{"ebb's cordon": false, "someone else's cordon": true} {
		t.Run(name, func(t *testing.T) {
			r := drainedByTag(t)
			r.restore("n1")
			if r.pass(5 * time.Second); byHand {
				r.Cordon("n1", true)
				r.pass(time.Second)
			}
			ro := r.roll(`{"id":"r","drain":{"nodes":["n1"]},"steps":[%s]}`, execStep)
			ro.do = func(string, string) ebbv1.StepOutcome { return stepFailed }
			ro.awaitState(rollFailed)
			if r.pass(5 * time.Second); byHand {
				r.wantResult("n1", "complete", "the node is empty (")
			} else {
				r.wantResult("n1", "cancelled", "goes back into service")
			}
		})
	}
}
