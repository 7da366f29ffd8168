package explain

import (
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// RestoreWarnings says what a restore of these nodes is about to change, besides lifting their cordons.
func RestoreWarnings(snap state.Snapshot, nodes []*ebbv1.Node) (warnings []string) {
	if len(nodes) == 0 {
		return nil
	}
	for _, pause := range state.Pauses(snap.State.Fleet) {
		warnings = append(warnings, "a pause does not hold back an uncordon: "+PauseNote(pause))
	}
	var drained, ofRolls []string
	rollIDs := snap.State.Rolls.IDs()
	for _, node := range nodes {
		switch d, hold := snap.State.Drain(node.Id), snap.State.Hold(node.Id); {
		case state.Open(d) && d.OnlyShuttingDown:
			warnings = append(warnings, "the self-drain of "+node.Name+" is cancelled")
		case len(hold.GetCompletedDrainIds()) > 0:
			drained = append(drained, node.Name)
		}
		if s := snap.State.Schedule(snap.State.Drain(node.Id).GetScheduleId()); s.GetAway()[node.Id] != nil && Unavailable(node, nil) != "" {
			warnings = append(warnings, stillKeepsSlot(snap, "the request "+state.RequestOf(s.Id), keptSlot{node, Unavailable(node, nil)}))
		}
		for _, id := range rollIDs {
			switch n := snap.State.Rolls.Node(id, node.Id); {
			case n == nil || !state.RollOpen(snap.State.Rolls.Get(id)):
			case !state.RollNodeEnded(n):
				ofRolls = append(ofRolls, node.Name+" stays in the roll "+id+", which cordons it in its turn")
			case n.HoldsSlot && Unavailable(node, n) != "":
				ofRolls = append(ofRolls, stillKeepsSlot(snap, "the roll "+id, keptSlot{node, Unavailable(node, n)}))
			case n.HoldsSlot:
				ofRolls = append(ofRolls, "the roll "+id+" has not finished its work on "+node.Name+", and no longer waits for the node")
			}
		}
	}
	if len(drained) == 1 {
		warnings = append(warnings, drained[0]+" was drained, and is no longer safe to switch off")
	} else if len(drained) > 1 {
		warnings = append(warnings, words.List(drained)+" were drained, and are no longer safe to switch off")
	}
	return append(warnings, ofRolls...)
}
