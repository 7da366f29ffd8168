package decide

import (
	"github.com/ebb/ebb/internal/cluster"
	"github.com/ebb/ebb/internal/drain"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func (c *Coordinator) allocsProposed(r Report) bool {
	m, ok := r.Message.(*ebbv1.AllocProposal)
	if !ok || c.behind(m.MirrorSequence) {
		return false
	}
	judge, tried := c.Judge(c.Log.InFlight), cluster.IDs{}
	for _, allocID := range m.AllocIds {
		a := c.View.Alloc(allocID)
		d := c.Log.Drain(a.GetNodeId())
		if departure := departureOf(d, allocID); departure != nil && judge.Grant(a) {
			c.move(d, departure, a)
		} else if departure != nil && !tried.Has(a.JobId) {
			tried.Add(a.JobId)
			c.beginSurge(a.JobId)
		}
		c.out.checkpoint()
	}
	return true
}

func (c *Coordinator) move(d *ebbv1.Drain, departure *ebbv1.Departure, a *ebbv1.Alloc) {
	c.Assess(departure, a)
	// System allocs are stopped in any case, so the deadline takes nothing from them.
	departure.Forced = drain.Forced(d, a.Id) && departure.Alloc.Class != ebbv1.Class_CLASS_SYSTEM
	departure.MovedAt = c.stamp()
	move := &ebbv1.Move{
		Serial: c.out.serial(), AllocId: a.Id, JobId: a.JobId, NodeId: a.NodeId, DrainId: d.Id,
		Forced: departure.Forced, At: departure.MovedAt,
	}
	c.write(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Move{Move: move}})
	c.out.moves = append(c.out.moves, namedMove{move, departure.Alloc.Job})
	c.progress(d)
	c.noteMove(a)
}

// retireMoves ends the flight of each move that the mirror shows to have landed or been withdrawn.
func (c *Coordinator) retireMoves() {
	for _, allocID := range c.dirtyMoves.Take() {
		move := c.Log.Move(allocID)
		landed := drain.Going(c.View.Alloc(allocID))
		if move == nil || !landed && c.View.Result(move.Serial).GetOutcome() != ebbv1.Outcome_OUTCOME_WITHDRAWN {
			continue
		}
		c.write(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Move{Move: move}, Removed: true})
		d := c.Log.Drain(move.NodeId)
		if departure := departureOf(d, allocID); departure != nil && !landed {
			departure.MovedAt, departure.Forced = nil, false
			c.saveDrain(d)
		}
		c.out.checkpoint()
	}
}

// forceMoves names as forced the moves that were in flight when d's deadline came. They were
// decided within the budget, but the bridge no longer holds them to it.
func (c *Coordinator) forceMoves(d *ebbv1.Drain) {
	for _, departure := range d.Departures {
		if c.Log.InFlight(departure.Alloc.Id) && drain.Forced(d, departure.Alloc.Id) && departure.Alloc.Class != ebbv1.Class_CLASS_SYSTEM {
			departure.Forced = true
		}
	}
}
