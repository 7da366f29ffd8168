package checker

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// fleetJudge checks the limits and triggers that docs/fleet.md and docs/triggers.md describe. It assumes that no trigger has a selector,
// and that runs with triggers or windows have no clock jumps. A tag counts as a condition with the name of its key.
type fleetJudge struct {
	records
	// firings holds the node.triggered events of each node, oldest first.
	firings map[string][]firing
	// unclaimed is an answer to a request that nobody stored. The next event must say which trigger made it.
	unclaimed *ebbv1.Accepted
	rolls     *rollJudge
	tags      *tagJudge
}

// firing is one node.triggered event.
type firing struct {
	trigger *ebbv1.Trigger
	at      time.Time
	// drain is nil in a dry run.
	drain *drain
	// retries counts the firings up to this one that can only have been retries.
	retries uint32
}

// conditionOf returns the name under which the history has a trigger's condition or tag.
func conditionOf(t *ebbv1.Trigger) string { return cmp.Or(t.Tag.GetKey(), t.ConditionType) }

func (c *fleetJudge) triggerFor(condition string) *ebbv1.Trigger {
	for _, t := range c.Policy.GetTriggers() {
		if conditionOf(t) == condition {
			return t
		}
	}
	return nil
}

// lastFiring returns the zero firing if no trigger has fired for the node.
func (c *fleetJudge) lastFiring(nodeName string) firing {
	if all := c.firings[nodeName]; len(all) > 0 {
		return all[len(all)-1]
	}
	return firing{}
}

// judgeFiring checks a node.triggered event, and records the request that the trigger made.
func (c *fleetJudge) judgeFiring(event *ebbv1.NodeTriggered, at time.Time) {
	condition, _, _ := strings.Cut(strings.TrimPrefix(event.Trigger, "label "), "=")
	name, t, answer := event.Node.Name, c.triggerFor(condition), c.unclaimed
	c.unclaimed = nil
	if t == nil || t.DryRun != (answer == nil) || t.DryRun != (event.DrainId == "") {
		c.failFleet("%s fired for %s with the drain %q, and the policy says %v", event.Trigger, name, event.DrainId, t)
		return
	}
	last, f := c.lastFiring(name), firing{trigger: t, at: at}
	isRetry := last.trigger == t && last.failed() && last.retries < t.Retries &&
		at.Sub(last.drain.ending.EndedAt.AsTime()) >= t.Backoff.AsDuration()<<last.retries
	switch {
	case last.trigger == t && !isRetry && c.tags.mayBeForgotten(last):
	case last.trigger == t && c.neverCleared(name, last):
		c.Tally["retry by a trigger"]++
		if f.retries = last.retries + 1; !isRetry {
			c.failFleet("%s fired again for %s, though the condition has not cleared and no retry is due", event.Trigger, name)
		}
	case !isRetry && !c.hasLasted(name, t, at):
		c.failFleet("%s fired for %s before the condition had lasted %s", event.Trigger, name, t.Lasted.AsDuration())
	}
	if t.DryRun {
		c.Tally["dry run of a trigger"]++
	} else {
		if c.Tally["drain by a trigger"]++; t.Tag != nil {
			c.Tally["drain by a tag"]++
		}
		c.requests.acceptedFromTrigger(answer, at, &ebbv1.DrainRequest{
			Id: answer.RequestId, Deadline: t.Deadline, OnDeadline: cmp.Or(t.OnDeadline, ebbv1.OnDeadline_ON_DEADLINE_FAIL), StopBatch: &t.StopBatch,
		})
		f.drain = c.requests.openByID(event.DrainId)
		f.drain.trigger = t
	}
	c.firings[name] = append(c.firings[name], f)
}

func (f firing) failed() bool {
	return f.drain != nil && f.drain.ending.GetPhase() == ebbv1.Phase_PHASE_FAILED
}

// hasLasted reports whether ebb may believe, at the given time, that t's condition has lasted on a node.
// A bridge that lists the cluster anew cannot know that a condition went and came back between two watches.
func (c *fleetJudge) hasLasted(name string, t *ebbv1.Trigger, at time.Time) bool {
	latestStart := at.Add(-t.Lasted.AsDuration())
	holds := func(m moment) bool { return m.nodes[name].condition == conditionOf(t) }
	return c.history.sometime(at.Add(-eventAge), at, func(m moment) bool {
		since := m.nodes[name].conditionSince
		return holds(m) && (!since.After(latestStart) || !c.history.relistedAt.Before(since) && c.history.sometime(c.began, latestStart, holds))
	})
}

// neverCleared reports whether the condition that caused f is certain to have held ever since.
func (c *fleetJudge) neverCleared(name string, f firing) bool {
	n := c.history.present().nodes[name]
	return n.condition == conditionOf(f.trigger) && n.deletedAt.IsZero() && !c.history.since(f.at.Add(-eventAge), func(m moment) bool {
		return m.nodes[name].condition == n.condition && !m.nodes[name].conditionSince.Equal(n.conditionSince)
	})
}

// atMaxCordoned reports whether d's trigger is certain to keep max_cordoned other nodes cordoned.
func (c *fleetJudge) atMaxCordoned(d *drain, at time.Time) bool {
	// The limit does not hold a tag's drain of a node that is out of service already.
	if d.trigger.Tag != nil && c.history.sometime(at.Add(-eventAge), at, func(m moment) bool { return m.nodes[d.node].cordoned }) {
		c.Tally["tag on a node that is out of service"]++
		return false
	}
	kept := 0
	for name, n := range c.history.present().nodes {
		f := c.lastFiring(name)
		// A drain that a person has joined is that person's alone, once the condition has cleared.
		draining := f.drain.running() && (len(f.drain.parts) == 1 || c.neverCleared(name, f))
		// A cordon that a person has requested is not the trigger's.
		byTrigger := c.hasOwnCordon(name) && c.requests.lastCordonRequest(name) == nil
		if name != d.node && f.trigger == d.trigger && n.deletedAt.IsZero() && (draining || byTrigger && (c.neverCleared(name, f) || c.tags.outlasts(name, f))) {
			kept++
		}
	}
	return c.reaches(kept, d.trigger.MaxCordoned, at)
}

// hasOwnCordon reports whether a node has a cordon that ebb placed, and that ebb cannot mistake for a person's.
func (c *fleetJudge) hasOwnCordon(name string) bool {
	n := c.history.present().nodes[name]
	return n.cordoned && n.byEbb && !c.history.changedByHand[name]
}

// mayBeAtLimit reports whether max_draining or max_cordoned is a plausible reason for d to wait.
func (c *fleetJudge) mayBeAtLimit(d *drain) bool {
	kept := 0
	for name, n := range c.history.present().nodes {
		if name != d.node && len(c.firings[name]) > 0 && (n.cordoned || c.requests.open(name).running()) {
			kept++
		}
	}
	if c.reaches(kept, d.trigger.GetMaxCordoned(), c.now()) {
		c.Tally["wait for max_cordoned"]++
		return true
	}
	return c.reaches(c.running(func(*drain) bool { return true })+c.rolls.mayBeAway(), c.Policy.GetMaxDraining(), c.now())
}

// judgeCancelled checks that a request is cancelled only by a cancel that concerns it, or because its trigger's condition cleared before it started,
// or because its tag was removed.
func (c *fleetJudge) judgeCancelled(d *drain, p *part) {
	concerns := func(r *request) bool {
		cancel, _ := r.Request.(*ebbv1.CancelRequest)
		restore, _ := r.Request.(*ebbv1.RestoreRequest)
		return cancel.GetAll() || slices.Contains(cancel.GetNodes(), d.node) || cancel.GetRequestId() == p.Id ||
			slices.Contains(restore.GetNodes(), d.node) && p.TerminatesAt != nil
	}
	switch {
	case slices.ContainsFunc(c.requests.stored[p.of.position:], concerns):
	case d.trigger.GetTag() != nil:
		c.tags.judgeWithdrawal(d, p)
	case d.trigger != nil && d.startedAt.IsZero() && !c.neverCleared(d.node, c.lastFiring(d.node)):
		c.Tally["cancel by a trigger"]++
	case d.roll != nil && d.roll.AutoConcurrency && len(d.present()) == 1:
		c.Tally["drain that gave way"]++
	case d.roll != nil && d.roll.byAgents && d.startedAt.IsZero():
		c.Tally["reboot that lost its turn"]++
	default:
		c.failFleet("request %s was cancelled on %s, and neither a request nor a trigger called for that", p.Id, d.node)
	}
}

// hasHandled reports whether t has fired for a node, or may have taken over a cordon from another trigger, which causes no event.
func (c *fleetJudge) hasHandled(t *ebbv1.Trigger, name string) bool {
	cordoned := func(m moment) bool { return m.nodes[name].cordoned && m.nodes[name].condition == conditionOf(t) }
	return slices.ContainsFunc(c.firings[name], func(f firing) bool {
		return f.trigger == t || f.drain != nil && c.history.since(f.at, cordoned)
	})
}

// whyTriggersUnsettled describes something that a trigger has yet to do, or returns "".
func (c *fleetJudge) whyTriggersUnsettled() string {
	nodes := c.history.present().nodes
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		n, f, t := nodes[name], c.lastFiring(name), c.triggerFor(nodes[name].condition)
		// Once a person has joined the drain, cancelled it or requested another, the trigger leaves the node alone.
		alone := f.drain != nil && f.drain == c.requests.latest(name) && len(f.drain.parts) == 1 && !c.requests.cancelledOrRestored(f.drain)
		switch why := c.tags.whyUnsettled(name, t, f); {
		case why != "":
			return why
		case !n.up || t.GetTag() != nil && !t.DryRun:
		case t != nil && !n.cordoned && c.requests.open(name) == nil && !c.hasHandled(t, name):
			return "the trigger for " + n.condition + " has not fired for " + name
		case !alone:
		case t != nil:
			if f.failed() && len(c.firings[name]) <= int(t.Retries) && c.neverCleared(name, f) && !c.history.changedByHand[name] {
				return "the trigger has not retried the drain of " + name
			}
		case f.trigger.NoWithdraw:
			if c.Tally["tag that was not withdrawn"]++; f.drain.revoked && !c.history.changedByHand[name] {
				return name + " is back in service, though its trigger does not withdraw"
			}
		case f.drain.ending == nil && !f.drain.running():
			return "the condition of " + name + " has cleared, and its drain is still scheduled"
		case f.drain.ending != nil && c.hasOwnCordon(name) && !c.tags.mayBeForOthers(name, f) && !c.requests.mayKeepCordon(name):
			return "the condition of " + name + " has cleared, and the node is still cordoned"
		case f.drain.revoked:
			c.Tally["node given back by a trigger"]++
		}
	}
	return ""
}
