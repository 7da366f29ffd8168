package explain

import (
	"fmt"
	"regexp"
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
		Message: "the roll's own command, ebb roll, is not running; run it again with " + words.Command("--id", id) + " to carry on",
		WaysOut: []*ebbv1.WayOut{{What: giveUp, Command: words.Command("ebb", "cancel", "--request", id)}},
	}
}

// RollHalted returns the blocker of a roll that starts no other node because of its failures. out has the nodes that have ended and keep their slots.
// needsSlot is set if no other node can start while they do.
func RollHalted(snap state.Snapshot, roll *ebbv1.Roll, s *ebbv1.Schedule, out []*ebbv1.RollNode, needsSlot bool) *ebbv1.Blocker {
	id, b := roll.Request.Id, &ebbv1.Blocker{Reason: ebbv1.BlockReason_BLOCK_REASON_FAILURES, Since: roll.RequestedAt}
	var sentences []string
	slots := slotsOfRoll(snap, out)
	if rules.Halted(s) {
		sentences = append(sentences, fmt.Sprintf("the roll has stopped after %s (%s)", words.Count(s.Failures, "failure"), s.LastFailure))
	}
	mayRetry := func(n *ebbv1.RollNode) bool {
		return n.Phase == ebbv1.RollPhase_ROLL_PHASE_FAILED && snap.Mirror.Node(n.Node.Id) != nil
	}
	if slices.ContainsFunc(snap.State.Rolls.Nodes(id), mayRetry) {
		what := "try the failed nodes again"
		if slices.ContainsFunc(slots, func(slot keptSlot) bool { return slot.cause != "" }) {
			what += ", once they are back"
		}
		b.WaysOut = []*ebbv1.WayOut{{What: what, Command: resumeCommand(id, "") + " --retry-failed"}}
	}
	if len(out) > 0 {
		sentences, b.Since = append(sentences, "these "+describeSlots(slots)), out[len(out)-1].EndedAt
	}
	if nodes := restorable(snap, slots); len(nodes) > 0 {
		what := map[bool]string{true: "put them back in service as they are", false: "put those that can take work back in service as they are"}[len(nodes) == len(out)]
		b.WaysOut = append(b.WaysOut, &ebbv1.WayOut{What: what, Command: words.Command(append([]string{"ebb", "restore"}, nodes...)...)})
	}
	b.WaysOut = append(b.WaysOut, removals(snap, slots)...)
	if rules.Halted(s) {
		what := "go on with the other nodes"
		if needsSlot {
			what += ", once those are back in service or deleted"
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
			names = append(names, n.Node.Name+" (roll "+n.RequestId+strings.TrimSuffix("; it "+n.Unavailable, "; it ")+")")
		}
	}
	if len(names) == 0 {
		return ""
	}
	slices.Sort(names)
	return "; these count until they are back in service or deleted: " + words.List(names)
}

// sshLostConnection is how a step's message reads when ssh has exited because of an error of its own.
const sshLostConnection = "exited with code 255"

// closedConnection matches what ssh prints when the other machine goes away.
var closedConnection = regexp.MustCompile(`(?i)(closed by remote host|connection to \S+ closed|connection reset by peer|broken pipe)\.?$`)

// ConnectionClosed reports whether a reboot command has ended as ssh does when its machine restarts. ssh has the same exit code
// when it cannot connect or log in, but then it prints something else.
func ConnectionClosed(step *ebbv1.StepStatus) bool {
	output := strings.TrimSpace(step.GetOutput())
	return step.GetSpec().GetReboots() && step.Message == sshLostConnection && (output == "" || closedConnection.MatchString(output))
}

// RebootCommand returns a clause that says how the reboot command of a node that is rebooting has ended, or "" if it has succeeded.
func RebootCommand(step *ebbv1.StepStatus) string {
	switch {
	case ConnectionClosed(step):
		return "; the connection closed, as is expected in a reboot"
	case step.GetMessage() != "":
		return "; the reboot command " + step.Message
	default:
		return ""
	}
}
