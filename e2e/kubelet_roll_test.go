//go:build realcluster && realkubelet

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/internal/words"
)

// The roll runs with nothing deployed, so each kill also takes its coordinator, its bridge and its NATS server.
func aRollRebootsEveryNodeAndLosesNoRequest(t *testing.T, c *testenv.GuestCluster) {
	const replicas = 2
	applyService(c)
	urls, e := runService(t, c, replicas), testenv.NewEbb(t)
	boots := map[string]string{}
	for _, g := range c.Guests {
		boots[g.Name] = g.BootID()
		g.Run("rm -f /var/patches")
	}
	// A node port fails with its node, so the test's load balancer leaves out a node from its --before until its --verify.
	traffic := testenv.StartBalancedTraffic(t, func() (backends []string) {
		for i, g := range c.Guests {
			if _, err := os.Stat(e.Path("out-" + g.Name)); err != nil {
				backends = append(backends, urls[i])
			}
		}
		return backends
	})
	awaitAnswers(t, traffic, podsOn(t, c, "n1"))

	ssh := words.Command(append([]string{"ssh"}, c.Guests[0].SSH()...)...) + ` "$EBB_NODE_ADDRESS" `
	roll := func() *testenv.Process {
		return e.RunWith(c.Env, "roll", "n1", "n2", "--id", "december", "--cluster", "kubernetes",
			"--before", `touch "out-$EBB_NODE"`,
			"--exec", ssh+`"echo $EBB_REQUEST >>/var/patches"`,
			"--reboot", ssh+"systemctl reboot",
			"--verify", ssh+fmt.Sprintf(`systemctl is-system-running --wait && curl -sS -m 10 "http://$EBB_NODE_ADDRESS:%d" || exit 75; rm "out-$EBB_NODE"`, servicePort))
	}
	says := func(p *testenv.Process, text string) {
		c.Guests[0].Await("the words '"+text+"'", func() bool { return p.Exited() || strings.Contains(p.Stdout()+p.Stderr(), text) })
		p.Says(text)
	}

	first := roll()
	testenv.Await(t, "a pod to leave n1", func() bool { return len(podsOn(t, c, "n1")) < replicas })
	first.Kill()
	second := roll()
	says(second, "n1: done")
	says(second, "n2: waiting for its restart")
	second.Kill()
	third := roll()
	says(third, "2 of 2 nodes done")
	third.Exits(0)
	t.Log(e.RunWith(c.Env, "report", "december", "--cluster", "kubernetes").Exits(0).Stdout())

	c.History().AwaitHealthy("shop", replicas)
	awaitAnswers(t, traffic, podsOn(t, c, "n1"))
	wantNoFailures(t, traffic)
	for _, g := range c.Guests {
		equal(t, "the patches of "+g.Name, g.Run("cat /var/patches"), "december")
		equal(t, "whether "+g.Name+" has rebooted", g.BootID() != boots[g.Name], true)
		equal(t, "the cordon and the taints of "+g.Name, c.Kubectl("get", "node", g.Name, "-o", "jsonpath={.spec.unschedulable}{.spec.taints}"), "")
	}
}
