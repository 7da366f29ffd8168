//go:build realcluster && realkubelet

package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ebb/ebb/internal/testenv"
)

func aRebootKeepsTheDiskAndRestartsPods(t *testing.T, c *testenv.GuestCluster) {
	guest := c.Guests[0]
	c.RunPod(web, "web", guest.Name, func(p *corev1.Pod) {
		p.Spec.Containers = testenv.WebTemplate(web).Spec.Containers
	})
	guest.Run("echo kept >/var/on-disk && touch /run/in-memory")
	before := guest.BootID()

	guest.Reboot()
	if guest.BootID() == before {
		t.Error("the boot id has not changed")
	}
	equal(t, "the file on the disk", guest.Run("cat /var/on-disk"), "kept")
	guest.Start("test -e /run/in-memory").Exits(1)

	c.AwaitReady(guest)
	testenv.Await(t, "the pod to be Ready in a new container", func() bool {
		pod, err := c.API.Pods("default").Get(t.Context(), "web", metav1.GetOptions{})
		testenv.Check(t, err)
		container := pod.Status.ContainerStatuses[0]
		return container.RestartCount > 0 && container.Ready
	})
}
