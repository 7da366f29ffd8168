package drain

import "slices"

// rotaTurn is how many nodes get their turn at once. Looking at one takes some 0.3ms, in which nothing else is decided.
const rotaTurn = 200

// Rota spreads the second looks at draining nodes over time, when there are many. The zero Rota starts at the first.
type Rota struct{ last string }

// Turn is the next nodes whose drain has started: all, if they are few.
func (r *Rota) Turn(log *Log) []string {
	nodeIDs := log.StartedNodes()
	if len(nodeIDs) <= rotaTurn {
		return nodeIDs
	}
	at, found := slices.BinarySearch(nodeIDs, r.last)
	if found {
		at++
	}
	turn := slices.Concat(nodeIDs[at:], nodeIDs[:at])[:rotaTurn]
	r.last = turn[rotaTurn-1]
	return turn
}
