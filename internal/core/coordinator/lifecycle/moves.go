package lifecycle

import (
	"github.com/ebb/ebb/internal/core/coordinator/surge"
	"github.com/ebb/ebb/internal/core/coordinator/txn"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Moves commits the stops of allocs, and follows each until the mirror shows its outcome.
type Moves struct {
	*txn.Txn
	drains *Drains
	surges *surge.Surges
	// dirty has the allocs whose moves to look at in the next Retire.
	dirty map[string]bool
}

// Touch has an alloc's move, if it has one, looked at in the next Retire.
func (ms *Moves) Touch(allocID string) {
	if ms.State.InFlight(allocID) {
		ms.dirty[allocID] = true
	}
}

// Propose checks the stops that the jobwatcher has proposed against the rules once more, and commits those that pass.
func (ms *Moves) Propose(m *ebbv1.AllocProposal) {
	eval, tried := rules.NewEvaluator(ms.Snapshot, ms.State.InFlight), map[string]bool{}
	for _, allocID := range m.AllocIds {
		a := ms.Mirror.Alloc(allocID)
		d := ms.State.Drain(a.GetNodeId())
		switch departure := departureOf(d, allocID); {
		case departure == nil:
		case ms.drains.queues.CutShort(d.ScheduleId) && !rules.Forced(d, a.Id):
			// The replacement could land on a node that is about to be cordoned.
		case eval.Grant(a):
			if rules.Forced(d, a.Id) {
				d.Overridden = withOverridden(d.Overridden, eval.Overrides(a))
			}
			rules.NoteHealth(ms.Snapshot, departure, a)
			ms.noteStop(d, departure, ms.commitMove(d, a, false))
			ms.surges.NoteMove(a)
		case eval.Offer(a):
			// The offered stop may succeed, and the alloc's health may have changed since the drain began.
			rules.NoteHealth(ms.Snapshot, departure, a)
			ms.commitMove(d, a, true)
			ms.SaveDrain(d)
		case !tried[a.JobId]:
			tried[a.JobId] = true
			ms.surges.Begin(a.JobId)
		}
		ms.Checkpoint()
	}
}

func (ms *Moves) commitMove(d *ebbv1.Drain, a *ebbv1.Alloc, offer bool) *ebbv1.Move {
	move := &ebbv1.Move{
		Serial: ms.Serial(), AllocId: a.Id, JobId: a.JobId, NodeId: a.NodeId, DrainId: d.Id, At: ms.Stamp(), Offer: offer,
		// System allocs are stopped in any case, so they never count as forced.
		Forced: rules.Forced(d, a.Id) && ms.Mirror.Job(a.JobId).Class != ebbv1.Class_CLASS_SYSTEM,
	}
	ms.Write(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Move{Move: move}})
	return move
}

// noteStop records a move on its drain, and announces it. An offer gets this far only if its alloc stops.
func (ms *Moves) noteStop(d *ebbv1.Drain, departure *ebbv1.Departure, move *ebbv1.Move) {
	departure.MovedAt, departure.Forced = move.At, move.Forced || move.Offer && departure.Forced
	ms.EmitMove(move, departure.Alloc.Job)
	ms.drains.SaveProgress(d)
}

// Retire removes each move that the mirror shows as carried out or withdrawn.
func (ms *Moves) Retire() {
	for _, allocID := range state.TakeSorted(&ms.dirty) {
		move := ms.State.Move(allocID)
		landed := state.Terminating(ms.Mirror.Alloc(allocID))
		if move == nil || !landed && ms.Mirror.Result(move.Serial).GetOutcome() != ebbv1.Outcome_OUTCOME_WITHDRAWN {
			continue
		}
		ms.Write(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Move{Move: move}, Removed: true})
		d := ms.State.Drain(move.NodeId)
		if departure := departureOf(d, allocID); departure != nil && !landed {
			departure.MovedAt, departure.Forced = nil, false
			ms.SaveDrain(d)
		} else if departure != nil && move.Offer {
			ms.noteStop(d, departure, move)
		}
		ms.Checkpoint()
	}
}

// NoteExits records the exits that the jobwatcher has reported, as far as the mirror confirms them.
func (ms *Moves) NoteExits(m *ebbv1.AllocsMigrated) {
	for _, migrated := range m.Allocs {
		d, a := ms.State.Drain(migrated.NodeId), ms.Mirror.Alloc(migrated.AllocId)
		departure := departureOf(d, migrated.AllocId)
		// Allocs also leave the mirror when their node dies, which does not count as an exit.
		if departure == nil || departure.Left || ms.Present(a) || rules.NodeChange(ms.Snapshot, migrated.NodeId) != ebbv1.NodeChange_NODE_CHANGE_UNSPECIFIED {
			continue
		}
		departure.Left, departure.LeftAt, departure.Unconfirmed = true, ms.Stamp(), a != nil
		ms.drains.SaveProgress(d)
		ms.Checkpoint()
	}
}

func departureOf(d *ebbv1.Drain, allocID string) *ebbv1.Departure {
	for _, departure := range d.GetDepartures() {
		if departure.Alloc.Id == allocID {
			return departure
		}
	}
	return nil
}
