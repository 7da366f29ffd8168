package checker

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Request is a request of any kind.
type Request interface {
	proto.Message
	GetId() string
}

// request took effect at some time from storedAt to answeredAt.
type request struct {
	Request
	position             int
	storedAt, answeredAt time.Time
}

// pause lasts from one request to another, which is nil until there is one.
type pause struct{ from, to *request }

// drain is what its requests have asked for.
type drain struct {
	id, node           string
	first              *request
	requestIDs         []string
	startedAt, endedAt time.Time
	ending             *ebbv1.DrainEnded
	revoked            bool
	blocked            *ebbv1.DrainBlocked

	// The first of its deadlines to come is the one that counts.
	deadlines    []deadline
	forces       bool
	terminatesAt time.Time
	// couldForce is set when terms that have since been replaced had come to force it.
	couldForce              bool
	ignoreSystem, stopBatch bool
	settle                  time.Duration

	// surges is set if it has asked for that from the start.
	surges bool
	// waivesRoom is set once a request with no_room_check is known to have counted.
	waivesRoom bool
	// surgedAt has, by job, the moment at which extra copies were last added for it.
	surgedAt map[string]int

	stops []*stop
	// overruled is set when a person has lifted a cordon that it had acted on.
	overruled bool
	// seenEmpty is set if its node was deleted after ebb had seen it emptied, and operated if an operator has moved a copy for it.
	seenEmpty, operated bool
	// said is what drain.blocked has said since all came to rest.
	said []string
}

// deadline counts from its request, or from the start of the drain if that is later.
type deadline struct {
	of      *request
	allowed time.Duration
}

// Stored notes that a request has been acknowledged.
func (c *Checker) Stored(m Request) {
	r := &request{Request: m, position: len(c.stored), storedAt: c.now()}
	c.requests[m.GetId()], c.stored = r, append(c.stored, r)
}

func (c *Checker) answered(id string, at time.Time) *request {
	r := c.requests[id]
	if r == nil || !r.answeredAt.IsZero() {
		c.Fail(4, "request %s was answered twice, or never made", id)
		return &request{}
	}
	r.answeredAt = at
	return r
}

func (c *Checker) accepted(answer *ebbv1.Accepted, at time.Time) {
	r := c.answered(answer.RequestId, at)
	switch m := r.Request.(type) {
	case *ebbv1.PauseRequest:
		if !c.paused() {
			c.pauses = append(c.pauses, pause{from: r})
		}
	case *ebbv1.ResumeRequest:
		if c.paused() {
			c.pauses[len(c.pauses)-1].to = r
		}
	case *ebbv1.DrainRequest:
		for _, n := range answer.Nodes {
			if c.drains[n.DrainId] == nil {
				c.schedule(n, r, m)
			}
			c.join(c.drains[n.DrainId], r, m)
		}
	}
}

func (c *Checker) schedule(n *ebbv1.AcceptedNode, r *request, m *ebbv1.DrainRequest) {
	if c.open(n.Node.Name) != nil {
		c.Fail(4, "%s has two drains at once", n.Node.Name)
	}
	d := &drain{id: n.DrainId, node: n.Node.Name, first: r, forces: true, settle: m.Settle.AsDuration(), surges: m.GetSurge(), surgedAt: map[string]int{}}
	c.drains[d.id], c.ordered = d, append(c.ordered, d)
}

func (c *Checker) join(d *drain, r *request, m *ebbv1.DrainRequest) {
	replaces := m.Update || r == d.first
	d.requestIDs, d.couldForce = append(d.requestIDs, m.Id), c.mayForce(d, r.answeredAt)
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
		d.waivesRoom = d.waivesRoom || m.GetNoRoomCheck()
		d.settle = min(d.settle, m.Settle.AsDuration())
	}
}

// mayHave reports whether a request that sets some field can have counted for d. One for many nodes acts before it is answered.
func (c *Checker) mayHave(d *drain, field func(*ebbv1.DrainRequest) bool) bool {
	return slices.ContainsFunc(c.stored[d.first.position:], func(r *request) bool {
		m, ok := r.Request.(*ebbv1.DrainRequest)
		return ok && field(m) && slices.Contains(m.Nodes, d.node) && (m.Update || r == d.first)
	})
}

func (c *Checker) open(nodeName string) *drain {
	for _, d := range c.ordered {
		if d.node == nodeName && d.ending == nil {
			return d
		}
	}
	return nil
}

// lateDrains is the drains of a node that a bridge may take to be under way.
func (c *Checker) lateDrains(nodeName string) (drains []*drain) {
	for _, d := range c.ordered {
		if d.node == nodeName && !d.startedAt.IsZero() && (d.ending == nil || c.now().Sub(d.endedAt) < logAge) {
			drains = append(drains, d)
		}
	}
	return drains
}

func (c *Checker) paused() bool { return len(c.pauses) > 0 && c.pauses[len(c.pauses)-1].to == nil }

func (c *Checker) pausedSince(t time.Time) bool {
	return c.paused() && c.pauses[len(c.pauses)-1].from.answeredAt.Before(t) &&
		!slices.ContainsFunc(c.stored, func(r *request) bool { return r.answeredAt.IsZero() })
}

func later(a, b time.Time) time.Time { return slices.MaxFunc([]time.Time{a, b}, time.Time.Compare) }

func sooner(a, b time.Time) time.Time { return slices.MinFunc([]time.Time{a, b}, time.Time.Compare) }

// due reports whether a deadline of d has come at some time: for certain, or else possibly. Time stands still in a pause.
func (c *Checker) due(d *drain, at time.Time, certainly bool) bool {
	return !d.startedAt.IsZero() && slices.ContainsFunc(d.deadlines, func(limit deadline) bool {
		from, slack := later(limit.of.storedAt, d.startedAt), c.Slack
		if certainly {
			from, slack = later(limit.of.answeredAt, d.startedAt), -c.Slack
		}
		run := at.Sub(from)
		for _, p := range c.pauses {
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

func (c *Checker) mayForce(d *drain, at time.Time) bool {
	if d.couldForce || d.terminatesAt.IsZero() {
		return d.couldForce || d.forces && c.due(d, at, false)
	}
	// Each job may need its grace period before the machine goes, one after another.
	lastCall := d.terminatesAt
	for _, j := range c.present().jobs {
		lastCall = lastCall.Add(-j.Grace - 2*time.Second)
	}
	return !at.Before(lastCall) || c.due(d, at, false)
}

// calledOff reports whether a cancel of d, or a pause that still stands, was stored before d could be forced.
func (c *Checker) calledOff(d *drain) bool {
	paused := false
	for _, r := range c.stored[d.first.position:] {
		switch m := r.Request.(type) {
		case *ebbv1.CancelRequest:
			if (m.All || m.Nodes[0] == d.node) && !c.mayForce(d, r.storedAt) {
				return true
			}
		case *ebbv1.PauseRequest:
			paused = paused || !c.mayForce(d, r.storedAt)
		case *ebbv1.ResumeRequest:
			paused = false
		}
	}
	return paused
}
