package status

import (
	"cmp"
	"slices"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// These limit how many rolls the view of the whole fleet has in full, and how many more it names.
	maxMainRolls  = 3
	maxOtherRolls = 10
	// These limit the next nodes and the finished nodes of a roll, in the view of the whole fleet and in the roll's own.
	maxOfMainRoll = 6
	maxOfOneRoll  = 30
)

// Request is a roll or a drain request.
type Request struct {
	Ref *ebbv1.RequestRef
	// Pauses has the request's own pauses.
	Pauses []*ebbv1.Pause
	// Open is set while a cancel would have something to end. Halted is set while the request's failures keep its other nodes from starting.
	Open, Halted bool

	// The remaining fields are only for a roll. Ordered is set if its nodes start in the order of its request.
	Roll    *ebbv1.RollStatus
	Ordered bool
	// Finished has the nodes that are done, or were skipped or cancelled. Those that were left cordoned come first, and then the latest.
	UnderWay, Next, Failed, Finished Listing
}

// latestRolls returns the open rolls, and then the others with the latest first.
func (rp *Reporter) latestRolls() (rolls []*ebbv1.Roll) {
	for _, id := range rp.State.Rolls.IDs() {
		if rp.State.Rolls.HasNodes(id) {
			rolls = append(rolls, rp.State.Rolls.Get(id))
		}
	}
	now := rp.Stamp()
	slices.SortStableFunc(rolls, func(a, b *ebbv1.Roll) int {
		return cmp.Or(cmp.Or(b.EndedAt, now).AsTime().Compare(cmp.Or(a.EndedAt, now).AsTime()), b.RequestedAt.AsTime().Compare(a.RequestedAt.AsTime()))
	})
	return rolls
}

// mainRolls divides the result of latestRolls into those to show in full, and those to name. A roll stays while the viewer reads one of its rows.
func (rp *Reporter) mainRolls(rolls []*ebbv1.Roll, kept Listing) (main []Request, others []*ebbv1.Roll) {
	for i, roll := range rolls {
		read := slices.ContainsFunc(kept.Rows, func(r Row) bool { return r.Roll.GetRequestId() == roll.Request.Id })
		if i == 0 || len(main) < maxMainRolls && (rp.hasWorkLeft(roll) || read) {
			main = append(main, rp.rollRequest(roll, maxOfMainRoll))
		} else if len(others) < maxOtherRolls {
			others = append(others, roll)
		}
	}
	return main, others
}

// hasWorkLeft reports whether a roll is open, or has ended with nodes that keep their slots.
func (rp *Reporter) hasWorkLeft(roll *ebbv1.Roll) bool {
	return state.RollOpen(roll) || len(rp.State.Rolls.InSlots(roll.Request.Id)) > 0
}

func (rp *Reporter) rollRequest(roll *ebbv1.Roll, limit int) Request {
	view := rollView{roll.Request.Id, limit}
	if _, known := rp.shared.rolls[view]; !known {
		rp.shared.rolls[view] = rp.describeRoll(roll, limit)
	}
	return rp.shared.rolls[view]
}

func (rp *Reporter) describeRoll(roll *ebbv1.Roll, limit int) Request {
	id, status := roll.Request.Id, rp.rolls.Status(roll)
	r := Request{Ref: status.Request, Roll: status, Ordered: roll.Ordered, Open: rp.hasWorkLeft(roll)}
	if s := rp.State.Schedule(state.ScheduleOf(id)); state.RollOpen(roll) {
		r.Pauses, r.Halted = state.Pauses(s), rules.Halted(s)
	}
	var underWay, failed, finished []*ebbv1.RollNode
	for n := range rp.State.Rolls.EachNode(id) {
		switch {
		case state.UnderWay(n):
			underWay = append(underWay, n)
		case !state.RollNodeEnded(n) || !n.HoldsSlot && n.EndedAt.AsTime().Before(roll.RequestedAt.AsTime()):
			// The agents' roll also keeps the reboots from before it last opened.
		case n.Phase == ebbv1.RollPhase_ROLL_PHASE_FAILED:
			failed = append(failed, n)
		default:
			finished = append(finished, n)
		}
	}
	r.UnderWay = list(underWay, maxStarted, rp.rollRow, func(a, b *ebbv1.RollNode) int {
		return cmp.Or(rp.urgency(b.Node.Id)-rp.urgency(a.Node.Id), a.StartedAt.AsTime().Compare(b.StartedAt.AsTime()), cmp.Compare(a.Position, b.Position))
	})
	latest := func(a, b *ebbv1.RollNode) int {
		return cmp.Or(b.EndedAt.AsTime().Compare(a.EndedAt.AsTime()), cmp.Compare(a.Position, b.Position))
	}
	r.Failed, r.Next = list(failed, limit, rp.rollRow, latest), Listing{Total: int(status.Queued)}
	r.Finished = list(finished, limit, rp.rollRow, func(a, b *ebbv1.RollNode) int {
		switch left := rules.LeftCordoned(rp.Snapshot, a); {
		case left == rules.LeftCordoned(rp.Snapshot, b):
			return latest(a, b)
		case left:
			return -1
		default:
			return 1
		}
	})
	for _, n := range rp.rolls.Upcoming(roll, limit) {
		r.Next.Rows = append(r.Next.Rows, rp.rollRow(n))
	}
	return r
}

// drainRequest returns the drain request with this id, or nothing if it has no part in any node's latest drain.
func (rp *Reporter) drainRequest(id string) []Request {
	var r Request
	for d := range rp.State.AllDrains() {
		if !hasPart(d, id) {
			continue
		}
		if r.Open = r.Open || state.Open(d) && state.HasRequest(d.Requests, id); r.Ref == nil {
			r.Ref = requestOn(d, id)
		}
	}
	if r.Ref == nil {
		return nil
	}
	if s := rp.State.Schedule(state.ScheduleOf(id)); r.Open {
		r.Pauses, r.Halted = state.Pauses(s), rules.Halted(s)
	}
	return []Request{r}
}

// requestOn returns the fullest record that a drain has of a request, or nil. A drain that has ended keeps that in its ending.
func requestOn(d *ebbv1.Drain, id string) *ebbv1.RequestRef {
	refs := slices.Concat(d.Ending.GetRequests(), d.Requests)
	for _, left := range d.Left {
		refs = append(refs, left.Requests...)
	}
	if i := slices.IndexFunc(refs, func(r *ebbv1.RequestRef) bool { return r.Id == id }); i >= 0 {
		return refs[i]
	}
	return nil
}
