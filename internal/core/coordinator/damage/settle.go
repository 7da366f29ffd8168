package damage

import (
	"slices"

	"github.com/ebb/ebb/internal/core/coordinator/gates"
	"github.com/ebb/ebb/internal/core/coordinator/lifecycle"
	"github.com/ebb/ebb/internal/core/coordinator/roll"
	"github.com/ebb/ebb/internal/core/coordinator/txn"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	endMessage = "stored state was lost, so ebb cannot tell whether this drain is still wanted; request it again if it is"
	// pauseName is the name of the pause that stands in for the lost ones.
	pauseName = "recovered"
)

// Settle acts on a recorded loss. It comes first in a step, because an open drain may have ended, or been cancelled or paused, in what was lost.
func Settle(t *txn.Txn, drains *lifecycle.Drains, rolls *roll.Rolls, gates *gates.Gates) {
	d := t.State.Damage
	if d.GetPending() {
		rolls.StateLost("stored state was lost, so ebb cannot tell which steps have run")
		gates.StateLost("may have run in stored state that was lost")
		for _, open := range t.State.Drains() {
			if state.Open(open) {
				drains.End(open, ebbv1.EndReason_END_REASON_STATE_LOST, endMessage)
				t.Checkpoint()
			}
		}
		endForgotten(t, d)
		if d.Paused && !slices.ContainsFunc(t.State.Fleet.NamedPauses, func(p *ebbv1.Pause) bool { return p.Name == pauseName }) {
			t.State.Fleet.NamedPauses = append(t.State.Fleet.NamedPauses, &ebbv1.Pause{
				Name: pauseName, At: t.Stamp(), RequestedBy: "ebb", Message: "a pause may have been in effect when " + string(wire.Log) + " lost its record of it",
			})
			t.SaveFleet()
		}
		d.Pending, d.Paused = false, false
		save(t, d)
	}
	if len(d.GetCordonedNodeIds()) > 0 && t.Mirror.Fresh(t.Now) {
		holdCordons(t, d)
	}
}

// endForgotten emits an ending for each drain of which the log has no record, so that nobody waits for it for ever.
func endForgotten(t *txn.Txn, d *ebbv1.Damage) {
	for len(d.Forgotten) > 0 {
		ending := d.Forgotten[0]
		if d.Forgotten = d.Forgotten[1:]; t.State.Drain(ending.Node.GetId()).GetId() != ending.DrainId {
			ending.Phase, ending.Reason, ending.Message, ending.EndedAt = ebbv1.Phase_PHASE_FAILED, ebbv1.EndReason_END_REASON_STATE_LOST, endMessage, t.Stamp()
			t.Emit(wire.DrainFailed, ending)
		}
		save(t, d)
		t.Checkpoint()
	}
}
