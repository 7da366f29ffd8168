package checker

import (
	"fmt"
	"slices"
	"time"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/driver/sim"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// standstill is how long a drain waits before it offers a stop under a budget that could open.
	standstill = 5 * time.Second
	// A refused stop is sent again after a wait between these two, or after Retry-After up to its limit.
	leastBackOff    = time.Second
	longestBackOff  = 30 * time.Second
	retryAfterLimit = 5 * time.Minute
)

// refusal is the cluster's last "not now" to a stop of one alloc.
type refusal struct {
	driver.LaterError
	call Call
	at   time.Time
	// heard is set if the caller was given the answer.
	heard bool
}

// Refused notes that the cluster has answered a stop with "not now". With heard, the caller will be told so.
func (c *Checker) Refused(call Call, answer driver.LaterError, heard bool) {
	c.Tally[map[bool]string{true: "stop refused by a webhook", false: "stop refused by a budget"}[answer.ByWebhook]]++
	c.refusals[call.AllocID] = refusal{answer, call, c.now(), heard}
	if s := c.stops[call.AllocID]; heard {
		s.triedAt = s.triedBefore
	}
}

// mayOffer reports whether a healthy copy may be sent a stop that its budget has no room for.
func (c *Checker) mayOffer(m moment, b budget, others census, drains []*drain) bool {
	waited := slices.ContainsFunc(drains, func(d *drain) bool { return c.now().Sub(d.startedAt) >= standstill-c.Slack })
	return !b.open && (m.neverOpens(b) || waited && others.starting+others.exiting+others.leaving == 0)
}

// judgeBackOff holds a bridge to waiting after a refusal that it has heard itself.
func (c *Checker) judgeBackOff(call Call) {
	r := c.refusals[call.AllocID]
	// A clock that jumps ends a bridge's term a moment later, and cuts its waits short meanwhile.
	if !r.heard || r.call.Term != call.Term || c.Slack > 0 {
		return
	}
	c.Tally["stop sent again"]++
	wait := max(leastBackOff, min(r.After, retryAfterLimit))
	a, _ := c.present().alloc(call.AllocID)
	b, budgeted := c.present().budgetOf(a)
	wasClosed := budgeted && c.sometime(r.call.KnownAt, r.at, func(m moment) bool { return !m.budgets[b.Name].open })
	changed := !b.countedAt.Before(r.call.KnownAt) || !a.At.Before(r.call.KnownAt)
	if waited := c.now().Sub(r.at); waited < wait && a.Alloc != "" && (!wasClosed || !changed) {
		c.Fail(1, "%.8s was sent a stop %s after a refusal, and had to wait %s", call.AllocID, waited, wait)
	}
}

// askedLately reports whether a's stop was refused so recently that the next one need not have been sent yet.
func (c *Checker) askedLately(a sim.Change) bool {
	r, refused := c.refusals[a.Alloc]
	return refused && c.now().Sub(r.at) <= max(longestBackOff, min(r.After, retryAfterLimit))+standstill
}

// awaitsOperator reports whether ebb keeps asking a's operator to let it go.
func (c *Checker) awaitsOperator(a sim.Change) bool {
	return a.State == healthy && c.refusals[a.Alloc].ByWebhook && c.askedLately(a) && c.open(a.Node) != nil
}

func (c *Checker) serves(a sim.Change) bool { return a.State == healthy && !c.awaitsOperator(a) }

// neglected names a copy under one of the cluster's budgets that d should have sent a stop by now, or is empty.
func (c *Checker) neglected(d *drain, status *ebbv1.DrainStatus) string {
	m := c.present()
	for _, a := range m.allocs {
		j := m.jobs[a.Job]
		b, budgeted := m.budgetOf(a)
		if !budgeted || a.Node != d.node || j.PartOfEbb || c.mayReturn(d, a) || c.waitsForTurn(a, status) {
			continue
		}
		some := func(match func(sim.Change) bool) bool {
			return m.count(func(other sim.Change) bool { return other.Alloc != a.Alloc && b.selects(other) && match(other) }) > 0
		}
		// A stop that was decided while the budget had room keeps its place for as long as a webhook refuses it.
		leaving := some(func(other sim.Change) bool { return other.State == stopping || b.open && c.awaitsOperator(other) })
		ownRule := j.Surge > 0 || m.surgesUnder(b) || j.PinnedBy != "" || !c.HasRoom(a.Job, false) || c.mayBeLastCopy(b, a)
		switch {
		case leaving:
		case a.State == bad && !a.Running && !names(status, ebbv1.BlockReason_BLOCK_REASON_NO_ROOM, a):
			return fmt.Sprintf("has not stopped the bad copy %.8s", a.Alloc)
		case a.State != healthy || b.open || ownRule || some(func(other sim.Change) bool { return other.State == unready }):
		case !c.askedLately(a):
			return fmt.Sprintf("has not offered %.8s a stop", a.Alloc)
		default:
			c.Tally["at rest with offers"]++
		}
	}
	return ""
}

// Offering reports whether some open drain has a copy whose stop the cluster has lately refused.
func (c *Checker) Offering() bool {
	return c.present().count(func(a sim.Change) bool { return c.askedLately(a) && c.open(a.Node) != nil }) > 0
}

// Resting notes that all has come to rest. Until the cluster changes or a request is made, drain.blocked must not go back on its word.
func (c *Checker) Resting() {
	c.Tally["watch on drain.blocked"]++
	c.restedAt = c.now()
	for _, d := range c.ordered {
		d.said = []string{summary(d.blocked)}
	}
}

func summary(blocked *ebbv1.DrainBlocked) (s string) {
	for _, b := range blocked.GetBlockers() {
		s += fmt.Sprintln(b.Reason, b.Job, b.WaitingHelps)
	}
	return s
}

func (c *Checker) judgeBlocked(d *drain, blocked *ebbv1.DrainBlocked) {
	d.blocked = blocked
	if !c.present().at.Before(c.restedAt) || !c.stored[len(c.stored)-1].storedAt.Before(c.restedAt) {
		return
	}
	if slices.Contains(d.said, summary(blocked)) {
		c.Fail(7, "drain.blocked flaps for %s, in a cluster that has not changed: %q", d.node, d.said)
	}
	d.said = append(d.said, summary(blocked))
}
