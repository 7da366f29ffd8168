package checker

import (
	"maps"
	"slices"
	"strings"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// The promise of a cordon request is that the node becomes cordoned, and that ebb lifts the cordon only for a restore: not for a cancel, a roll,
// a trigger or a restart. That such a request moves nothing is checked by judgeStop, which requires a drain for every stop.

// lastCordonRequest returns the latest accepted cordon request that ebb has taken on for a node, or nil.
func (l *requestLog) lastCordonRequest(name string) *request {
	takenOn := func(n *ebbv1.AcceptedNode) bool { return n.Node.Name == name && !n.ForeignCordon }
	for _, r := range slices.Backward(l.stored) {
		if _, cordons := r.Request.(*ebbv1.CordonRequest); cordons && slices.ContainsFunc(r.answer.GetNodes(), takenOn) {
			return r
		}
	}
	return nil
}

// restoredAfter reports whether a restore of a node came after r, and has not been rejected.
func (l *requestLog) restoredAfter(r *request, name string) bool {
	return slices.ContainsFunc(l.stored[r.position:], func(other *request) bool {
		restore, _ := other.Request.(*ebbv1.RestoreRequest)
		return slices.Contains(restore.GetNodes(), name) && (other.answeredAt.IsZero() || other.answer != nil)
	})
}

// mayKeepCordon reports whether a cordon request can be the reason for a node's cordon.
func (l *requestLog) mayKeepCordon(name string) bool {
	r := l.lastCordonRequest(name)
	return r != nil && !l.restoredAfter(r, name)
}

// bindingCordon returns the cordon request for which ebb has to keep a node cordoned, or nil. A cluster that refuses the cordon overrules the
// request, and so does a person who changes the cordon there. That may have been long before, if ebb has warned that it could not ask the cluster.
func (c records) bindingCordon(name string) *request {
	if !c.requests.mayKeepCordon(name) || c.calls.lateCordons[name] {
		return nil
	}
	r, n := c.requests.lastCordonRequest(name), c.history.present().nodes[name]
	warned := slices.ContainsFunc(r.answer.Warnings, func(warning string) bool { return strings.Contains(warning, "could not confirm") })
	overruledAt := later(n.changedByHandAt, c.calls.cordonForbiddenAt[name])
	if !n.deletedAt.IsZero() || !overruledAt.Before(r.storedAt.Add(-eventAge)) || warned && c.history.changedByHand[name] {
		return nil
	}
	return r
}

// judgeCordonAnswer checks that ebb passes over a node only for a cordon that someone else may have placed.
func (c *eventJudge) judgeCordonAnswer(answer *ebbv1.Accepted) {
	for _, n := range answer.Nodes {
		if !n.ForeignCordon {
			continue
		}
		c.Tally["cordon request for someone else's cordon"]++
		byOthers := func(m moment) bool { return m.nodes[n.Node.Name].cordoned && !m.nodes[n.Node.Name].byEbb }
		if !c.history.since(c.began, byOthers) && !c.history.changedByHand[n.Node.Name] {
			c.Fail(6, "someone else is said to have cordoned %s, and nobody has", n.Node.Name)
		}
	}
}

// judgeRequestedCordon checks an uncordon against the cordon requests for its node.
func (c *callJudge) judgeRequestedCordon(name string) {
	if r := c.bindingCordon(name); r != nil {
		c.Fail(6, "ebb lifted the cordon that request %s had asked for on %s, and nobody has restored the node", r.GetId(), name)
	} else if r = c.requests.lastCordonRequest(name); r != nil && c.requests.restoredAfter(r, name) {
		c.Tally["uncordon of a requested cordon"]++
	}
}

// whyCordonsUnsettled returns "" if every requested cordon is in place and in the status. A pause may keep one from being placed.
func (c *statusJudge) whyCordonsUnsettled(reply *ebbv1.StatusReply) string {
	nodes := c.history.present().nodes
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		r := c.bindingCordon(name)
		switch {
		case r == nil:
		case !slices.ContainsFunc(reply.Cordons, func(s *ebbv1.CordonStatus) bool { return s.Node.Name == name && s.Request.Id == r.GetId() }):
			return "the status does not list the cordon that request " + r.GetId() + " asked for on " + name
		case nodes[name].cordoned:
			c.tallyKeptCordon(name, r)
		case !c.requests.paused():
			return name + " does not have the cordon that request " + r.GetId() + " asked for"
		}
	}
	return ""
}

// tallyKeptCordon counts what a requested cordon has outlasted.
func (c *statusJudge) tallyKeptCordon(name string, r *request) {
	c.Tally["settled with a requested cordon"]++
	if d := c.requests.latest(name); d != nil && d.endedAt.After(r.answeredAt) {
		if d.ending.Reason == ebbv1.EndReason_END_REASON_CANCELLED {
			c.Tally["requested cordon after a cancel"]++
		} else if d.roll != nil {
			c.Tally["requested cordon after a roll"]++
		}
	}
	if c.history.since(r.answeredAt, func(m moment) bool { return m.nodes[name].boots < c.history.present().nodes[name].boots }) {
		c.Tally["requested cordon after a restart"]++
	}
}
