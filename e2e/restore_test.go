package e2e

import (
	"testing"

	"github.com/ebb/ebb/internal/testenv"
)

func TestRestoringANodeThatWasNeverDrainedReportsItsCordon(t *testing.T) {
	s, c := newStack(t, "coordinator"), testenv.NewSim(t)
	c.Cordon("n1", true)
	c.StartBridge(s.Ebb)
	equal(t, "for a person's cordon", s.ebb("restore --self n1").Exits(0).Stdout(), "n1: still cordoned\n")
	equal(t, "for no cordon", s.ebb("restore --self n2").Exits(0).Stdout(), "n2: in service\n")
}
