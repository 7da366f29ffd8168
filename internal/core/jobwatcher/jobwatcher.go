// Package jobwatcher is the jobwatcher process without its I/O. It proposes the next allocs to move, and reports those that have left.
package jobwatcher

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/core/watcher"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Watcher is the jobwatcher.
type Watcher struct {
	watcher.Follower
	// conditions has the last stop conditions of each draining node. While those are unchanged, a change on the node concerns only one job.
	conditions map[string]rules.StopConditions
	// budgets has the cluster's budgets to look at in the next Poll.
	budgets map[string]bool
	resync  state.ResyncCursor
	// These have the nodes and jobs that messages have mentioned since the last repeat.
	reportedNodes, reportedJobs watcher.Repeats
	// lossless is set if messages cannot be lost, and so need no repeats.
	lossless bool
}

// New returns a jobwatcher that has seen nothing.
func New() *Watcher {
	return &Watcher{Follower: watcher.NewFollower(), conditions: map[string]rules.StopConditions{}, budgets: map[string]bool{}}
}

// NewShared returns a jobwatcher on a snapshot that its caller keeps up to date. The caller reports changes with Touch. Its messages are never lost,
// so it sends each once.
func NewShared(w state.Snapshot) *Watcher {
	j := New()
	j.Snapshot, j.lossless = w, true
	return j
}

// Touch has a node, a job and budgets looked at again. Any may be empty.
func (j *Watcher) Touch(nodeID, jobID string, budgetIDs ...string) {
	j.DirtyNodes[nodeID] = true
	j.DirtyJobs[jobID] = true
	state.AddAll(j.budgets, budgetIDs)
}

func (j *Watcher) touch(nodeID, jobID string) { j.Touch(nodeID, jobID) }

// ApplyMirror implements Watcher.
func (j *Watcher) ApplyMirror(u state.MirrorUpdate, now time.Time) {
	j.Mirror.Apply(u, now, j.touch)
	for _, r := range u.Records {
		j.budgets[r.GetBudget().GetId()] = true
		state.AddAll(j.budgets, r.GetAlloc().GetBudgetIds())
	}
}

// ApplyLog implements Watcher.
func (j *Watcher) ApplyLog(u state.LogUpdate) {
	if j.Apply(u, j.touch) {
		j.reconsider(j.State.StartedNodes())
	}
}

// reconsider has every job on these nodes checked again.
func (j *Watcher) reconsider(nodeIDs []string) {
	for _, nodeID := range nodeIDs {
		delete(j.conditions, nodeID)
		j.DirtyNodes[nodeID] = true
	}
}

// Poll implements Watcher.
func (j *Watcher) Poll(now time.Time) ([]proto.Message, time.Time) {
	fresh, repeat := j.BeginPoll(now)
	if !fresh {
		return nil, now.Add(watcher.RepeatInterval)
	}
	if repeat && !j.lossless {
		state.AddAll(j.DirtyNodes, j.reportedNodes.Next())
		state.AddAll(j.DirtyJobs, j.reportedJobs.Next())
		j.resync.Begin(j.State, now)
	}
	// This picks up what only time changes, such as an unready copy turning bad.
	j.reconsider(j.resync.Due(j.State, now))
	judge := rules.NewEvaluator(j.Snapshot, j.State.InFlight)
	migrated, candidates := j.scanNodes(judge)
	if len(j.conditions) == 0 {
		clear(j.DirtyJobs)
		clear(j.budgets)
	}
	var surged []*ebbv1.Alloc
	jobIDs := state.TakeSorted(&j.DirtyJobs)
	// ebb's own jobs wait for one another.
	if slices.ContainsFunc(jobIDs, func(id string) bool { return j.Mirror.KnownJob(id).GetPartOfEbb() }) {
		jobIDs = slices.Compact(slices.Sorted(slices.Values(append(jobIDs, rules.PartsOfEbb(j.Snapshot)...))))
	}
	for _, jobID := range jobIDs {
		if j.Mirror.Job(jobID).Class == ebbv1.Class_CLASS_SERVICE {
			candidates, surged = append(candidates, j.Mirror.OfJob(jobID)...), append(surged, judge.ToSurge(jobID)...)
		}
	}
	for _, id := range state.TakeSorted(&j.budgets) {
		candidates = append(candidates, j.Mirror.OfBudget(id)...)
	}
	var proposed []string
	for _, a := range append(judge.Choose(candidates), surged...) {
		proposed = append(proposed, a.Id)
		j.reportedNodes.Add(a.NodeId)
		j.reportedJobs.Add(a.JobId)
	}
	for _, a := range migrated {
		j.reportedNodes.Add(a.NodeId)
	}

	exits := watcher.Batches(migrated, func(batch []*ebbv1.MigratedAlloc) proto.Message {
		return &ebbv1.AllocsMigrated{MirrorSequence: j.Mirror.Sequence, Allocs: batch}
	})
	proposals := watcher.Batches(proposed, func(batch []string) proto.Message {
		return &ebbv1.AllocProposal{MirrorSequence: j.Mirror.Sequence, AllocIds: batch}
	})
	return append(exits, proposals...), j.RepeatAt
}

// scanNodes looks at the draining nodes that have changed. It returns the allocs that have left them, and the allocs that are not services. It marks
// the jobs of services as dirty, since their copies on all nodes are checked together.
func (j *Watcher) scanNodes(judge *rules.Evaluator) (migrated []*ebbv1.MigratedAlloc, unbudgeted []*ebbv1.Alloc) {
	for _, nodeID := range state.TakeSorted(&j.DirtyNodes) {
		d := j.State.Drain(nodeID)
		if !state.Cordoned(d) {
			delete(j.conditions, nodeID)
			continue
		}
		for _, departure := range rules.Unreported(j.Snapshot, d) {
			migrated = append(migrated, &ebbv1.MigratedAlloc{AllocId: departure.Alloc.Id, NodeId: nodeID})
		}
		conditions := judge.Conditions(nodeID)
		changed := conditions != j.conditions[nodeID]
		j.conditions[nodeID] = conditions
		for _, a := range j.Mirror.OnNode(nodeID) {
			if j.Mirror.Job(a.JobId).Class != ebbv1.Class_CLASS_SERVICE {
				unbudgeted = append(unbudgeted, a)
			} else if changed {
				j.DirtyJobs[a.JobId] = true
			}
		}
	}
	return migrated, unbudgeted
}
