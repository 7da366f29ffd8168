package state

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Gates indexes the log's gates. A gate's node, alloc, job and step never change. Each list is in order of position, and must not be changed.
type Gates struct {
	byID, byAlloc map[string]*ebbv1.Gate
	// ofNode has the gates of a node as a whole, and ofAllocs those of its allocs.
	ofNode, ofAllocs map[string][]*ebbv1.Gate
	// claimedOrDone has those of each job's gates.
	claimedOrDone map[string][]*ebbv1.Gate
	claimed       map[string]*ebbv1.Gate
	// runnable goes by the name of the step, and then by id.
	runnable map[string]map[string]*ebbv1.Gate
}

func newGates() Gates {
	return Gates{
		byID: map[string]*ebbv1.Gate{}, byAlloc: map[string]*ebbv1.Gate{}, runnable: map[string]map[string]*ebbv1.Gate{}, claimed: map[string]*ebbv1.Gate{},
		ofNode: map[string][]*ebbv1.Gate{}, ofAllocs: map[string][]*ebbv1.Gate{}, claimedOrDone: map[string][]*ebbv1.Gate{},
	}
}

// PointOf returns the point of a gate's step.
func PointOf(g *ebbv1.Gate) ebbv1.StepPoint { return g.GetStep().GetSpec().GetPoint() }

// GateIs reports whether there is a gate, and it is in one of these states.
func GateIs(g *ebbv1.Gate, states ...ebbv1.StepState) bool {
	return g != nil && slices.Contains(states, g.Step.GetState())
}

// put applies a record, and returns the gate that it is about. A tombstone has only the id and the node, so that gate may be nil.
func (x Gates) put(g *ebbv1.Gate, keep bool) *ebbv1.Gate {
	if !keep {
		if g = x.byID[g.Id]; g == nil {
			return nil
		}
	}
	claimed := keep && GateIs(g, ebbv1.StepState_STEP_STATE_CLAIMED)
	put(x.byID, g.Id, g, keep)
	put(x.claimed, g.Id, g, claimed)
	step := g.Step.GetSpec().GetName()
	if x.runnable[step] == nil {
		x.runnable[step] = map[string]*ebbv1.Gate{}
	}
	put(x.runnable[step], g.Id, g, keep && GateIs(g, ebbv1.StepState_STEP_STATE_DUE, ebbv1.StepState_STEP_STATE_WAITING))
	put(x.runnable, step, x.runnable[step], len(x.runnable[step]) > 0)
	if g.Alloc == nil {
		putInOrder(x.ofNode, g.Node.GetId(), g, keep)
		return g
	}
	putInOrder(x.ofAllocs, g.Node.GetId(), g, keep)
	putInOrder(x.claimedOrDone, g.JobId, g, claimed || keep && GateIs(g, ebbv1.StepState_STEP_STATE_DONE))
	// A reader may see an alloc's next gate before it sees the end of the previous one.
	if current := x.byAlloc[g.Alloc.Id]; current == nil || current.Position <= g.Position {
		put(x.byAlloc, g.Alloc.Id, g, keep && !g.Withdrawn)
	}
	return g
}

// putInOrder replaces a list, so that a caller can write gates while it ranges over the old one.
func putInOrder(lists map[string][]*ebbv1.Gate, key string, g *ebbv1.Gate, keep bool) {
	list := lists[key]
	at, found := slices.BinarySearchFunc(list, g, ByPosition)
	rest := list[at:]
	if found {
		rest = rest[1:]
	}
	if keep {
		lists[key] = slices.Concat(list[:at], []*ebbv1.Gate{g}, rest)
	} else if found {
		put(lists, key, slices.Concat(list[:at], rest), len(list) > 1)
	}
}

// ByPosition orders gates from the oldest to the newest.
func ByPosition(a, b *ebbv1.Gate) int {
	return cmp.Or(cmp.Compare(a.Position, b.Position), cmp.Compare(a.Id, b.Id))
}

// Get returns nil for an id that has no gate.
func (x Gates) Get(id string) *ebbv1.Gate { return x.byID[id] }

// OfNode returns a node's gates at every point but STEP_POINT_MOVE.
func (x Gates) OfNode(nodeID string) []*ebbv1.Gate { return x.ofNode[nodeID] }

// OfAllocsOn returns a node's gates at STEP_POINT_MOVE.
func (x Gates) OfAllocsOn(nodeID string) []*ebbv1.Gate { return x.ofAllocs[nodeID] }

// OfAlloc returns an alloc's gate, unless that is withdrawn. It may return nil.
func (x Gates) OfAlloc(allocID string) *ebbv1.Gate { return x.byAlloc[allocID] }

// ClaimedOrDone returns those gates of a job that are in one of these two states.
func (x Gates) ClaimedOrDone(jobID string) []*ebbv1.Gate { return x.claimedOrDone[jobID] }

// Has reports whether a node has any gate.
func (x Gates) Has(nodeID string) bool { return len(x.ofNode[nodeID])+len(x.ofAllocs[nodeID]) > 0 }

// NodeIDs returns the id of each node that has a gate, in order.
func (x Gates) NodeIDs() []string {
	ids := slices.AppendSeq(slices.Collect(maps.Keys(x.ofNode)), maps.Keys(x.ofAllocs))
	slices.Sort(ids)
	return slices.Compact(ids)
}

// Claimed returns the gates whose steps are running.
func (x Gates) Claimed() []*ebbv1.Gate { return slices.SortedFunc(maps.Values(x.claimed), ByPosition) }

// Runnable yields a step's gates that are due or wait to be run again, in no order.
func (x Gates) Runnable(step string) iter.Seq[*ebbv1.Gate] { return maps.Values(x.runnable[step]) }

// Active reports whether any gate is due, running or waiting.
func (x Gates) Active() bool { return len(x.runnable)+len(x.claimed) > 0 }
