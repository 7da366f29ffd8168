package checker

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// requestLog records the requests that ebb has received, and the drains and pauses that resulted.
type requestLog struct {
	*run
	history *history
	// stored and ordered hold the same requests and drains as byID and drains, oldest first.
	byID    map[string]*request
	drains  map[string]*drain
	stored  []*request
	ordered []*drain
	pauses  []pause
}

// Request is a request of any kind.
type Request interface {
	proto.Message
	GetId() string
}

// request is a stored request. It took effect at some time between storedAt and answeredAt.
type request struct {
	Request
	position             int
	storedAt, answeredAt time.Time
}

// pause lasts from a pause request to a resume request. to is nil while the pause lasts.
type pause struct{ from, to *request }

// drain is what the checker knows about one drain, from its requests, events and calls.
type drain struct {
	id, node           string
	first              *request
	requestIDs         []string
	startedAt, endedAt time.Time
	ending             *ebbv1.DrainEnded
	revoked            bool
	blocked            *ebbv1.DrainBlocked

	// trigger is the trigger that requested the drain, or nil.
	trigger *ebbv1.Trigger

	// The earliest of the deadlines applies.
	deadlines    []deadline
	forces       bool
	terminatesAt time.Time
	// couldForce is set if the drain could already be forced when a later request changed its options.
	couldForce              bool
	ignoreSystem, stopBatch bool
	settle                  time.Duration

	// surges is set if the drain's first request asked for a surge.
	surges bool
	// skipsCapacity is set once no_room_check is certain to apply.
	skipsCapacity bool
	// surgedAt maps a job to the index of the moment at which extra copies were last added for this drain.
	surgedAt map[string]int

	stops []*stop
	// uncordonedByHand is set if a person uncordoned the node after the drain had stopped something.
	uncordonedByHand bool
	// seenEmpty is set if the node was deleted after ebb saw it empty. operated is set if an operator moved a copy off the node.
	seenEmpty, operated bool
	// reported holds what drain.blocked has reported since ebb settled.
	reported []string
}

// complete reports whether d has a completion that has not been revoked. d may be nil.
func (d *drain) complete() bool {
	return d != nil && d.ending.GetPhase() == ebbv1.Phase_PHASE_COMPLETE && !d.revoked
}

// running reports whether d has started and not ended. d may be nil.
func (d *drain) running() bool { return d != nil && !d.startedAt.IsZero() && d.ending == nil }

// deadline counts from its request, or from the start of the drain if that is later.
type deadline struct {
	of      *request
	allowed time.Duration
}

// Stored records that NATS has acknowledged a request.
func (l *requestLog) Stored(m Request) {
	r := &request{Request: m, position: len(l.stored), storedAt: l.now()}
	l.byID[m.GetId()], l.stored = r, append(l.stored, r)
}

func (l *requestLog) answered(id string, at time.Time) *request {
	r := l.byID[id]
	if r == nil || !r.answeredAt.IsZero() {
		l.Fail(4, "request %s was answered twice, or never made", id)
		return &request{}
	}
	r.answeredAt = at
	return r
}

func (l *requestLog) accepted(answer *ebbv1.Accepted, at time.Time) {
	r := l.answered(answer.RequestId, at)
	switch m := r.Request.(type) {
	case *ebbv1.PauseRequest:
		if !l.paused() {
			l.pauses = append(l.pauses, pause{from: r})
		}
	case *ebbv1.ResumeRequest:
		if l.paused() {
			l.pauses[len(l.pauses)-1].to = r
		}
	case *ebbv1.DrainRequest:
		for _, n := range answer.Nodes {
			if l.drains[n.DrainId] == nil {
				l.schedule(n, r, m)
			}
			l.join(l.drains[n.DrainId], r, m)
		}
	}
}

// acceptedFromTrigger records a trigger's request and its answer. Stored requests that have no answer yet take effect after it.
func (l *requestLog) acceptedFromTrigger(answer *ebbv1.Accepted, at time.Time, m *ebbv1.DrainRequest) {
	position := len(l.stored)
	for position > 0 && l.stored[position-1].answeredAt.IsZero() {
		position--
	}
	l.byID[m.Id] = &request{Request: m, position: position, storedAt: at}
	l.accepted(answer, at)
}

func (l *requestLog) schedule(n *ebbv1.AcceptedNode, r *request, m *ebbv1.DrainRequest) {
	if l.open(n.Node.Name) != nil {
		l.Fail(4, "%s has two drains at once", n.Node.Name)
	}
	d := &drain{id: n.DrainId, node: n.Node.Name, first: r, forces: true, settle: m.Settle.AsDuration(), surges: m.GetSurge(), surgedAt: map[string]int{}}
	d.skipsCapacity = l.Policy.GetNoRoomCheck()
	l.drains[d.id], l.ordered = d, append(l.ordered, d)
}

func (l *requestLog) join(d *drain, r *request, m *ebbv1.DrainRequest) {
	replaces := m.Update || r == d.first
	d.requestIDs, d.couldForce = append(d.requestIDs, m.Id), l.mayForce(d, r.answeredAt)
	if replaces && (m.Now || m.NoDeadline || m.Deadline != nil) {
		d.deadlines = nil
	}
	if m.Now || m.Deadline != nil {
		d.deadlines = append(d.deadlines, deadline{r, m.Deadline.AsDuration()})
	}
	if m.Now || replaces && m.OnDeadline != ebbv1.OnDeadline_ON_DEADLINE_UNSPECIFIED {
		d.forces = m.OnDeadline != ebbv1.OnDeadline_ON_DEADLINE_FAIL
	}
	if at := m.TerminatesAt.AsTime(); m.TerminatesAt != nil && (d.terminatesAt.IsZero() || at.Before(d.terminatesAt)) {
		d.terminatesAt = at
	}
	if replaces {
		d.ignoreSystem, d.stopBatch = d.ignoreSystem || m.GetIgnoreSystem(), d.stopBatch || m.GetStopBatch()
		d.skipsCapacity = d.skipsCapacity || m.GetNoRoomCheck()
		d.settle = min(d.settle, m.Settle.AsDuration())
	}
}

// mayHaveOption reports whether a request that sets the given field may apply to d. Unanswered requests count too, because a request for
// many nodes takes effect before it is answered.
func (l *requestLog) mayHaveOption(d *drain, field func(*ebbv1.DrainRequest) bool) bool {
	return slices.ContainsFunc(l.stored[d.first.position:], func(r *request) bool {
		m, ok := r.Request.(*ebbv1.DrainRequest)
		return ok && field(m) && slices.Contains(m.Nodes, d.node) && (m.Update || r == d.first)
	})
}

// maySkipCapacity reports whether no_room_check may apply to d.
func (l *requestLog) maySkipCapacity(d *drain) bool {
	return d.skipsCapacity || l.mayHaveOption(d, (*ebbv1.DrainRequest).GetNoRoomCheck)
}

// cancelledOrRestored reports whether a cancel or a restore of d's node may have taken effect after d was requested.
func (l *requestLog) cancelledOrRestored(d *drain) bool {
	return slices.ContainsFunc(l.stored[d.first.position:], func(r *request) bool {
		cancel, _ := r.Request.(*ebbv1.CancelRequest)
		restore, _ := r.Request.(*ebbv1.RestoreRequest)
		return cancel.GetAll() || slices.Contains(cancel.GetNodes(), d.node) || slices.Contains(restore.GetNodes(), d.node)
	})
}

// latest returns a node's most recent drain, or nil.
func (l *requestLog) latest(nodeName string) *drain {
	for _, d := range slices.Backward(l.ordered) {
		if d.node == nodeName {
			return d
		}
	}
	return nil
}

func (l *requestLog) open(nodeName string) *drain {
	if d := l.latest(nodeName); d != nil && d.ending == nil {
		return d
	}
	return nil
}

// recentDrains returns the drains of a node that a bridge may believe to be running, which includes those that ended recently.
func (l *requestLog) recentDrains(nodeName string) (drains []*drain) {
	for _, d := range l.ordered {
		if d.node == nodeName && !d.startedAt.IsZero() && (d.ending == nil || l.now().Sub(d.endedAt) < logAge) {
			drains = append(drains, d)
		}
	}
	return drains
}

func (l *requestLog) paused() bool { return len(l.pauses) > 0 && l.pauses[len(l.pauses)-1].to == nil }

func (l *requestLog) pausedSince(t time.Time) bool {
	return l.paused() && l.pauses[len(l.pauses)-1].from.answeredAt.Before(t) &&
		!slices.ContainsFunc(l.stored, func(r *request) bool { return r.answeredAt.IsZero() })
}

func later(a, b time.Time) time.Time { return slices.MaxFunc([]time.Time{a, b}, time.Time.Compare) }

func sooner(a, b time.Time) time.Time { return slices.MinFunc([]time.Time{a, b}, time.Time.Compare) }

// due reports whether a deadline of d has passed at the given time, not counting pauses. The moment at which a request took effect is
// not known exactly, so the caller chooses between "certainly" and "possibly".
func (l *requestLog) due(d *drain, at time.Time, certainly bool) bool {
	return !d.startedAt.IsZero() && slices.ContainsFunc(d.deadlines, func(limit deadline) bool {
		from, slack := later(limit.of.storedAt, d.startedAt), l.Slack
		if certainly {
			from, slack = later(limit.of.answeredAt, d.startedAt), -l.Slack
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
		return run+slack >= limit.allowed
	})
}

func (l *requestLog) mayForce(d *drain, at time.Time) bool {
	if d.couldForce || d.terminatesAt.IsZero() {
		return d.couldForce || d.forces && l.due(d, at, false)
	}
	// The jobs may each need their grace period, one after another, before the machine terminates.
	forceFrom := d.terminatesAt
	for _, j := range l.history.present().jobs {
		forceFrom = forceFrom.Add(-j.Grace - 2*time.Second)
	}
	return !at.Before(forceFrom) || l.due(d, at, false)
}

// cancelledInTime reports whether a cancel of d, or a pause that is still in effect, was stored before d could be forced.
func (l *requestLog) cancelledInTime(d *drain) bool {
	paused := false
	for _, r := range l.stored[d.first.position:] {
		switch m := r.Request.(type) {
		case *ebbv1.CancelRequest:
			if (m.All || m.Nodes[0] == d.node) && !l.mayForce(d, r.storedAt) {
				return true
			}
		case *ebbv1.PauseRequest:
			paused = paused || !l.mayForce(d, r.storedAt)
		case *ebbv1.ResumeRequest:
			paused = false
		}
	}
	return paused
}

func (l *requestLog) openByID(id string) *drain {
	if d := l.drains[id]; d != nil && d.ending == nil {
		return d
	}
	l.Fail(4, "there is an event for drain %s, which has ended or was never accepted", id)
	return &drain{first: &request{}}
}
