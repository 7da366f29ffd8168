package e2e

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/ebb/ebb/internal/testenv"
)

// emptyNomad is the address of a stand-in for a Nomad with nothing in it, which must not be asked to change anything.
func emptyNomad(t *testing.T) string {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet {
			t.Errorf("the wrong cluster was sent %s %s", r.Method, r.URL.Path)
		}
		w.Header().Set("X-Nomad-Index", "1")
		w.Header().Set("X-Nomad-LastContact", "0")
		switch r.URL.Path {
		case "/v1/acl/token/self":
			_, _ = io.WriteString(w, `{"AccessorID":"acls-disabled"}`)
		case "/v1/agent/members":
			_, _ = io.WriteString(w, `{"Members":[{"Status":"alive","Tags":{"build":"1.11.3"}}]}`)
		case "/v1/event/stream":
			_, _ = io.WriteString(w, "{}\n")
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		default:
			_, _ = io.WriteString(w, "[]")
		}
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestABridgeOnTheWrongClusterSaysSoAndGivesWay(t *testing.T) {
	t.Parallel()
	const why = "the stored state was made for another cluster: sim, and this is nomad"
	address, cluster, base := emptyNomad(t), testenv.NewSim(t), newStack(t, watchersAndCoordinator...)
	stopRight := base.RunBridge(cluster.Simulator())
	s := base.ready().on(cluster)
	drain := s.startBlockedDrain()

	// The misconfigured bridge reports the problem while it is still a standby.
	s.services["bridge"] = s.Serve([]string{"NOMAD_ADDR=" + address}, "bridge", "--cluster", "nomad")
	s.monitor.reportsNotReady("bridge", why)
	s.statusOutputSays("bridge is not ready: "+why, "report is batch work")

	// When it is the only bridge, it becomes leader so that it can report the problem.
	stopRight()
	s.monitor.metricsSay("bridge", `ebb_leader{service="bridge"} 1`)
	s.monitor.reportsNotReady("coordinator", why)
	s.statusSays("n1", "the mirror of the cluster is stale", why)
	s.monitor.mirrorAgeExceeds(2)

	s.RunBridge(cluster.Simulator())
	s.monitor.metricsSay("bridge", `ebb_leader{service="bridge"} 0`)
	s.monitor.reportsNotReady("bridge", why)
	delete(s.services, "bridge")
	s.unblockDrain()
	drain.Exits(0)
}
