// Package plan makes plans. It runs the real coordinator and watchers on a copy of the state, with
// a clock that leaps, against a stand-in cluster in which each replacement starts as its job's last ones did.
package plan

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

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
	// maxNodes keeps a reply within a message, and maxAllocs the copying well within the coordinator's lease.
	maxNodes  = 2000
	maxAllocs = 300_000
)

// Planner is one plan in the making.
type Planner struct {
	coordinator.DryRun
	request   *ebbv1.DrainRequest
	jobs      *jobwatcher.Watcher
	deadlines *deadline.Watcher
	// changed is the nodes that the nodewatcher would look at.
	changed map[string]bool
	stage
	account
}

// New copies what a request depends on. From then on the rehearsal shares nothing with c that changes.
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
	view := c.Mirror.Subset(all, moved, maxAllocs)
	if view == nil {
		return nil, fmt.Errorf("a plan is limited to %d allocs, counting all copies of the nodes' jobs; plan fewer nodes", maxAllocs)
	}
	view.Head = proto.CloneOf(view.Head)
	view.Head.Features = slices.DeleteFunc(view.Head.Features, func(f ebbv1.Feature) bool { return f == ebbv1.Feature_FEATURE_NOTICES })

	r := &Planner{
		DryRun: coordinator.NewDryRun(view, copyLog(c.State, all), now), request: proto.CloneOf(request),
		deadlines: deadline.New(), changed: map[string]bool{},
	}
	r.jobs, r.account = jobwatcher.NewShared(r.Snapshot), newAccount(nodes, now)
	for _, id := range planned {
		r.entries[id].joins = state.Open(c.State.Drain(id))
	}
	r.setStage(planned, all, c.State)
	if queued := c.State.OpenPhases()[ebbv1.Phase_PHASE_SCHEDULED] - r.State.OpenPhases()[ebbv1.Phase_PHASE_SCHEDULED]; queued > 0 {
		r.warn("the plan leaves out " + words.Count(queued, "node") + " that other requests have queued")
	}
	return r, nil
}

// copyLog leaves out moves and surges, which are then decided afresh, and triggers.
func copyLog(from *state.State, nodeIDs []string) *state.State {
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
	for _, id := range nodeIDs {
		if d := from.Drain(id); d != nil {
			put(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Drain{Drain: d}})
		}
		if hold := from.Hold(id); hold != nil {
			put(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Hold{Hold: hold}})
		}
	}
	return log
}

// Run plays the request to its end, or until ctx ends.
func (r *Planner) Run(ctx context.Context) *ebbv1.PlanReply {
	r.Mirror.MarkFresh(r.Now)
	r.raiseCurtain()
	// Neither may keep the later nodes from being tried.
	request := proto.CloneOf(r.request)
	request.Id, request.MaxFailures, request.HoldUntil = "plan-"+rand.Text(), new(uint32), ebbv1.HoldUntil_HOLD_UNTIL_DRAINED
	answer := &ebbv1.Accepted{RequestId: request.Id}
	if err := r.Handler.Drain(request, answer); err != nil {
		return &ebbv1.PlanReply{Error: err.Error()}
	}
	r.dropSelectors()
	// What is on the nodes is judged by the terms that the request has left their drains with.
	admitted := r.Handle(coordinator.CaughtUp{})
	r.noteLimit()
	for _, commit := range admitted {
		r.follow(commit.Records)
	}
	r.takeUp()
	for now := r.Now; r.open > 0; {
		next := r.playInstant(ctx, now)
		switch {
		case errors.Is(ctx.Err(), context.DeadlineExceeded):
			return &ebbv1.PlanReply{Error: "the plan took too long; plan fewer nodes"}
		case ctx.Err() != nil:
			return &ebbv1.PlanReply{Retry: true, Error: "the coordinator stopped while it made the plan"}
		case !next.IsZero():
			now = next
		case !r.abandonStuck():
			return r.close(answer)
		}
	}
	return r.close(answer)
}

// dropSelectors has a drain take every pod where the mirror has no labels to choose by.
func (r *Planner) dropSelectors() {
	for _, id := range r.held {
		if d := r.State.Drain(id); d.GetPodSelector() != "" && !r.Mirror.Node(id).GetCordoned() {
			r.warn("the plan takes every pod to match " + d.PodSelector + ", since ebb has the labels of pods only on nodes that are cordoned")
			d.PodSelector = ""
		}
	}
}

// playInstant lets all happen that takes no time, and returns when more will, or zero.
func (r *Planner) playInstant(ctx context.Context, now time.Time) (next time.Time) {
	r.SetTime(now)
	r.Mirror.MarkFresh(now)
	r.ripen()
	for busy := true; busy && ctx.Err() == nil; {
		r.bringBack()
		r.countBudgets()
		r.watch()
		commits := r.Handle(coordinator.CaughtUp{})
		for _, commit := range commits {
			r.follow(commit.Records)
		}
		busy = r.undoSurges() || len(commits) > 0
	}
	for _, at := range []time.Time{r.deadlines.Next(), r.nextRipening(), r.NextAdmission()} {
		if next.IsZero() || !at.IsZero() && at.Before(next) {
			next = at
		}
	}
	return next
}

// watch has the watchers report.
func (r *Planner) watch() {
	messages, _ := r.jobs.Poll(r.Now)
	changes := &ebbv1.NodesChanged{}
	for _, id := range state.TakeSorted(&r.changed) {
		if change := rules.NodeChange(r.Snapshot, id); change != ebbv1.NodeChange_NODE_CHANGE_UNSPECIFIED {
			changes.Nodes = append(changes.Nodes, &ebbv1.ChangedNode{NodeId: id, Change: change})
		}
	}
	due, _ := r.deadlines.Poll(r.Now)
	for _, m := range due {
		for _, id := range m.(*ebbv1.NodesDue).NodeIds {
			r.noteDue(r.State.Drain(id))
		}
	}
	for _, m := range slices.Concat(messages, due, []proto.Message{changes}) {
		r.Handle(coordinator.Report{Message: m, At: r.Now})
	}
}

// follow does what the bridge and the cluster would on a commit.
func (r *Planner) follow(records []*ebbv1.LogRecord) {
	r.deadlines.ApplyLog(state.LogUpdate{Records: records})
	// The drains come first, so that each is accounted for before anything on its node moves.
	for _, record := range records {
		if d := record.GetDrain(); d != nil {
			r.jobs.Touch(d.Node.Id, "")
			r.noteDrain(d)
		}
	}
	for _, record := range records {
		switch move, surge := record.GetMove(), record.GetSurge(); {
		case record.Removed:
			r.jobs.Touch(move.GetNodeId(), move.GetJobId()+surge.GetJobId())
		case move != nil:
			r.stop(move)
		case surge != nil:
			r.surge(surge)
		case record.GetHold() != nil:
			r.carryOut(record.GetHold())
		}
	}
}

// abandonStuck ends the plan's drains that nothing will ever move on, so that the rest can be tried. It reports whether there were any.
func (r *Planner) abandonStuck() bool {
	started := slices.DeleteFunc(r.State.StartedNodes(), func(id string) bool { return r.entries[id] == nil })
	for _, id := range started {
		r.noteStuck(r.State.Drain(id))
	}
	for _, id := range started {
		r.Abandon(r.State.Drain(id))
	}
	return len(started) > 0
}
