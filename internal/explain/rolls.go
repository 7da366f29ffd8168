package explain

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// StepSafety says why a node's next step may not start. It returns "" if it may.
func StepSafety(snap state.Snapshot, n *ebbv1.RollNode) string {
	safety, busy := rules.StepSafety(snap, n)
	return map[rules.Safety]string{
		rules.BackInService:    "the node has been put back in service",
		rules.NotUp:            "the node is not up",
		rules.DrainOpen:        "the node has another drain, which has not ended",
		rules.ControlPlaneDown: "another control plane node is down",
		rules.Busy:             "the node runs " + words.List(namesOf(busy)),
	}[safety]
}

// RollPaused returns the blocker of a roll that these pauses hold.
func RollPaused(pauses []*ebbv1.Pause) *ebbv1.Blocker {
	b := Pause(pauses)
	b.WaysOut = resumeRemedies(pauses)
	return b
}

// NoRunner returns the blocker of a roll that has no runner.
func NoRunner(roll *ebbv1.Roll) *ebbv1.Blocker {
	id := roll.Request.Id
	return &ebbv1.Blocker{
		Reason: ebbv1.BlockReason_BLOCK_REASON_RUNNER, Since: roll.RequestedAt,
		Message: "no runner is present; the same roll command with " + words.Command("--id", id) + " carries on",
		WaysOut: []*ebbv1.WayOut{{What: giveUp, Command: words.Command("ebb", "cancel", "--request", id)}},
	}
}

// RollHalted returns the blocker of a roll that starts no other node because of its failures. out has the nodes that have ended and keep their slots.
// needsSlot is set if no other node can start while they do.
func RollHalted(snap state.Snapshot, roll *ebbv1.Roll, s *ebbv1.Schedule, out []*ebbv1.RollNode, needsSlot bool) *ebbv1.Blocker {
	id, b := roll.Request.Id, &ebbv1.Blocker{Reason: ebbv1.BlockReason_BLOCK_REASON_FAILURES, Since: roll.RequestedAt}
	var names, sentences []string
	restore := []string{"ebb", "restore"}
	for _, n := range out {
		names, restore, b.Since = append(names, n.Node.Name), append(restore, argument(snap, n.Node)), n.EndedAt
	}
	if rules.Halted(s) {
		sentences = append(sentences, fmt.Sprintf("the roll has stopped after %s (%s)", words.Count(s.Failures, "failure"), s.LastFailure))
	}
	if slices.ContainsFunc(snap.State.Rolls.Nodes(id), func(n *ebbv1.RollNode) bool { return n.Phase == ebbv1.RollPhase_ROLL_PHASE_FAILED }) {
		b.WaysOut = []*ebbv1.WayOut{{What: "try the failed nodes again", Command: resumeCommand(id, "") + " --retry-failed"}}
	}
	if len(out) > 0 {
		sentences = append(sentences, "these keep their slots until they are back in service or deleted: "+words.List(names))
		b.WaysOut = append(b.WaysOut, &ebbv1.WayOut{What: "put them back in service as they are", Command: words.Command(restore...)})
	}
	if rules.Halted(s) {
		what := "go on with the other nodes"
		if needsSlot {
			what += ", once those are back in service"
		}
		b.WaysOut = append(b.WaysOut, &ebbv1.WayOut{What: what, Command: resumeCommand(id, "")})
	}
	b.Message, b.WaysOut = strings.Join(sentences, "; "), append(b.WaysOut, &ebbv1.WayOut{What: giveUp, Command: words.Command("ebb", "cancel", "--request", id)})
	return b
}

// RollNodesBusy returns the blocker of a roll none of whose next nodes is free. n is the first of them.
func RollNodesBusy(snap state.Snapshot, n *ebbv1.RollNode) *ebbv1.Blocker {
	why := "has a drain that has not ended"
	if other := snap.State.Rolls.UnderWayOn(n.Node.Id); other != nil {
		why = "is under way in the roll " + other.RequestId
	} else if other := snap.State.Rolls.ClaimedOn(n.Node.Id); other != nil {
		why = "still runs the step " + state.CurrentStep(other).Spec.Name + " of the roll " + other.RequestId
	} else if !state.Open(snap.State.Drain(n.Node.Id)) {
		why = "is a control plane node, and another of those is out"
	}
	return waitFor(ebbv1.BlockReason_BLOCK_REASON_LIMIT, n.At, n.Node.Name+" is next, and "+why)
}

// slotsOfEndedRolls returns a clause that names the nodes which keep a slot until a person acts, or "" if there are none.
func slotsOfEndedRolls(snap state.Snapshot) string {
	var names []string
	for n := range snap.State.Rolls.AllInSlots() {
		if state.RollNodeEnded(n) {
			names = append(names, n.Node.Name+" (roll "+n.RequestId+")")
		}
	}
	if len(names) == 0 {
		return ""
	}
	slices.Sort(names)
	return "; these count until they are back in service: " + words.List(names)
}
