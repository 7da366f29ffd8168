package status

import (
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// announceStuck emits drain.stuck for each of the policy's times that a blocked drain has reached since it last did so.
func (rp *Reporter) announceStuck(d *ebbv1.Drain, blockers []*ebbv1.Blocker) {
	times, since := rp.State.Policy.GetNotify().GetStuckAfter(), d.AdvancedAt
	if len(times) == 0 {
		return
	}
	// The time that a drain has waited for its turn does not count.
	if !state.Started(d) {
		if d.QueueBlockedAt == nil {
			d.QueueBlockedAt = rp.Stamp()
			rp.SaveDrain(d)
		}
		since = d.QueueBlockedAt
	}
	announced := d.StuckAt.AsTime()
	for _, after := range times {
		if due := since.AsTime().Add(after.AsDuration()); due.After(announced) && !due.After(rp.Now) {
			d.StuckAt = rp.Stamp()
			rp.SaveDrain(d)
			rp.Emit(wire.DrainStuck, &ebbv1.DrainStuck{
				DrainId: d.Id, Node: d.Node, Requests: d.Requests, At: d.StuckAt, Since: since, StuckAfter: after, Blockers: blockers,
			})
		}
	}
	rp.Checkpoint()
}
