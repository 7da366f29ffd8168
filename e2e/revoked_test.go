//go:build realcluster

package e2e

import (
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/ebb/ebb/internal/testenv"
)

// lockedOut checks that the drain of stall says why it stands still, and moves nothing.
func (s *stage) lockedOut(why string) {
	s.Helper()
	s.troubled("bridge", why)
	s.troubled("coordinator", why)
	s.statusSays("n1", "the mirror of the cluster is stale", why)
	s.mirrorAgeExceeds(2)
	s.wantNode("n1", true, "report", "shipper", "web")
}

func TestNomadATokenThatIsRevokedInMidDrain(t *testing.T) {
	t.Parallel()
	nomad := testenv.NewNomad(t, testenv.NomadOptions{ACLs: true})
	file, first := t.TempDir()+"/token", nomad.Token("ebb", nomad.Policy())
	write(t, file, []byte(first+"\n"))
	nomad.Env = append(nomad.Env, "NOMAD_TOKEN=", "EBB_NOMAD_TOKEN_FILE="+file)
	s := newStage(t, nomad)
	drain := s.stall()

	nomad.Token("ebb", `node { policy = "write" }`)
	s.lockedOut("lacks list-jobs, read-job, alloc-lifecycle")
	second := nomad.Token("ebb", nomad.Policy())
	s.ready()

	token, _, err := nomad.API.ACLTokens().Self(&api.QueryOptions{AuthToken: first})
	testenv.Check(t, err)
	_, err = nomad.API.ACLTokens().Delete(token.AccessorID, nil)
	testenv.Check(t, err)
	s.lockedOut(file)
	s.join("meanwhile")
	write(t, file, []byte(second))
	s.joined("meanwhile")
	s.unstall()
	drain.Exits(0)
	if logs := s.services["bridge"].Stderr(); strings.Contains(logs, first) || strings.Contains(logs, second) {
		t.Error("a token is logged")
	}
}

func TestKubernetesCredentialsThatAreRevokedInMidDrain(t *testing.T) {
	s, k := onKubernetes(t)
	drain := s.stall()

	k.Kubectl("delete", "clusterrolebinding", "ebb")
	s.lockedOut("does not permit ebb to list and watch nodes")
	k.Grant()
	s.ready()

	k.Kubectl("-n", "ebb", "delete", "serviceaccount", "ebb")
	s.lockedOut("refused the credentials")
	s.join("meanwhile")
	k.Grant()
	k.IssueToken()
	s.joined("meanwhile")
	s.unstall()
	drain.Exits(0)
}
