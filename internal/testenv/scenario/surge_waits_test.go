package scenario

import (
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/state"

	"github.com/ebb/ebb/internal/driver/sim"
)

// startSurge drains the node of the only copy of api, and returns the id of the extra copy, which never starts by itself.
func (r *rig) startSurge(api sim.Job) string {
	r.Helper()
	api.Name, api.Surge, api.Releases = "api", 1, true
	r.run(api, "n1")
	r.Hang("api", true)
	r.stride = time.Second
	r.drain("n1", `"no_deadline":true`)
	for id, a := range r.witness.live {
		if a.State == unready {
			return id
		}
	}
	r.Fatal("api has no extra copy")
	return ""
}

func TestASurgeSurvivesAnExtraCopyThatLooksBadForAWhile(t *testing.T) {
	r := newRig(t, "n1", "n2")
	extra := r.startSurge(sim.Job{SurgeWait: 2 * time.Minute})
	r.SetHealth(extra, bad)
	r.pass(time.Minute)
	r.equal("whether waiting helps", r.wantBlocker("n1", bySurge, "for up to 2m", "is unhealthy").WaitingHelps, true)
	r.SetHealth(extra, healthy)
	r.awaitComplete("n1")
	r.wantCalls("0s cordon n1", "1m0s stop api n1")
}

func TestASurgeGivesUpOnlyAfterItsWait(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.SetHealth(r.startSurge(sim.Job{SurgeWait: 2 * time.Minute}), bad)
	r.pass(119 * time.Second)
	r.equal("the extra copies", r.Extra("api"), 1)
	r.pass(10 * time.Second)
	r.equal("the extra copies", r.Extra("api"), 0)
	r.wantBlocker("n1", bySurge, "the surge of api was undone", "is unhealthy")
	r.wantSent("")
}

func TestACopyThatMayTakeLongToStartIsNotBadUntilThen(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.startSurge(sim.Job{UnreadyLimit: 8 * time.Minute})
	r.pass(479 * time.Second)
	r.wantBlocker("n1", bySurge, "is not ready yet")
	r.pass(10 * time.Second)
	r.wantBlocker("n1", bySurge, "was undone", "has been unready for over 8m")
}

func TestNoSurgeIsTriedWhileItHasAnObstacle(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "api", Surge: 1, SurgeOnRequest: true, Releases: true, SurgeObstacle: "the ResourceQuota shop/pods is full"}, "n1", "n2")
	r.drain("n1", `"surge":true`)
	r.pass(time.Minute)
	blocker := r.wantBlocker("n1", bySurge, "api cannot surge, since the ResourceQuota shop/pods is full")
	r.equal("the first remedy", commands(blocker)[0], "ebb drain n1 --update --surge=false")
	_, most := r.extremes("api")
	r.equal("the most copies", most, 2)

	r.edit("api", func(job *sim.Job) { job.SurgeObstacle = "" })
	r.awaitComplete("n1")
	r.wantCalls("0s cordon n1", "1m10s stop api n1")
}

func TestCopiesThatATimedOutCallAddsAfterACancelAreRemoved(t *testing.T) {
	bothWays(t, func(r *rig, api sim.Job) {
		r.run(api, "n1")
		r.Fail(sim.Surge, sim.Fault{Err: errTimeout})
		r.drain("n1")
		late := proto.CloneOf(r.coordinator.State.Surges.Of("api"))
		r.Fail(sim.Surge, sim.Fault{})
		r.cancel("n1")
		r.pass(5 * time.Second)
		_, err := r.AddCopies(r.Context(), late, false)
		r.equal("the error of the late call", err, nil)
		r.pass(2 * time.Minute)
		copies := r.coordinator.Mirror.OfJob("api")
		r.equal("the copies that are left", len(slices.DeleteFunc(slices.Clone(copies), state.Terminating)), 1)
	})
}
