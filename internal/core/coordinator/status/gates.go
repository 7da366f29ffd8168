package status

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/explain"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Check answers the query whether a node is safe to switch off now. The reply is valid until the next Step.
func (rp *Reporter) Check(q *ebbv1.CheckQuery, now time.Time) *ebbv1.CheckReply {
	rp.SetTime(now)
	reply := explain.Check(rp.Snapshot, q)
	if d := rp.State.Drain(reply.Node.GetId()); d != nil && !reply.GetSafe() {
		reply.Blockers = slices.DeleteFunc(rp.Blockers(d), func(b *ebbv1.Blocker) bool { return !explain.IsGate(b) })
	}
	return reply
}

// noteRunners rewrites the blockers whose steps nobody is there to run.
func (rp *Reporter) noteRunners(blockers []*ebbv1.Blocker) []*ebbv1.Blocker {
	for _, b := range blockers {
		if b.Step != "" && b.WaitingHelps && rp.gates.LacksRunner(b.Step, b.Point) {
			b.Reason, b.Message, b.Until = ebbv1.BlockReason_BLOCK_REASON_RUNNER, explain.NoStepRunner(b.Step), nil
		}
	}
	return blockers
}

func (rp *Reporter) runnerNotes() (notes []string) {
	for _, step := range rp.State.Policy.GetSteps() {
		if rp.gates.LacksRunner(step.Spec.GetName(), step.Spec.GetPoint()) {
			notes = append(notes, explain.NoStepRunner(step.Spec.GetName()))
		}
	}
	return notes
}

// maxOutputs is how many of a node's gates show the output of their last run.
const maxOutputs = 10

// gatesOf returns the gates that a node has reached.
func (rp *Reporter) gatesOf(nodeID string) (gates []*ebbv1.Gate) {
	outputs := 0
	for _, g := range slices.Concat(rp.State.Gates.OfNode(nodeID), rp.State.Gates.OfAllocsOn(nodeID)) {
		if g.Withdrawn || g.Since == nil || len(gates) == maxDetailed {
			continue
		}
		g = proto.CloneOf(g)
		if g.Request = nil; g.Step.Output != "" {
			if outputs++; outputs > maxOutputs {
				g.Step.Output = ""
			}
		}
		gates = append(gates, g)
	}
	return gates
}
