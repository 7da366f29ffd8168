package status

import (
	"slices"
	"time"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// maxAlarms is how many rolls and how many nodes an overview's alarms name.
const maxAlarms = 5

// Alarms has what needs a person now.
type Alarms struct {
	Rolls []StoppedRoll
	// Unattended has the other open rolls whose process is away. The page raises the alarm when that has lasted.
	Unattended []UnattendedRoll
	// Overdue has the first few nodes that have not returned in time, and OverdueTotal counts them all.
	Overdue      []*ebbv1.NodeOverdue
	OverdueTotal int
}

// StoppedRoll is a roll that has halted, or that has failed and left nodes out of service.
type StoppedRoll struct {
	ID    string
	Ended bool
	// Cause is the roll's last failure. It is empty after a resume.
	Cause string
}

// UnattendedRoll is an open roll that has no 'ebb roll' process.
type UnattendedRoll struct {
	ID    string
	Since time.Time
	// OutOfService counts the nodes that the roll has taken out of service and has not restored.
	OutOfService int
}

func (rp *Reporter) alarms(rolls []*ebbv1.Roll) (a Alarms) {
	for _, roll := range rolls {
		id := roll.Request.Id
		s := rp.State.Schedule(state.ScheduleOf(id))
		halted := roll.State == ebbv1.RollState_ROLL_STATE_HALTED || state.RollOpen(roll) && rules.Halted(s)
		failed := roll.State == ebbv1.RollState_ROLL_STATE_FAILED && len(rp.State.Rolls.InSlots(id)) > 0
		if (halted || failed) && len(a.Rolls) < maxAlarms {
			a.Rolls = append(a.Rolls, StoppedRoll{ID: id, Ended: failed, Cause: s.GetLastFailure()})
		} else if away := rp.rolls.RunnerAway(roll); away > 0 && len(a.Unattended) < maxAlarms {
			out := slices.DeleteFunc(rp.State.Rolls.InSlots(id), func(n *ebbv1.RollNode) bool { return !rules.OutForRoll(rp.Snapshot, n) })
			a.Unattended = append(a.Unattended, UnattendedRoll{ID: id, Since: rp.Now.Add(-away), OutOfService: len(out)})
		}
	}
	var overdue []*ebbv1.NodeOverdue
	for d := range rp.State.AllDrains() {
		if d.Overdue != nil && rp.stillAway(d.Overdue) {
			overdue = append(overdue, d.Overdue)
		}
	}
	a.Overdue, a.OverdueTotal = first(overdue, maxAlarms, func(a, b *ebbv1.NodeOverdue) int { return byName(a.Node, b.Node) }), len(overdue)
	return a
}

// stillAway reports whether a node that was overdue keeps its slot as a failure, or is still down under ebb's cordon.
func (rp *Reporter) stillAway(o *ebbv1.NodeOverdue) bool {
	node, n := rp.Mirror.Node(o.Node.Id), rp.State.Rolls.Node(o.RequestId, o.Node.Id)
	return node != nil && (state.RollNodeEnded(n) && n.HoldsSlot || (node.Down || node.Unready) && rp.State.Hold(node.Id) != nil ||
		slices.Contains(rp.State.Schedule(state.ScheduleOf(o.RequestId)).GetFailedIds(), node.Id))
}
