// Package plan predicts what a request would do. It runs the real coordinator loop and watchers on a copy of the state, with a simulated clock,
// against a model of the cluster in which each replacement starts as quickly as its job's last copies did.
package plan

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/core/coordinator"
	"github.com/ebb/ebb/internal/core/deadline"
	"github.com/ebb/ebb/internal/core/jobwatcher"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// maxNodes keeps a reply within a message. maxAllocs keeps the copying of the state well within the coordinator's lease.
	maxNodes  = 2000
	maxAllocs = 300_000
)

// Planner makes one plan.
type Planner struct {
	coordinator.DryRun
	request   *ebbv1.DrainRequest
	jobs      *jobwatcher.Watcher
	deadlines *deadline.Watcher
	cluster   *model
	record    *recorder
	// roll is nil in the plan of a drain.
	roll  *rollRunner
	gates *gateRunner
}

// New copies what a request depends on. The Planner shares nothing with c that changes, so it may run in another goroutine.
func New(c *coordinator.Coordinator, request *ebbv1.DrainRequest, now time.Time) (*Planner, error) {
	nodes, err := c.Handler.Nodes(request, now)
	if err != nil {
		return nil, err
	}
	if len(nodes) > maxNodes {
		return nil, fmt.Errorf("the request has %d nodes, and a plan is limited to %d", len(nodes), maxNodes)
	}
	var planned []string
	for _, node := range nodes {
		planned = append(planned, node.Id)
	}
	// Drains that are under way share the budgets and the limits.
	started := c.State.StartedNodes()
	all := slices.Concat(planned, started)
	var moved []string
	for _, id := range started {
		for _, departure := range c.State.Drain(id).Departures {
			moved = append(moved, departure.JobId)
		}
	}
	mirror := c.Mirror.Subset(all, moved, maxAllocs)
	if mirror == nil {
		return nil, fmt.Errorf("a plan is limited to %d %ss, counting all copies of the work on the nodes; plan fewer nodes", maxAllocs, c.AllocWord())
	}
	mirror.Head = proto.CloneOf(mirror.Head)
	mirror.Head.Features = slices.DeleteFunc(mirror.Head.Features, func(f ebbv1.Feature) bool { return f == ebbv1.Feature_FEATURE_NOTICES })

	r := &Planner{
		DryRun: coordinator.NewDryRun(mirror, copyState(c.State, all), now), request: proto.CloneOf(request),
		deadlines: deadline.New(),
	}
	r.jobs, r.record = jobwatcher.NewShared(r.Snapshot), newRecorder(r.DryRun, r.request, nodes)
	r.cluster = &model{
		DryRun: r.DryRun, jobs: r.jobs, record: r.record, planned: planned, nodeIDs: all, hosts: newHosts(c.Mirror, mirror, all),
		startUps: map[string]time.Duration{}, extras: map[string][]string{}, uncounted: map[string]bool{}, changed: map[string]bool{},
	}
	r.record.cluster, r.gates = r.cluster, newGateRunner(r.DryRun)
	for _, id := range planned {
		r.record.entries[id].joins = state.Open(c.State.Drain(id))
	}
	r.cluster.prepare(c.State)
	r.record.warnOfWaitingGates(state.Snapshot{Mirror: c.Mirror, State: c.State, Now: now}, all)
	if queued := c.State.OpenPhases()[ebbv1.Phase_PHASE_SCHEDULED] - r.State.OpenPhases()[ebbv1.Phase_PHASE_SCHEDULED]; queued > 0 {
		r.record.warn("the plan leaves out " + words.Count(queued, "node") + " that other requests have queued")
	}
	return r, nil
}

// rollsSchedule is the id of a schedule that stands for all other rolls in a plan.
const rollsSchedule = "rolls"

// copyState copies the state of these nodes. It leaves out triggers, and also moves and surges, which the plan decides again.
func copyState(from *state.State, nodeIDs []string) *state.State {
	log := state.New()
	put := func(r *ebbv1.LogRecord) { log.Put(proto.CloneOf(r)) }
	put(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Fleet{Fleet: from.Fleet}})
	if from.Policy.Policy != nil {
		policy := proto.CloneOf(from.Policy.Policy)
		policy.Triggers = nil
		put(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Policy{Policy: policy}})
	}
	for _, id := range from.ScheduleIDs() {
		put(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Schedule{Schedule: from.Schedule(id)}})
	}
	// The nodes that other rolls have taken out of service count against max_draining.
	for n := range from.Rolls.AllInSlots() {
		if s := log.Schedule(rollsSchedule); rules.OutForRoll(state.Snapshot{State: from}, n) && !slices.Contains(nodeIDs, n.Node.Id) {
			s = cmp.Or(s, &ebbv1.Schedule{Id: rollsSchedule, Away: map[string]*timestamppb.Timestamp{}})
			s.Away[n.Node.Id] = timestamppb.New(time.Time{})
			log.Put(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Schedule{Schedule: s}})
		}
	}
	for _, id := range nodeIDs {
		if d := from.Drain(id); d != nil {
			put(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Drain{Drain: d}})
		}
		if hold := from.Hold(id); hold != nil {
			put(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Hold{Hold: hold}})
		}
		for _, g := range slices.Concat(from.Gates.OfNode(id), from.Gates.OfAllocsOn(id)) {
			if !g.Withdrawn {
				log.Put(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Gate{Gate: plannedGate(g)}})
			}
		}
	}
	return log
}

// Run simulates the request to its end, or until ctx ends.
func (p *Planner) Run(ctx context.Context) *ebbv1.PlanReply {
	p.Mirror.MarkFresh(p.Now)
	p.cluster.resume()
	answer, err := p.submit()
	if err != nil {
		return &ebbv1.PlanReply{Error: err.Error()}
	}
	p.dropSelectors()
	// The first step applies the request's options to the drains, before the nodes' allocs are surveyed.
	admitted := p.Handle(coordinator.CaughtUp{})
	p.record.noteLimit()
	for _, commit := range admitted {
		p.follow(commit.Records)
	}
	p.resume()
	for now := p.Now; p.record.open > 0; {
		next := p.runInstant(ctx, now)
		switch {
		case errors.Is(ctx.Err(), context.DeadlineExceeded):
			return &ebbv1.PlanReply{Error: "the plan took too long; plan fewer nodes"}
		case ctx.Err() != nil:
			return &ebbv1.PlanReply{Retry: true, Error: "the coordinator stopped while it made the plan"}
		case !next.IsZero():
			now = next
		case !p.abandonStuck():
			return p.record.close(answer)
		}
	}
	return p.record.close(answer)
}

func (p *Planner) submit() (*ebbv1.Accepted, error) {
	if p.roll != nil {
		answer := &ebbv1.Accepted{RequestId: p.roll.request.Id}
		defer p.roll.report()
		return answer, p.Handler.Roll(p.roll.request, answer)
	}
	// The plan covers every node, so it neither pauses after failures nor waits for restores.
	request := proto.CloneOf(p.request)
	request.Id, request.MaxFailures, request.HoldUntil = "plan-"+rand.Text(), new(uint32), ebbv1.HoldUntil_HOLD_UNTIL_DRAINED
	answer := &ebbv1.Accepted{RequestId: request.Id}
	return answer, p.Handler.Drain(request, answer)
}

// dropSelectors makes a drain take every pod, if the mirror has no pod labels for its node.
func (p *Planner) dropSelectors() {
	for _, id := range p.cluster.nodeIDs {
		if d := p.State.Drain(id); len(d.GetPodSelectors()) > 0 && !p.Mirror.Node(id).GetCordoned() {
			p.record.warn("the plan takes every pod to match " + words.List(d.PodSelectors) + ", since ebb has the labels of pods only on nodes that are cordoned")
			for _, m := range d.Members {
				m.Request.PodSelector = nil
			}
			d.PodSelectors = nil
		}
	}
}

// runInstant runs everything that happens at now, and returns when something will next happen, or zero.
func (p *Planner) runInstant(ctx context.Context, now time.Time) (next time.Time) {
	p.SetTime(now)
	p.Mirror.MarkFresh(now)
	p.cluster.applyChanges()
	for _, jobID := range p.record.openedWindows() {
		p.jobs.Touch("", jobID)
		for _, a := range p.Mirror.OfJob(jobID) {
			p.jobs.Touch(a.NodeId, "")
		}
	}
	for busy := true; busy && ctx.Err() == nil; {
		p.cluster.restoreNodes()
		p.cluster.countBudgets()
		p.watch()
		reportAgain := p.roll.report()
		reportAgain = p.gates.report() || reportAgain
		commits := p.Handle(coordinator.CaughtUp{})
		for _, commit := range commits {
			p.follow(commit.Records)
		}
		busy = p.cluster.undoSurges() || len(commits) > 0 || reportAgain
	}
	for _, at := range append(p.NextAdmissions(), p.deadlines.Next(), p.cluster.nextChange(), p.roll.nextEnd(), p.record.nextWindow()) {
		if next.IsZero() || !at.IsZero() && at.Before(next) {
			next = at
		}
	}
	return next
}

// watch sends the watchers' reports to the coordinator.
func (p *Planner) watch() {
	messages, _ := p.jobs.Poll(p.Now)
	changes := &ebbv1.NodesChanged{}
	for _, id := range state.TakeSorted(&p.cluster.changed) {
		if change := rules.NodeChange(p.Snapshot, id); change != ebbv1.NodeChange_NODE_CHANGE_UNSPECIFIED {
			changes.Nodes = append(changes.Nodes, &ebbv1.ChangedNode{NodeId: id, Change: change})
		}
	}
	due, _ := p.deadlines.Poll(p.Now)
	for _, m := range due {
		for _, id := range m.(*ebbv1.NodesDue).NodeIds {
			p.record.noteDue(p.State.Drain(id))
		}
	}
	for _, m := range slices.Concat(messages, due, []proto.Message{changes}) {
		p.Handle(coordinator.Report{Message: m, At: p.Now})
	}
}

// follow does what the bridge and the cluster would do after a commit.
func (p *Planner) follow(records []*ebbv1.LogRecord) {
	p.deadlines.ApplyLog(state.LogUpdate{Records: records})
	// A node frees its slot before the next takes it, but the commit has their records in another order.
	for _, record := range records {
		if n := record.GetRollNode(); state.RollNodeEnded(n) {
			p.record.noteFinished(n.Node.Id)
			p.cluster.noteRolled(n)
		} else if d := record.GetDrain(); d.GetEnding() != nil && p.roll == nil {
			p.record.noteFinished(d.Node.Id)
		}
	}
	// The drains come first, so that each is surveyed before anything on its node moves.
	for _, record := range records {
		if d := record.GetDrain(); d != nil {
			p.jobs.Touch(d.Node.Id, "")
			p.record.noteDrain(d)
		}
	}
	for _, record := range records {
		switch move, surge := record.GetMove(), record.GetSurge(); {
		case record.Removed:
			p.jobs.Touch(move.GetNodeId(), move.GetJobId()+surge.GetJobId())
		case move != nil:
			p.cluster.stop(move)
		case surge != nil:
			p.cluster.surge(surge)
		case record.GetHold() != nil:
			p.cluster.carryOut(record.GetHold())
		case record.GetGate() != nil:
			p.followGate(record.GetGate())
		case record.GetRollNode() != nil:
			p.cluster.steer(record.GetRollNode().Node.Id)
		case record.GetRoll() != nil:
			for _, id := range p.cluster.planned {
				p.cluster.steer(id)
			}
		}
	}
}

// followGate lets the moves or the release go on that a gate has held.
func (p *Planner) followGate(g *ebbv1.Gate) {
	if p.jobs.Touch(g.Node.Id, g.JobId); p.State.Hold(g.Node.Id) != nil {
		p.cluster.carryOut(p.State.Hold(g.Node.Id))
	}
}

// abandonStuck ends the plan's drains that would wait for ever, so that the other nodes can be tried. It reports whether there were any.
func (p *Planner) abandonStuck() bool {
	started := slices.DeleteFunc(p.State.StartedNodes(), func(id string) bool { return p.record.entries[id] == nil })
	for _, id := range started {
		p.record.noteStuck(p.State.Drain(id))
	}
	for _, id := range started {
		p.Abandon(p.State.Drain(id))
	}
	return len(started) > 0
}

// resume continues the drains and the calls that were under way.
func (p *Planner) resume() {
	for _, id := range p.cluster.nodeIDs {
		p.jobs.Touch(id, "")
		if d := p.State.Drain(id); state.Open(d) {
			p.follow([]*ebbv1.LogRecord{{Record: &ebbv1.LogRecord_Drain{Drain: d}}})
		}
		if hold := p.State.Hold(id); hold != nil {
			p.cluster.carryOut(hold)
		}
	}
}
