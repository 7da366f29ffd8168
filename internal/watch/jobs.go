package watch

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/cluster"
	"github.com/ebb/ebb/internal/drain"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Jobs is the jobwatcher.
type Jobs struct {
	follower
	// gates has the last gate of each draining node. While it stays the same,
	// a change on the node concerns one job and not all that are there.
	gates map[string]drain.Gate
	// budgets is those of the cluster's own that want another look.
	budgets cluster.IDs
	rota    drain.Rota
	// saidNodes and saidJobs are what messages have been about since the last repeat.
	saidNodes, saidJobs cluster.IDs
	// heard is set if it need not repeat itself.
	heard bool
}

// NewJobs returns a jobwatcher that has seen nothing.
func NewJobs() *Jobs {
	return &Jobs{follower: newFollower(), gates: map[string]drain.Gate{}, budgets: cluster.IDs{}, saidNodes: cluster.IDs{}, saidJobs: cluster.IDs{}}
}

// JobsIn returns a jobwatcher for a world that someone else keeps up to date, and tells it of by Touch.
// Its messages are never lost, so it says each once.
func JobsIn(w drain.World) *Jobs {
	j := NewJobs()
	j.World, j.heard = w, true
	return j
}

// Touch has a node, a job and budgets looked at again. Any may be empty.
func (j *Jobs) Touch(nodeID, jobID string, budgetIDs ...string) {
	j.nodes.Add(nodeID)
	j.jobs.Add(jobID)
	j.budgets.Add(budgetIDs...)
}

func (j *Jobs) touch(nodeID, jobID string) { j.Touch(nodeID, jobID) }

// Mirror implements Watcher.
func (j *Jobs) Mirror(u cluster.Update, now time.Time) {
	j.View.Apply(u, now, j.touch)
	for _, r := range u.Records {
		j.budgets.Add(r.GetBudget().GetId())
		j.budgets.Add(r.GetAlloc().GetBudgetIds()...)
	}
}

// Follow implements Watcher.
func (j *Jobs) Follow(u drain.Update) {
	if j.follow(u, j.touch) {
		j.reconsider(j.Log.StartedNodes())
	}
}

// reconsider has every job on these nodes judged again.
func (j *Jobs) reconsider(nodeIDs []string) {
	for _, nodeID := range nodeIDs {
		delete(j.gates, nodeID)
		j.nodes.Add(nodeID)
	}
}

// Poll implements Watcher.
func (j *Jobs) Poll(now time.Time) ([]proto.Message, time.Time) {
	fresh, repeat := j.begin(now)
	if !fresh {
		return nil, now.Add(repeatInterval)
	}
	if repeat && !j.heard {
		j.nodes.Add(j.saidNodes.Take()...)
		j.jobs.Add(j.saidJobs.Take()...)
		// This picks up what only time changes, such as an unready copy turning bad.
		j.reconsider(j.rota.Turn(j.Log))
	}
	migrated, candidates := j.scanNodes()
	if len(j.gates) == 0 {
		clear(j.jobs)
		clear(j.budgets)
	}
	judge := j.Judge(j.Log.InFlight)
	var surged []*ebbv1.Alloc
	jobIDs := j.jobs.Take()
	// ebb's own jobs wait for one another.
	if slices.ContainsFunc(jobIDs, func(id string) bool { return j.View.KnownJob(id).GetPartOfEbb() }) {
		jobIDs = slices.Compact(slices.Sorted(slices.Values(append(jobIDs, j.PartsOfEbb()...))))
	}
	for _, jobID := range jobIDs {
		if j.View.Job(jobID).Class == ebbv1.Class_CLASS_SERVICE {
			candidates, surged = append(candidates, j.View.OfJob(jobID)...), append(surged, judge.ToSurge(jobID)...)
		}
	}
	for _, id := range j.budgets.Take() {
		candidates = append(candidates, j.View.OfBudget(id)...)
	}
	var proposed []string
	for _, a := range append(judge.Choose(candidates), surged...) {
		proposed = append(proposed, a.Id)
		j.saidNodes.Add(a.NodeId)
		j.saidJobs.Add(a.JobId)
	}
	for _, a := range migrated {
		j.saidNodes.Add(a.NodeId)
	}

	exits := batches(migrated, func(batch []*ebbv1.MigratedAlloc) proto.Message {
		return &ebbv1.AllocsMigrated{MirrorSequence: j.View.Sequence, Allocs: batch}
	})
	proposals := batches(proposed, func(batch []string) proto.Message {
		return &ebbv1.AllocProposal{MirrorSequence: j.View.Sequence, AllocIds: batch}
	})
	return append(exits, proposals...), j.repeatAt
}

// scanNodes looks at the draining nodes that have changed. It returns the allocs that have left
// them, and those that no budget ties to other nodes; services are noted, to be judged whole.
func (j *Jobs) scanNodes() (migrated []*ebbv1.MigratedAlloc, unbudgeted []*ebbv1.Alloc) {
	for _, nodeID := range j.nodes.Take() {
		d := j.Log.Drain(nodeID)
		if !drain.Cordoned(d) {
			delete(j.gates, nodeID)
			continue
		}
		for _, departure := range j.Unreported(d) {
			migrated = append(migrated, &ebbv1.MigratedAlloc{AllocId: departure.Alloc.Id, NodeId: nodeID})
		}
		gate := j.Gate(nodeID)
		changed := gate != j.gates[nodeID]
		j.gates[nodeID] = gate
		for _, a := range j.View.OnNode(nodeID) {
			if j.View.Job(a.JobId).Class != ebbv1.Class_CLASS_SERVICE {
				unbudgeted = append(unbudgeted, a)
			} else if changed {
				j.jobs.Add(a.JobId)
			}
		}
	}
	return migrated, unbudgeted
}
