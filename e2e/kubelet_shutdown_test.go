//go:build realcluster && realkubelet

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/testenv"
)

const installAgent = `cd ` + testenv.SharedMount + ` && install ebb /usr/local/bin && install -D -m 600 -t /etc/ebb node.creds agent.env &&
cp ebb-agent.service /etc/systemd/system && systemctl enable --now ebb-agent`

func theAgentsUnitDrainsAtShutdownAndReboots(t *testing.T, c *testenv.GuestCluster) {
	const replicas = 2
	applyService(c)
	runService(t, c, replicas)
	g, e := c.Guests[0], testenv.NewEbb(t)
	e.Listen, e.Env = strings.Replace(e.Listen, "127.0.0.1", testenv.HostAddress, 1), []string{"EBB_SECRETS=" + testenv.Secrets}
	e.Serve(c.Env, "--cluster", "kubernetes").Ready()
	e.Run("credentials", "add", "--node", g.Name, "--out", g.SharedPath("node.creds")).Exits(0)
	write(t, g.SharedPath("agent.env"), fmt.Appendf(nil, "NATS_URL=nats://%s\nEBB_PERIOD=2s\n", e.Listen))
	testenv.Start(t, g.SharedPath(""), nil, "cp", testenv.Binary(), testenv.Source("deploy/systemd/ebb-agent.service"), ".").Exits(0)
	g.Run(installAgent)
	defer func() { t.Log(g.Run("journalctl -u ebb-agent -o cat; systemctl disable --now ebb-agent")) }()
	awaitAgent := func(starts string) {
		g.Await("the agent", func() bool { return g.Run("journalctl -b -u ebb-agent | grep -c 'last shutdown' || true") == starts })
	}
	awaitAgent("1")

	judge := newRebootJudge(t, c, []*testenv.Guest{g})
	g.Run("systemctl restart ebb-agent")
	awaitAgent("2")
	equal(t, "the pods on n1 after a restart of the unit", len(podsOn(t, c, g.Name)), replicas)

	// A person reboots the machine with no word to ebb.
	g.Start("systemctl reboot")
	judge.awaitReboot()
	judge.wantEachOnce()
	fewest, _ := c.History().Extremes("shop", replicas)
	equal(t, "the fewest healthy pods of shop", fewest, replicas-1)

	// The agent's own reboot needs no second drain as the machine goes down.
	c.AwaitReady(g)
	judge = newRebootJudge(t, c, []*testenv.Guest{g})
	g.Run(touchSentinel)
	judge.awaitReboot()
	judge.wantEachOnce()
	e.Run("wait", "ebb-agent").Exits(0)
	equal(t, "the drains that started", strings.Count(e.Run("events", "--no-follow").Exits(0).Stdout(), "drain.started"), 2)
}
