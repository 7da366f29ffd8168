package explain

import (
	"slices"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Unavailable says why a node could take no work even without a cordon, in words that follow its name. It returns "" if the node could, or is nil.
// n is the node's record in a roll, or nil. Only a roll knows which of a node's obstacles are new.
func Unavailable(node *ebbv1.Node, n *ebbv1.RollNode) string {
	switch {
	case node.GetDown():
		return "is down"
	case node.GetUnready():
		return "is not ready"
	case node != nil && n != nil && len(rules.NewObstacles(n, node)) > 0:
		return "cannot take work because of " + words.List(rules.NewObstacles(n, node))
	default:
		return ""
	}
}

// keptSlot is a node that keeps a slot after a failure. cause is the result of Unavailable. node is nil if the cluster has just lost it.
type keptSlot struct {
	node  *ebbv1.Node
	cause string
}

func (s keptSlot) restorable() bool { return s.node != nil && s.cause == "" }

func slotsOfRoll(snap state.Snapshot, out []*ebbv1.RollNode) (slots []keptSlot) {
	for _, n := range out {
		node := snap.Mirror.Node(n.Node.Id)
		slots = append(slots, keptSlot{node, Unavailable(node, n)})
	}
	return slots
}

func slotsOfSchedule(snap state.Snapshot, s *ebbv1.Schedule) (slots []keptSlot) {
	for _, nodeID := range s.GetFailedIds() {
		node := snap.Mirror.Node(nodeID)
		slots = append(slots, keptSlot{node, Unavailable(node, nil)})
	}
	return slots
}

// describeSlots names the nodes, and says which of them a restore cannot help.
func describeSlots(slots []keptSlot) string {
	var names, causes []string
	for _, slot := range slots {
		if slot.node == nil {
			continue
		}
		if names = append(names, slot.node.Name); slot.cause != "" {
			causes = append(causes, slot.node.Name+" "+slot.cause)
		}
	}
	text := "keep their slots until they are back in service or deleted: " + words.List(names)
	if len(causes) > 0 {
		text += "; " + words.List(causes) + ", so " + bringBack(len(causes))
	}
	return text
}

func bringBack(nodes int) string {
	if nodes == 1 {
		return "bring it back, or remove it from the cluster"
	}
	return "bring them back, or remove them from the cluster"
}

// restorable returns the arguments that name the nodes whose slots a restore would free.
func restorable(snap state.Snapshot, slots []keptSlot) (arguments []string) {
	for _, slot := range slots {
		if slot.restorable() {
			arguments = append(arguments, Argument(snap, slot.node))
		}
	}
	return arguments
}

// removals returns the cluster's own commands that remove the first few nodes that are down or not ready.
// It offers none for a node that is up, since work may still run there.
func removals(snap state.Snapshot, slots []keptSlot) (remedies []*ebbv1.WayOut) {
	for _, slot := range slots {
		if command := removeCommand(snap, slot.node); command != "" && len(remedies) < maxNamed {
			remedies = append(remedies, &ebbv1.WayOut{What: "remove " + slot.node.Name + " from the cluster, if its machine is off for good", Command: command})
		}
	}
	return remedies
}

func removeCommand(snap state.Snapshot, node *ebbv1.Node) string {
	switch cluster := snap.Mirror.Head.GetCluster(); {
	case Unavailable(node, nil) == "":
		return ""
	case cluster == "kubernetes" && words.IsPlain(node.Name):
		return words.Command("kubectl", "delete", "node", node.Name)
	case cluster == "nomad":
		return words.Command("nomad", "operator", "api", "-X", "POST", "/v1/node/"+node.Id+"/purge")
	default:
		return ""
	}
}

// withRemoval adds to a sentence the command that removes the first of these nodes that has one.
func withRemoval(snap state.Snapshot, sentence string, slots []keptSlot) string {
	if remedies := removals(snap, slots); len(remedies) > 0 {
		return sentence + "; to " + remedies[0].What + ", run " + words.InSentence(remedies[0].Command)
	}
	return sentence
}

// StillHaltedWords is what the command line looks for in the warnings of a resume.
const StillHaltedWords = "still halted"

// RollStillHalted is the warning for a resume of a roll whose failed nodes keep the next one from starting.
func RollStillHalted(snap state.Snapshot, requestID string, out []*ebbv1.RollNode) string {
	return stillHalted(snap, "the roll "+requestID, slotsOfRoll(snap, out))
}

// ScheduleStillHalted is RollStillHalted for a drain request that holds its nodes until they are restored.
func ScheduleStillHalted(snap state.Snapshot, s *ebbv1.Schedule) string {
	return stillHalted(snap, "the request "+state.RequestOf(s.Id), slotsOfSchedule(snap, s))
}

func stillHalted(snap state.Snapshot, subject string, slots []keptSlot) string {
	return withRemoval(snap, subject+" is "+StillHaltedWords+", since these "+describeSlots(slots), slots)
}

// stillKeepsSlot is the warning for the restore of a node that will keep its slot regardless.
func stillKeepsSlot(snap state.Snapshot, owner string, slot keptSlot) string {
	return withRemoval(snap, slot.node.Name+" keeps its slot in "+owner+" while it "+slot.cause+"; "+bringBack(1), []keptSlot{slot})
}

// UnavailableAfterRestore is Unavailable for any node. It also counts the obstacles for which a roll keeps the node's slot.
func UnavailableAfterRestore(snap state.Snapshot, node *ebbv1.Node) string {
	var held *ebbv1.RollNode
	if len(node.Obstacles) > 0 {
		ids := snap.State.Rolls.IDs()
		if i := slices.IndexFunc(ids, func(id string) bool { return snap.State.Rolls.Node(id, node.Id).GetHoldsSlot() }); i >= 0 {
			held = snap.State.Rolls.Node(ids[i], node.Id)
		}
	}
	return Unavailable(node, held)
}
