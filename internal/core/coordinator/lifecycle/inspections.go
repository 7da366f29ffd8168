package lifecycle

import (
	"time"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// inspectionLife is how long the result of an inspection may lie unused.
const inspectionLife = 5 * time.Second

type inspection struct {
	serial uint64
	// lookedAt is when a claim was last seen to wait for it.
	lookedAt time.Time
}

// Inspected has the bridge ask the cluster itself whether a node whose drain has completed is still up, cordoned and empty, since the mirror can lag.
// It reports whether that is so. The caller repeats the call until then, and each answer is given once.
func (c *Cordons) Inspected(nodeID, drainID string, confirmBoot bool) bool {
	hold, ordered := c.State.Hold(nodeID), c.inspections[nodeID]
	if ordered.serial == 0 || hold.Step.GetSerial() != ordered.serial || c.Now.Sub(ordered.lookedAt) > inspectionLife {
		c.order(hold, &ebbv1.Step{DrainId: drainID, Kind: ebbv1.StepKind_STEP_KIND_VERIFY, Stage: ebbv1.Stage_STAGE_EMPTY, ConfirmBoot: confirmBoot})
	}
	if c.inspections[nodeID] = (inspection{hold.Step.Serial, c.Now}); !c.Done(hold.Step) {
		return false
	}
	c.EndInspection(nodeID)
	return true
}

// EndInspection withdraws the order of Inspected, if the node has one. It may be that of an earlier leader.
func (c *Cordons) EndInspection(nodeID string) {
	delete(c.inspections, nodeID)
	if hold := c.State.Hold(nodeID); hold.GetStep().GetKind() == ebbv1.StepKind_STEP_KIND_VERIFY && !state.Started(c.State.Drain(nodeID)) {
		c.clearStep(hold)
	}
}
