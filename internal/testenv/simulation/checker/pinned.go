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

// mustReturn reports whether a's replacement is certain to land on a's node, cordoned or not.
func (m moment) mustReturn(a sim.Change) bool { return m.pinned(a) && m.jobs[a.Job].IgnoresCordon }

// mayReturn reports whether d may take a for a copy that keeps coming back. That takes three of its
// job to have landed on the node, up to a itself, so late that d may have seen them after its cordon.
func (c *Checker) mayReturn(d *drain, a sim.Change) bool {
	if j := c.present().jobs[a.Job]; j.PinnedBy != "" && j.IgnoresCordon {
		return true
	}
	landings := 0
	for _, landed := range c.landings {
		if landed.Node == d.node && landed.Job == a.Job && landed.At.After(d.startedAt.Add(-wordAge)) {
			landings++
		}
		if landed.Alloc == a.Alloc {
			return landings >= 3
		}
	}
	return false
}

// judgePinned holds a stop to leaving a pinned copy where it is.
func (c *Checker) judgePinned(call Call, drains []*drain) {
	waived := call.Forced || slices.ContainsFunc(drains, func(d *drain) bool { return c.mayHave(d, (*ebbv1.DrainRequest).GetNoRoomCheck) })
	allowed := func(m moment) bool {
		a, live := m.alloc(call.AllocID)
		return live && (!m.pinned(a) || !m.mustReturn(a) && (waived || c.mayBeBad(m, a) && !a.Serving))
	}
	if !c.sometime(call.KnownAt, c.now(), allowed) {
		c.Fail(1, "%.8s is pinned to its node, and was sent a stop", call.AllocID)
	}
	if a, live := c.present().alloc(call.AllocID); live && c.present().pinned(a) {
		c.Tally["stop of a pinned copy"]++
	}
}

// judgeReturn holds a drain that fails over a returning job to having moved the rest of that stage first.
func (c *Checker) judgeReturn(d *drain, at time.Time) {
	alone := func(m moment) bool {
		here := func(a sim.Change) bool {
			return a.Node == d.node && m.jobs[a.Job].Class != system && !c.untraceable(d, a, at)
		}
		returning := m.count(func(a sim.Change) bool { return here(a) && c.mayReturn(d, a) })
		return returning > 0 && returning == m.count(here)
	}
	if !c.sometime(at.Add(-wordAge), at, alone) {
		c.Fail(3, "the drain of %s failed over a job that returns, and that was not all that was left", d.node)
	}
}

func names(status *ebbv1.DrainStatus, reason ebbv1.BlockReason, a sim.Change) bool {
	return slices.ContainsFunc(status.Blockers, func(b *ebbv1.Blocker) bool { return b.Reason == reason && lists(b.Allocs, a.Alloc) })
}

// waitsForTurn reports whether something on a's node has to leave before it. A copy that status says will return does not have to.
func (c *Checker) waitsForTurn(a sim.Change, status *ebbv1.DrainStatus) bool {
	m := c.present()
	return m.count(func(other sim.Change) bool {
		skipped := m.jobs[a.Job].Class != system && names(status, ebbv1.BlockReason_BLOCK_REASON_RETURNS, other)
		return other.Node == a.Node && rank(m.jobs[other.Job]) < rank(m.jobs[a.Job]) && !skipped
	}) > 0
}

// unnamed says what d's status fails to say of pinned and returning copies, or that d should have failed. Otherwise it is empty.
func (c *Checker) unnamed(d *drain, status *ebbv1.DrainStatus) string {
	m, returning, rest := c.present(), 0, 0
	waived := c.mayHave(d, (*ebbv1.DrainRequest).GetNoRoomCheck)
	for _, a := range m.allocs {
		switch {
		case a.Node != d.node || m.jobs[a.Job].Class == system:
		case names(status, ebbv1.BlockReason_BLOCK_REASON_RETURNS, a):
			returning++
		case m.mustReturn(a):
			return fmt.Sprintf("does not say that %.8s would return", a.Alloc)
		case m.pinned(a) && !waived && !c.mayBeBad(m, a) && !names(status, ebbv1.BlockReason_BLOCK_REASON_PINNED, a):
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
