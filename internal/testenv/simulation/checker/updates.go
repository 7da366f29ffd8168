package checker

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// This file states what an update of a roll does, as the comment on RollRequest.update_of does. The roll's request on a drain is replaced by one with
// the new options, in a new era. The other judges then hold ebb to the new deadline and waivers, as they do for any request.

const (
	failAtDeadline  = ebbv1.OnDeadline_ON_DEADLINE_FAIL
	forceAtDeadline = ebbv1.OnDeadline_ON_DEADLINE_FORCE
)

// noteUpdate records an accepted request, if it is an update of a roll.
func (c *rollJudge) noteUpdate(by *request) {
	m, _ := by.Request.(*ebbv1.RollRequest)
	if m.GetUpdateOf() == "" {
		return
	}
	r := c.rolls[m.UpdateOf]
	for _, name := range m.Drain.Nodes {
		if d := c.requests.open(name); d == nil || !d.serves(r.Id) {
			c.failRoll("an update was accepted for %s, which the roll is not draining", name)
		} else {
			c.Tally["update of one drain of a roll"]++
			c.updateDrain(d, by, m.Drain)
		}
	}
	if len(m.Drain.Nodes) > 0 {
		return
	}
	for _, d := range c.requests.ordered {
		if d.roll == r && d.ending == nil && d.serves(r.Id) {
			c.Tally["update of a roll that is draining"]++
			c.updateDrain(d, by, changedOptions(r.Drain, m.Drain))
		}
	}
	// The sender still has the first request.
	r.RollRequest = proto.CloneOf(r.RollRequest)
	r.Drain.Deadline, r.Drain.NoDeadline, r.Drain.OnDeadline = m.Drain.Deadline, m.Drain.NoDeadline, m.Drain.OnDeadline
	r.Drain.StopBatch, r.Drain.NoRoomCheck, r.Drain.IgnoreSystem = m.Drain.StopBatch, m.Drain.NoRoomCheck, m.Drain.IgnoreSystem
}

// changedOptions returns what a roll's new options say to a drain that is under way. Every simulated roll has a deadline or no_deadline.
func changedOptions(old, next *ebbv1.DrainRequest) *ebbv1.DrainRequest {
	said := &ebbv1.DrainRequest{}
	if old.GetStopBatch() != next.GetStopBatch() {
		said.StopBatch = new(next.GetStopBatch())
	}
	if old.GetNoRoomCheck() != next.GetNoRoomCheck() {
		said.NoRoomCheck = new(next.GetNoRoomCheck())
	}
	forced, forces, moved := old.OnDeadline == forceAtDeadline, next.OnDeadline == forceAtDeadline, !proto.Equal(old.Deadline, next.Deadline)
	if moved || forces && !forced {
		said.Deadline, said.NoDeadline = next.Deadline, next.NoDeadline
	}
	if forces && !forced {
		said.OnDeadline = forceAtDeadline
	} else if !forces && (forced || moved) {
		said.OnDeadline = failAtDeadline
	}
	return said
}

// updateDrain gives the roll's request on d the options that an update has set.
func (c *rollJudge) updateDrain(d *drain, by *request, said *ebbv1.DrainRequest) {
	old, update := d.has(d.roll.Id), &part{DrainRequest: said}
	p := new(*old)
	p.DrainRequest, p.before = proto.CloneOf(old.DrainRequest), old
	p.StopBatch, p.NoRoomCheck = cmp.Or(said.StopBatch, old.StopBatch), cmp.Or(said.NoRoomCheck, old.NoRoomCheck)
	if givesDeadline(update) {
		p.Now, p.Deadline, p.NoDeadline, p.timedBy, p.postponedBy = said.Now, said.Deadline, said.NoDeadline, by, nil
	}
	switch {
	case said.Now:
		p.OnDeadline = forceAtDeadline
	case givesAction(update):
		p.OnDeadline = said.OnDeadline
	case old.Now && !p.Now:
		p.OnDeadline = failAtDeadline
	}
	parts := slices.Clone(d.present())
	parts[slices.Index(parts, old)], d.parts[slices.Index(d.parts, old)] = p, p
	d.eras = append(d.eras, era{c.now(), parts})

	timed := func(p *part) bool { return givesDeadline(p) || givesAction(p) }
	if timed(update) && decider(p, parts, timed) != p {
		c.failRoll("an update of the deadline was accepted for %s, where another request has the last word on it", d.node)
	}
	if len(parts) > 1 {
		c.Tally["update of a roll's shared drain"]++
	}
}

// versions returns these requests, each with what it was before every update of its roll.
func versions(parts []*part) (all []*part) {
	for _, p := range parts {
		for ; p != nil; p = p.before {
			all = append(all, p)
		}
	}
	return all
}

// pendingUpdates returns the updates of all of a roll's drains that had no answer at the given time. One of those may reach d before it is answered.
func (l *requestLog) pendingUpdates(d *drain, at time.Time) (updates []*part) {
	if d.roll == nil {
		return nil
	}
	for _, r := range l.stored[d.first.position:] {
		m, _ := r.Request.(*ebbv1.RollRequest)
		if m.GetUpdateOf() == d.roll.Id && len(m.Drain.Nodes) == 0 && !r.storedAt.After(at) && (r.answeredAt.IsZero() || r.answeredAt.After(at)) {
			updates = append(updates, &part{DrainRequest: m.Drain, of: r})
		}
	}
	return updates
}

// judgeRestoredAfterUpdate checks, for a node that is said to be done, that the updates of its drain have not kept it cordoned.
func (c *rollJudge) judgeRestoredAfterUpdate(r *roll, name string) {
	d := r.node(name).drain
	if d == nil || d.has(r.Id).before == nil || !c.onlyForRoll(name, d) || c.history.changedByHand[name] || c.calls.lateCordons[name] {
		return
	}
	if c.Tally["restore after an update"]++; c.history.present().nodes[name].liftedAt.Before(d.startedAt) {
		c.failRoll("%s is said to be done, and has stayed cordoned after an update of its drain", name)
	}
}
