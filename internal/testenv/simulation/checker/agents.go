package checker

import (
	"maps"
	"slices"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// agentJudge checks the promises of docs/agent.md. The agents' reboots are also judged as a roll.
// It assumes that a node's sentinel is written at most once in a run.
type agentJudge struct {
	rolls *rollJudge
	roll  *roll
	// sentinels says whether a node's sentinel is there. It has only the nodes that have had one.
	sentinels map[string]bool
}

// AgentsInstalled records that the nodes run agents with these steps and retries, and that the policy gives their drains these options.
func (c *agentJudge) AgentsInstalled(id string, options *ebbv1.DrainRequest, steps []*ebbv1.StepSpec, retries uint32) {
	c.rolls.RollRequested(&ebbv1.RollRequest{Id: id, Drain: options, Steps: steps}, retries)
	c.roll, c.sentinels = c.rolls.rolls[id], map[string]bool{}
	c.roll.byAgents = true
}

// Sentinel records that a node's sentinel was written or removed.
func (c *agentJudge) Sentinel(name string, there bool) {
	if _, had := c.sentinels[name]; had || there {
		c.sentinels[name] = there
	}
}

// AgentKilled records that a node's agent has died with its command.
func (c *agentJudge) AgentKilled(name string) { c.rolls.interrupt(c.roll.node(name)) }

// AgentStepStarted checks a step at the moment when an agent starts it.
func (c *agentJudge) AgentStepStarted(name, step string) {
	there, had := c.sentinels[name]
	n, reboot := c.roll.node(name), c.roll.Steps[slices.IndexFunc(c.roll.Steps, (*ebbv1.StepSpec).GetReboots)]
	switch {
	case !had:
		c.fail("%s starts on %s, which has had no sentinel", step, name)
	case step != c.roll.Steps[0].Name:
	case n.finishedOnce:
		c.fail("%s begins a second reboot for one sentinel", name)
	case n.said.GetPhase() <= ebbv1.RollPhase_ROLL_PHASE_STARTING && !c.rolls.succeeded(c.roll, name, reboot):
		// Each turn of a node has to check its sentinel anew.
		n.runs = slices.DeleteFunc(n.runs, func(run *stepRun) bool { return run.step == step })
		if !there {
			c.rolls.Tally["sentinel that was gone at its turn"]++
		}
	}
	if step == reboot.Name {
		c.rolls.Tally["reboot by an agent"]++
	}
	c.rolls.StepStarted(c.roll.Id, name, step)
}

func (c *agentJudge) fail(format string, args ...any) { c.rolls.fail("of agent.md", format, args...) }

// WhyRebootsUnsettled is called while the agents run and the cluster has stopped changing.
// It returns "" if each node that has a sentinel has had its reboot, or waits for a drain, a person or a limit.
func (c *agentJudge) WhyRebootsUnsettled(reply *ebbv1.RollReply) string {
	for _, name := range slices.Sorted(maps.Keys(c.sentinels)) {
		n := c.roll.node(name)
		switch phase := n.said.GetPhase(); {
		case !c.sentinels[name] && phase == ebbv1.RollPhase_ROLL_PHASE_QUEUED && n.drain == nil:
			return name + " is queued for a reboot, and has no sentinel"
		case !c.sentinels[name] || !c.rolls.history.present().nodes[name].deletedAt.IsZero():
		case phase == ebbv1.RollPhase_ROLL_PHASE_UNSPECIFIED:
			return name + " has a sentinel, and no reboot"
		case phase == ebbv1.RollPhase_ROLL_PHASE_DONE:
			c.rolls.Tally["sentinel that outlasted its reboot"]++
		}
	}
	if reply.Roll.GetState() == ebbv1.RollState_ROLL_STATE_HALTED {
		c.rolls.Tally["reboots halted"]++
	}
	return c.rolls.WhyRollUnsettled(c.roll.Id, reply)
}
