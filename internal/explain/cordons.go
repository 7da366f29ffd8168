package explain

import (
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// CordonedOnRequest is why a cancel or a roll leaves a cordon that a cordon request has asked for.
const CordonedOnRequest = "it was cordoned on request, and only uncordon or restore lifts that"

// CordonBlocker returns what the cordon of a cordon request waits for, or nil if the cluster shows it.
func CordonBlocker(snap state.Snapshot, hold *ebbv1.Hold) *ebbv1.Blocker {
	switch d := snap.State.Drain(hold.NodeId); {
	case hold.Seen || !state.Cordoning(hold):
		return nil
	case !snap.Mirror.Fresh(snap.Now):
		return waitFor(ebbv1.BlockReason_BLOCK_REASON_MIRROR_STALE, hold.Step.At, StaleMirror(snap))
	case rules.IsPaused(snap, d) && !snap.Mirror.Node(hold.NodeId).GetCordoned():
		return Pause(rules.PausesOf(snap, d))
	case snap.Done(hold.Step):
		return waitForWatcher(hold.Step.At, "waiting for the nodewatcher to report the node cordoned")
	default:
		return callBlocker(snap, hold.Step.Serial, hold.Step.At, describeStep(snap, hold.Step))
	}
}

// Argument returns what names a node in a command line.
func Argument(snap state.Snapshot, node *ebbv1.Node) string {
	return argument(snap, state.NodeRef(node))
}

// CancelCommand returns the command that cancels a node's drain, for use in a sentence.
func CancelCommand(snap state.Snapshot, node *ebbv1.Node) string {
	return words.InSentence(words.Command("ebb", "cancel", Argument(snap, node)))
}

// LiftInCluster says how to lift a cordon that is not ebb's.
func LiftInCluster(snap state.Snapshot, node *ebbv1.Node) string {
	const advice = "lift this one in the cluster"
	switch snap.Mirror.Head.GetCluster() {
	case "kubernetes":
		return advice + " with " + words.InSentence(words.Command("kubectl", "uncordon", node.Name))
	case "nomad":
		return advice + " with " + words.InSentence(words.Command("nomad", "node", "eligibility", "-enable", node.Id))
	default:
		return advice
	}
}

// Drainer names the part of the cluster that drains nodes without ebb.
func Drainer(snap state.Snapshot) string {
	if snap.Mirror.Head.GetCluster() == "nomad" {
		return "Nomad's drainer"
	}
	return "the cluster's own drainer"
}
