package state

import (
	"slices"
)

// resyncBatch is how many nodes get their turn at once. Looking at one takes some 0.3ms, in which nothing else is decided.
const resyncBatch = 200

// ResyncCursor spreads the second looks at draining nodes over time, when there are many. The zero Rota starts at the first.
type ResyncCursor struct{ last string }

// Next is the next nodes whose drain has started: all, if they are few.
func (r *ResyncCursor) Next(log *State) []string {
	nodeIDs := log.StartedNodes()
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
