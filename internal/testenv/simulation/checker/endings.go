package checker

import (
	"slices"
	"strings"
	"time"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// ended checks the ending of a drain, or of a request that leaves a drain.
func (c *eventJudge) ended(ending *ebbv1.DrainEnded, at time.Time) {
	c.Tally[ending.Reason.String()]++
	var d *drain
	var parts, listed []*part
	if ending.SharedDrainId == "" {
		d = c.requests.openByID(ending.DrainId)
		parts, listed = d.present(), d.present()
	} else {
		d, parts, listed = c.left(ending)
	}
	d.ending, d.endedAt, d.ignoredSystem = ending, c.now(), allIgnoreSystem(listed)
	for _, ref := range ending.Requests {
		if p := d.has(ref.Id); p != nil && !slices.Contains(listed, p) {
			c.Fail(4, "request %s has a second ending on %s", ref.Id, d.node)
		}
	}
	for _, p := range listed {
		if p.ending, p.endedAt = ending, c.now(); !slices.ContainsFunc(ending.Requests, func(r *ebbv1.RequestRef) bool { return r.Id == p.Id }) {
			c.Fail(4, "the ending of %s does not list request %s", d.node, p.Id)
		}
		c.judgeRequest(d, p, parts, at)
	}
	c.judgeReason(d, at)
	c.gates.judgeGatedEnding(d, at)
}

// left records that a request has left its drain. It returns a copy of the drain that stands for the request's ending, the requests that were on
// the drain, and the one that has left.
func (c *eventJudge) left(ending *ebbv1.DrainEnded) (own *drain, parts, listed []*part) {
	c.Tally["request that left with "+ending.Reason.String()]++
	d := c.requests.openByID(ending.SharedDrainId)
	own, parts = new(*d), d.present()
	if len(ending.Requests) != 1 || !d.serves(ending.Requests[0].Id) || c.requests.drains[ending.DrainId] != nil {
		c.Fail(4, "an ending on %s has an id that is in use, or is not that of one request on the drain", d.node)
		return own, parts, nil
	}
	p := d.has(ending.Requests[0].Id)
	if c.requests.leave(d, p, ending); len(d.present()) == 0 {
		c.Fail(4, "the drain of %s goes on with no request", d.node)
	}
	c.requests.drains[ending.DrainId] = own
	return own, parts, []*part{p}
}

// judgeRequest checks that an ending is one that this request called for, or that nobody could prevent.
func (c *eventJudge) judgeRequest(d *drain, p *part, parts []*part, at time.Time) {
	switch d.ending.Reason {
	case ebbv1.EndReason_END_REASON_EMPTY:
		if !c.requests.mayBeDue(d, p, parts, at) && !slices.ContainsFunc(parts, func(other *part) bool {
			return !saysFail(other, parts) && (other.TerminatesAt != nil || c.requests.mayBeDue(d, other, parts, at))
		}) {
			d.settle = max(d.settle, decider(p, parts, func(p *part) bool { return p.Settle != nil }).Settle.AsDuration())
		}
	case ebbv1.EndReason_END_REASON_DEADLINE:
		due := func(update *part) bool { return p.of == d.first && c.requests.passed(d, update, at, false) }
		if !c.requests.mayBeDue(d, p, parts, at) && !slices.ContainsFunc(c.requests.pendingUpdates(d, at), due) {
			c.Fail(8, "request %s failed on %s before its deadline", p.Id, d.node)
		}
	case ebbv1.EndReason_END_REASON_CANCELLED:
		c.fleet.judgeCancelled(d, p)
	case ebbv1.EndReason_END_REASON_UNCORDONED:
		c.judgeUncordoned(d, p)
	default:
	}
}

// judgeUncordoned checks that a request is not cancelled by an uncordon that came before it. That is certain only if ebb had long seen the cordon,
// nobody has placed another, and the answer has no warning that the cluster could not be asked.
func (c *eventJudge) judgeUncordoned(d *drain, p *part) {
	cordoned := func(m moment) bool { return m.nodes[d.node].cordoned }
	liftedAt := c.history.present().nodes[d.node].liftedAt
	warned := slices.ContainsFunc(p.of.answer.Warnings, func(warning string) bool { return strings.Contains(warning, "could not confirm") })
	if c.history.since(p.of.storedAt.Add(time.Nanosecond), cordoned) || liftedAt.After(p.of.storedAt) || warned || p.of == d.first && (d.trigger != nil || d.roll != nil) {
		return
	}
	if !c.history.sometime(liftedAt.Add(-eventAge), liftedAt.Add(-time.Nanosecond), func(m moment) bool { return !cordoned(m) }) {
		c.Fail(6, "request %s was cancelled on %s by an uncordon that came before it", p.Id, d.node)
	}
}
