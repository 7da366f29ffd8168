package scenario

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// crowd is more nodes than the resync reaches in three seconds.
const crowd = 700

// crowdedRig has crowd nodes, each with its own copy of this job, and returns a request to drain them all at once.
func crowdedRig(t *testing.T, like sim.Job) (r *rig, request string) {
	var nodes []string
	for i := range crowd {
		nodes = append(nodes, fmt.Sprint("n", i))
	}
	r = newRig(t, append(nodes, "spare")...)
	for _, node := range nodes {
		like.Name = "on-" + node
		r.run(like, node)
	}
	return r, fmt.Sprintf(`{"nodes":["%s"],"concurrency":%d}`, strings.Join(nodes, `","`), crowd)
}

func TestACrowdsLostProposalsAreRepeatedWithinASecond(t *testing.T) {
	r, request := crowdedRig(t, sim.Job{})
	r.loseProposals = true
	r.request(request)
	r.pass(2 * time.Second)
	r.equal("transitions while proposals are lost", len(eventsOf[*ebbv1.AllocTransition](r)), 0)

	r.loseProposals = false
	r.pass(time.Second)
	moved := 0
	for _, transition := range eventsOf[*ebbv1.AllocTransition](r) {
		moved += len(transition.Jobs)
	}
	r.equal("jobs moved", moved, crowd)
}

func TestACrowdThatStandsStillIsAnnouncedAtOnce(t *testing.T) {
	r, request := crowdedRig(t, sim.Job{Class: ebbv1.Class_CLASS_BATCH})
	r.request(request)
	r.pass(4 * time.Second)
	r.equal("drain.blocked, early", len(eventsOf[*ebbv1.DrainBlocked](r)), 0)
	r.pass(2 * time.Second)
	r.equal("drain.blocked", len(eventsOf[*ebbv1.DrainBlocked](r)), crowd)
}
