package roll

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/core/coordinator/txn"
	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// dropAfter is how long a node stays in the queue while its agent is silent.
	dropAfter = 10 * time.Minute
	// yieldFor is how long a node waits after it has given up its slot because it was not ready to start.
	yieldFor = time.Minute
	// turnOver is the message of a node that loses its turn before its drain has started.
	turnOver = "cancelled for now: the window for reboots has closed, or the node has left service"
	// sentinelGone is the message of a node for which needsNoReboot is true.
	sentinelGone = "its sentinel is gone"
)

// reboots keeps the agents' roll. That roll differs from the others in three ways: nodes join it one by one, the policy has its limits,
// and each node has its own runner.
type reboots struct {
	*txn.Txn
	rolls *Rolls
	// applied is the policy whose limits the roll has.
	applied *state.Policy
	// compiled has the windows of compiledFrom that apply only to reboots. It is nil until it has been needed.
	compiled, compiledFrom *state.Policy
	// last is the highest position of any node, or 0 until that has been needed.
	last uint32
}

func forAgents(roll *ebbv1.Roll) bool { return roll.Request.Id == state.AgentRollID }

// create stores the roll if it does not exist, so that it can be paused before the first reboot.
func (r *reboots) create() {
	if r.State.Rolls.Get(state.AgentRollID) == nil {
		r.configure(&ebbv1.Roll{
			RequestedAt: r.Stamp(), EndedAt: r.Stamp(), State: ebbv1.RollState_ROLL_STATE_COMPLETE, Ordered: true,
			Mark: strconv.FormatUint(r.Serial(), 36), SteerAfter: 1,
		})
	}
}

// followPolicy gives the roll the limits of the present policy.
func (r *reboots) followPolicy() {
	if roll := r.State.Rolls.Get(state.AgentRollID); roll == nil && r.State.Policy.GetReboots() != nil && !r.DryRun {
		r.create()
	} else if roll != nil && r.applied != r.State.Policy {
		r.configure(roll)
	}
}

func (r *reboots) configure(roll *ebbv1.Roll) {
	r.applied = r.State.Policy
	request, id := rules.AgentRoll(r.applied.GetReboots()), state.ScheduleOf(state.AgentRollID)
	if proto.Equal(request, roll.Request) && r.State.Schedule(id) != nil {
		return
	}
	s := cmp.Or(r.State.Schedule(id), &ebbv1.Schedule{Id: id})
	s.Concurrency, s.Spacing, s.MaxFailures = max(request.Drain.Concurrency, 1), request.Drain.Spacing, request.Drain.GetMaxFailures()
	r.SaveSchedule(s)
	roll.Request = request
	r.SaveRoll(roll)
	for _, n := range r.rolls.turns.queue(state.AgentRollID) {
		if zone := r.zoneOf(n.Node.Id); zone != n.Zone {
			n.Zone = zone
			r.SaveRollNode(n)
			r.Checkpoint()
		}
	}
}

func (r *reboots) windows() *state.Policy {
	if r.compiled == nil || r.compiledFrom != r.State.Policy {
		r.compiledFrom = r.State.Policy
		r.compiled, _ = state.CompilePolicy(&ebbv1.Policy{Windows: r.compiledFrom.GetReboots().GetWindows()})
	}
	return r.compiled
}

func (r *reboots) zoneOf(nodeID string) string {
	return r.Mirror.Node(nodeID).GetLabels()[r.State.Rolls.Get(state.AgentRollID).Request.Drain.OneAtATimeBy]
}

// open has the roll run again, if it has ended.
func (r *reboots) open() {
	if roll := r.State.Rolls.Get(state.AgentRollID); !state.RollOpen(roll) {
		roll.State, roll.RequestedAt, roll.EndedAt, roll.SteerAfter = ebbv1.RollState_ROLL_STATE_RUNNING, r.Stamp(), nil, 1
		r.SaveRoll(roll)
		s := r.rolls.schedule(roll)
		s.Failures, s.LastFailure = 0, ""
		r.SaveSchedule(s)
	}
}

func (r *reboots) nextPosition() uint32 {
	if r.last == 0 {
		for n := range r.State.Rolls.EachNode(state.AgentRollID) {
			r.last = max(r.last, n.Position)
		}
	}
	r.last++
	return r.last
}

// enqueue puts a node at the end of the queue, in place of its last reboot.
func (r *reboots) enqueue(node *ebbv1.Node, request *ebbv1.AgentRequest) {
	r.open()
	n := &ebbv1.RollNode{
		RequestId: state.AgentRollID, Node: state.NodeRef(node), Phase: ebbv1.RollPhase_ROLL_PHASE_QUEUED,
		Position: r.nextPosition(), Zone: r.zoneOf(node.Id), Agent: request,
	}
	r.rolls.turns.waiting[n.RequestId] = append(r.rolls.turns.queue(n.RequestId), n)
	r.rolls.publish(n)
}

// needsNoReboot reports whether a queued node has lost its sentinel before any step has worked on it.
func needsNoReboot(n *ebbv1.RollNode) bool { return queued(n) && n.Agent.Sentinel == "" && !worked(n) }

// drop takes a node out of the queue. Its agent can ask again at any time.
func (r *reboots) drop(n *ebbv1.RollNode, why string) {
	n.Agent.Sentinel = ""
	r.rolls.end(n, ebbv1.RollPhase_ROLL_PHASE_SKIPPED, why)
	r.rolls.turns.forget(n.RequestId)
}

// yield moves a node that is in service from its slot to the end of the queue, so that it does not hold up the others.
func (r *reboots) yield(n *ebbv1.RollNode, wait time.Duration, why string) {
	n.Position, n.Agent.NotBefore = r.nextPosition(), timestamppb.New(r.Now.Add(wait))
	r.rolls.turns.requeue(n, words.Clip(why, maxMessageBytes))
}

// giveUpTurn puts a node back in the queue if its drain has not started, and could no longer begin its turn. It reports whether it has.
// A pause, a limit or a slow step can come between a node's turn and its drain.
func (r *reboots) giveUpTurn(roll *ebbv1.Roll, n *ebbv1.RollNode) bool {
	d := r.State.Drain(n.Node.Id)
	starting := n.Phase == ebbv1.RollPhase_ROLL_PHASE_STARTING && state.CurrentStep(n).GetState() != ebbv1.StepState_STEP_STATE_CLAIMED
	scheduled := n.Phase == ebbv1.RollPhase_ROLL_PHASE_DRAINING && d.GetPhase() == ebbv1.Phase_PHASE_SCHEDULED && len(d.Requests) == 1
	switch {
	case n.Agent == nil || n.Drain != nil || !starting && !scheduled || r.Mirror.Node(n.Node.Id) == nil:
		return false
	case rules.WaitOfReboot(r.Snapshot, n).Reason != rules.NodeOutOfService && r.blocker(roll, n) == nil:
		return false
	case scheduled:
		r.rolls.drains.Cancel(d, turnOver, false)
	default:
		r.rolls.turns.requeue(n, turnOver)
	}
	return true
}

// retry begins a new reboot of a node that is back in service after its last one has failed or was cancelled.
func (r *reboots) retry(n *ebbv1.RollNode) {
	r.enqueue(r.Mirror.Node(n.Node.Id), &ebbv1.AgentRequest{Caller: n.Agent.Caller, At: r.Stamp(), Sentinel: n.Agent.Sentinel, RebootedAt: n.Agent.RebootedAt})
}

// retryLater puts a node whose drain has just failed back in service, if the policy says so. It reports whether it has.
func (r *reboots) retryLater(n *ebbv1.RollNode, why string) bool {
	wait, hold, node := r.State.Policy.GetReboots().GetRetryAfter(), r.State.Hold(n.Node.Id), r.Mirror.Node(n.Node.Id)
	othersNeedCordon := hold != nil && !state.RollMayLift(hold) || state.Open(r.State.Drain(n.Node.Id))
	if n.Agent == nil || wait == nil || worked(n) || node == nil || node.Down || node.Unready || othersNeedCordon {
		return false
	}
	if hold != nil {
		r.rolls.cordons.Restore(hold, why)
	}
	s := r.State.Schedule(state.ScheduleOf(n.RequestId))
	s.Failures = max(s.Failures, 1) - 1
	r.SaveSchedule(s)
	r.yield(n, wait.AsDuration(), why)
	return true
}

// wait returns why a queued node cannot start for a reason of its own. The nodes behind it may then pass it.
func (r *reboots) wait(n *ebbv1.RollNode) rules.RebootWait {
	if n.Agent == nil {
		return rules.RebootWait{}
	} else if !r.rolls.agents.present(n.Node.Id) {
		return rules.RebootWait{Reason: rules.AgentSilent}
	}
	return rules.WaitOfReboot(r.Snapshot, n)
}

// blocker returns what the policy's settings for reboots have against a node's drain now, or nil.
func (r *reboots) blocker(roll *ebbv1.Roll, n *ebbv1.RollNode) *ebbv1.Blocker {
	if !forAgents(roll) {
		return nil
	} else if err := rules.CheckFeatures(r.Snapshot, roll.Request.Drain); err != nil {
		return explain.RebootOptions(n, err)
	} else if opens := r.windows().Opening(r.Now, cmp.Or(roll.Request.Drain.Deadline, durationpb.New(rules.DefaultDeadline))); !opens.Equal(r.Now) {
		return explain.RebootWindow(r.Snapshot, n, opens)
	}
	return nil
}

// expire drops the queued nodes whose agents or sentinels are gone, and removes the nodes that have left the cluster.
func (r *reboots) expire() {
	if !r.Mirror.Fresh(r.Now) {
		return
	}
	for _, n := range r.State.Rolls.Nodes(state.AgentRollID) {
		switch deleted := r.Mirror.Node(n.Node.Id) == nil; {
		case queued(n) && deleted:
			r.drop(n, "it was deleted from the cluster")
		case needsNoReboot(n):
			r.drop(n, sentinelGone)
		case queued(n) && r.rolls.agents.silence(n.Node.Id) > dropAfter:
			r.drop(n, "its agent has been silent for "+words.Duration(dropAfter))
		case deleted && state.RollNodeEnded(n) && !n.HoldsSlot && r.Now.Sub(n.EndedAt.AsTime()) > 24*time.Hour:
			r.rolls.forgetNode(n)
		}
		r.Checkpoint()
	}
	for _, nodeID := range slices.Collect(maps.Keys(r.rolls.agents.byNode)) {
		if r.Mirror.Node(nodeID) == nil {
			r.rolls.agents.forget(nodeID)
		}
	}
}
