package roll

import (
	"slices"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Upcoming returns up to limit of a roll's queued nodes. The first is the one that would start if a slot were free now.
func (rs *Rolls) Upcoming(roll *ebbv1.Roll, limit int) []*ebbv1.RollNode {
	id := roll.Request.Id
	if !state.RollOpen(roll) || len(rs.turns.queue(id)) == 0 {
		return nil
	}
	var nodes []*ebbv1.RollNode
	out := rs.State.Rolls.InSlots(id)
	candidates, _ := rs.turns.candidates(roll, out)
	if next := rs.turns.choose(roll, candidates, out); next != nil {
		nodes = append(nodes, next)
	}
	for _, list := range [][]*ebbv1.RollNode{candidates, rs.turns.queue(id)} {
		for _, n := range list {
			if len(nodes) == limit {
				return nodes
			} else if !slices.Contains(nodes, n) {
				nodes = append(nodes, n)
			}
		}
	}
	return nodes
}
