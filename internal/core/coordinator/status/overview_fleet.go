package status

import (
	"cmp"
	"slices"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// maxZones is how many zones an overview tells apart.
const maxZones = 30

// zoneLabels is where a node's zone is looked for, in order.
var zoneLabels = []string{"topology.kubernetes.io/zone", "zone", "datacenter"}

// NodeState is a node's state as the page shows it.
type NodeState string

// The states.
const (
	InService NodeState = "in service"
	Queued    NodeState = "queued"
	Draining  NodeState = "draining"
	Blocked   NodeState = "blocked"
	Paused    NodeState = "paused"
	Drained   NodeState = "drained"
	Failed    NodeState = "failed"
	Cordoned  NodeState = "cordoned"
	Down      NodeState = "down"
	Deleted   NodeState = "deleted"
)

// zones counts the nodes by zone and state. rolls is the result of latestRolls.
func (rp *Reporter) zones(rolls []*ebbv1.Roll) map[string]map[NodeState]int {
	open := slices.DeleteFunc(slices.Clone(rolls[:min(len(rolls), maxMainRolls)]), func(roll *ebbv1.Roll) bool { return !state.RollOpen(roll) })
	zones := map[string]map[NodeState]int{}
	for node := range rp.Mirror.Nodes() {
		zone := ""
		for _, label := range zoneLabels {
			zone = cmp.Or(zone, node.Labels[label])
		}
		if zone = cmp.Or(zone, "no zone"); zones[zone] == nil && len(zones) >= maxZones {
			zone = "other zones"
		}
		if zones[zone] == nil {
			zones[zone] = map[NodeState]int{}
		}
		var n *ebbv1.RollNode
		for _, roll := range open {
			n = cmp.Or(n, rp.State.Rolls.Node(roll.Request.Id, node.Id))
		}
		zones[zone][rp.stateOf(node, n)]++
	}
	return zones
}

// stateOf returns a node's state. n is its part in a roll, or nil.
func (rp *Reporter) stateOf(node *ebbv1.Node, n *ebbv1.RollNode) NodeState {
	switch d, hold := rp.State.Drain(node.Id), rp.State.Hold(node.Id); {
	case state.Started(d) && rules.IsPaused(rp.Snapshot, d):
		return Paused
	case state.Started(d) && rp.blocked(node.Id):
		return Blocked
	case state.Started(d):
		return Draining
	case state.Open(d):
		return Queued
	case n.GetPhase() == ebbv1.RollPhase_ROLL_PHASE_FAILED && n.HoldsSlot:
		return Failed
	case rp.emptyStepFailed(node.Id):
		return Blocked
	case rules.EmptyGate(rp.Snapshot, node.Id) != nil:
		return Draining
	case rp.safeToSwitchOff(node):
		return Drained
	case node.Down:
		return Down
	case n.GetPhase() == ebbv1.RollPhase_ROLL_PHASE_QUEUED:
		return Queued
	case node.Cordoned && hold != nil && d.GetPhase() == ebbv1.Phase_PHASE_FAILED:
		return Failed
	case node.Cordoned:
		return Cordoned
	default:
		return InService
	}
}

// blocked reports whether a node's drain waits for a person, other than for the end of a pause.
func (rp *Reporter) blocked(nodeID string) bool {
	stall := rp.stalled[nodeID]
	return stall.needsAction && !slices.Contains(stall.reasons, ebbv1.BlockReason_BLOCK_REASON_PAUSED)
}

func (rp *Reporter) emptyStepFailed(nodeID string) bool {
	return state.GateIs(rules.EmptyGate(rp.Snapshot, nodeID), ebbv1.StepState_STEP_STATE_FAILED)
}

// safeToSwitchOff reports what a check of the node would, if the mirror is fresh.
func (rp *Reporter) safeToSwitchOff(node *ebbv1.Node) bool {
	safety, _, _ := rules.CheckNode(rp.Snapshot, node, "")
	return safety == rules.Safe
}
