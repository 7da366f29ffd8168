//go:build realcluster

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/testenv"
)

// selfDrainWithoutNATS starts a self-drain that waits for batch work, kills NATS, and checks that the drain still finishes.
func (s *clusterStack) selfDrainWithoutNATS(alloc string, env []string, args ...string) {
	s.Helper()
	s.cluster.Run(report, "n1")
	s.cluster.Run(shipper)
	self := s.RunWith(env, append([]string{"self-drain", "--ignore-system"}, args...)...).Says("batch work")
	s.services["nats"].Kill()
	self.Says("ebb is out of reach; the cluster has 1 " + alloc + " left")
	s.cluster.Finish("report")
	self.Exits(0).Says("the cluster says that the node is empty")
	s.wantNode("n1", true, "shipper")
}

func TestNomadASelfDrainFindsItsNodeAndFallsBackToTheCluster(t *testing.T) {
	t.Parallel()
	nomad := testenv.NewNomad(t, testenv.NomadOptions{})
	s := newClusterStack(t, nomad)
	s.ebb("drain -l datacenter=dc1,pool=default --one-at-a-time-by class").Exits(2).Says("is missing from n1, n2, n3")
	s.ebb("drain n3").Exits(0)
	s.ebb("restore n3 --after-reboot").Exits(0)
	s.statusSays("n3", "cordoned until it has restarted")
	// ebb cannot tell apart two starts of an agent that are less than a second apart.
	started := nomad.Node("n3").Drivers["raw_exec"].UpdateTime
	testenv.Await(t, "a second to have passed", func() bool { return time.Since(started) > time.Second })
	nomad.Agents.Restart("n3")
	s.statusSays("n3", "since put back in service")

	s.selfDrainWithoutNATS("allocation", []string{"NOMAD_ADDR=" + nomad.AgentAddress("n1")}, "--cluster", "nomad")
}

func TestKubernetesASelfDrainFallsBackToTheCluster(t *testing.T) {
	s, k := onKubernetes(t)
	boot := func(id string) {
		k.Kubectl("patch", "node/n3", "--subresource", "status", "-p", `{"status": {"nodeInfo": {"bootID": "`+id+`"}}}`)
	}
	boot("first")
	s.ebb("drain -l kubernetes.io/hostname=n3").Exits(0)
	s.ebb("restore n3 --after-reboot").Exits(0)
	s.statusSays("n3", "cordoned until it has restarted")
	boot("second")
	s.statusSays("n3", "since put back in service")

	s.selfDrainWithoutNATS("pod", append(k.Env, "NODE_NAME=n1"), "--cluster", "kubernetes")
}

func TestTheSystemdUnitsAreValid(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"ebb-self-drain.service", "ebb-agent.service"} {
		unit, err := os.ReadFile(testenv.Source("deploy/systemd/" + name))
		testenv.Check(t, err)
		path := filepath.Join(t.TempDir(), name)
		write(t, path, []byte(strings.ReplaceAll(string(unit), "/usr/local/bin/ebb", testenv.Binary())))
		if complaints := testenv.Start(t, t.TempDir(), nil, "systemd-analyze", "verify", path).Exits(0).Stderr(); strings.Contains(complaints, name) {
			t.Error(complaints)
		}
	}
}
