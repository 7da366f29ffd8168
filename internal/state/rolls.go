package state

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// AgentRollID is the id of the one roll that has the reboots which agents ask for. It opens whenever an agent asks, and is never removed.
const AgentRollID = "ebb-agent"

// Rolls holds the rolls of the last seven days, and their nodes.
type Rolls struct {
	byID map[string]*ebbv1.Roll
	// nodes has every node by request id and node id. slots has those that hold a slot, and claimed those with a claimed step.
	nodes, slots, claimed rollIndex
	// pending has the nodes on which a roll has not ended, by node id and request id.
	pending rollIndex
}

type rollIndex map[string]map[string]*ebbv1.RollNode

func (x rollIndex) put(outer, inner string, n *ebbv1.RollNode, keep bool) {
	if x[outer] == nil {
		x[outer] = map[string]*ebbv1.RollNode{}
	}
	if put(x[outer], inner, n, keep); len(x[outer]) == 0 {
		delete(x, outer)
	}
}

func (x rollIndex) inOrder(outer string) []*ebbv1.RollNode {
	return slices.SortedFunc(maps.Values(x[outer]), func(a, b *ebbv1.RollNode) int {
		return cmp.Or(cmp.Compare(a.RequestId, b.RequestId), cmp.Compare(a.Position, b.Position))
	})
}

func newRolls() Rolls {
	return Rolls{byID: map[string]*ebbv1.Roll{}, nodes: rollIndex{}, slots: rollIndex{}, claimed: rollIndex{}, pending: rollIndex{}}
}

func (r Rolls) putNode(n *ebbv1.RollNode, keep bool) {
	r.nodes.put(n.RequestId, n.Node.GetId(), n, keep)
	r.slots.put(n.RequestId, n.Node.GetId(), n, keep && n.HoldsSlot)
	r.claimed.put(n.RequestId, n.Node.GetId(), n, keep && CurrentStep(n).GetState() == ebbv1.StepState_STEP_STATE_CLAIMED)
	r.pending.put(n.Node.GetId(), n.RequestId, n, keep && !RollNodeEnded(n))
}

// Get returns nil for an id that is not that of a roll.
func (r Rolls) Get(id string) *ebbv1.Roll { return r.byID[id] }

// IDs returns the id of each roll, in order.
func (r Rolls) IDs() []string { return slices.Sorted(maps.Keys(r.byID)) }

// IDsWithNodes returns, in order, each id that has nodes. A roll's nodes are stored before the roll, and removed after it.
func (r Rolls) IDsWithNodes() []string { return slices.Sorted(maps.Keys(r.nodes)) }

// HasNodes reports whether a roll has any node. Only the agents' roll can have none.
func (r Rolls) HasNodes(id string) bool { return len(r.nodes[id]) > 0 }

// Node returns one node of a roll, or nil.
func (r Rolls) Node(id, nodeID string) *ebbv1.RollNode { return r.nodes[id][nodeID] }

// Nodes returns a roll's nodes in the request's order.
func (r Rolls) Nodes(id string) []*ebbv1.RollNode { return r.nodes.inOrder(id) }

// EachNode yields a roll's nodes in no order.
func (r Rolls) EachNode(id string) iter.Seq[*ebbv1.RollNode] { return maps.Values(r.nodes[id]) }

// InSlots returns the nodes that hold one of a roll's slots, in the request's order.
func (r Rolls) InSlots(id string) []*ebbv1.RollNode { return r.slots.inOrder(id) }

// Claimed returns a roll's nodes that have a claimed step, in the request's order. The roll may have ended on some of them.
func (r Rolls) Claimed(id string) []*ebbv1.RollNode { return r.claimed.inOrder(id) }

// AllInSlots yields the nodes that hold a slot of any roll, in no order.
func (r Rolls) AllInSlots() iter.Seq[*ebbv1.RollNode] {
	return func(yield func(*ebbv1.RollNode) bool) {
		for _, nodes := range r.slots {
			for _, n := range nodes {
				if !yield(n) {
					return
				}
			}
		}
	}
}

// PendingOn returns a node's part in each roll that has not ended on it.
func (r Rolls) PendingOn(nodeID string) []*ebbv1.RollNode { return r.pending.inOrder(nodeID) }

// UnderWayOn returns a node's part in the roll that is under way on it, or nil. There is at most one.
func (r Rolls) UnderWayOn(nodeID string) *ebbv1.RollNode {
	for _, n := range r.pending[nodeID] {
		if UnderWay(n) {
			return n
		}
	}
	return nil
}

// ClaimedOn returns a node's part in the roll that has a claimed step on it, or nil. That roll may have been cancelled.
func (r Rolls) ClaimedOn(nodeID string) *ebbv1.RollNode {
	for _, nodes := range r.claimed {
		if n := nodes[nodeID]; n != nil {
			return n
		}
	}
	return nil
}

// RollOpen reports whether a roll exists and has not ended.
func RollOpen(roll *ebbv1.Roll) bool {
	return roll != nil && roll.State < ebbv1.RollState_ROLL_STATE_COMPLETE
}

// RollNodeEnded reports whether a roll has ended on a node.
func RollNodeEnded(n *ebbv1.RollNode) bool { return n.GetPhase() >= ebbv1.RollPhase_ROLL_PHASE_DONE }

// UnderWay reports whether a node has left its roll's queue, and the roll has not ended on it.
func UnderWay(n *ebbv1.RollNode) bool {
	return n.GetPhase() > ebbv1.RollPhase_ROLL_PHASE_QUEUED && !RollNodeEnded(n)
}

// CurrentStep returns a node's first step that is not done, or nil.
func CurrentStep(n *ebbv1.RollNode) *ebbv1.StepStatus {
	for _, step := range n.GetSteps() {
		if step.State != ebbv1.StepState_STEP_STATE_DONE {
			return step
		}
	}
	return nil
}

// InService reports whether a node is up and not cordoned.
func InService(node *ebbv1.Node) bool {
	return node != nil && !node.Cordoned && !node.Down && !node.Unready
}
