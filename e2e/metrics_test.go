package e2e

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/testenv"
)

func TestMetricsFollowADrainAndNameNoNode(t *testing.T) {
	t.Parallel()
	s := newClusterStack(t, testenv.NewSim(t))
	s.startBlockedDrain()
	s.monitor.metricsSay("coordinator", `ebb_drains{phase="draining"} 1`, `ebb_drains_blocked{reason="budget"} 1`, `ebb_allocs_moved_total 1`,
		`ebb_leader{service="coordinator"} 1`, `ebb_ready{service="coordinator"} 1`)
	s.ebb("drain n1 --now").Exits(0)
	page := s.monitor.metricsSay("coordinator", `ebb_drains{phase="draining"} 0`, `ebb_drains_blocked{reason="budget"} 0`,
		`ebb_drains_ended_total{result="complete"} 1`, `ebb_drain_duration_seconds_count{result="complete"} 1`,
		`ebb_allocs_moved_total 4`, `ebb_allocs_forced_total 2`, `ebb_transition_allocs_sum 4`)
	if strings.Contains(page, `"n1"`) {
		t.Error("a label names a node")
	}

	s.start("steprunner")
	page += s.monitor.metricsSay("steprunner", `ebb_ready{service="steprunner"} 1`)
	s.writePolicy("notify: {name: chat, url: {env: UNSET}}")
	s.start("notifier --config policy.yaml")
	page += s.monitor.metricsSay("notifier", `ebb_notify_target_failing{target="chat"} 1`)
	rules, err := os.ReadFile(testenv.Source("deploy/prometheus/alerts.yaml"))
	testenv.Check(t, err)
	for _, name := range nonEmpty(t, "metrics in the alerts", regexp.MustCompile(`ebb_\w+`).FindAllString(string(rules), -1)) {
		if !strings.Contains(page, "# TYPE "+name+" ") {
			t.Errorf("an alert uses %s, which is no metric", name)
		}
	}
}

func TestMetricsShowRequestsThatWaitForABridge(t *testing.T) {
	t.Parallel()
	s := newStack(t, "coordinator")
	s.ebb("drain node-1").Says("the request is stored, but the mirror")
	s.monitor.metricsSay("coordinator", `ebb_input_lag_messages{stream="EBB_REQUESTS"} 1`, `ebb_ready{service="coordinator"} 0`)
	s.start(simBridge, "nodewatcher")
	s.monitor.metricsSay("coordinator", `ebb_input_lag_messages{stream="EBB_REQUESTS"} 0`)
	s.monitor.metricsSay("bridge", `ebb_leader{service="bridge"} 1`, `ebb_cluster_calls_total{call="cordon",result="ok"} 1`)
}

func TestProfilesAreServedOnlyWhenAskedFor(t *testing.T) {
	t.Parallel()
	s := newStack(t, "deadline --pprof").ready()
	status := func(service, path string) int {
		code, _ := s.services[service].Get(path)
		return code
	}
	// Without the flag, the path belongs to the page, which needs a login.
	equal(t, "the heap with the flag, the heap without, and the command line",
		[]int{status("deadline", "/debug/pprof/heap"), status("nats", "/debug/pprof/heap"), status("deadline", "/debug/pprof/cmdline")}, []int{200, 401, 404})
	s.ebb("serve deadline --pprof").Exits(2).Says("--pprof needs --http")
}
