package roll

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ebb/ebb/internal/core/coordinator/runners"
	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/limits"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// pageBytes is the size at which a page of nodes ends. In JSON a page is about three times as large.
	pageBytes = 200 << 10
	// maxListed is how many rolls a status lists.
	maxListed = 10
	// minOverrun is how much longer than a typical node any node may take before the roll has no estimate.
	minOverrun = time.Minute
)

func (rs *Rolls) count(roll *ebbv1.Roll) *ebbv1.RollStatus {
	s := &ebbv1.RollStatus{}
	for n := range rs.State.Rolls.EachNode(roll.Request.Id) {
		// The agents' roll keeps each node's last reboot, also from before it last opened.
		if forAgents(roll) && state.RollNodeEnded(n) && !n.HoldsSlot && n.EndedAt.AsTime().Before(roll.RequestedAt.AsTime()) {
			continue
		}
		switch s.Total++; n.Phase {
		case ebbv1.RollPhase_ROLL_PHASE_QUEUED:
			s.Queued++
		case ebbv1.RollPhase_ROLL_PHASE_DONE:
			if s.Done++; rules.LeftCordoned(rs.Snapshot, n) {
				s.LeftCordoned++
			}
		case ebbv1.RollPhase_ROLL_PHASE_SKIPPED:
			s.Skipped++
		case ebbv1.RollPhase_ROLL_PHASE_FAILED:
			s.Failed++
		case ebbv1.RollPhase_ROLL_PHASE_CANCELLED:
			s.Cancelled++
		default:
			s.UnderWay++
		}
	}
	return s
}

// Status sums up a roll.
func (rs *Rolls) Status(roll *ebbv1.Roll) *ebbv1.RollStatus {
	id, s := roll.Request.Id, rs.count(roll)
	s.Request, s.State, s.At, s.EndedAt, s.Steered = requestRef(roll), roll.State, rs.Stamp(), roll.EndedAt, rs.steering.steered(roll)
	if forAgents(roll) {
		s.Agents = rs.agents.count()
	}
	if !state.RollOpen(roll) {
		return s
	}
	runner := rs.runners.Present(runners.Group{RequestID: id})
	if runner != nil {
		s.Runner = cmp.Or(runner.RunnerName, runner.RunnerId)
	}
	switch pauses := rules.RollPauses(rs.Snapshot, id); {
	case !rs.Mirror.Fresh(rs.Now) && roll.State == ebbv1.RollState_ROLL_STATE_RUNNING:
		s.Blocker = &ebbv1.Blocker{Reason: ebbv1.BlockReason_BLOCK_REASON_MIRROR_STALE, Since: s.At, WaitingHelps: true, Message: explain.StaleMirror(rs.Snapshot)}
	case s.Queued > 0 || roll.State == ebbv1.RollState_ROLL_STATE_HALTED:
		_, s.Blocker = rs.turns.next(roll)
	case len(pauses) > 0:
		s.Blocker = explain.RollPaused(pauses)
	case runner == nil && !forAgents(roll):
		s.Blocker = explain.NoRunner(roll)
	}
	if s.Blocker == nil || s.Blocker.Reason == ebbv1.BlockReason_BLOCK_REASON_QUEUED {
		s.Remaining = rs.estimate(roll)
	}
	return s
}

// estimate returns how long a roll still takes if its other nodes take as long as those that are done, or nil if none is.
// It also returns nil while a node under way gives reason to doubt that.
func (rs *Rolls) estimate(roll *ebbv1.Roll) *durationpb.Duration {
	var total, youngest, oldest time.Duration
	done, underWay, queuedIn := 0, 0, map[string]int{}
	for n := range rs.State.Rolls.EachNode(roll.Request.Id) {
		switch age := rs.Now.Sub(n.StartedAt.AsTime()); {
		case n.Phase == ebbv1.RollPhase_ROLL_PHASE_DONE:
			done, total = done+1, total+n.EndedAt.AsTime().Sub(n.StartedAt.AsTime())
		case queued(n):
			queuedIn[n.Zone]++
		case state.UnderWay(n) && rs.waits(n.Node.Id):
			return nil
		case state.UnderWay(n):
			oldest = max(oldest, age)
			if underWay++; underWay == 1 || age < youngest {
				youngest = age
			}
		}
	}
	typical := roll.Request.StepTime.AsDuration()
	if done > 0 {
		typical = total / time.Duration(done)
	} else if typical == 0 {
		return nil
	}
	if oldest > typical+max(typical, minOverrun) || len(queuedIn) == 0 && youngest > typical {
		return nil
	}
	left, atOnce := max(typical-youngest, 0), max(underWay, 1)
	for _, nodes := range queuedIn {
		left += max(time.Duration((nodes+atOnce-1)/atOnce)*typical, time.Duration(nodes)*roll.Request.Drain.Spacing.AsDuration())
	}
	return durationpb.New(left)
}

// Listed returns the status of one roll, or with an empty id that of the latest ones. Open rolls come first.
func (rs *Rolls) Listed(requestID string) (listed []*ebbv1.RollStatus) {
	if roll := rs.State.Rolls.Get(requestID); roll != nil {
		return []*ebbv1.RollStatus{rs.Status(roll)}
	} else if requestID != "" {
		return nil
	}
	var rolls []*ebbv1.Roll
	for _, id := range rs.State.Rolls.IDs() {
		if rs.State.Rolls.HasNodes(id) {
			rolls = append(rolls, rs.State.Rolls.Get(id))
		}
	}
	latest := func(roll *ebbv1.Roll) time.Time { return cmp.Or(roll.EndedAt, rs.Stamp()).AsTime() }
	slices.SortStableFunc(rolls, func(a, b *ebbv1.Roll) int { return latest(b).Compare(latest(a)) })
	for _, roll := range rolls[:min(len(rolls), maxListed)] {
		listed = append(listed, rs.Status(roll))
	}
	return listed
}

// Unfinished returns a node's records in the rolls that have yet to finish with it, or whose sentinel is still there.
func (rs *Rolls) Unfinished(nodeID string) (nodes []*ebbv1.RollNode) {
	for _, id := range rs.State.Rolls.IDs() {
		if n := rs.State.Rolls.Node(id, nodeID); n != nil && (!state.RollNodeEnded(n) || n.HoldsSlot || n.Agent.GetSentinel() != "") {
			nodes = append(nodes, brief(n))
		}
	}
	return nodes[:min(len(nodes), maxListed)]
}

// RunnerAway returns for how long an open roll has had no 'ebb roll' process, as far as this leader knows. It is zero if the roll has one or needs none.
func (rs *Rolls) RunnerAway(roll *ebbv1.Roll) time.Duration {
	group := runners.Group{RequestID: roll.Request.Id}
	if !state.RollOpen(roll) || forAgents(roll) || rs.runners.Present(group) != nil {
		return 0
	}
	return min(rs.Now.Sub(rs.runners.LastHeard(group)), rs.Now.Sub(roll.RequestedAt.AsTime()))
}

// Halted counts the rolls that wait for a person because of their failures.
func (rs *Rolls) Halted() (n int) {
	for _, id := range rs.State.Rolls.IDs() {
		if rs.State.Rolls.Get(id).State == ebbv1.RollState_ROLL_STATE_HALTED {
			n++
		}
	}
	return n
}

func noSuchRoll(id string) *ebbv1.RollReply {
	return &ebbv1.RollReply{Error: fmt.Sprintf("no roll with the id %q was accepted in the last seven days", words.Clip(id, limits.MaxIDBytes))}
}

// Query answers a query. The reply shares memory with the state, and is valid until the next step.
func (rs *Rolls) Query(q *ebbv1.RollQuery, now time.Time) *ebbv1.RollReply {
	rs.SetTime(now)
	roll := rs.State.Rolls.Get(q.RequestId)
	if roll == nil {
		return noSuchRoll(q.RequestId)
	}
	reply, size := &ebbv1.RollReply{Roll: rs.Status(roll)}, 0
	if q.UnderWayOnly {
		for _, n := range slices.DeleteFunc(rs.State.Rolls.InSlots(q.RequestId), state.RollNodeEnded) {
			reply.Nodes = append(reply.Nodes, brief(n))
		}
		return reply
	}
	reply.Options = rules.DrainOptions(roll.Request.Drain)
	for _, n := range rs.State.Rolls.Nodes(q.RequestId) {
		if n.Position < q.Page {
			continue
		}
		if size += proto.Size(n); size > pageBytes && len(reply.Nodes) > 0 {
			reply.NextPage = n.Position
			break
		}
		reply.Nodes = append(reply.Nodes, n)
	}
	return reply
}

// brief returns a copy of a node without its longer texts.
func brief(n *ebbv1.RollNode) *ebbv1.RollNode {
	n = proto.CloneOf(n)
	n.Obstacles, n.Drain = nil, nil
	for _, step := range n.Steps {
		if step.Output = ""; step.State == ebbv1.StepState_STEP_STATE_DONE {
			step.Message = ""
		}
	}
	return n
}

// Hear takes in a runner's report for the next step, and returns what is stored now.
func (rs *Rolls) Hear(report *ebbv1.RunnerReport, now time.Time) *ebbv1.RollReply {
	if err := rules.CheckRunnerReport(report); err != nil {
		return &ebbv1.RollReply{Error: err.Error()}
	} else if rs.State.Rolls.Get(report.RequestId) == nil {
		return noSuchRoll(report.RequestId)
	} else if report.RequestId == state.AgentRollID {
		return &ebbv1.RollReply{Error: "only a node's own agent runs the steps of the roll " + state.AgentRollID}
	}
	rs.SetTime(now)
	reply := rs.Exchange(report)
	proto.Merge(reply, rs.Query(&ebbv1.RollQuery{RequestId: report.RequestId, UnderWayOnly: true}, now))
	return reply
}

// Exchange is Hear for a report that is known to be valid. The reply has only the steps.
func (rs *Rolls) Exchange(report *ebbv1.RunnerReport) *ebbv1.RollReply {
	rs.runners.Hear(runners.Group{RequestID: report.RequestId}, report)
	reply := &ebbv1.RollReply{}
	for _, n := range rs.State.Rolls.InSlots(report.RequestId) {
		reply.Due = append(reply.Due, rs.steps.due(n)...)
	}
	for _, n := range rs.State.Rolls.Claimed(report.RequestId) {
		reply.Granted = append(reply.Granted, rs.steps.granted(n, report.RunnerId)...)
	}
	return reply
}
