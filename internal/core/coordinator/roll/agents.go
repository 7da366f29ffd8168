package roll

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ebb/ebb/internal/core/coordinator/runners"
	"github.com/ebb/ebb/internal/core/coordinator/txn"
	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// An agent reports every activeInterval while its node is under way, and otherwise at most every waitingInterval.
	activeInterval  = 400 * time.Millisecond
	waitingInterval = time.Second
	// In a long queue an agent reports less often, so that all of them together send about one report each queueShare.
	queueShare      = 10 * time.Millisecond
	longestInterval = time.Minute
	// reconnectTime is how long an agent may take to find a new leader after an outage.
	reconnectTime = time.Minute
)

// agents takes in the agents' reports, and answers them.
type agents struct {
	*txn.Txn
	rolls *Rolls
	// byNode has the latest report from each node. Reports are repeated, so they are not stored.
	byNode map[string]*agent
	// unread has the nodes whose reports differ from what is stored.
	unread map[string]bool
	// blocker is why no node started at blockerAt. Every waiting agent is told of it, so it is not computed for each.
	blocker   *ebbv1.Blocker
	blockerAt time.Time
}

type agent struct {
	*ebbv1.AgentReport
	caller *ebbv1.Caller
	// nextAt is when the agent's next report is due.
	nextAt time.Time
}

// HearAgent takes in an agent's report for the next step, and returns what is stored now. The reply is valid until the next step.
func (rs *Rolls) HearAgent(report *ebbv1.AgentReport, caller *ebbv1.Caller, now time.Time) *ebbv1.AgentReply {
	if rs.SetTime(now); !rs.Mirror.Populated() {
		return &ebbv1.AgentReply{Waiting: explain.StaleMirror(rs.Snapshot), ReportIn: durationpb.New(waitingInterval)}
	}
	node, err := rules.NodeFor(rs.Snapshot, caller, report.Node)
	if err = cmp.Or(rules.CheckAgentReport(report, caller), err); err == nil {
		err = rules.CheckMachine(node, report)
	}
	if err != nil {
		return &ebbv1.AgentReply{Error: err.Error()}
	}
	return rs.agents.hear(node, &agent{AgentReport: report, caller: caller, nextAt: now})
}

func (as *agents) hear(node *ebbv1.Node, a *agent) *ebbv1.AgentReply {
	n := as.State.Rolls.Node(state.AgentRollID, node.Id)
	reply := &ebbv1.AgentReply{Node: state.NodeRef(node), Reboot: n}
	as.byNode[node.Id] = a
	if as.rolls.runners.Hear(runners.Group{RequestID: state.AgentRollID, NodeID: node.Id}, a.Runner); n != nil {
		reply.Due, reply.Granted = as.rolls.steps.due(n), as.rolls.steps.granted(n, a.Runner.RunnerId)
		reply.Waiting = as.whyWaiting(n)
	}
	if rules.AgentHasNews(n, a.AgentReport) || as.State.Rolls.Get(state.AgentRollID) == nil {
		as.unread[node.Id] = true
	}
	interval := as.interval(n, as.unread[node.Id] || len(reply.Granted) > 0)
	if a.nextAt = as.Now.Add(interval); interval > 0 {
		reply.ReportIn = durationpb.New(interval)
	}
	return reply
}

// interval returns how soon a node's agent has to report again, or 0 if it need not. n may be nil.
func (as *agents) interval(n *ebbv1.RollNode, pending bool) time.Duration {
	queue := as.rolls.turns.queue(state.AgentRollID)
	slow := min(max(time.Duration(len(queue))*queueShare, waitingInterval), longestInterval)
	switch {
	case state.UnderWay(n):
		return activeInterval
	case n.GetHoldsSlot():
		return waitingInterval
	case n != nil && queued(n):
		if next := min(2*width(as.State.Rolls.Get(state.AgentRollID)), len(queue)); n.Position <= queue[next-1].Position {
			return waitingInterval
		}
		return slow
	case pending:
		return slow
	case n.GetAgent().GetSentinel() != "" && n.Phase != ebbv1.RollPhase_ROLL_PHASE_DONE:
		// A person may have the node tried again.
		return longestInterval / 4
	default:
		return 0
	}
}

// silence returns how long a node's agent has been overdue. A new leader gives the agents time to find it.
func (as *agents) silence(nodeID string) time.Duration {
	if a := as.byNode[nodeID]; a != nil {
		return as.Now.Sub(a.nextAt)
	}
	return as.Now.Sub(as.rolls.runners.Began)
}

// count returns how many nodes have an agent that is at most a little late with its report.
func (as *agents) count() (n uint32) {
	for nodeID, a := range as.byNode {
		if !a.Runner.Leaving && as.silence(nodeID) < dropAfter+reconnectTime {
			n++
		}
	}
	return n
}

// expected reports whether this leader has not heard a node's agent only because it has just begun.
func (as *agents) expected(nodeID string) bool {
	return as.byNode[nodeID] == nil && as.silence(nodeID) < reconnectTime
}

// present reports whether a node's agent would claim its steps.
func (as *agents) present(nodeID string) bool {
	a := as.byNode[nodeID]
	return a != nil && !a.Runner.Leaving && as.silence(nodeID) <= runners.PresentFor
}

// whyWaiting says why a node's reboot does not start or go on, or returns "".
func (as *agents) whyWaiting(n *ebbv1.RollNode) string {
	switch pauses := rules.RollPauses(as.Snapshot, n.RequestId); {
	case state.RollNodeEnded(n):
		return ""
	case !as.Mirror.Fresh(as.Now):
		return explain.StaleMirror(as.Snapshot)
	case rules.StepPaused(as.Snapshot, n):
		return explain.RollPaused(pauses).Message
	case !queued(n):
		return ""
	}
	if as.Now.Sub(as.blockerAt) >= waitingInterval {
		_, as.blocker = as.rolls.turns.next(as.State.Rolls.Get(n.RequestId))
		as.blockerAt = as.Now
	}
	return cmp.Or(explain.RebootWait(as.Snapshot, n, as.rolls.reboots.wait(n)), explain.ForAgent(as.blocker))
}

// store brings the log up to date with the reports.
func (as *agents) store() {
	for _, nodeID := range state.TakeSorted(&as.unread) {
		a, node, n := as.byNode[nodeID], as.Mirror.Node(nodeID), as.State.Rolls.Node(state.AgentRollID, nodeID)
		switch as.rolls.reboots.create(); {
		case node == nil || !rules.AgentHasNews(n, a.AgentReport):
		case rules.AsksForReboot(n, a.AgentReport):
			as.rolls.reboots.enqueue(node, &ebbv1.AgentRequest{Caller: a.caller, At: as.Stamp(), Sentinel: a.GetSentinel(), RebootedAt: n.GetAgent().GetRebootedAt()})
		default:
			as.update(n, a)
		}
		as.Checkpoint()
	}
}

func (as *agents) update(n *ebbv1.RollNode, a *agent) {
	if rules.SentinelChanged(n, a.AgentReport) {
		n.Agent.Sentinel = *a.Sentinel
	}
	if rules.AgentRestarted(n, a.AgentReport) {
		n.Agent.Restarted, n.Agent.RebootedAt = true, as.Stamp()
	}
	if needsNoReboot(n) {
		as.rolls.reboots.drop(n, sentinelGone)
	} else {
		as.SaveRollNode(n)
	}
}

// begin gives a node that takes its slot the steps and the settings that its agent has now.
func (as *agents) begin(n *ebbv1.RollNode) (steps []*ebbv1.StepSpec) {
	a := as.byNode[n.Node.Id]
	n.Agent.IgnoreSystem, n.Agent.Retries, n.Agent.StepTimeout = a.IgnoreSystem, a.Runner.Retries, proto.CloneOf(a.Runner.StepTimeout)
	return a.Steps
}

// forget removes what is known of a node that has left the cluster.
func (as *agents) forget(nodeID string) {
	delete(as.byNode, nodeID)
	delete(as.unread, nodeID)
	as.rolls.runners.Forget(runners.Group{RequestID: state.AgentRollID, NodeID: nodeID})
}
