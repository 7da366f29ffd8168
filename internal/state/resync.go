package state

import (
	"slices"
)

// resyncBatch is how many nodes are looked at again in one go. Each takes about 0.3ms, during which nothing else is decided.
const resyncBatch = 200

// ResyncCursor goes round the draining nodes in batches, so that each is looked at again from time to time. The zero value starts at the first node.
type ResyncCursor struct{ last string }

// Next returns the next batch of nodes whose drains have started. If there are few, it returns all of them.
func (r *ResyncCursor) Next(stored *State) []string {
	nodeIDs := stored.StartedNodes()
	if len(nodeIDs) <= resyncBatch {
		return nodeIDs
	}
	at, found := slices.BinarySearch(nodeIDs, r.last)
	if found {
		at++
	}
	turn := slices.Concat(nodeIDs[at:], nodeIDs[:at])[:resyncBatch]
	r.last = turn[resyncBatch-1]
	return turn
}
