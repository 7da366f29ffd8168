package state

import (
	"slices"
	"time"
)

const (
	// resyncBatch is how many nodes are looked at again in one second. Each takes about 0.5ms, during which nothing else is decided.
	resyncBatch = 200
	// resyncAtOnce is how many of those are due as the second begins. The rest are spread over it, so that no move waits for all of them.
	resyncAtOnce = 10
)

// ResyncCursor goes round the draining nodes in batches, so that each is looked at again from time to time. The zero value starts at the first node.
type ResyncCursor struct {
	last    string
	batch   []string
	taken   int
	beganAt time.Time
}

// Begin starts the next batch, and is to be called once a second. If few drains have started, the batch has them all.
func (r *ResyncCursor) Begin(stored *State, now time.Time) {
	nodeIDs := stored.StartedNodes()
	if len(nodeIDs) > resyncBatch {
		at, found := slices.BinarySearch(nodeIDs, r.last)
		if found {
			at++
		}
		nodeIDs = slices.Concat(nodeIDs[at:], nodeIDs[:at])[:resyncBatch]
		r.last = nodeIDs[resyncBatch-1]
	}
	// What is left of the last batch is due at once.
	left := r.batch[r.taken:]
	r.batch, r.taken = slices.Concat(left, nodeIDs), 0
	r.beganAt = now.Add(-time.Duration(len(left)) * time.Second / resyncBatch)
}

// Due returns the nodes of the batch whose time has come, unless it has returned them before or their drains have ended.
func (r *ResyncCursor) Due(stored *State, now time.Time) (nodeIDs []string) {
	due := min(resyncAtOnce+int(min(now.Sub(r.beganAt), time.Minute)*resyncBatch/time.Second), len(r.batch))
	for ; r.taken < due; r.taken++ {
		if nodeID := r.batch[r.taken]; stored.started[nodeID] {
			nodeIDs = append(nodeIDs, nodeID)
		}
	}
	return nodeIDs
}
