package checker

import (
	"fmt"
	"slices"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func (m moment) pinned(a sim.Change) bool {
	return m.jobs[a.Job].PinnedBy != "" && m.jobs[a.Job].Count > 0 && a.State != stopping
}

// mustReturn reports whether a's replacement is certain to be placed on a's node, even if the node is cordoned.
func (m moment) mustReturn(a sim.Change) bool { return m.pinned(a) && m.jobs[a.Job].IgnoresCordon }

// mayReturn reports whether d may treat a as a copy that keeps coming back to the node. Unless a is pinned there and ignores cordons,
// it must be at least the third copy of its job that d may have seen arrive after the cordon.
func (h *history) mayReturn(d *drain, a sim.Change) bool {
	if j := h.present().jobs[a.Job]; j.PinnedBy != "" && j.IgnoresCordon {
		return true
	}
	placements := 0
	for _, landed := range h.placements {
		if landed.Node == d.node && landed.Job == a.Job && landed.At.After(d.startedAt.Add(-eventAge)) {
			placements++
		}
		if landed.Alloc == a.Alloc {
			return placements >= 3
		}
	}
	return false
}

// judgePinned checks that a pinned copy is stopped only where the promises allow it.
func (c *callJudge) judgePinned(call Call, drains []*drain) {
	waived := call.Forced || slices.ContainsFunc(drains, c.requests.maySkipCapacity)
	allowed := func(m moment) bool {
		a, live := m.alloc(call.AllocID)
		return live && (!m.pinned(a) || !m.mustReturn(a) && (waived || c.history.mayBeBad(m, a) && !a.Serving))
	}
	if !c.history.since(call.KnownAt, allowed) {
		c.Fail(1, "%.8s is pinned to its node, and was sent a stop", call.AllocID)
	}
	if a, live := c.history.present().alloc(call.AllocID); live && c.history.present().pinned(a) {
		c.Tally["stop of a pinned copy"]++
	}
}

// judgeReturn checks that a drain fails because of a returning job only when nothing else is left to move.
func (c *eventJudge) judgeReturn(d *drain, at time.Time) {
	alone := func(m moment) bool {
		here := func(a sim.Change) bool { return a.Node == d.node && m.jobs[a.Job].Class != system }
		returning := m.count(func(a sim.Change) bool { return here(a) && c.history.mayReturn(d, a) })
		others := m.count(func(a sim.Change) bool {
			return here(a) && !c.history.mayReturn(d, a) && !c.calls.untraceable(d, a, at)
		})
		return returning > 0 && others == 0
	}
	if !c.history.sometime(at.Add(-eventAge), at, alone) {
		c.Fail(3, "the drain of %s failed over a job that returns, and that was not all that was left", d.node)
	}
}

func blocksOn(status *ebbv1.DrainStatus, reason ebbv1.BlockReason, a sim.Change) bool {
	return slices.ContainsFunc(status.Blockers, func(b *ebbv1.Blocker) bool { return b.Reason == reason && lists(b.Allocs, a.Alloc) })
}

// waitsForOrder reports whether another alloc on a's node has to leave before a. A copy that the status lists as returning does not.
func (h *history) waitsForOrder(a sim.Change, status *ebbv1.DrainStatus) bool {
	m := h.present()
	return m.count(func(other sim.Change) bool {
		skipped := m.jobs[a.Job].Class != system && blocksOn(status, ebbv1.BlockReason_BLOCK_REASON_RETURNS, other)
		return other.Node == a.Node && rank(m.jobs[other.Job]) < rank(m.jobs[a.Job]) && !skipped
	}) > 0
}

// missingBlocker describes a pinned or returning copy that d's status omits, or says that d should have failed. It returns "" if all is well.
func (c *statusJudge) missingBlocker(d *drain, status *ebbv1.DrainStatus) string {
	m, returning, rest := c.history.present(), 0, 0
	waived := c.requests.maySkipCapacity(d)
	for _, a := range m.allocs {
		switch {
		case a.Node != d.node || m.jobs[a.Job].Class == system:
		case blocksOn(status, ebbv1.BlockReason_BLOCK_REASON_RETURNS, a):
			returning++
		case m.mustReturn(a):
			return fmt.Sprintf("does not say that %.8s would return", a.Alloc)
		case m.pinned(a) && !waived && !c.history.mayBeBad(m, a) && !blocksOn(status, ebbv1.BlockReason_BLOCK_REASON_PINNED, a):
			return fmt.Sprintf("does not say that %.8s is pinned", a.Alloc)
		default:
			rest++
		}
	}
	if returning > 0 && rest == 0 {
		return "has only returning copies left, and has not failed"
	}
	return ""
}
