//go:build realcluster && realkubelet

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/testenv"
)

const touchSentinel = "touch /var/run/reboot-required"

// rebootJudge checks the reboots of guests by their consoles, their boot ids and the cluster's history. It asks ebb nothing.
type rebootJudge struct {
	t       *testing.T
	cluster testenv.Cluster
	guests  []*testenv.Guest
	// stays has the workloads that may be on a node when it reboots.
	stays []string

	bootIDs map[string]string
	reboots map[string]int
	// earlier is the length of the history when the judge began.
	earlier int
}

func newRebootJudge(t *testing.T, cluster testenv.Cluster, guests []*testenv.Guest, stays ...string) *rebootJudge {
	j := &rebootJudge{t: t, cluster: cluster, guests: guests, stays: stays, bootIDs: map[string]string{}, reboots: map[string]int{}}
	for _, g := range guests {
		j.bootIDs[g.Name], j.reboots[g.Name] = g.BootID(), g.Reboots()
	}
	j.earlier = len(cluster.History().Changes())
	return j
}

// awaitReboot returns the next guest to reboot, at the moment when its kernel restarts the machine.
func (j *rebootJudge) awaitReboot() (next *testenv.Guest) {
	j.t.Helper()
	j.guests[0].Await("a guest to reboot", func() bool {
		for _, g := range j.guests {
			if next == nil && g.Reboots() > j.reboots[g.Name] {
				next = g
			}
		}
		return next != nil
	})
	j.t.Log(next.Name, "reboots")
	j.reboots[next.Name]++
	cordoned, live := j.cluster.Inspect(next.Name)
	equal(j.t, "the cordon of "+next.Name+" at its reboot", cordoned, true)
	equal(j.t, "what is on "+next.Name+" at its reboot", live, j.stays)
	return next
}

// wantEachOnce waits until the last node is back in service. It checks that each guest has rebooted once, and that no two were out of service together.
func (j *rebootJudge) wantEachOnce() {
	j.t.Helper()
	var changes []string
	j.guests[0].Await("every node to be back in service", func() bool {
		changes = nil
		for _, c := range j.cluster.History().Changes()[j.earlier:] {
			if c.Alloc == "" {
				changes = append(changes, fmt.Sprint(c.Node, " ", c.State))
			}
		}
		return len(changes) >= 2*len(j.guests)
	})
	j.t.Log(changes)
	var want []string
	for i := range j.guests {
		node, _, _ := strings.Cut(changes[2*i], " ")
		want = append(want, fmt.Sprint(node, " ", testenv.Cordoned), fmt.Sprint(node, " ", testenv.InService))
	}
	equal(j.t, "the cordons", changes, want)
	for _, g := range j.guests {
		equal(j.t, "whether "+g.Name+" has a new boot id", g.BootID() != j.bootIDs[g.Name], true)
		equal(j.t, "the reboots of "+g.Name, g.Reboots(), j.reboots[g.Name])
	}
}

// A port on a node fails with the node. So these commands of the agent take their node out of the test's load balancer, and put it back once it answers.
var (
	leaveBalancer = "touch " + testenv.SharedMount + "/out-$EBB_NODE"
	joinBalancer  = fmt.Sprintf(`bash -c ": </dev/tcp/$EBB_NODE_ADDRESS/%d" || exit 75; rm %s/out-$EBB_NODE`, servicePort, testenv.SharedMount)
)

// balanced returns the URLs of the service on the guests that are in the load balancer.
func balanced(guests []*testenv.Guest) (urls []string) {
	for _, g := range guests {
		if _, err := os.Stat(g.SharedPath("out-" + g.Name)); err != nil {
			urls = append(urls, fmt.Sprintf("http://%s:%d", g.Address, servicePort))
		}
	}
	return urls
}
