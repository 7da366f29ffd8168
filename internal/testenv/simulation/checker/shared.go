package checker

import (
	"cmp"
	"slices"
	"time"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// This file states what the requests on a drain allow, as the table in promise 4 does. The simulated cluster forces by default.

// part is one request on one drain.
type part struct {
	*ebbv1.DrainRequest
	of *request
	// beside holds the requests that were on the drain when this one joined it.
	beside []*part
	// postponedBy holds the updates that have left the drain while their deadline applied to this request. It is not due before they are.
	postponedBy []*part
	ending      *ebbv1.DrainEnded
	endedAt     time.Time
	// before is what a roll's request was before its last update, and timedBy is the last update that gave it a deadline. Either may be nil.
	before  *part
	timedBy *request
}

// era is a period in which the same requests were on a drain. It lasts until the next one.
type era struct {
	from  time.Time
	parts []*part
}

// present returns the requests that are on d, or that were on it when it ended.
func (d *drain) present() []*part { return d.eras[len(d.eras)-1].parts }

// has returns the part of a request that has been on d at any time, or nil.
func (d *drain) has(requestID string) *part {
	if i := slices.IndexFunc(d.parts, func(p *part) bool { return p.Id == requestID }); i >= 0 {
		return d.parts[i]
	}
	return nil
}

func (d *drain) serves(requestID string) bool { return slices.Contains(d.present(), d.has(requestID)) }

func (l *requestLog) join(d *drain, r *request, m *ebbv1.DrainRequest) {
	p := &part{DrainRequest: m, of: r}
	if len(d.eras) > 0 {
		p.beside = d.present()
	}
	d.parts, d.eras = append(d.parts, p), append(d.eras, era{l.now(), append(slices.Clone(p.beside), p)})
}

func (l *requestLog) leave(d *drain, p *part, ending *ebbv1.DrainEnded) {
	p.ending = ending
	for _, other := range d.present() {
		if other != p && other.TerminatesAt == nil && decider(other, d.present(), givesDeadline) == p {
			other.postponedBy = append(other.postponedBy, p)
		}
	}
	d.eras = append(d.eras, era{l.now(), slices.DeleteFunc(slices.Clone(d.present()), func(other *part) bool { return other == p })})
}

// recently reports whether held is true of the requests that a bridge may believe to be on d at the given time.
// held is also given the last moment at which they were.
func (d *drain) recently(at time.Time, held func(parts []*part, until time.Time) bool) bool {
	until := at
	for _, e := range slices.Backward(d.eras) {
		if !e.from.After(at) && at.Sub(until) < logAge && held(e.parts, until) {
			return true
		}
		until = sooner(e.from, at)
	}
	return false
}

// decider returns the request whose word counts for one option of p: the last update among parts that sets it, or else p.
func decider(p *part, parts []*part, sets func(*part) bool) *part {
	for _, other := range slices.Backward(parts[slices.Index(parts, p)+1:]) {
		if other.Update && sets(other) {
			return other
		}
	}
	return p
}

func givesDeadline(p *part) bool { return p.Now || p.NoDeadline || p.Deadline != nil }

func givesAction(p *part) bool {
	return p.Now || p.OnDeadline != ebbv1.OnDeadline_ON_DEADLINE_UNSPECIFIED
}

// saysFail reports whether p has to fail at its deadline. A request that does not say fails if it has joined one that does.
func saysFail(p *part, parts []*part) bool {
	if p.TerminatesAt != nil {
		return false
	}
	if by := decider(p, parts, givesAction); givesAction(by) {
		return by.OnDeadline == ebbv1.OnDeadline_ON_DEADLINE_FAIL
	}
	by := decider(p, parts, givesDeadline)
	return amends(p) || by != p && saysFail(by, parts) ||
		slices.ContainsFunc(p.beside, func(other *part) bool {
			return saysFail(other, p.beside) && (!amends(other) || givesAction(decider(other, p.beside, givesAction)))
		})
}

// amends reports whether p is an update that has no deadline of its own.
func amends(p *part) bool {
	return p.Update && !givesDeadline(p) && slices.ContainsFunc(p.beside, func(other *part) bool { return other.TerminatesAt == nil })
}

// deadlineOf returns the request whose deadline applies to p, or nil if none comes within a run.
func deadlineOf(p *part, parts []*part) *part {
	if by := decider(p, parts, givesDeadline); p.TerminatesAt == nil && (by.Now || by.Deadline != nil) {
		return by
	}
	return nil
}

// certainDeadlineOf is deadlineOf, for a request whose deadline no update may have postponed.
func certainDeadlineOf(p *part, parts []*part) *part {
	if len(p.postponedBy) > 0 {
		return nil
	}
	return deadlineOf(p, parts)
}

// passed reports whether the deadline that a request gave has passed at the given time, not counting pauses. by may be nil. The moment at which a
// request took effect is not known exactly, so the caller chooses between "certainly" and "possibly".
func (l *requestLog) passed(d *drain, by *part, at time.Time, certainly bool) bool {
	if by == nil || d.startedAt.IsZero() || !by.Now && by.Deadline == nil {
		return false
	}
	given := cmp.Or(by.timedBy, by.of)
	from, slack := later(given.storedAt, d.startedAt), l.Slack
	if certainly {
		from, slack = later(given.answeredAt, d.startedAt), -l.Slack
	}
	run := at.Sub(from)
	for _, p := range l.pauses {
		resume := cmp.Or(p.to, &request{storedAt: at, answeredAt: at})
		begin, end := p.from.answeredAt, resume.storedAt
		if certainly {
			begin, end = p.from.storedAt, resume.answeredAt
		}
		run -= max(sooner(end, at).Sub(later(begin, from)), 0)
	}
	return run+slack >= by.Deadline.AsDuration()
}

// mayBeDue reports whether p may have reached its deadline. A joiner can be given the deadline of a request before it, if it is
// an update with no deadline, or if its own would end outside the window.
func (l *requestLog) mayBeDue(d *drain, p *part, parts []*part, at time.Time) bool {
	inherits := len(p.beside) > 0 && (p.Update && !givesDeadline(p) || len(l.Policy.GetWindows()) > 0)
	by := decider(p, parts, givesDeadline)
	postponed := slices.ContainsFunc(p.postponedBy, func(update *part) bool {
		return slices.Contains(update.beside, by) && !slices.Contains(parts, update) && !l.passed(d, update, at, false)
	})
	return l.passed(d, deadlineOf(p, parts), at, false) && !postponed ||
		inherits && slices.ContainsFunc(versions(d.parts[:slices.Index(d.parts, p)]), func(other *part) bool { return l.passed(d, other, at, false) })
}

// terminating reports whether one of these requests says that the machine will be terminated.
func terminating(parts []*part) bool {
	return slices.ContainsFunc(parts, func(p *part) bool { return p.TerminatesAt != nil })
}

// mayForce reports whether a request that asked for force may have reached its own deadline.
func (l *requestLog) mayForce(d *drain, at time.Time) bool {
	// The jobs may each need their grace period, one after another, before a machine terminates.
	var lead time.Duration
	for _, j := range l.history.present().jobs {
		lead += j.Grace + 2*time.Second
	}
	forces := func(update *part) bool { return update.OnDeadline == forceAtDeadline && l.passed(d, update, at, false) }
	return slices.ContainsFunc(l.pendingUpdates(d, at), forces) || d.recently(at, func(parts []*part, until time.Time) bool {
		return slices.ContainsFunc(parts, func(p *part) bool {
			if p.TerminatesAt != nil {
				return !until.Add(lead).Before(p.TerminatesAt.AsTime())
			}
			return !saysFail(p, parts) && l.mayBeDue(d, p, parts, until)
		})
	})
}

// cancelledInTime reports whether a cancel of d, or a pause that is still in effect, was stored before d could be forced.
func (l *requestLog) cancelledInTime(d *drain) bool {
	paused := map[string]bool{}
	couldForce := func(by time.Time) bool {
		return l.mayForce(d, by) || slices.ContainsFunc(d.eras, func(e era) bool { return e.from.Before(by) && l.mayForce(d, e.from) })
	}
	for _, r := range l.stored[d.first.position:] {
		switch m := r.Request.(type) {
		case *ebbv1.CancelRequest:
			if (m.All || slices.Contains(m.Nodes, d.node)) && !couldForce(r.storedAt) {
				return true
			}
		case *ebbv1.PauseRequest:
			if !couldForce(r.storedAt) {
				paused[m.Name] = true
			}
		case *ebbv1.ResumeRequest:
			if m.RequestId == "" {
				delete(paused, m.Name)
			}
		}
	}
	return len(paused) > 0 && !l.mayIgnorePause(d)
}

// option is a field of a request that is set or not.
type option func(*ebbv1.DrainRequest) bool

// mayHave reports whether a request with an option may be on d. That includes a request with no answer yet, because a request for many nodes takes
// effect before it is answered.
func (l *requestLog) mayHave(d *drain, set option) bool {
	return d.recently(l.now(), func(parts []*part, _ time.Time) bool {
		return slices.ContainsFunc(parts, func(p *part) bool { return set(p.DrainRequest) })
	}) || l.unanswered(d, set)
}

func (l *requestLog) unanswered(d *drain, set option) bool {
	return slices.ContainsFunc(l.stored[d.first.position:], func(r *request) bool {
		m, ok := r.Request.(*ebbv1.DrainRequest)
		return ok && r.answeredAt.IsZero() && set(m) && slices.Contains(m.Nodes, d.node)
	})
}

// grants reports whether p's waiver is certain to count: p was the first on its drain, or is an update.
func grants(p *part, waiver option) bool {
	return waiver(p.DrainRequest) && (len(p.beside) == 0 || p.Update)
}

// waived reports whether a waiver is certain to apply to d.
func (d *drain) waived(waiver option) bool {
	return slices.ContainsFunc(d.present(), func(p *part) bool { return grants(p, waiver) })
}

// mayBeWaived reports whether a waiver may apply to d. Some request has to have granted it, and one that asked for it has to be on d still.
func (l *requestLog) mayBeWaived(d *drain, waiver option) bool {
	granted := slices.ContainsFunc(versions(d.parts), func(p *part) bool { return grants(p, waiver) })
	return granted && l.mayHave(d, waiver) || l.unanswered(d, func(m *ebbv1.DrainRequest) bool { return waiver(m) && m.Update }) ||
		slices.ContainsFunc(l.pendingUpdates(d, l.now()), func(update *part) bool { return waiver(update.DrainRequest) })
}

func (l *requestLog) skipsCapacity(d *drain) bool {
	return l.Policy.GetNoRoomCheck() || d.waived((*ebbv1.DrainRequest).GetNoRoomCheck)
}

func (l *requestLog) maySkipCapacity(d *drain) bool {
	return l.Policy.GetNoRoomCheck() || l.mayBeWaived(d, (*ebbv1.DrainRequest).GetNoRoomCheck)
}

func (l *requestLog) mayIgnorePause(d *drain) bool {
	return l.mayHave(d, func(m *ebbv1.DrainRequest) bool { return m.TerminatesAt != nil })
}

// heldByPause reports whether a pause holds d now.
func (l *requestLog) heldByPause(d *drain) bool { return l.paused() && !terminating(d.present()) }

// surges reports whether every stop of d has been made under a request for a surge.
func (d *drain) surges() bool {
	return !slices.ContainsFunc(d.eras, func(e era) bool { return !slices.ContainsFunc(e.parts, (*part).GetSurge) })
}

// allIgnoreSystem reports whether system allocs may stay, as far as these requests are concerned. An update that does not say keeps the drain's scope.
func allIgnoreSystem(parts []*part) bool {
	return !slices.ContainsFunc(parts, func(p *part) bool {
		return !p.GetIgnoreSystem() && (!p.Update || len(p.beside) == 0 || !allIgnoreSystem(p.beside))
	})
}

// mayStopSystem reports whether a request on d may want the system allocs stopped.
func (l *requestLog) mayStopSystem(d *drain) bool {
	return d.recently(l.now(), func(parts []*part, _ time.Time) bool { return !allIgnoreSystem(parts) }) ||
		l.unanswered(d, func(m *ebbv1.DrainRequest) bool { return !m.GetIgnoreSystem() })
}
