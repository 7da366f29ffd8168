package scenario

import (
	"fmt"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const twoStuckTimes = "notify: [{url: {env: A}, stuck_after: 2m}, {url: {env: B}, stuck_after: 5m}]\n"

// stuck describes each drain.stuck by its node, its time of the policy, and the minute in which it came.
func (r *rig) stuck() (all []string) {
	for _, e := range eventsOf[*ebbv1.DrainStuck](r) {
		all = append(all, fmt.Sprint(e.Node.Name, " ", e.StuckAfter.AsDuration(), " at ", e.At.AsTime().Sub(r.began).Truncate(time.Minute)))
	}
	return all
}

func TestABlockedDrainIsStuckOnceForEachTimeUntilItAdvances(t *testing.T) {
	r, _ := newFleet(t, 2)
	r.stride = time.Second
	r.configure(twoStuckTimes)
	r.run(sim.Job{Name: "api"}, "n001", "n002")
	r.run(sim.Job{Name: "web"}, "n001", "n002")
	r.budget(4, "api", "web")
	r.drain("n001")
	r.pass(3 * time.Minute)
	r.start(services...)
	r.pass(7 * time.Minute)
	r.equal("what is stuck", r.stuck(), []string{"n001 2m0s at 2m0s", "n001 5m0s at 5m0s"})
	r.equal("the blocker", last[*ebbv1.DrainStuck](r).Blockers[0].Reason, byBudget)

	r.budget(3)
	r.pass(5 * time.Second)
	r.budget(4)
	r.pass(3 * time.Minute)
	r.equal("what is stuck since one copy has moved", r.stuck()[2:], []string{"n001 2m0s at 12m0s"})
}

func TestTheWaitForItsTurnDoesNotMakeADrainStuck(t *testing.T) {
	r, _ := newFleet(t, 3)
	r.stride = time.Second
	r.configure(twoStuckTimes)
	r.request(`{"id":"patch","selector":"pool=p","hold_until":"restored","return_timeout":"10m"}`)
	r.pass(13 * time.Minute)
	r.equal("what is stuck", r.stuck(), []string{"n002 2m0s at 12m0s"})
	overdue := eventsOf[*ebbv1.NodeOverdue](r)
	r.equal("how many nodes are overdue", len(overdue), 1)
	r.equal("the event", []string{overdue[0].Node.Name, overdue[0].RequestId, overdue[0].Message}, []string{"n001", "patch", "the node was not back within 10m"})
}
