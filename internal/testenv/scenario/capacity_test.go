package scenario

import (
	"testing"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const byRoom = ebbv1.BlockReason_BLOCK_REASON_NO_ROOM

func TestNothingStopsUntilThereIsCapacity(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "web", OnePerNode: true}, "n1", "n2")
	r.drain("n1")
	r.pass(time.Second)
	r.equal("whether waiting helps", r.wantBlocker("n1", byRoom, "no capacity to replace web[0]", "--no-room-check").WaitingHelps, false)
	r.equal("what was announced", last[*ebbv1.DrainBlocked](r).Blockers[0].Reason, byRoom)
	r.start(bridgeProcess)
	r.pass(10*time.Minute - time.Second)
	r.wantCalls("0s cordon n1")

	r.AddNodes("n3")
	r.pass(time.Second)
	r.wantPhase("n1", ebbv1.Phase_PHASE_DRAINING)
	r.equal("what is short", shortOf(r.awaitComplete("n1")), "")
	r.equal("the copies on n3", r.liveOn("n3"), 1)
}

func (r *rig) liveOn(node string) (n int) {
	for _, a := range r.witness.live {
		if a.Node == node {
			n++
		}
	}
	return n
}

func TestTheLastCapacityGoesToOneCopy(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.LimitNodes(1)
	r.run(sim.Job{Name: "api"}, "n1")
	r.run(sim.Job{Name: "web"}, "n1")
	r.drain("n1")
	r.pass(time.Minute)
	r.wantBlocker("n1", byRoom)
	r.equal("the healthy copies", r.witness.healthyCopies("api")+r.witness.healthyCopies("web"), 2)
	r.equal("the copies on n1", r.liveOn("n1"), 1)
}

func TestACopyWithNoCapacityHoldsNoBudget(t *testing.T) {
	r := newRig(t, "n1")
	ids := r.run(sim.Job{Name: "web"}, "n1", "n1")
	r.drain("n1")
	r.pass(time.Minute)
	r.SetHealth(ids[1], bad)
	r.pass(time.Second)
	r.wantCalls("0s cordon n1", "1m0s stop web n1")
}

func TestWithNoRoomCheckOnlyTheBudgetIsSpent(t *testing.T) {
	for name, waive := range map[string]func(*rig){
		"by a request": func(r *rig) { r.request(`{"nodes":["n1"],"update":true,"no_room_check":true}`) },
		"by the policy": func(r *rig) {
			r.policy = &ebbv1.Policy{NoRoomCheck: true}
			r.start(coordinatorProcess)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "n1")
			r.run(sim.Job{Name: "web"}, "n1", "n1")
			r.drain("n1")
			r.pass(time.Minute)
			r.wantBlocker("n1", byRoom)
			waive(r)
			r.pass(time.Minute)
			r.wantBlocker("n1", byBudget, "1 copy not placed")
			r.equal("the copies on n1", r.liveOn("n1"), 1)
			r.AddNodes("n2")
			r.awaitComplete("n1")
		})
	}
}

func TestADeadlineEndsTheWaitForCapacity(t *testing.T) {
	r := newRig(t, "n1")
	r.run(sim.Job{Name: "web"}, "n1")
	r.drain("n1", `"deadline":"1m"`, `"on_deadline":"fail"`)
	r.wantText(r.await("n1", ebbv1.EndReason_END_REASON_DEADLINE).Message, "no capacity")
	r.wantCalls("0s cordon n1")

	r.drain("n1", `"deadline":"1m"`, `"on_deadline":"force"`)
	ending := r.awaitComplete("n1")
	r.equal("what was forced", jobsOf(ending.Forced), "web")
	r.equal("what is short", shortOf(ending), "web 0/1")
}
