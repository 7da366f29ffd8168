//go:build realcluster

package e2e

import (
	"testing"

	"github.com/ebb/ebb/internal/testenv"
)

func TestTheShellExampleIsOfflineWhenItsDrainCompletes(t *testing.T) {
	t.Parallel()
	s := newClusterStack(t, testenv.NewSim(t))
	scaleIn := func(args ...string) *testenv.Process {
		return testenv.Start(t, t.TempDir(), append(s.login("requester"), "HOME="+t.TempDir()), testenv.Source("examples/shell/scale-in"), args...)
	}
	s.cluster.Run(report, "n1")
	scaleIn("request", "n9", "r0").Exits(1).Says("unknown node")
	scaleIn("request", "n1", "r1").Exits(0)
	s.cluster.Finish("report")
	s.completion()
	equal(t, "its output", scaleIn("terminate", "n1", "r1").Exits(0).Stdout(), "terminating n1\n")

	s.ebb("restore n1").Exits(0)
	scaleIn("terminate", "n1", "r1").Exits(1).Says("back in service")
}
