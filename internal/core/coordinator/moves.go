package coordinator

import (
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func (c *Coordinator) allocsProposed(r Report) bool {
	m, ok := r.Message.(*ebbv1.AllocProposal)
	if !ok || c.behind(m.MirrorSequence) {
		return false
	}
	eval, tried := rules.NewEvaluator(c.Snapshot, c.State.InFlight), state.IDs{}
	for _, allocID := range m.AllocIds {
		a := c.Mirror.Alloc(allocID)
		d := c.State.Drain(a.GetNodeId())
		switch departure := departureOf(d, allocID); {
		case departure == nil:
		case eval.Grant(a):
			rules.NoteHealth(c.Snapshot, departure, a)
			c.noteStop(d, departure, c.commitMove(d, a, false))
			c.noteMove(a)
		case eval.Offer(a):
			// The offer may land, and the alloc may have been bad when the drain began.
			rules.NoteHealth(c.Snapshot, departure, a)
			c.commitMove(d, a, true)
			c.saveDrain(d)
		case !tried.Has(a.JobId):
			tried.Add(a.JobId)
			c.beginSurge(a.JobId)
		}
		c.out.checkpoint()
	}
	return true
}

func (c *Coordinator) commitMove(d *ebbv1.Drain, a *ebbv1.Alloc, offer bool) *ebbv1.Move {
	move := &ebbv1.Move{
		Serial: c.out.serial(), AllocId: a.Id, JobId: a.JobId, NodeId: a.NodeId, DrainId: d.Id, At: c.stamp(), Offer: offer,
		// System allocs are stopped in any case, so the deadline takes nothing from them.
		Forced: rules.Forced(d, a.Id) && c.Mirror.Job(a.JobId).Class != ebbv1.Class_CLASS_SYSTEM,
	}
	c.write(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Move{Move: move}})
	return move
}

// noteStop records a move on its drain, and announces it. An offer gets this far only if its alloc stops.
func (c *Coordinator) noteStop(d *ebbv1.Drain, departure *ebbv1.Departure, move *ebbv1.Move) {
	departure.MovedAt, departure.Forced = move.At, move.Forced || move.Offer && departure.Forced
	c.out.moves = append(c.out.moves, namedMove{move, departure.Alloc.Job})
	c.progress(d)
}

// retireMoves ends the flight of each move that the mirror shows to have landed or been withdrawn.
func (c *Coordinator) retireMoves() {
	for _, allocID := range c.dirtyMoves.Take() {
		move := c.State.Move(allocID)
		landed := state.Terminating(c.Mirror.Alloc(allocID))
		if move == nil || !landed && c.Mirror.Result(move.Serial).GetOutcome() != ebbv1.Outcome_OUTCOME_WITHDRAWN {
			continue
		}
		c.write(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Move{Move: move}, Removed: true})
		d := c.State.Drain(move.NodeId)
		if departure := departureOf(d, allocID); departure != nil && !landed {
			departure.MovedAt, departure.Forced = nil, false
			c.saveDrain(d)
		} else if departure != nil && move.Offer {
			c.noteStop(d, departure, move)
		}
		c.out.checkpoint()
	}
}

// forceMoves names as forced the moves that were in flight when d's deadline came. They were
// decided within the budget, but the bridge no longer holds them to it.
func (c *Coordinator) forceMoves(d *ebbv1.Drain) {
	for _, departure := range d.Departures {
		if c.State.InFlight(departure.Alloc.Id) && rules.Forced(d, departure.Alloc.Id) && departure.Alloc.Class != ebbv1.Class_CLASS_SYSTEM {
			departure.Forced = true
		}
	}
}
