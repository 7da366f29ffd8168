//go:build realcluster

package e2e

import (
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/ebb/ebb/internal/testenv"
)

// wantAccessDenied checks that the drain of startBlockedDrain says why it cannot advance, and moves nothing.
func (s *clusterStack) wantAccessDenied(why string) {
	s.Helper()
	s.monitor.reportsNotReady("bridge", why)
	s.monitor.reportsNotReady("coordinator", why)
	s.statusSays("n1", "the mirror of the cluster is stale", why)
	s.monitor.mirrorAgeExceeds(2)
	s.wantNode("n1", true, "report", "shipper", "web")
}

func TestNomadATokenThatIsRevokedInMidDrain(t *testing.T) {
	t.Parallel()
	nomad := testenv.NewNomad(t, testenv.NomadOptions{ACLs: true})
	file, first := t.TempDir()+"/token", nomad.Token("ebb", nomad.Policy())
	write(t, file, []byte(first+"\n"))
	nomad.Env = append(nomad.Env, "NOMAD_TOKEN=", "EBB_NOMAD_TOKEN_FILE="+file)
	s := newClusterStack(t, nomad)
	drain := s.startBlockedDrain()

	nomad.Token("ebb", `node { policy = "write" }`)
	s.wantAccessDenied("lacks list-jobs, read-job, alloc-lifecycle")
	second := nomad.Token("ebb", nomad.Policy())
	s.ready()

	token, _, err := nomad.API.ACLTokens().Self(&api.QueryOptions{AuthToken: first})
	testenv.Check(t, err)
	_, err = nomad.API.ACLTokens().Delete(token.AccessorID, nil)
	testenv.Check(t, err)
	s.wantAccessDenied(file)
	s.joinDrain("meanwhile")
	write(t, file, []byte(second))
	s.awaitJoined("meanwhile")
	s.unblockDrain()
	drain.Exits(0)
	if logs := s.services["bridge"].Stderr(); strings.Contains(logs, first) || strings.Contains(logs, second) {
		t.Error("a token is logged")
	}
}

func TestKubernetesCredentialsThatAreRevokedInMidDrain(t *testing.T) {
	s, k := onKubernetes(t)
	drain := s.startBlockedDrain()

	k.Kubectl("delete", "clusterrolebinding", "ebb")
	s.wantAccessDenied("does not permit ebb to list and watch nodes")
	k.ApplyRBAC()
	s.ready()

	k.Kubectl("-n", "ebb", "delete", "serviceaccount", "ebb")
	s.wantAccessDenied("refused the credentials")
	s.joinDrain("meanwhile")
	k.ApplyRBAC()
	k.IssueToken()
	s.awaitJoined("meanwhile")
	s.unblockDrain()
	drain.Exits(0)
}
