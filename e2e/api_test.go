//go:build realcluster

package e2e

import (
	"os"
	"slices"
	"testing"

	"github.com/ebb/ebb/internal/testenv"
)

// serveAPI starts a process that serves the HTTP API.
func (s *stack) serveAPI() *testenv.Service { return s.Serve(nil, "deadline", "--api").Ready() }

// apiExample starts the example of the HTTP API that is written in this language.
func (s *stack) apiExample(api *testenv.Service, language, node, id string) *testenv.Process {
	s.Helper()
	command := map[string][]string{
		"sh":     {"sh", "-c", docBlock{"docs/reference/api.md", "set -eu"}.code(s)},
		"python": {"python3", testenv.Source("examples/python/drain.py")},
		"yaml":   {"ansible-playbook", testenv.Source("examples/ansible/drain.yaml")},
	}[language]
	env := []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + s.TempDir(), "LC_ALL=C.UTF-8", "ANSIBLE_PIPELINING=true",
		"EBB_URL=" + api.URL(), "EBB_PASSWORD=" + s.Password("requester"), "NODE=" + node, "ID=" + id,
	}
	return testenv.Start(s, s.TempDir(), env, command[0], command[1:]...)
}

func (s *stack) curl(args ...string) *testenv.Process {
	s.Helper()
	return testenv.Start(s, "", nil, "curl", slices.Concat([]string{"-sS", "-w", "%{http_code}"}, args)...).Exits(0)
}

func TestNomadADrainOverHTTPEmptiesTheNodeOnce(t *testing.T) {
	t.Parallel()
	s := newClusterStack(t, testenv.NewNomad(t, testenv.NomadOptions{}))
	api := s.serveAPI()
	s.cluster.Run(web, "n1", "n1", "n2")
	s.cluster.Break("web", true)
	first := s.apiExample(api, "sh", "n1", "OPS-7")
	s.statusSays("n1", "web needs 3 healthy to spare one, has 2", "(login: requester)")
	second := s.apiExample(api, "sh", "n1", "OPS-7").Says(`"requestId":"OPS-7"`)
	equal(t, "whether a script has ended while the node had work", first.Exited() || second.Exited(), false)

	s.cluster.Break("web", false)
	first.Exits(0)
	s.wantNode("n1", true)
	second.Exits(0)
	s.wantStops("web", 2, 2)
	equal(t, "the requests of the drain", len(s.completion().Requests), 1)

	s.curl("-u", "operator:"+s.Password("operator"), api.URL()+"/v1/restore", "-d", `{"nodes": ["n1"]}`).Says("}\n200")
	testenv.Await(t, "Nomad to show n1 in service", func() bool {
		cordoned, _ := s.cluster.Inspect("n1")
		return !cordoned
	})
	// A late copy of the request does not drain the node again, and does not pass for a success.
	s.apiExample(api, "sh", "n1", "OPS-7").Exits(22).Says("409")
	s.noMoreEndings()
	s.wantNode("n1", false)
}

func TestTheExamplesOfTheAPISucceedOnlyOnceTheNodeIsEmpty(t *testing.T) {
	t.Parallel()
	s := newClusterStack(t, testenv.NewSim(t))
	api := s.serveAPI()
	for language, failure := range map[string]int{"python": 1, "yaml": 2} {
		batch := report
		batch.Name = language
		s.cluster.Run(batch, "n1")
		cancelled := s.apiExample(api, language, "n1", language+"-1")
		s.statusSays("n1", "in request "+language+"-1")
		s.ebb("cancel n1").Exits(0)
		cancelled.Exits(failure).Says("REQUEST_STATE_CANCELLED")

		example := s.apiExample(api, language, "n1", language+"-2")
		s.statusSays("n1", "in request "+language+"-2", "is batch work")
		equal(t, "whether the example has ended while the node had work", example.Exited(), false)
		s.cluster.Finish(language)
		example.Exits(0)
		s.wantNode("n1", true)
		s.ebb("restore n1").Exits(0)
	}
}
