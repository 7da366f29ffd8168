package damage

import (
	"github.com/ebb/ebb/internal/core/coordinator/txn"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// holdCordons gives a hold to each node that the lost commits cordoned, and that is still cordoned. The hold is not owned, so that no cancel lifts
// the cordon: the events do not show whether a person had cordoned the node first.
func holdCordons(t *txn.Txn, d *ebbv1.Damage) {
	for _, nodeID := range d.CordonedNodeIds {
		if node := t.Mirror.Node(nodeID); node.GetCordoned() && !node.ForeignCordon && t.State.Hold(nodeID) == nil {
			t.SaveHold(&ebbv1.Hold{NodeId: nodeID, Seen: true, Recovered: true, Uncordons: node.Uncordons})
			t.Checkpoint()
		}
	}
	d.CordonedNodeIds = nil
	save(t, d)
}

// PlacedByEbb reports whether the cluster or the events show that a node's cordon is ebb's. hold may be nil.
func PlacedByEbb(node *ebbv1.Node, hold *ebbv1.Hold) bool {
	return node.OwnCordon || hold.GetRecovered() && !rules.Lifted(hold, node)
}

// maxNamed bounds the cordons that one status names.
const maxNamed = 200

// cordonNotes names the cordons that ebb placed and that no drain accounts for, with the command that lifts them.
func cordonNotes(snap state.Snapshot) []string {
	var names []string
	command := []string{"ebb", "restore"}
	for node := range snap.Mirror.Nodes() {
		hold := snap.State.Hold(node.Id)
		recorded := hold != nil && (!hold.Recovered || len(hold.CompletedDrainIds) > 0)
		if !PlacedByEbb(node, hold) || recorded || node.LateCordon || state.Open(snap.State.Drain(node.Id)) {
			continue
		}
		if names = append(names, node.Name); len(names) <= maxNamed {
			// Several nodes can have one name.
			name := node.Name
			if _, err := snap.Mirror.Resolve(name); err != nil {
				name = node.Id
			}
			command = append(command, name)
		}
	}
	if len(names) == 0 {
		return nil
	}
	return []string{"ebb cordoned " + words.List(names) + " for a drain of which it has no record; to lift the cordon, run: " + words.Command(command...)}
}
