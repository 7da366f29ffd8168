package scenario

import (
	"testing"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func TestANodeThatIsDeletedOnceEmptyCompletesItsDrainAtOnce(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "web"}, "n1", "n2")
	r.drain("n1")
	r.pass(3 * time.Second)
	r.Delete("n1")
	ending := r.awaitComplete("n1")
	r.wantEndedAt(ending, 3*time.Second)
	r.equal("what is short", shortOf(ending), "web 1/2")
}

func TestANodeThatIsDeletedOnceEmptyCompletesThoughTheCoordinatorMissedTheExit(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "web"}, "n1", "n2")
	r.drain("n1")
	r.crash(coordinatorProcess)
	r.pass(3 * time.Second)
	r.Delete("n1")
	r.pass(time.Second)
	r.start(services...)
	ending := r.awaitComplete("n1")
	r.equal("what left and what remains", []any{ending.AllocsLeft, jobsOf(ending.Remaining)}, []any{uint32(1), ""})
}

func TestANodeThatWasSeenEmptyCompletesThoughNoBridgeSawItsDeletion(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "web"}, "n1", "n2")
	r.drain("n1")
	r.crash(coordinatorProcess)
	r.pass(3 * time.Second)
	r.crash(bridgeProcess)
	r.Delete("n1")
	r.start(services...)
	r.equal("what is short", shortOf(r.awaitComplete("n1")), "web 1/2")
}

func TestADeletedNodeDoesNotWaitForItsSurgeWhichIsStillUndone(t *testing.T) {
	r := newRig(t, "n1", "n2", "n3")
	r.run(sim.Job{Name: "api", Surge: 1}, "n1")
	r.drain("n1")
	r.pass(13 * time.Second)
	r.Delete("n1")
	r.wantEndedAt(r.awaitComplete("n1"), 13*time.Second)
	r.equal("the extra copies", r.Extra("api"), 1)
	r.pass(time.Minute)
	r.equal("the extra copies", r.Extra("api"), 0)
}

func TestANodeThatIsDeletedBeforeAnExitWasSeenFailsItsDrain(t *testing.T) {
	t.Parallel()
	for name, meanwhile := range map[string]func(*rig){
		"the copy is still stopping": func(*rig) {},
		"no bridge saw it exit": func(r *rig) {
			r.crash(bridgeProcess)
			r.pass(3 * time.Second)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "n1", "n2")
			r.run(sim.Job{Name: "web"}, "n1", "n2")
			r.drain("n1")
			meanwhile(r)
			if r.Delete("n1"); r.bridge == nil {
				r.start(bridgeProcess)
			}
			r.equal("what remains", jobsOf(r.await("n1", ebbv1.EndReason_END_REASON_NODE_DELETED).Remaining), "web")
		})
	}
}

func TestANodeThatIsDeletedAfterACopyVanishedFailsItsDrain(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "web"}, "n1", "n2")
	r.run(sim.Job{Name: "report", Class: batch}, "n1")
	r.drain("n1")
	r.Purge("report")
	r.pass(5 * time.Second)
	r.wantPhase("n1", ebbv1.Phase_PHASE_SETTLING)
	r.Delete("n1")
	r.equal("what was not seen to exit", jobsOf(r.await("n1", ebbv1.EndReason_END_REASON_NODE_DELETED).Unconfirmed), "report")
}
