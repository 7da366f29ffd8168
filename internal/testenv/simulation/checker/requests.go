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
	// pausedUnder holds the names of the pauses that are in effect.
	pausedUnder map[string]bool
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
	answer               *ebbv1.Accepted
}

// pause lasts from a pause request until a resume request has lifted the last name. to is nil while the pause lasts.
type pause struct{ from, to *request }

// drain is what the checker knows about one drain, from its requests, events and calls.
type drain struct {
	id, node           string
	first              *request
	startedAt, endedAt time.Time
	ending             *ebbv1.DrainEnded
	revoked            bool
	blocked            *ebbv1.DrainBlocked

	// trigger is the trigger that requested the drain, or nil. startedFor is the same, if its request was still on the drain at the start.
	trigger, startedFor *ebbv1.Trigger
	// shownOnNode is set once the status on the node has named the drain.
	shownOnNode bool
	// roll is the roll that requested the drain, or nil.
	roll *roll

	// parts holds every request that has been on the drain, and eras says which of them were on it at each time.
	parts []*part
	eras  []era
	// ignoredSystem and settle are what the requests of the ending asked for. settle is 0 if a deadline may have cut it short.
	ignoredSystem bool
	settle        time.Duration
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

// Stored records that NATS has acknowledged a request. A repeat counts as a request of its own, unless its id has been accepted.
func (l *requestLog) Stored(m Request) {
	if earlier := l.byID[m.GetId()]; earlier == nil || earlier.answer == nil {
		r := &request{Request: m, position: len(l.stored), storedAt: l.now()}
		l.byID[m.GetId()], l.stored = r, append(l.stored, r)
	}
}

// answered records the answer to the oldest request with this id that has none. accepted is nil for a rejection.
func (l *requestLog) answered(id string, at time.Time, accepted *ebbv1.Accepted) *request {
	var r *request
	for _, other := range l.stored {
		switch {
		case other.GetId() != id:
		case !other.answeredAt.IsZero():
			l.Tally["retry of a rejected request"]++
		case r == nil:
			r = other
		case accepted != nil:
			// A repeat of an accepted request does nothing, and gets no answer.
			other.Request, other.answeredAt = &ebbv1.RestoreRequest{}, at
		}
	}
	if r = cmp.Or(r, l.byID[id]); r == nil || !r.answeredAt.IsZero() {
		l.Fail(4, "request %s was answered twice, or never made", id)
		return &request{}
	}
	if r.answeredAt, r.answer = at, accepted; accepted != nil {
		l.byID[id] = r
	}
	return r
}

func (l *requestLog) accepted(answer *ebbv1.Accepted, at time.Time) {
	r := l.answered(answer.RequestId, at, answer)
	switch m := r.Request.(type) {
	case *ebbv1.PauseRequest:
		if !l.paused() {
			l.pauses = append(l.pauses, pause{from: r})
		}
		l.pausedUnder[m.Name] = true
	case *ebbv1.ResumeRequest:
		if m.RequestId != "" {
			return
		}
		if delete(l.pausedUnder, m.Name); len(l.pausedUnder) > 0 {
			l.Tally["resume that leaves another pause"]++
		} else if l.paused() {
			l.pauses[len(l.pauses)-1].to = r
		}
	case *ebbv1.DrainRequest:
		for _, n := range answer.Nodes {
			if l.drains[n.DrainId] == nil {
				l.schedule(n, r)
			}
			l.join(l.drains[n.DrainId], r, m)
		}
	}
}

// nextPosition returns where a request that ebb makes itself comes among the stored ones. Those that have no answer yet take effect after it.
func (l *requestLog) nextPosition() int {
	if position := slices.IndexFunc(l.stored, func(r *request) bool { return r.answeredAt.IsZero() }); position >= 0 {
		return position
	}
	return len(l.stored)
}

// acceptedFromTrigger records a trigger's request and its answer.
func (l *requestLog) acceptedFromTrigger(answer *ebbv1.Accepted, at time.Time, m *ebbv1.DrainRequest) {
	l.byID[m.Id] = &request{Request: m, position: l.nextPosition(), storedAt: at}
	l.accepted(answer, at)
}

// drainForRoll records the drain that a roll has given one of its nodes.
func (l *requestLog) drainForRoll(n *ebbv1.RollNode, at time.Time, m *ebbv1.DrainRequest) *drain {
	r := &request{Request: m, position: l.nextPosition(), storedAt: at, answeredAt: at, answer: &ebbv1.Accepted{}}
	l.schedule(&ebbv1.AcceptedNode{Node: n.Node, DrainId: n.DrainId}, r)
	l.join(l.drains[n.DrainId], r, m)
	return l.drains[n.DrainId]
}

func (l *requestLog) schedule(n *ebbv1.AcceptedNode, r *request) {
	if l.open(n.Node.Name) != nil {
		l.Fail(4, "%s has two drains at once", n.Node.Name)
	}
	d := &drain{id: n.DrainId, node: n.Node.Name, first: r, surgedAt: map[string]int{}}
	l.drains[d.id], l.ordered = d, append(l.ordered, d)
}

// cancelledOrRestored reports whether a cancel or a restore of d's node may have taken effect after d was requested.
func (l *requestLog) cancelledOrRestored(d *drain) bool {
	return slices.ContainsFunc(l.stored[d.first.position:], func(r *request) bool {
		cancel, _ := r.Request.(*ebbv1.CancelRequest)
		restore, _ := r.Request.(*ebbv1.RestoreRequest)
		return cancel.GetAll() || slices.Contains(cancel.GetNodes(), d.node) || d.has(cancel.GetRequestId()) != nil || slices.Contains(restore.GetNodes(), d.node)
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

func (l *requestLog) openByID(id string) *drain {
	if d := l.drains[id]; d != nil && d.ending == nil {
		return d
	}
	l.Fail(4, "there is an event for drain %s, which has ended or was never accepted", id)
	return &drain{first: &request{}, eras: []era{{}}}
}
