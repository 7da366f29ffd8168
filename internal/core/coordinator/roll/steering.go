package roll

import (
	"slices"
	"time"

	"github.com/ebb/ebb/internal/core/coordinator/runners"
	"github.com/ebb/ebb/internal/core/coordinator/txn"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// steering keeps replacements off the nodes whose turn is still to come, so that work moves once. Where the cluster has a mark that
// the scheduler may overrule, the bridge sets it by rules.SteeringMark. Elsewhere those nodes are cordoned, for as long as all work finds a place.
type steering struct {
	*txn.Txn
	rolls *Rolls
	// syncedAt is when the cordons were last compared with the rolls. It is zero if that is due at once.
	syncedAt time.Time
}

// syncInterval is how often the cordons are compared with the rolls.
const syncInterval = time.Second

// decide turns a roll's steering on or off.
func (s *steering) decide(roll *ebbv1.Roll) {
	id, whole := roll.Request.Id, runners.Group{RequestID: roll.Request.Id}
	wanted := roll.State == ebbv1.RollState_ROLL_STATE_RUNNING && !roll.Request.NoSteering && len(rules.RollPauses(s.Snapshot, id)) == 0 &&
		(forAgents(roll) || s.rolls.runners.Present(whole) != nil || roll.Steering && s.rolls.runners.MayBePresent(whole))
	if wanted && !s.Mirror.Has(ebbv1.Feature_FEATURE_STEERING_MARKS) {
		wanted = rules.MaySteerByCordons(s.Snapshot, roll) && s.hasCapacity(roll)
	}
	if wanted != roll.Steering {
		roll.Steering, s.syncedAt = wanted, time.Time{}
		s.SaveRoll(roll)
	}
}

// hasCapacity reports whether the nodes that are done can be trusted to take all work. After a shortage, twice as many have to be done.
func (s *steering) hasCapacity(roll *ebbv1.Roll) bool {
	id := roll.Request.Id
	// A roll that waits for a window or a limit moves nothing, and must not keep the cluster small all day.
	active := func(n *ebbv1.RollNode) bool {
		return state.UnderWay(n) && (n.Phase != ebbv1.RollPhase_ROLL_PHASE_DRAINING || state.Started(s.State.Drain(n.Node.Id)))
	}
	if !slices.ContainsFunc(s.State.Rolls.InSlots(id), active) {
		return false
	}
	short := s.Mirror.Head.GetUnplacedWork() || slices.ContainsFunc(s.State.StartedNodes(), func(nodeID string) bool {
		d := s.State.Drain(nodeID)
		return rules.LacksCapacity(s.Snapshot, nodeID) || d.ForcedAt != nil || !rules.ChecksCapacity(s.Snapshot, d) || d.TerminatesAt != nil
	})
	if roll.Steering && !short || !roll.Steering && short {
		return roll.Steering
	}
	var done uint32
	for n := range s.State.Rolls.EachNode(id) {
		if state.RollNodeEnded(n) && state.InService(s.Mirror.Node(n.Node.Id)) {
			done++
		}
	}
	if short {
		roll.SteerAfter = max(2*done, roll.SteerAfter+1)
	}
	return done >= roll.SteerAfter
}

// syncCordons places and lifts the cordons that steer.
func (s *steering) syncCordons() {
	if s.Now.Sub(s.syncedAt) < syncInterval || !s.Mirror.Has(ebbv1.Feature_FEATURE_STEERING_CORDONS) {
		return
	}
	s.syncedAt = s.Now
	for _, nodeID := range s.State.HeldNodes() {
		hold := s.State.Hold(nodeID)
		if n := s.State.Rolls.Node(hold.SteeringFor, nodeID); hold.SteeringFor != "" && !state.Releasing(hold) && (n == nil || !rules.Steers(s.Snapshot, n)) {
			if s.rolls.cordons.Unsteer(hold); n != nil {
				n.Steered = false
				s.SaveRollNode(n)
			}
			s.Checkpoint()
		}
	}
	for _, id := range s.State.Rolls.IDs() {
		if !s.State.Rolls.Get(id).Steering {
			continue
		}
		// A node that was steered and is in service has been uncordoned by a person, and is left alone.
		for _, n := range s.rolls.turns.queue(id) {
			if node := s.Mirror.Node(n.Node.Id); !n.Steered && state.InService(node) && s.State.Hold(node.Id) == nil && !state.Open(s.State.Drain(node.Id)) {
				n.Steered = true
				s.SaveRollNode(n)
				s.rolls.cordons.Steer(node, id)
				s.Checkpoint()
			}
		}
	}
}

// steered counts the nodes that still have a roll's mark or cordon.
func (s *steering) steered(roll *ebbv1.Roll) (nodes uint32) {
	for n := range s.State.Rolls.EachNode(roll.Request.Id) {
		if s.Mirror.Node(n.Node.Id).GetSteeringMark() == roll.Mark || s.State.Hold(n.Node.Id).GetSteeringFor() == n.RequestId {
			nodes++
		}
	}
	return nodes
}
