package checker

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// tagJudge checks what docs/triggers.md promises to a tool that tags a node, and reads the result from it.
type tagJudge struct {
	records
	fleet *fleetJudge
	gates *gateJudge
	// These go by node name.
	shown   map[string]tagStatus
	removed map[string]removal
}

type tagStatus struct{ result, text string }

// removal is the last time that a tool removed a node's result, and what the node said then.
type removal struct {
	at   time.Time
	text string
}

// RemovesResult records that a tool is removing a node's result as it sets the tag. If there is a result, that asks for a new drain.
func (c *tagJudge) RemovesResult(name string) {
	if was := c.shown[name]; was.result != "" {
		c.removed[name] = removal{c.now(), was.text}
		c.history.editNode(name, func(n *node) { n.conditionSince = c.now() })
	}
}

// TagStatus records what a node says, and checks a result at the moment that it is written.
func (c *tagJudge) TagStatus(name, result, text string) {
	was := c.shown[name]
	if d := c.fleet.lastFiring(name).drain; d != nil && strings.Contains(text, d.id) {
		d.shownOnNode = true
	}
	if c.shown[name] = (tagStatus{result, text}); result == "" || was == c.shown[name] || was.result != "" && result != "complete" {
		return
	}
	c.Tally["result "+result]++
	n := c.history.present().nodes[name]
	i := slices.IndexFunc(c.requests.ordered, func(d *drain) bool { return d.node == name && strings.Contains(text, d.id) })
	if i < 0 || c.requests.ordered[i].ending == nil {
		c.failFleet("%s says %q, and has no such drain that has ended", name, text)
		return
	}
	d := c.requests.ordered[i]
	switch last, removed := c.removed[name]; {
	case c.fleet.triggerFor(n.condition).GetTag() == nil:
		c.failFleet("%s was given the result %q, and has no tag", name, text)
	case result == "complete" && (d.ending.Phase != ebbv1.Phase_PHASE_COMPLETE || !n.cordoned):
		c.failFleet("%s says %q, while its drain is %s and its cordon is %t", name, text, d.ending.Phase, n.cordoned)
	case removed && (strings.Contains(last.text, d.id) || d.endedAt.Before(last.at.Add(-eventAge))):
		c.failFleet("%s says %q, which is of a drain from before its result was removed", name, text)
	case removed:
		c.Tally["result after a removed one"]++
	}
}

// mayBeForgotten reports whether a bridge has listed the cluster anew since a tag's firing, of which the node never showed a sign.
// If the mirror was lost, ebb cannot tell that tag from a new one.
func (c *tagJudge) mayBeForgotten(f firing) bool {
	return f.trigger.Tag != nil && f.drain != nil && !f.drain.shownOnNode && c.history.relistedAt.After(f.at.Add(-eventAge))
}

// judgeWithdrawal checks a cancel on a tag's drain that no request called for.
func (c *tagJudge) judgeWithdrawal(d *drain, p *part) {
	tagged := func(m moment) bool { return m.nodes[d.node].condition == conditionOf(d.trigger) }
	switch f := c.fleet.lastFiring(d.node); {
	case d.trigger.NoWithdraw || p.of != d.first:
		c.failFleet("request %s was cancelled on %s, and no tag may withdraw it", p.Id, d.node)
	case !c.history.since(f.at.Add(-eventAge), func(m moment) bool { return !tagged(m) }):
		c.failFleet("request %s was withdrawn on %s, which has had its tag all along", p.Id, d.node)
	case !d.startedAt.IsZero():
		c.Tally["withdrawal of a running drain"]++
	}
}

// outlasts reports whether a node is certain to count against max_cordoned after its tag is gone, because the request was not withdrawn.
func (c *tagJudge) outlasts(name string, f firing) bool {
	return f.trigger.NoWithdraw && f.drain.complete() && f.drain == c.requests.latest(name)
}

// mayBeForOthers reports whether a tag's drain may have found the node out of service for someone else, whose cordon it has to leave.
func (c *tagJudge) mayBeForOthers(name string, f firing) bool {
	return f.trigger.Tag != nil && slices.ContainsFunc(c.requests.ordered, func(d *drain) bool {
		shared := d.trigger == nil || len(d.parts) > 1 || c.requests.cancelledOrRestored(d)
		return d.node == name && d != f.drain && shared
	})
}

// whyUnsettled describes what ebb has yet to do about a node's tag, or returns "". t is the trigger that matches the node, and f its last firing.
func (c *tagJudge) whyUnsettled(name string, t *ebbv1.Trigger, f firing) string {
	n, shown, d := c.history.present().nodes[name], c.shown[name], c.requests.latest(name)
	if !n.deletedAt.IsZero() {
		return ""
	}
	if f.trigger.GetTag() != nil && f.drain != nil && f.drain.ending == nil && f.trigger != t && !f.trigger.NoWithdraw &&
		slices.ContainsFunc(f.drain.present(), func(p *part) bool { return p.of == f.drain.first }) {
		return "the tag of " + name + " is gone, and its request is not withdrawn"
	}
	word, _, _ := strings.Cut(shown.text, ":")
	mayReturn := len(c.fleet.rolls.rolls) > 0 || d != nil && (d.trigger == nil || len(d.parts) > 1)
	var want []string
	switch {
	case t.GetTag() == nil || t.DryRun:
		want = []string{""}
	case d != nil && d.ending == nil:
		// The open drain may be someone else's, which the tag waits for.
		if want = []string{"queued"}; d.running() {
			want = append(want, "running")
		}
		if d.running() && d.trigger == t && len(d.parts) == 1 {
			want = []string{"running"}
		}
		if strings.Contains(shown.text, "which is its max_cordoned") {
			c.Tally["settled with a tag at max_cordoned"]++
		}
	case strings.Contains(shown.text, "a roll or a reboot has to") && mayReturn:
		want = []string{"queued"}
	case strings.Contains(shown.text, "only for a roll or a reboot") && mayReturn && n.cordoned && (n.byEbb || !c.Signed && !n.fromTheStart):
		// Only a cordon that ebb may take for its own is lifted after a roll.
		want = []string{"cancelled"}
	case f.trigger != t:
		return "the trigger for " + n.condition + " has not fired for " + name
	case d.complete() && n.cordoned && c.gates.refusedWhenEmpty(name):
		want = []string{"failed"}
	case d.complete() && n.cordoned && c.history.present().count(func(a sim.Change) bool { return a.Node == name }) == 0:
		want = []string{"complete"}
	case d.complete():
		// Work may have landed on the node since.
		want = []string{"complete", "failed"}
	case d.ending.Phase == ebbv1.Phase_PHASE_FAILED:
		want = []string{"failed"}
	default:
		want = []string{"cancelled"}
	}
	ended := word != "queued" && word != "running"
	if !slices.Contains(want, word) || ended && shown.result != word || !ended && shown.result != "" {
		return fmt.Sprintf("%s has the result %q and the status %q, and should say one of %q", name, shown.result, shown.text, want)
	}
	return ""
}
