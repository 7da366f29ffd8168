package checker

import (
	"fmt"
	"slices"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// stallBeforeOffer is how long a drain must be stalled before it sends an eviction under a closed budget that could open.
	stallBeforeOffer = 5 * time.Second
	// A refused stop is sent again after a wait between these two, or after Retry-After up to its limit.
	leastBackOff    = time.Second
	longestBackOff  = 30 * time.Second
	retryAfterLimit = 5 * time.Minute
)

// mayOffer reports whether a healthy copy may be sent an eviction although its disruption budget is closed.
func (c *callJudge) mayOffer(m moment, b budget, others copyCounts, drains []*drain) bool {
	waited := slices.ContainsFunc(drains, func(d *drain) bool { return c.now().Sub(d.startedAt) >= stallBeforeOffer-c.Slack })
	return !b.open && (m.neverOpens(b) || waited && others.starting+others.terminating+others.stopped == 0)
}

// judgeBackOff checks that a bridge that received a refusal waits before it sends the stop again.
func (c *callJudge) judgeBackOff(call Call) {
	r := c.calls.refusals[call.AllocID]
	// When its clock jumps, a bridge may cut a wait short in the moment before it stops being the leader.
	if !r.heard || r.call.LeaderID != call.LeaderID || c.Slack > 0 {
		return
	}
	c.Tally["stop sent again"]++
	wait := max(leastBackOff, min(r.After, retryAfterLimit))
	a, _ := c.history.present().alloc(call.AllocID)
	b, budgeted := c.history.present().budgetOf(a)
	wasClosed := budgeted && c.history.sometime(r.call.KnownAt, r.at, func(m moment) bool { return !m.budgets[b.Name].open })
	changed := !b.countedAt.Before(r.call.KnownAt) || !a.At.Before(r.call.KnownAt)
	if waited := c.now().Sub(r.at); waited < wait && a.Alloc != "" && (!wasClosed || !changed) {
		c.Fail(1, "%.8s was sent a stop %s after a refusal, and had to wait %s", call.AllocID, waited, wait)
	}
}

// missingStop describes a copy under a disruption budget that d should have sent a stop by now. It returns "" if there is none.
func (c *statusJudge) missingStop(d *drain, status *ebbv1.DrainStatus) string {
	m := c.history.present()
	for _, a := range m.allocs {
		j := m.jobs[a.Job]
		b, budgeted := m.budgetOf(a)
		if !budgeted || a.Node != d.node || j.PartOfEbb || c.history.mayReturn(d, a) || c.history.waitsForOrder(a, status) || c.gates.mayBeHeld(a, status) {
			continue
		}
		some := func(match func(sim.Change) bool) bool {
			return m.count(func(other sim.Change) bool { return other.Alloc != a.Alloc && b.selects(other) && match(other) }) > 0
		}
		// A stop that was decided while the budget was open keeps its slot for as long as a webhook refuses it.
		leaving := some(func(other sim.Change) bool { return other.State == stopping || b.open && c.calls.awaitsOperator(other) })
		ownRule := j.Surge > 0 || m.surgesUnder(b) || j.PinnedBy != "" || !c.HasCapacity(a.Job, false) || c.mayBeLastCopy(b, a)
		switch {
		case leaving:
		case a.State == bad && !a.Running && !blocksOn(status, ebbv1.BlockReason_BLOCK_REASON_NO_ROOM, a):
			return fmt.Sprintf("has not stopped the bad copy %.8s", a.Alloc)
		case a.State != healthy || b.open || ownRule || some(func(other sim.Change) bool { return other.State == unready }):
		// The copies of a job that has a move step take turns, so only one of them is offered a stop at a time.
		case j.BeforeMove != "" && some(func(other sim.Change) bool { return other.Job == a.Job && c.calls.refusedRecently(other) }):
		case !c.calls.refusedRecently(a):
			return fmt.Sprintf("has not offered %.8s a stop", a.Alloc)
		default:
			c.Tally["settled with offers"]++
		}
	}
	return ""
}

// WatchBlocked records that ebb has settled. From now until the cluster changes or a request is made, drain.blocked must not return to
// blockers that it has reported before.
func (c *eventJudge) WatchBlocked() {
	c.Tally["watch on drain.blocked"]++
	c.settledAt = c.now()
	for _, d := range c.requests.ordered {
		d.reported = []string{summary(d.blocked)}
	}
}

func summary(blocked *ebbv1.DrainBlocked) (s string) {
	for _, b := range blocked.GetBlockers() {
		s += fmt.Sprintln(b.Reason, b.Job, b.WaitingHelps)
	}
	return s
}

func (c *eventJudge) judgeBlocked(d *drain, blocked *ebbv1.DrainBlocked) {
	d.blocked = blocked
	if !c.history.present().at.Before(c.settledAt) || !c.requests.stored[len(c.requests.stored)-1].storedAt.Before(c.settledAt) {
		return
	}
	if slices.Contains(d.reported, summary(blocked)) {
		c.Fail(7, "drain.blocked flaps for %s, in a cluster that has not changed: %q", d.node, d.reported)
	}
	d.reported = append(d.reported, summary(blocked))
}
