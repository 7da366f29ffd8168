package e2e

import (
	"os"
	"syscall"
	"testing"

	"github.com/ebb/ebb/internal/testenv"
)

func TestThePolicyFileIsReloadedAndABadOneIsReported(t *testing.T) {
	t.Parallel()
	s := newClusterStack(t, testenv.NewSim(t))
	s.configure(`limits: {windows: [{from: "03:00", to: "03:01"}]}`)
	coordinator := s.services["coordinator"]

	s.writePolicy("limits: {windows: nightly}")
	coordinator.Says("refused the policy file", "policy.yaml:1")
	s.statusOutputSays("the policy file is refused", "policy.yaml:1")
	s.monitor.metricsSay("coordinator", `ebb_policy_problems{kind="refused_file"} 1`)
	s.ebb("drain n1").Exits(2).Says("no window")

	s.writePolicy("triggers: [{meta: drain}]")
	coordinator.Signal(syscall.SIGHUP)
	s.statusOutputSays("no longer has windows", "the trigger for meta drain never fires")
	s.monitor.metricsSay("coordinator", `ebb_policy_problems{kind="refused_file"} 0`, `ebb_policy_problems{kind="inapplicable_trigger"} 1`)
	s.ebb("drain n1").Exits(0)
}

func (s *stack) writePolicy(policy string) {
	s.Helper()
	testenv.Check(s, os.WriteFile(s.Path("policy.yaml"), []byte(policy), 0o600))
}
