package status

import (
	"cmp"
	"math"
	"time"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// queue lists the next drain of each request first, so that a long request does not hide the others. Those that may start soonest are on top.
func (rp *Reporter) queue(drains []*ebbv1.Drain) Listing {
	// starts has, for the drains that are next, the earliest start as Unix time.
	starts, seen := map[*ebbv1.Drain]int64{}, map[string]bool{}
	for _, d := range drains {
		if d.HasSlot {
			starts[d] = 0
		} else if !seen[d.ScheduleId] {
			seen[d.ScheduleId] = true
			head := cmp.Or(rp.queues.Next(d.ScheduleId), d)
			starts[head] = rp.earliestStart(head)
		}
	}
	start := func(d *ebbv1.Drain) int64 {
		if at, next := starts[d]; next {
			return at
		}
		return math.MaxInt64
	}
	return list(drains, maxQueued, rp.drainRow, func(a, b *ebbv1.Drain) int {
		return cmp.Or(cmp.Compare(start(a), start(b)), cmp.Compare(a.Position, b.Position))
	})
}

// earliestStart returns when the head of a queue may start, as Unix time. A drain that waits for a person comes after all other heads.
func (rp *Reporter) earliestStart(d *ebbv1.Drain) int64 {
	s := rp.State.Schedule(d.ScheduleId)
	if start := rules.ExpectedStarts(rp.Snapshot, s, []*ebbv1.Drain{d}, 0)[0]; start != nil {
		return start.Seconds
	}
	return math.MaxInt64 - 1
}

// notBefore returns the time before which a spacing or a window keeps a drain from starting. It is zero if the drain waits for anything else,
// since nobody knows when a slot will be free.
func (rp *Reporter) notBefore(d *ebbv1.Drain) time.Time {
	if !state.Open(d) || state.Started(d) {
		return time.Time{}
	}
	wait, s := rules.Admit(rp.Snapshot, rp.queues.Candidate(d)), rp.State.Schedule(d.ScheduleId)
	if wait == nil || wait.Until.IsZero() {
		return time.Time{}
	}
	// While nodes take less time than the spacing, the estimate has no guess in it, and also counts the drains ahead of this one.
	if start := rp.queues.ExpectedStart(d); start != nil && s.GetTypical().AsDuration() <= s.GetSpacing().AsDuration() {
		return start.AsTime()
	}
	return wait.Until
}
