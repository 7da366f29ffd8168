package rules

import (
	"cmp"
	"slices"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Workload counts the copies that have yet to leave some nodes, under each budget that decides on their stops.
type Workload struct {
	snap   state.Snapshot
	eval   *Evaluator
	copies map[*Budget]int
}

// PendingMoves returns the workload of every drain that has started, and of these nodes, which are about to be drained.
func PendingMoves(snap state.Snapshot, nodeIDs []string) Workload {
	w := Workload{snap, NewEvaluator(snap, snap.State.InFlight), map[*Budget]int{}}
	for _, nodeID := range slices.Compact(slices.Sorted(slices.Values(append(snap.State.StartedNodes(), nodeIDs...)))) {
		for budget, copies := range w.on(nodeID) {
			w.copies[budget] += copies
		}
	}
	return w
}

func (w Workload) on(nodeID string) map[*Budget]int {
	copies := map[*Budget]int{}
	for _, a := range w.snap.Mirror.OnNode(nodeID) {
		if w.snap.Mirror.Job(a.JobId).Class == ebbv1.Class_CLASS_SERVICE && !state.Terminating(a) && !w.snap.State.InFlight(a.Id) {
			copies[w.eval.BudgetsOf(a)[0]]++
		}
	}
	return copies
}

// Cost is what it takes to drain one more node.
type Cost struct {
	// Rounds is how many replacements in a row the node's slowest budget needs, including those for the other nodes.
	Rounds int
	// Copies is how many copies the node has. The fewer the first nodes have, the fewer move twice.
	Copies int
	// UsesIdleBudget is set if the node has no copies, or has one under a budget that the other nodes do not use up.
	UsesIdleBudget bool
}

// CostOf returns what it takes to drain a node on top of this workload.
func (w Workload) CostOf(nodeID string) (cost Cost) {
	for budget, copies := range w.on(nodeID) {
		width := max(budget.Count-budget.Floor(), 1)
		cost.Rounds, cost.Copies = max(cost.Rounds, (w.copies[budget]+copies+width-1)/width), cost.Copies+copies
		cost.UsesIdleBudget = cost.UsesIdleBudget || w.copies[budget] < width
	}
	cost.UsesIdleBudget = cost.UsesIdleBudget || cost.Copies == 0
	return cost
}

// Compare puts the node first that would free its slot sooner.
func (c Cost) Compare(other Cost) int {
	return cmp.Or(cmp.Compare(c.Rounds, other.Rounds), cmp.Compare(c.Copies, other.Copies))
}

// LacksCapacity reports whether an alloc stays on a draining node because its replacement would not fit anywhere.
func LacksCapacity(snap state.Snapshot, nodeID string) bool {
	return slices.ContainsFunc(snap.Mirror.OnNode(nodeID), func(a *ebbv1.Alloc) bool { return Unplaceable(snap, a) && !a.NotRecreated && a.PinnedBy == "" })
}

// Steers reports whether replacements are to be kept off one node of a roll.
func Steers(snap state.Snapshot, n *ebbv1.RollNode) bool {
	return snap.State.Rolls.Get(n.RequestId).GetSteering() && n.Phase <= ebbv1.RollPhase_ROLL_PHASE_DRAINING
}

// SteeringMark returns the mark that a node should have, or "" for none. A mark of a roll that the state does not have is another ebb's, and stays,
// unless the state has lost records.
func SteeringMark(snap state.Snapshot, node *ebbv1.Node) string {
	rolls := snap.State.Rolls
	ours := func(id string) bool { return rolls.Get(id).Mark == node.SteeringMark }
	if node.SteeringMark != "" && snap.State.Damage == nil && !slices.ContainsFunc(rolls.IDs(), ours) {
		return node.SteeringMark
	}
	for _, n := range rolls.PendingOn(node.Id) {
		// The mark goes during the node's own drain, so that it is gone when the node is restored.
		waiting := n.Phase < ebbv1.RollPhase_ROLL_PHASE_DRAINING || node.SteeringMark != "" && !node.Cordoned
		if Steers(snap, n) && waiting && snap.Mirror.Has(ebbv1.Feature_FEATURE_STEERING_MARKS) {
			return rolls.Get(n.RequestId).Mark
		}
	}
	return ""
}

// MaySteerByCordons reports whether a roll is one that cordons the nodes whose turn is still to come. Without the capacity check, nothing would
// keep a replacement from having nowhere to go.
func MaySteerByCordons(snap state.Snapshot, roll *ebbv1.Roll) bool {
	r := roll.Request
	return snap.Mirror.Has(ebbv1.Feature_FEATURE_STEERING_CORDONS) && state.RollOpen(roll) && !r.NoSteering &&
		!r.Drain.GetNoRoomCheck() && !snap.State.Policy.GetNoRoomCheck() && snap.Mirror.Head.GetUnchecked() == ""
}
