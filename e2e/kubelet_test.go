//go:build realcluster && realkubelet

package e2e

import (
	"testing"

	"github.com/ebb/ebb/internal/lab"
)

// The subtests share one cluster, since its guests take minutes to boot.
func TestRealKubelet(t *testing.T) {
	c := lab.NewGuestCluster(t, lab.KubernetesOptions{AuditPodDeletions: true})
	run := func(name string, test func(*testing.T, *lab.GuestCluster)) {
		t.Run(name, func(t *testing.T) { test(t, c.For(t)) })
	}
	run("StandIn", theStandInAgreesWithTheKubelet)
	run("Traffic", aDrainLosesNoRequests)
	run("EbbInAPod", ebbInAPodDrainsAnotherNodeAndItsOwn)
	run("Reboot", aRebootKeepsTheDiskAndRestartsPods)
}
