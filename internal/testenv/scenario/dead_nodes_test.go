package scenario

import (
	"strings"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// rollWithADeadNode returns a roll that has halted, because n001 has stayed down after its reboot.
func rollWithADeadNode(t *testing.T) *rollRig {
	t.Helper()
	r, _ := newFleet(t, 3)
	ro := r.roll(`{"id":"r","drain":{"nodes":["n001","n002"],"returnTimeout":"60s"},"steps":[%s]}`, rebootStep)
	ro.do = func(_, node string) ebbv1.StepOutcome {
		r.Kill(node)
		return ebbv1.StepOutcome_STEP_OUTCOME_UNKNOWN
	}
	ro.awaitState(halted)
	ro.do = nil
	return ro
}

// onCluster calls f while the coordinator takes the cluster to be of this kind.
func (r *rig) onCluster(kind string, f func()) {
	head := r.coordinator.Mirror.Head
	defer func(old string) { head.Cluster = old }(head.Cluster)
	head.Cluster = kind
	f()
}

func TestARollOffersNoRestoreForANodeThatIsDown(t *testing.T) {
	ro := rollWithADeadNode(t)
	const retry, resume, cancel = "ebb resume --request r --retry-failed", "ebb resume --request r", "ebb cancel --request r"
	ro.wantText(ro.reply().Roll.Blocker.Message, "n001 is down, so bring it back, or remove it from the cluster")
	ro.equal("why the node keeps its slot", ro.node("n001").Unavailable, "is down")
	for kind, remove := range map[string]string{
		"kubernetes": "kubectl delete node n001", "nomad": "nomad operator api -X POST /v1/node/" + ro.node("n001").Node.Id + "/purge",
	} {
		ro.onCluster(kind, func() {
			ro.equal("the remedies on "+kind, commands(ro.reply().Roll.Blocker), []string{retry, remove, resume, cancel})
		})
	}

	ro.restore("n001")
	ro.equal("what the restore says of the node", last[*ebbv1.Accepted](ro.rig).Nodes[0].Unavailable, "is down")
	ro.wantText(ro.warnings(), "n001 keeps its slot in the roll r while it is down")
	ro.restore("n001")
	ro.equal("whether a second restore says that the node is in service", strings.Contains(ro.warnings(), "in service already"), false)
	ro.send(wire.DrainResume, `{"requestId":"r"}`)
	ro.wantText(ro.warnings(), "the roll r is still halted", "n001 is down")

	// A retry must not fail the deleted node again, since that would halt the roll once more.
	ro.Delete("n001")
	delete(ro.witness.cordoned, "n001")
	ro.pass(5 * time.Second)
	ro.send(wire.DrainResume, `{"requestId":"r","retryFailed":true}`)
	ro.equal("the warnings", ro.warnings(), "n001 is not tried again, since it was deleted from the cluster")
	ro.awaitState(rollFailed)
	ro.equal("the runs", ro.ran, []string{"reboot n001", "reboot n002"})
}

func TestANodeThatComesBackLateCanBeRestoredAndKeepsTheTimeOfItsReboot(t *testing.T) {
	ro := rollWithADeadNode(t)
	ro.work(4 * time.Minute)
	ro.Boot("n001")
	ro.work(10 * time.Minute)
	ro.equal("why the node keeps its slot", ro.node("n001").Unavailable, "")
	ro.equal("the second remedy", commands(ro.reply().Roll.Blocker)[1], "ebb restore n001")
	ro.send(wire.DrainResume, `{"requestId":"r","retryFailed":true}`)
	ro.equal("the warnings", ro.warnings(), "")
	ro.awaitComplete()
	reboot := ro.node("n001").Steps[0]
	ro.equal("the time of the reboot", reboot.EndedAt.AsTime().Sub(reboot.StartedAt.AsTime()).Truncate(time.Minute), 5*time.Minute)
}

func TestARequestThatHoldsItsNodesOffersNoRestoreForOneThatIsDown(t *testing.T) {
	r, _ := newFleet(t, 3)
	r.request(`{"id":"patch","nodes":["n001","n002"],"hold_until":"restored","return_timeout":"1m"}`)
	r.awaitComplete("n001")
	r.Kill("n001")
	r.pass(2 * time.Minute)
	r.send(wire.DrainResume, `{"requestId":"patch"}`)
	r.wantText(r.warnings(), "the request patch is still halted", "n001 is down")
	r.onCluster("kubernetes", func() {
		blocker := r.wantBlocker("n002", byQueue, "n001 is down, so bring it back, or remove it from the cluster")
		r.equal("the remedies", commands(blocker), []string{"kubectl delete node n001", "ebb cancel n002"})
	})
	r.restore("n001")
	r.wantText(r.warnings(), "n001 keeps its slot in the request patch while it is down")
	r.Boot("n001")
	r.awaitComplete("n002")
}
