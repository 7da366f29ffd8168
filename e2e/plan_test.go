package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/testenv"
)

func TestAPlanChangesNothingAndTheDrainFollowsIt(t *testing.T) {
	onEveryCluster(t, func(s *clusterStack) {
		s.cluster.Run(web, "n1", "n1", "n2")
		s.cluster.Run(testenv.Workload{Name: "db"}, "n1")
		s.cluster.Run(single, "n1")
		var plan *testenv.Process
		testenv.Await(s, "a plan of all that runs", func() bool {
			plan = s.ebb("drain n1 --dry-run").Exits(0).HideOutput()
			return strings.Contains(plan.Stdout(), "replaced first") && strings.Contains(plan.Stdout(), "at least 1 of 1 healthy")
		})
		plan.Says("n1: would complete; 1 service down for a while; takes about", "moved in 2 rounds", "at least 2 of 3 healthy", "GAP: 0 of 1 healthy for about")
		s.wantNode("n1", false, "api", "db", "web", "web")
		s.ebb("status").Exits(0).Says("no drains")

		watch := s.ebb("status n1 --watch").Says("n1 has no drain")
		s.ebb("drain n1 --requested-by patcher -m kernel").Exits(0)
		watch.Exits(0).Says("n1: complete", `requested by patcher (login: operator), in request cli-`, `"kernel"`)
		s.wantStops("web", 2, 2)
		s.wantStops("db", 0)
		s.wantExtremes("api", 1, 1, 2)

		s.ebb("plan n2 n3 --concurrency 2").Exits(1).Says("no other node would be in service", "add --no-room-check")
		s.ebb("plan n9").Exits(2).Says("n9")
	})
}

func TestAnObserverMayPlanInJSON(t *testing.T) {
	t.Parallel()
	s := newStack(t, append(watchersAndCoordinator, simBridge)...).ready()
	nc := s.Connect(s.As("observer"))
	for query, want := range map[string]string{`{"nodes":["node-1"]}`: "TREATMENT_MOVE", `{"node":"node-1"}`: "error", "{": "error"} {
		reply, err := nc.Request("drain.plan", []byte(query), testenv.Timeout)
		if testenv.Check(t, err); !strings.Contains(string(reply.Data), want) {
			t.Errorf("%s: got %s", query, reply.Data)
		}
	}
}

func TestThePageIsReadOnlyAndKeepsToLoopback(t *testing.T) {
	t.Parallel()
	s := newStack(t, "deadline --page-hosts ebb.example.org").ready()
	for request, want := range map[string]int{
		"GET localhost": http.StatusOK, "GET ebb.example.org": http.StatusOK, "GET other.example.org": http.StatusForbidden, "POST localhost": http.StatusMethodNotAllowed,
	} {
		method, host, _ := strings.Cut(request, " ")
		r, err := http.NewRequestWithContext(t.Context(), method, s.services["deadline"].URL(), nil)
		testenv.Check(t, err)
		r.Host = host
		r.SetBasicAuth("observer", s.Password("observer"))
		response, err := http.DefaultClient.Do(r)
		testenv.Check(t, err)
		testenv.Check(t, response.Body.Close())
		equal(t, request, response.StatusCode, want)
	}
}
