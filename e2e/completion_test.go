package e2e

import (
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/testenv"
)

// offered returns the words that a completion has printed, without the directive on its last line.
func offered(completion *testenv.Process) []string {
	lines := strings.Fields(completion.Exits(0).Stdout())
	return lines[:len(lines)-1]
}

func TestCommandsBesideADeployedEbbCordonAndComplete(t *testing.T) {
	t.Parallel()
	s := newStack(t, append(watchersAndCoordinator, "bridge --cluster sim --sim-nodes 3 --sim-start-delay 10ms")...).ready()
	// A bridge's container has this variable, and its commands still go to the deployed ebb.
	s.Env = append(s.Env, "EBB_CLUSTER=nomad")
	s.ebb("cordon node-2 -m disk").Exits(0).Says("node-2: cordoned")
	s.statusSays("node-2", "cordoned", "(login: operator): disk")
	s.ebb("cordon node-3 --user requester").Exits(2).Says("does not let this user do that")
	s.ebb("status -l dc=dc1").Exits(2).Says(`none has the key "dc"`)
	s.ebb("cordon -l zone=( --timeout 1m").Exits(2).Says("KEY=VALUE", "keys include pool, zone")
	s.RunWith([]string{"EBB_SECRETS="}, "status").Exits(1).Says("set EBB_SECRETS")
	s.ebb("drain node-1 --id $(date)").Exits(0)

	equal(t, "the nodes", offered(s.ebb("__complete uncordon --timeout 1m --user observer node-2 n")), []string{"node-1", "node-3"})
	s.ebb("drain node-2 --id patch --no-room-check --now").Exits(0)
	equal(t, "the requests", offered(s.Run("__complete", "wait", "--timeout", "1m", "")), []string{"patch"})
	s.ebb("uncordon -l pool=default").Exits(0).Says("node-1: in service", "node-2: in service")
}
