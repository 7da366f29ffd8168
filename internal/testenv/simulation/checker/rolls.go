package checker

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ebb/ebb/internal/driver/sim"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// rollJudge checks the promises of docs/roll.md. It judges by the commands that really ran, and by what the cluster saw.
type rollJudge struct {
	records
	rolls map[string]*roll
}

type roll struct {
	*ebbv1.RollRequest
	retries uint32
	// byAgents is set for the agents' reboots, which no request has asked for.
	byAgents bool
	// nodes goes by name.
	nodes map[string]*rolledNode
	// status is what ebb last said when the roll had settled.
	status *ebbv1.RollStatus
}

type rolledNode struct {
	// drain is the node's latest drain for this roll, or nil.
	drain *drain
	runs  []*stepRun
	// said is ebb's latest event about the node.
	said *ebbv1.RollNode
	// finishedOnce is set once ebb has said that the node is done.
	finishedOnce bool
}

type stepRun struct {
	step      string
	startedAt time.Time
	// boots is how often the node had booted by the start.
	boots int
	// outcome is unset while the command runs.
	outcome ebbv1.StepOutcome
	// reported is cleared if the runner was killed, and so may not have delivered the outcome.
	reported bool
}

// failRoll is Fail for a promise of docs/roll.md.
func (r *run) failRoll(format string, args ...any) { r.fail("of roll.md", format, args...) }

// RollRequested records a roll, and the retries that its runners have.
func (c *rollJudge) RollRequested(r *ebbv1.RollRequest, retries uint32) {
	c.rolls[r.Id] = &roll{RollRequest: r, retries: retries, nodes: map[string]*rolledNode{}}
}

func (r *roll) node(name string) *rolledNode {
	if r.nodes[name] == nil {
		r.nodes[name] = &rolledNode{}
	}
	return r.nodes[name]
}

// DrainingFor returns the nodes that ebb has said a roll is draining.
func (c *rollJudge) DrainingFor(requestID string) []string {
	nodes := cmp.Or(c.rolls[requestID], &roll{}).nodes
	return slices.DeleteFunc(slices.Sorted(maps.Keys(nodes)), func(name string) bool { return nodes[name].said.GetPhase() != ebbv1.RollPhase_ROLL_PHASE_DRAINING })
}

// noteRollNode records an event, and the drain that it announces.
func (c *rollJudge) noteRollNode(m *ebbv1.RollNode, at time.Time) {
	r := c.rolls[m.RequestId]
	n := r.node(m.Node.Name)
	if n.said = m; m.Phase == ebbv1.RollPhase_ROLL_PHASE_DRAINING && c.requests.drains[m.DrainId] == nil {
		options := proto.CloneOf(r.Drain)
		options.Id, options.Settle, options.OnDeadline = r.Id, durationpb.New(0), cmp.Or(options.OnDeadline, ebbv1.OnDeadline_ON_DEADLINE_FAIL)
		options.Concurrency = uint32(c.width(r))
		n.drain = c.requests.drainForRoll(m, at, options)
		n.drain.roll = r
	}
	if m.Phase == ebbv1.RollPhase_ROLL_PHASE_DONE && !c.finished(r, m.Node.Name, len(r.Steps)) {
		c.failRoll("%s is said to be done, and has not been through all its steps", m.Node.Name)
	}
	if m.Phase == ebbv1.RollPhase_ROLL_PHASE_DONE {
		c.judgeRestoredAfterUpdate(r, m.Node.Name)
	}
	n.finishedOnce = n.finishedOnce || m.Phase == ebbv1.RollPhase_ROLL_PHASE_DONE
	c.Tally[m.Phase.String()]++
}

func (c *rollJudge) width(r *roll) int {
	if r.AutoConcurrency {
		return max(len(c.history.present().nodes)/2, 1)
	}
	return max(int(r.Drain.Concurrency), 1)
}

// succeeded reports whether a step has done its work on a node. A reboot has if the node has booted since a run of it began.
func (c *rollJudge) succeeded(r *roll, name string, step *ebbv1.StepSpec) bool {
	return slices.ContainsFunc(r.node(name).runs, func(run *stepRun) bool {
		if run.step == step.Name && step.Reboots {
			return c.history.present().nodes[name].boots > run.boots || c.bootedByChance(name, run)
		}
		return run.step == step.Name && run.outcome == ebbv1.StepOutcome_STEP_OUTCOME_DONE
	})
}

// bootedByChance reports whether a node booted for another reason between the last check before its reboot and the start of that command.
func (c *rollJudge) bootedByChance(name string, run *stepRun) bool {
	return c.history.sometime(run.startedAt.Add(-eventAge), run.startedAt, func(m moment) bool {
		return m.nodes[name].strayBoots < c.history.present().nodes[name].strayBoots
	})
}

// finished reports whether a node's first so many steps have all succeeded.
func (c *rollJudge) finished(r *roll, name string, steps int) bool {
	return !slices.ContainsFunc(r.Steps[:steps], func(step *ebbv1.StepSpec) bool { return !c.succeeded(r, name, step) })
}

// sent counts the stored requests that match.
func (c *rollJudge) sent(match func(Request) bool) (n int) {
	for _, r := range c.requests.stored {
		if match(r.Request) {
			n++
		}
	}
	return n
}

// cancelled reports whether someone has sent a cancel that concerns a roll's node.
func (c *rollJudge) cancelled(r *roll, name string) bool {
	return c.sent(func(m Request) bool {
		cancel, _ := m.(*ebbv1.CancelRequest)
		return cancel.GetAll() || cancel.GetRequestId() == r.Id || slices.Contains(cancel.GetNodes(), name)
	}) > 0
}

// StepStarted checks a command at the moment when it starts.
func (c *rollJudge) StepStarted(requestID, name, stepName string) {
	r := c.rolls[requestID]
	n, i := r.node(name), slices.IndexFunc(r.Steps, func(step *ebbv1.StepSpec) bool { return step.Name == stepName })
	step := r.Steps[i]
	c.Tally["step "+stepName]++
	if !c.finished(r, name, i) {
		c.failRoll("%s starts on %s before the steps ahead of it have succeeded", stepName, name)
	}
	if step.Point != ebbv1.StepPoint_STEP_POINT_START {
		c.judgeEmptyForStep(r, name, stepName)
	}
	if step.Point != ebbv1.StepPoint_STEP_POINT_RETURNED && c.requests.pausedSince(c.now().Add(-runnerAge)) {
		c.failRoll("%s starts on %s in a pause", stepName, name)
	}
	// A node that gives up its turn runs the steps before its drain again.
	if !r.byAgents || step.Point != ebbv1.StepPoint_STEP_POINT_START {
		c.judgeRepeat(r, name, step)
	}
	n.runs = append(n.runs, &stepRun{step: stepName, startedAt: c.now(), boots: c.history.present().nodes[name].boots, reported: true})
}

// runnerAge is how long a reply may take to reach a runner.
const runnerAge = 3 * time.Second

// judgeEmptyForStep checks that a step runs only on a node that this roll has drained, and that is still cordoned and empty.
func (c *rollJudge) judgeEmptyForStep(r *roll, name, step string) {
	if d := r.node(name).drain; d == nil || d.has(r.Id).ending.GetPhase() != ebbv1.Phase_PHASE_COMPLETE {
		c.failRoll("%s starts on %s, whose drain has not completed", step, name)
		return
	}
	empty := func(m moment) bool {
		return m.nodes[name].cordoned && !slices.ContainsFunc(m.allocs, func(a sim.Change) bool {
			stays := r.Drain.GetIgnoreSystem() && m.jobs[a.Job].Class == system
			return a.Node == name && !stays && !c.calls.untraceable(r.node(name).drain, a, c.now())
		})
	}
	// Only what a person or a scheduler has just done can be unknown to ebb.
	if !empty(c.history.present()) && (!c.history.since(c.now().Add(-eventAge), empty) || !c.history.changedByHand[name] && !c.history.present().nodes[name].cordoned) {
		c.failRoll("%s starts on %s, which is not cordoned and empty", step, name)
	}
}

// judgeRepeat checks that a step runs again only as often as retries allow, and never once it is known to have succeeded.
func (c *rollJudge) judgeRepeat(r *roll, name string, step *ebbv1.StepSpec) {
	spent := 0
	for _, run := range r.node(name).runs {
		switch {
		case run.step != step.Name || run.outcome == ebbv1.StepOutcome_STEP_OUTCOME_NOT_YET:
		case run.outcome == ebbv1.StepOutcome_STEP_OUTCOME_UNSPECIFIED:
			c.failRoll("%s starts on %s while its last run goes on", step.Name, name)
		case run.outcome == ebbv1.StepOutcome_STEP_OUTCOME_DONE && run.reported && !step.Reboots:
			c.failRoll("%s has succeeded on %s, and runs again", step.Name, name)
		default:
			spent++
		}
	}
	retried := c.sent(func(m Request) bool {
		resume, _ := m.(*ebbv1.ResumeRequest)
		return resume.GetRetryFailed() && resume.RequestId == r.Id
	})
	if spent >= (int(r.retries)+1)*(retried+1) {
		c.failRoll("%s runs on %s after %d runs that failed or were interrupted, with %d retries", step.Name, name, spent, r.retries)
	} else if spent > 0 {
		c.Tally["retry of a step"]++
	}
}

// StepEnded records how a command ended.
func (c *rollJudge) StepEnded(requestID, name, step string, outcome ebbv1.StepOutcome) {
	for _, run := range c.rolls[requestID].node(name).runs {
		if run.step == step && run.outcome == ebbv1.StepOutcome_STEP_OUTCOME_UNSPECIFIED {
			run.outcome = outcome
		}
	}
}

// RunnerKilled records that a roll's runner has died with its commands.
func (c *rollJudge) RunnerKilled(requestID string) {
	for _, n := range c.rolls[requestID].nodes {
		c.interrupt(n)
	}
}

func (c *rollJudge) interrupt(n *rolledNode) {
	if len(n.runs) > 0 {
		last := n.runs[len(n.runs)-1]
		if last.reported = false; last.outcome == ebbv1.StepOutcome_STEP_OUTCOME_UNSPECIFIED {
			last.outcome = ebbv1.StepOutcome_STEP_OUTCOME_UNKNOWN
			c.Tally["interrupted step"]++
		}
	}
}

// judgeRestore checks that ebb lifts the cordon of a node that a roll has worked on only when all its steps have succeeded, or when a person asks.
func (c *rollJudge) judgeRestore(name string) {
	asked := c.sent(func(m Request) bool {
		restore, _ := m.(*ebbv1.RestoreRequest)
		return slices.Contains(restore.GetNodes(), name)
	})
	for _, id := range slices.Sorted(maps.Keys(c.rolls)) {
		r := c.rolls[id]
		n := r.nodes[name]
		// Another roll or a trigger may take over a node on which this roll has failed.
		if n == nil || n.drain == nil || n.drain != c.requests.latest(name) || asked > 0 || c.history.changedByHand[name] {
			continue
		}
		worked := slices.ContainsFunc(n.runs, func(run *stepRun) bool { return run.startedAt.After(n.drain.startedAt) })
		if n.drain.has(r.Id).ending.GetPhase() == ebbv1.Phase_PHASE_COMPLETE && !c.finished(r, name, len(r.Steps)) && (worked || !c.cancelled(r, name)) {
			c.failRoll("%s is restored before its steps have succeeded", name)
		}
	}
}

// isAway reports whether a roll's drain of a node has ended, and the node is certain to have been out of service for the roll ever since.
func (c *rollJudge) isAway(r *roll, name string) bool {
	d := r.nodes[name].drain
	if d == nil || d.startedAt.IsZero() || d.has(r.Id).ending == nil || d.has(r.Id).ending.Phase == ebbv1.Phase_PHASE_CANCELLED || c.cancelled(r, name) {
		return false
	}
	back := c.history.since(d.has(r.Id).endedAt.Add(-eventAge), func(m moment) bool {
		n := m.nodes[name]
		return !n.deletedAt.IsZero() || n.up && !n.cordoned && (d.has(r.Id).ending.Phase != ebbv1.Phase_PHASE_COMPLETE || n.liftedAt.After(d.startedAt))
	})
	// A node whose cordon is someone else's frees its slot without a restore.
	return !back && (!c.finished(r, name, len(r.Steps)) || !c.history.changedByHand[name] && c.onlyForRoll(name, d))
}

func (c *rollJudge) onlyForRoll(name string, d *drain) bool {
	others := slices.ContainsFunc(c.requests.ordered, func(other *drain) bool { return other.node == name && other != d })
	return len(d.parts) == 1 && !others && c.requests.lastCordonRequest(name) == nil && !c.history.since(c.began, func(m moment) bool { return m.nodes[name].fromTheStart })
}

// away returns the nodes that are out of service for a roll and are not draining, except one. With a nil roll, it returns those of all rolls.
func (c *rollJudge) away(only *roll, except string) (names []string) {
	for _, r := range c.rolls {
		for name := range r.nodes {
			if (only == nil && !c.requests.open(name).running() || r == only) && name != except && c.isAway(r, name) && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return names
}

// mayBeAway counts the nodes that ebb has said hold a roll's slot.
func (c *rollJudge) mayBeAway() (n int) {
	for _, r := range c.rolls {
		for _, node := range r.nodes {
			if node.said.GetHoldsSlot() {
				n++
			}
		}
	}
	return n
}

// judgeRollStart checks that a roll's concurrency and zones count the nodes that are away.
func (c *rollJudge) judgeRollStart(d *drain) {
	r, nodes := d.roll, c.history.present().nodes
	out := c.away(r, d.node)
	c.Tally["start beside a node that is away"] += min(len(out), 1)
	for _, name := range slices.Sorted(maps.Keys(r.nodes)) {
		if other := r.nodes[name].drain; name != d.node && other.running() && other.serves(r.Id) {
			out = append(out, name)
		}
	}
	if len(out) >= c.width(r) {
		c.failRoll("%s started while %v were out of service, with a concurrency of %d", d.node, out, c.width(r))
	}
	if r.Drain.OneAtATimeBy != "" && slices.ContainsFunc(out, func(name string) bool { return nodes[name].zone != nodes[d.node].zone }) {
		c.failRoll("%s started while %v were out of service, not all in its zone", d.node, out)
	}
}

// WhyRollUnsettled is called while a runner is present and the cluster has stopped changing.
// It returns "" if the roll has ended, or if all that it waits for is a drain, a person or a limit.
func (c *rollJudge) WhyRollUnsettled(requestID string, reply *ebbv1.RollReply) string {
	r, s := c.rolls[requestID], reply.Roll
	if r.status = s; !r.byAgents && c.requests.byID[requestID].answer == nil {
		return ""
	} else if s == nil {
		return "was accepted, and has no status"
	}
	for _, n := range reply.Nodes {
		underWay := n.Phase > ebbv1.RollPhase_ROLL_PHASE_QUEUED && n.Phase < ebbv1.RollPhase_ROLL_PHASE_DONE
		drained := n.Phase == ebbv1.RollPhase_ROLL_PHASE_DRAINING && c.requests.open(n.Node.Name) != nil
		if underWay && !drained && (!c.requests.paused() || n.Phase > ebbv1.RollPhase_ROLL_PHASE_WORKING) {
			return "is still at work on " + n.Node.Name + ": " + n.Message
		}
	}
	failed := slices.ContainsFunc(reply.Nodes, func(n *ebbv1.RollNode) bool {
		return n.Phase == ebbv1.RollPhase_ROLL_PHASE_FAILED || n.Phase == ebbv1.RollPhase_ROLL_PHASE_CANCELLED || n.Forced > 0
	})
	switch reason := s.Blocker.GetReason(); {
	case s.State == ebbv1.RollState_ROLL_STATE_COMPLETE && s.Done+s.Skipped < s.Total:
		return "is said to be complete, and has nodes that are not done"
	case s.EndedAt != nil || s.UnderWay > 0:
	case reason == ebbv1.BlockReason_BLOCK_REASON_FAILURES && failed, reason == ebbv1.BlockReason_BLOCK_REASON_PAUSED && c.requests.paused():
	case reason != ebbv1.BlockReason_BLOCK_REASON_LIMIT:
		return "starts no node: " + s.Blocker.GetMessage()
	}
	c.Tally["settled with "+s.State.String()]++
	return ""
}

// WhyStillSteering returns "" unless nodes have a mark although no roll is running.
func (c *rollJudge) WhyStillSteering(marked []string) string {
	for _, r := range c.rolls {
		if r.status.GetState() == ebbv1.RollState_ROLL_STATE_RUNNING && !c.requests.paused() {
			return ""
		}
	}
	if len(marked) > 0 {
		return "no roll is running, and " + marked[0] + " still has a steering mark"
	}
	return ""
}
