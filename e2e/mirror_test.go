package e2e

import (
	"testing"

	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/internal/wire"
)

func TestADrainSurvivesTheDeletionOfTheMirror(t *testing.T) {
	onEveryCluster(t, func(s *clusterStack) {
		drain := s.startBlockedDrain()
		js := s.storage.jetStream()
		testenv.Check(s, js.DeleteStream(s.Context(), string(wire.Mirror)))
		s.services["coordinator"].Says("not ready", `"epoch":2`)
		if bridge := s.services["bridge"]; bridge != nil {
			bridge.Says("the mirror was lost")
		}

		s.releaseWorkloads()
		s.wantShipperLast(s.completion())
		drain.Exits(0)
		s.wantStops("web", 2, 2)
		s.ebb("restore n1").Exits(0).Says("n1: in service")
		s.noMoreEndings()
	})
}
