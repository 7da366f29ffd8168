package checker

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// passAge is the oldest pass that a start or a move may rely on: the minute of docs/steps.md, and the time that a result takes to be stored.
const passAge = time.Minute + 10*time.Second

const (
	atStart    = ebbv1.StepPoint_STEP_POINT_START
	atCordoned = ebbv1.StepPoint_STEP_POINT_CORDONED
	atMove     = ebbv1.StepPoint_STEP_POINT_MOVE
	atEmpty    = ebbv1.StepPoint_STEP_POINT_EMPTY
	atReturned = ebbv1.StepPoint_STEP_POINT_RETURNED
)

// gateJudge checks the promises of docs/steps.md. It knows only what the receivers of the steps were asked, and what they answered.
type gateJudge struct {
	records
	runs []*gateRun
	// closed has, by job, the part of the run in which its window is closed.
	closed map[string][2]time.Duration
	// overridden has, by drain id, what a drain's ending has to list.
	overridden map[string][]*ebbv1.OverriddenGate
}

// gateRun is one run of a step. Its outcome is unspecified until it ends.
type gateRun struct {
	*ebbv1.StepGrant
	step               *ebbv1.PolicyStep
	runner             int
	startedAt, endedAt time.Time
	outcome            ebbv1.StepOutcome
}

func (r *gateRun) passed() bool { return r.outcome == ebbv1.StepOutcome_STEP_OUTCOME_DONE }

func (r *gateRun) at(points ...ebbv1.StepPoint) bool {
	return slices.Contains(points, r.step.Spec.Point)
}

func (r *run) failGate(format string, args ...any) { r.fail("of steps.md", format, args...) }

// WindowClosed records when a job's window is closed, from the beginning of the run.
func (c *gateJudge) WindowClosed(jobName string, from, to time.Duration) {
	c.closed[jobName] = [2]time.Duration{from, to}
}

func (c *gateJudge) outsideWindow(jobName string) bool {
	elapsed := c.now().Sub(c.began)
	return c.closed[jobName][0] <= elapsed && elapsed < c.closed[jobName][1]
}

func (c *gateJudge) stepNamed(name string) *ebbv1.PolicyStep {
	for _, step := range c.Policy.GetSteps() {
		if step.Spec.Name == name {
			return step
		}
	}
	return nil
}

func (c *gateJudge) applies(step *ebbv1.PolicyStep, nodeName string) bool {
	return step.Selector == "" || step.Selector == "zone="+c.history.present().nodes[nodeName].zone
}

// unpassed returns the steps of a point that apply to a node, and have no run there that has passed and counts.
func (c *gateJudge) unpassed(point ebbv1.StepPoint, nodeName string, counts func(*gateRun) bool) (names []string, of int) {
	for _, step := range c.Policy.GetSteps() {
		if step.Spec.Point != point || !c.applies(step, nodeName) {
			continue
		}
		if of++; !slices.ContainsFunc(c.runs, func(r *gateRun) bool {
			return r.step.Spec.Name == step.Spec.Name && r.NodeName == nodeName && r.passed() && counts(r)
		}) {
			names = append(names, step.Spec.Name)
		}
	}
	return names, of
}

// unpassedUnderCordon is unpassed for the runs since ebb last lifted the node's cordon. A person's uncordon may be unknown to ebb.
func (c *gateJudge) unpassedUnderCordon(point ebbv1.StepPoint, nodeName string) (names []string, of int) {
	return c.unpassed(point, nodeName, func(r *gateRun) bool {
		return c.history.changedByHand[nodeName] || c.history.since(c.now().Add(-logAge), func(m moment) bool { return r.startedAt.After(m.nodes[nodeName].liftedAt) })
	})
}

// refusedWhenEmpty reports whether the last run of an empty step on a node did not pass.
func (c *gateJudge) refusedWhenEmpty(nodeName string) bool {
	for _, r := range slices.Backward(c.runs) {
		if r.NodeName == nodeName && r.at(atEmpty) {
			return !r.passed()
		}
	}
	return false
}

// GateStarted checks the start of a run.
func (c *gateJudge) GateStarted(runner int, grant *ebbv1.StepGrant) {
	r := &gateRun{StepGrant: grant, step: c.stepNamed(grant.Run.Step), runner: runner, startedAt: c.now()}
	if !c.applies(r.step, grant.NodeName) || grant.Request.GetId() == "" && !r.at(atMove) || (grant.Alloc != nil) != r.at(atMove) {
		c.failGate("%s runs on %s, which its selector leaves out, or is not told what it is for", grant.Run.Step, grant.NodeName)
	}
	c.judgeKey(r)
	for _, other := range c.runs {
		sameSubject := other.NodeName == r.NodeName && other.Alloc == nil && r.Alloc == nil || other.Alloc != nil && other.Alloc.Job == r.Alloc.GetJob()
		// ebb gives up on a run whose runner it has not heard from for 10s.
		if sameSubject && other.outcome == 0 && (other.runner == runner || c.now().Sub(other.startedAt) < 5*time.Second-c.Slack) {
			c.failGate("%s starts on %s while %s runs for the same node or job", r.Run.Step, r.NodeName, other.Run.Step)
		}
	}
	if r.at(atEmpty) {
		c.judgeEmptyForGate(r)
	}
	c.runs = append(c.runs, r)
}

// judgeKey checks that an idempotency key stands for one question, and that a command runs again only as often as its retries allow.
func (c *gateJudge) judgeKey(r *gateRun) {
	tries := uint32(0)
	for _, other := range c.runs {
		if other.Run.GateId != r.Run.GateId {
			continue
		}
		if other.Run.Step != r.Run.Step || other.NodeName != r.NodeName || other.Alloc.GetId() != r.Alloc.GetId() {
			c.failGate("%s on %s has the key of %s on %s", r.Run.Step, r.NodeName, other.Run.Step, other.NodeName)
		}
		if other.outcome == ebbv1.StepOutcome_STEP_OUTCOME_UNKNOWN && r.step.Repeatable {
			c.Tally["gate asked again after an interruption"]++
		} else if other.outcome != ebbv1.StepOutcome_STEP_OUTCOME_NOT_YET && !r.step.Repeatable {
			tries++
		}
	}
	if tries > r.step.Retries {
		c.failGate("the command %s runs again on %s, with no retries left", r.Run.Step, r.NodeName)
	}
}

func (c *gateJudge) judgeEmptyForGate(r *gateRun) {
	name := r.NodeName
	i := slices.IndexFunc(c.requests.ordered, func(d *drain) bool { return d.node == name && d.ending.GetPhase() == ebbv1.Phase_PHASE_COMPLETE })
	if i < 0 && c.requests.latest(name).ending == nil && len(c.requests.latest(name).present()) == len(c.requests.latest(name).parts) {
		c.failGate("%s starts on %s, which no drain has emptied", r.Run.Step, name)
	}
	empty := func(m moment) bool {
		return m.nodes[name].cordoned && !slices.ContainsFunc(m.allocs, func(a sim.Change) bool {
			return a.Node == name && m.jobs[a.Job].Class != system && c.history.present().jobs[a.Job].purgedAt.IsZero()
		})
	}
	// The cluster is asked just before the claim, so the mirror's lag is no excuse.
	if !c.history.since(c.now().Add(-eventAge), empty) || !c.history.changedByHand[name] && !c.history.since(c.now().Add(-runnerAge), func(m moment) bool { return m.nodes[name].cordoned }) {
		c.failGate("%s starts on %s, which is not cordoned and empty", r.Run.Step, name)
	}
}

// GateEnded records what a run's receiver has answered.
func (c *gateJudge) GateEnded(run *ebbv1.StepRun, outcome ebbv1.StepOutcome) {
	for _, r := range c.runs {
		if r.Run.GateId == run.GateId && r.Run.Number == run.Number && (r.outcome == 0 || outcome == ebbv1.StepOutcome_STEP_OUTCOME_DONE) {
			r.outcome, r.endedAt = outcome, c.now()
		}
	}
}

// StepRunnerKilled records that a runner's runs were interrupted.
func (c *gateJudge) StepRunnerKilled(runner int) {
	for _, r := range c.runs {
		if r.runner == runner && r.outcome == 0 {
			r.outcome, r.endedAt = ebbv1.StepOutcome_STEP_OUTCOME_UNKNOWN, c.now()
		}
	}
}

// guards returns the steps and the window that should keep an alloc from being stopped now.
func (c *gateJudge) guards(a sim.Change) (held []*ebbv1.OverriddenGate) {
	names, _ := c.unpassedUnderCordon(atCordoned, a.Node)
	for _, name := range names {
		held = append(held, &ebbv1.OverriddenGate{Step: name, Point: atCordoned})
	}
	name := c.history.present().jobs[a.Job].BeforeMove
	fresh := func(r *gateRun) bool {
		return r.Run.Step == name && r.Alloc.GetId() == a.Alloc && r.passed() && c.now().Sub(r.endedAt) <= passAge+c.Slack
	}
	if step := c.stepNamed(name); name != "" && (step == nil || c.applies(step, a.Node) && !slices.ContainsFunc(c.runs, fresh)) {
		held = append(held, &ebbv1.OverriddenGate{Step: name, Point: atMove, Job: a.Job})
	}
	if c.outsideWindow(a.Job) {
		held = append(held, &ebbv1.OverriddenGate{Point: atMove, Job: a.Job})
	}
	return held
}

// judgeGuardedStop checks that no guarded move happens without a pass or a forcing deadline. The caller checks that force was allowed.
func (c *gateJudge) judgeGuardedStop(call Call, a sim.Change, drains []*drain) {
	held, j := c.guards(a), c.history.present().jobs[a.Job]
	switch {
	case len(held) > 0 && !call.Forced:
		c.failGate("%s was stopped on %s without force, and was held by %v", a.Job, a.Node, held[0])
	case len(held) > 0:
		c.Tally[map[bool]string{true: "stop that overrode a window", false: "stop that overrode a step"}[held[len(held)-1].Step == ""]]++
		// A window may have closed, or a pass expired, after the coordinator had decided on the stop.
		held = slices.DeleteFunc(held, func(gate *ebbv1.OverriddenGate) bool {
			return gate.Step == "" && c.closed[a.Job][0] > 0 || gate.Point == atMove && slices.ContainsFunc(c.runs, func(r *gateRun) bool { return r.Alloc.GetId() == a.Alloc && r.passed() })
		})
		if len(drains) == 1 && drains[0].ending == nil {
			c.overridden[drains[0].id] = append(c.overridden[drains[0].id], held...)
		}
	case j.BeforeMove != "":
		c.Tally["stop after a pass"]++
	case j.Window != "":
		c.Tally["stop in a window"]++
	}
	if !call.Forced {
		c.judgeNoStepSincePass(a)
	}
}

// judgeNoStepSincePass checks that no other copy's step has run between an alloc's pass and its stop. It could have handed the alloc its role back.
func (c *gateJudge) judgeNoStepSincePass(a sim.Change) {
	for _, r := range slices.Backward(c.runs) {
		if r.Alloc.GetId() == a.Alloc && r.passed() {
			return
		}
		gated := slices.ContainsFunc(c.runs, func(own *gateRun) bool { return own.Alloc.GetId() == a.Alloc })
		// A bridge that lags behind the log may still act on a move that the coordinator has taken back.
		if gated && r.Alloc.GetJob() == a.Job && r.Alloc.Id != a.Alloc && c.requests.open(a.Node) != nil && len(c.requests.recentDrains(a.Node)) == 1 && c.calls.stops[a.Alloc] == nil {
			c.failGate("%.8s of %s was stopped on a pass from before the step of another copy", a.Alloc, a.Job)
		}
	}
}

// judgeGatedStart checks that a drain starts only just after its start steps have passed, unless it is urgent.
func (c *gateJudge) judgeGatedStart(d *drain, urgent bool, at time.Time) {
	var last time.Time
	names, of := c.unpassed(atStart, d.node, func(r *gateRun) bool { return r.DrainId == d.id })
	for _, r := range c.runs {
		if r.DrainId == d.id && r.at(atStart) && r.passed() {
			last = later(last, r.endedAt)
		}
	}
	switch {
	case of == 0:
	case urgent:
		for _, name := range names {
			c.Tally["start that overrode a step"]++
			c.overridden[d.id] = append(c.overridden[d.id], &ebbv1.OverriddenGate{Step: name, Point: atStart})
		}
	case len(names) > 0 || at.Sub(last) > passAge+c.Slack:
		c.failGate("%s started, and its start steps have not just passed", d.node)
	default:
		c.Tally["start after a pass"]++
	}
}

// judgeGatedEnding checks that an ending lists what was overridden, and blames a step only if one has gone wrong.
func (c *gateJudge) judgeGatedEnding(d *drain, at time.Time) {
	want := c.overridden[d.id]
	if names, _ := c.unpassedUnderCordon(atCordoned, d.node); d.complete() && len(names) > 0 && c.history.present().nodes[d.node].deletedAt.IsZero() {
		if want = append(slices.Clip(want), &ebbv1.OverriddenGate{Step: names[0], Point: atCordoned}); !c.requests.mayForce(d, at) {
			c.failGate("%s is complete without force, and has not passed %s", d.node, names[0])
		}
	}
	for _, gate := range want {
		same := func(listed *ebbv1.OverriddenGate) bool {
			return listed.Step == gate.Step && listed.Point == gate.Point && listed.Job == gate.Job
		}
		if !slices.ContainsFunc(d.ending.Overridden, same) {
			c.failGate("the ending of %s does not say that %v was overridden", d.node, gate)
		}
	}
	if d.ending.Reason == ebbv1.EndReason_END_REASON_STEP_FAILED && !c.mayHaveFailed(d.node, "") {
		c.failGate("the drain of %s is said to have a failed step, and none has failed", d.node)
	}
}

// mayHaveFailed reports whether a step has been refused on a node, or is a command, whose claim can lapse. An empty name matches every step.
func (c *gateJudge) mayHaveFailed(nodeName, stepName string) bool {
	return slices.ContainsFunc(c.Policy.GetSteps(), func(step *ebbv1.PolicyStep) bool {
		refused := func(r *gateRun) bool {
			return r.Run.Step == step.Spec.Name && r.NodeName == nodeName && r.outcome == ebbv1.StepOutcome_STEP_OUTCOME_FAILED
		}
		return cmp.Or(stepName, step.Spec.Name) == step.Spec.Name && (!step.Repeatable || slices.ContainsFunc(c.runs, refused))
	})
}

// owedReturns returns the returned steps that have not passed on a node since a drain last worked on it.
func (c *gateJudge) owedReturns(nodeName string) (names []string, of int) {
	var worked time.Time
	for _, r := range c.runs {
		if r.NodeName == nodeName && r.at(atCordoned, atEmpty) {
			worked = r.startedAt
		}
	}
	for _, d := range c.requests.ordered {
		if d.node == nodeName && d.ending.GetPhase() == ebbv1.Phase_PHASE_COMPLETE {
			worked = later(worked, d.startedAt)
		}
	}
	if worked.IsZero() {
		return nil, 0
	}
	return c.unpassed(atReturned, nodeName, func(r *gateRun) bool { return r.startedAt.After(worked) })
}

func (c *gateJudge) judgeGatedUncordon(nodeName string) {
	names, of := c.owedReturns(nodeName)
	if c.Tally["uncordon after a pass"] += min(of, 1); len(names) > 0 && !c.history.changedByHand[nodeName] {
		c.failGate("%s was uncordoned before %s had passed", nodeName, names[0])
	}
}

func (c *gateJudge) judgeGatedCheck(nodeName string) {
	names, of := c.unpassedUnderCordon(atEmpty, nodeName)
	if c.Tally["safe check after a pass"] += min(of, 1); len(names) > 0 {
		c.failGate("%s is said to be safe before %s has passed", nodeName, names[0])
	}
}

// whyGatesUnsettled returns "" unless a node is back in service without its returned steps, whoever has lifted its cordon.
func (c *gateJudge) whyGatesUnsettled() string {
	nodes := c.history.present().nodes
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		if names, _ := c.owedReturns(name); len(names) > 0 && nodes[name].up && !nodes[name].cordoned && !c.requests.open(name).running() {
			return name + " is back in service, and " + names[0] + " has not passed"
		}
	}
	return ""
}

// isRealGate reports whether a step can still block a drain once every receiver is prompt.
func (c *gateJudge) isRealGate(d *drain, b *ebbv1.Blocker) bool {
	if b.Step == "" {
		name := c.history.present().jobs[b.Job].BeforeMove
		return name != "" && c.stepNamed(name) == nil
	}
	return !b.WaitingHelps && c.mayHaveFailed(d.node, b.Step)
}

// mayBeHeld reports whether a gate may keep an alloc from being stopped once every receiver is prompt.
func (c *gateJudge) mayBeHeld(a sim.Change, status *ebbv1.DrainStatus) bool {
	return slices.ContainsFunc(status.Blockers, func(b *ebbv1.Blocker) bool {
		return b.Reason == ebbv1.BlockReason_BLOCK_REASON_STEP && (b.Job == "" || b.Job == a.Job)
	})
}
