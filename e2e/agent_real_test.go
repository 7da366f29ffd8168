//go:build realcluster

package e2e

import (
	"testing"

	"github.com/ebb/ebb/internal/testenv"
)

func TestKubernetesRefusesAnAgentOnAnotherMachine(t *testing.T) {
	s, k := onKubernetes(t)
	const ofNode, other = "7c0ffee0-0000-4000-8000-000000000001", "7c0ffee0-0000-4000-8000-000000000002"
	k.Kubectl("patch", "node/n1", "--subresource", "status", "-p", `{"status": {"nodeInfo": {"bootID": "`+ofNode+`"}}}`)
	// The drain of another node shows that ebb has seen the patch.
	s.ebb("drain n3").Exits(0)
	m := newMachines(s)
	write(t, s.Path("n1.sentinel"), nil)
	write(t, s.Path("n1.boot"), []byte(other))
	m.startAgent("n1").Says("boot id is not the one that the cluster has for n1").Kill()
	s.wantNode("n1", false)
	write(t, s.Path("n1.boot"), []byte(ofNode))
	m.startAgent("n1")
	m.steps.exit("reboot", "n1", 0)
}

func TestNomadRefusesAnAgentOnAnotherMachine(t *testing.T) {
	t.Parallel()
	s := newClusterStack(t, testenv.NewNomad(t, testenv.NomadOptions{}))
	write(t, s.Path("sentinel"), nil)
	testenv.Start(t, s.Path(""), s.Env, "unshare", "--map-root-user", "--uts", "sh", "-c", `hostname elsewhere && exec "$@"`, "sh",
		testenv.Binary(), "agent", "--nats", s.Listen, "--node", "n1", "--sentinel-file", s.Path("sentinel"), "--reboot", "false").Says(`host name is \"elsewhere\"`)
	s.wantNode("n1", false)
}
