//go:build realcluster && realkubelet

package e2e

import (
	"testing"

	"github.com/ebb/ebb/internal/testenv"
)

// The subtests share one cluster, since its guests take minutes to boot.
func TestRealKubelet(t *testing.T) {
	c := testenv.NewGuestCluster(t, testenv.KubernetesOptions{AuditPodDeletions: true})
	run := func(name string, test func(*testing.T, *testenv.GuestCluster)) {
		t.Run(name, func(t *testing.T) { test(t, c.For(t)) })
	}
	run("StandIn", theStandInAgreesWithTheKubelet)
	run("Traffic", aDrainLosesNoRequests)
	run("EbbInAPod", ebbInAPodDrainsAnotherNodeAndItsOwn)
	run("Roll", aRollRebootsEveryNodeAndLosesNoRequest)
	run("AgentUnit", theAgentsUnitDrainsAtShutdownAndReboots)
	run("Reboot", aRebootKeepsTheDiskAndRestartsPods)
}
