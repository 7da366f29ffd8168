//go:build realcluster

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/step"
	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/internal/webhook"
	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func TestAFiringAlertHoldsARollAndSoDoesAPrometheusThatIsDown(t *testing.T) {
	t.Parallel()
	const rules = `[{alert: Watchdog, expr: vector(1), labels: {node: n1}}, {alert: NotYetFiring, expr: vector(1), for: 1h, labels: {node: n1}},
		{alert: DiskFull, expr: vector(%d) > 0, labels: {node: n2}}]`
	prometheus, n := testenv.NewPrometheus(t, fmt.Sprintf(rules, 1)), testenv.NewNomad(t, testenv.NomadOptions{})
	n.Run(web, "n2")
	s := newStepStack(t, n, fmt.Sprintf(`steps: [{name: quiet, at: start, prometheus: {url: %q, alerts: {ignore: ^Watchdog$, labels: {node: $EBB_NODE}}}}]`, prometheus.URL))

	roll := s.roll("n1 n2", []string{"--exec", "true"}).Says("n2: waiting for the step quiet, which found 1 alert: DiskFull")
	prometheus.Kill()
	s.statusSays("n2", "which has no usable answer from Prometheus: no answer from 127.0.0.1")
	prometheus.Start()
	equal(t, "the node that has been drained", s.ending(bus.DrainComplete).Node.Name, "n1")
	s.wantNode("n2", false, "web")

	prometheus.SetRules(fmt.Sprintf(rules, 0))
	roll.Exits(0)
	s.wantStops("web", 0)
	s.wantAllInService()
}

func TestPrometheusReadsAQueryAsItWasMeant(t *testing.T) {
	t.Parallel()
	const odd = `a.b"'\ ü`
	prometheus := testenv.NewPrometheus(t, fmt.Sprintf(`[{alert: Soon, expr: vector(0), for: 1h}, {alert: Odd, expr: vector(0), labels: {node: %q}}]`, odd))
	for _, c := range []struct {
		query      step.Query
		node, want string
	}{
		{`ALERTS{node="$EBB_NODE"}`, odd, "found 1 result: ALERTS{"},
		{`ALERTS{node=~'${EBB_NODE}|x'}`, odd, "found 1 result"},
		{`ALERTS{node=~"$EBB_NODE"}`, ".*", "passed"},
		{`ALERTS{node="$EBB_NODE"}`, `x"} or ALERTS{node!="`, "passed"},
		{`ALERTS{node!=""}[1m]`, "n1", "found 1 result"},
		{step.AlertsQuery(nil, false), "n1", `found 1 result: {alertname="Odd"}`},
		{step.AlertsQuery(nil, true), "n1", "found 2 results"},
		{`1 > bool 2`, "n1", "has no usable answer from Prometheus: the result is not a list of series"},
		{`up{`, "n1", "parse error"},
	} {
		action := step.Prometheus{Target: webhook.Target{URL: webhook.Value{Text: prometheus.URL}}, Query: c.query}
		result := step.Step{Timeout: testenv.Timeout, Action: action}.Run(t.Context(), &ebbv1.StepGrant{NodeName: c.node})
		if passed := result.Outcome == ebbv1.StepOutcome_STEP_OUTCOME_DONE; passed != (c.want == "passed") || !passed && !strings.Contains(result.Message, c.want) {
			t.Errorf("%s for %s: got %v, want %s", c.query, c.node, result, c.want)
		}
	}
}
