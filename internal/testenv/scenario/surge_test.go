package scenario

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const bySurge = ebbv1.BlockReason_BLOCK_REASON_SURGE

// bothWays runs a test twice: for a job that surges by raising its count, and for one that releases its allocs. Each copy takes a minute to be
// healthy.
func bothWays(t *testing.T, story func(r *rig, api sim.Job)) {
	t.Helper()
	t.Parallel()
	for name, releases := range map[string]bool{"raised": false, "released": true} {
		t.Run(name, func(t *testing.T) {
			story(newRig(t, "n1", "n2", "n3"), sim.Job{Name: "api", Surge: 1, Releases: releases, StartDelay: time.Minute})
		})
	}
}

// extremes returns the fewest healthy copies that a job has had since it first had its full count, and the most copies that were not stopping.
func (r *rig) extremes(job string) (fewest, most int) {
	states, whole := map[string]ebbv1.AllocState{}, false
	fewest = r.witness.jobs[job].Count
	for _, c := range r.witness.history {
		if c.Job != job {
			continue
		}
		states[c.Alloc] = c.State
		well, running := 0, 0
		for _, state := range states {
			if state == healthy {
				well++
			}
			if state < stopping {
				running++
			}
		}
		if whole = whole || well >= fewest; whole {
			fewest, most = min(fewest, well), max(most, running)
		}
	}
	return fewest, most
}

// wantFullCountThroughout requires that a job always had its full count, and that no extra copy is left.
func (r *rig) wantFullCountThroughout(job string, extra int) {
	r.Helper()
	count := r.witness.jobs[job].Count
	fewest, most := r.extremes(job)
	r.equal("the fewest healthy copies, and the most running", []int{fewest, most}, []int{count, count + extra})
	r.wantNothingExtra(job)
}

func (r *rig) wantNothingExtra(job string) {
	r.Helper()
	live := 0
	for _, a := range r.witness.live {
		if a.Job == job {
			live++
		}
	}
	r.equal("the extra copies, and all that have not exited", []int{r.Extra(job), live}, []int{0, r.witness.jobs[job].Count})
	r.equal("the surges in the log", len(r.coordinator.State.Surges.JobIDs()), 0)
}

func TestTheNewCopyIsHealthyBeforeTheOldOneStops(t *testing.T) {
	bothWays(t, func(r *rig, api sim.Job) {
		r.run(api, "n1")
		r.drain("n1")
		r.pass(30 * time.Second)
		r.wantBlocker("n1", bySurge, "waiting for an extra copy of api to be healthy")
		r.awaitComplete("n1")
		r.wantCalls("0s cordon n1", "1m0s stop api n1")
		r.wantFullCountThroughout("api", 1)
	})
}

func TestAllCopiesMoveInOneStartUpTime(t *testing.T) {
	bothWays(t, func(r *rig, api sim.Job) {
		api.Surge = 4
		r.run(api, "n1", "n1", "n1", "n1")
		r.drain("n1")
		r.awaitComplete("n1")
		r.wantCalls(append(slices.Repeat([]string{"1m0s stop api n1"}, 4), "0s cordon n1")...)
		r.wantFullCountThroughout("api", 4)
	})
}

func TestASurgeIsSharedByNodesAndKeptToItsSize(t *testing.T) {
	bothWays(t, func(r *rig, api sim.Job) {
		api.Surge = 2
		r.run(api, "n1", "n1", "n1", "n2", "n2")
		r.request(`{"nodes":["n1","n2"],"concurrency":2}`)
		r.awaitComplete("n1")
		r.awaitComplete("n2")
		r.wantFullCountThroughout("api", 2)
	})
}

func TestACountIsRaisedOnceForAllOfANodesCopies(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "api", Surge: 1}, "n1", "n1", "n1")
	r.drain("n1")
	r.awaitComplete("n1")
	r.equal("how often the job was changed", r.coordinator.Mirror.Job("api").Version, "2")
	r.wantFullCountThroughout("api", 1)
}

func TestASurgeIsUndoneWheneverItsDrainIsCancelledAndWhateverCrashes(t *testing.T) {
	for _, after := range []time.Duration{0, 30 * time.Second, time.Minute, 90 * time.Second} {
		for _, victim := range []service{bridgeProcess, coordinatorProcess, jobwatcherProcess} {
			t.Run(fmt.Sprint(after, " ", victim), func(t *testing.T) {
				bothWays(t, func(r *rig, api sim.Job) {
					r.run(api, "n1")
					r.drain("n1")
					r.pass(after)
					r.crash(victim)
					r.cancel("n1")
					r.pass(5 * time.Second)
					r.start(victim)
					r.pass(2 * time.Minute)
					r.wantFullCountThroughout("api", 1)
				})
			})
		}
	}
}

func TestASurgeIsUndoneWhenItsDrainFails(t *testing.T) {
	bothWays(t, func(r *rig, api sim.Job) {
		r.run(api, "n1")
		r.drain("n1", `"deadline":"30s"`, `"on_deadline":"fail"`)
		r.await("n1", ebbv1.EndReason_END_REASON_DEADLINE)
		r.pass(5 * time.Second)
		r.wantFullCountThroughout("api", 1)
	})
}

func TestASurgeThatDoesNotTurnHealthyIsUndoneAndNamed(t *testing.T) {
	bothWays(t, func(r *rig, api sim.Job) {
		api.FailsChecks = true
		r.run(api, "n1")
		r.drain("n1")
		r.pass(20 * time.Minute)
		r.equal("whether waiting helps", r.wantBlocker("n1", bySurge, "was undone", "is unhealthy", "--update").WaitingHelps, false)
		r.wantFullCountThroughout("api", 1)
		r.wantCalls("0s cordon n1")

		r.edit("api", func(job *sim.Job) { job.FailsChecks = false })
		r.request(`{"nodes":["n1"],"update":true}`)
		r.awaitComplete("n1")
		r.wantFullCountThroughout("api", 1)
	})
}

func TestASurgeYieldsToWhoeverScalesTheJob(t *testing.T) {
	bothWays(t, func(r *rig, api sim.Job) {
		r.run(api, "n1")
		r.drain("n1")
		r.pass(30 * time.Second)
		r.edit("api", func(job *sim.Job) { job.Count = 2 })
		r.awaitComplete("n1")
		r.wantNothingExtra("api")
	})
}

func TestASurgeDoesNotFightForTheCount(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "api", Surge: 1, StartDelay: time.Minute}, "n1")
	r.drain("n1")
	for range 3 {
		r.pass(10 * time.Second)
		r.equal("the extra copies", r.Extra("api"), 1)
		r.edit("api", func(*sim.Job) {})
	}
	r.pass(10 * time.Second)
	r.wantBlocker("n1", bySurge, "scaled or deployed each time")
	r.wantFullCountThroughout("api", 1)
}

func TestTheOnlyHealthyCopyIsNotScaledAway(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "api", Surge: 1}, "n1")
	r.drain("n1")
	r.pass(15 * time.Second)
	var replacement string
	for id, a := range r.witness.live {
		if a.State == unready {
			replacement = id
		}
	}
	r.SetHealth(replacement, bad)
	r.wantText(r.await("n1", ebbv1.EndReason_END_REASON_SURGE_LEFT).Message, "goes back from 2 to 1", "is unhealthy")
	r.equal("whether status says so", r.status("n1").Surging, true)
	r.wantBlocker("n1", bySurge, "goes back from 2 to 1")

	r.SetHealth(replacement, healthy)
	r.pass(5 * time.Second)
	r.wantFullCountThroughout("api", 1)
}

func TestASurgeTakesTheCapacityThatThereIs(t *testing.T) {
	bothWays(t, func(r *rig, api sim.Job) {
		api.Surge = 3
		r.run(api, "n1", "n1", "n1")
		r.LimitNodes(1)
		r.drain("n1")
		r.pass(20 * time.Minute)
		r.wantBlocker("n1", byRoom)
		r.wantNothingExtra("api")
		r.AddNodes("n4", "n5")
		r.awaitComplete("n1")
		fewest, _ := r.extremes("api")
		r.equal("the fewest healthy copies", fewest, 3)
	})
}

func TestAPauseAddsNoCopies(t *testing.T) {
	bothWays(t, func(r *rig, api sim.Job) {
		r.run(api, "n1")
		r.Fail(sim.Surge, sim.Fault{Err: errors.New("busy")})
		r.drain("n1")
		r.wantBlocker("n1", ebbv1.BlockReason_BLOCK_REASON_CLUSTER_CALL, "adding copies of api: busy")
		r.send(wire.DrainPause, "{}")
		r.Fail(sim.Surge, sim.Fault{})
		r.pass(time.Minute)
		r.equal("the extra copies", r.Extra("api"), 0)
	})
}

func TestAPausedDrainGivesUpItsPartInASurge(t *testing.T) {
	bothWays(t, func(r *rig, api sim.Job) {
		r.run(api, "n1", "n2")
		r.request(`{"id":"first","nodes":["n1"]}`)
		r.request(`{"nodes":["n2"]}`)
		r.send(wire.DrainPause, `{"request_id":"first"}`)
		r.awaitComplete("n2")
		r.wantFullCountThroughout("api", 1)
	})
}

func TestACopyThatWasBadAlreadyIsNoFaultOfTheSurge(t *testing.T) {
	r := newRig(t, "n1", "n2")
	// The second copy is beyond the count, as that of a stuck rollout is.
	ids := r.run(sim.Job{Name: "api", Count: 1, Surge: 1, Releases: true}, "n1", "n2")
	r.SetHealth(ids[1], bad)
	r.drain("n1")
	r.awaitComplete("n1")
	r.wantCalls("0s cordon n1", "10s stop api n1")
}

func TestOnlyWhatHasOptedInRunsTwice(t *testing.T) {
	for _, asked := range []bool{false, true} {
		t.Run(fmt.Sprint("surge ", asked), func(t *testing.T) {
			r := newRig(t, "n1", "n2")
			r.run(sim.Job{Name: "db"}, "n1")
			r.run(sim.Job{Name: "web", Surge: 1, SurgeOnRequest: true, Releases: true}, "n1")
			r.drain("n1", fmt.Sprintf(`"surge":%t`, asked))
			r.awaitComplete("n1")
			_, db := r.extremes("db")
			_, web := r.extremes("web")
			r.equal("the most copies of db and web", []int{db, web}, []int{1, map[bool]int{false: 1, true: 2}[asked]})
		})
	}
}
