package plan

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ebb/ebb/internal/core/coordinator"
	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// recorder builds the plan's reply from what happens in the simulation.
type recorder struct {
	coordinator.DryRun
	request *ebbv1.DrainRequest
	// roll is nil in the plan of a drain.
	roll    *ebbv1.RollRequest
	cluster *model
	reply   *ebbv1.PlanReply
	entries map[string]*entry // by node id
	// open is how many of the plan's nodes have yet to end, and starts how many have started.
	open, starts int
	// wave is the latest wave of which a node has finished.
	wave           uint32
	began, endedAt time.Time
	// surveyed has the drains whose allocs have been listed, and deployed the jobs that were found in a rollout.
	surveyed, deployed map[string]bool
	// windows has the jobs that have a window, and when each of those that are awaited opens.
	windows map[string]time.Time
	// limited is set if the request waits for a slot that other drains have.
	limited bool
}

type entry struct {
	*ebbv1.NodePlan
	// startOrder is the node's position among the starts, from 1.
	startOrder int
	// jobs and stoppedAt go by job id.
	jobs      map[string]*ebbv1.JobPlan
	stoppedAt map[string]time.Time
	unknown   bool
	// ended is set when the node's drain has ended, and finished when the node has freed its slot.
	ended, finished bool
	// joins is set if the node has a drain already.
	joins bool
}

func newRecorder(run coordinator.DryRun, request *ebbv1.DrainRequest, nodes []*ebbv1.Node) *recorder {
	a := &recorder{
		DryRun: run, request: request,
		reply: &ebbv1.PlanReply{Cluster: run.Mirror.Head.GetCluster()}, entries: map[string]*entry{}, open: len(nodes), began: run.Now, endedAt: run.Now,
		surveyed: map[string]bool{}, deployed: map[string]bool{}, windows: map[string]time.Time{},
	}
	for _, node := range nodes {
		e := &entry{NodePlan: &ebbv1.NodePlan{Node: state.NodeRef(node)}, jobs: map[string]*ebbv1.JobPlan{}, stoppedAt: map[string]time.Time{}}
		a.entries[node.Id], a.reply.Nodes = e, append(a.reply.Nodes, e.NodePlan)
		for _, alloc := range run.Mirror.OnNode(node.Id) {
			if job := run.Mirror.Job(alloc.JobId); job.Class == ebbv1.Class_CLASS_SERVICE && !job.Exempt && !state.Terminating(alloc) {
				a.reply.Allocs++
			}
		}
	}
	return a
}

func (e *entry) reset() {
	e.startOrder, e.Allocs, e.Jobs, e.Gates, e.jobs = 0, 0, nil, nil, map[string]*ebbv1.JobPlan{}
}

// noteFinished records that a node has freed its slot, or would have if it had not failed.
func (r *recorder) noteFinished(nodeID string) {
	if e := r.entries[nodeID]; e != nil && !e.finished {
		e.finished, r.open, r.endedAt, r.wave = true, r.open-1, r.Now, max(r.wave, e.Wave)
	}
}

// unknownDuration records that a node's duration cannot be predicted, and so neither can the total. e is nil for another request's node.
func (r *recorder) unknownDuration(e *entry, why string) {
	if e != nil {
		e.unknown, r.reply.Unknown = true, cmp.Or(r.reply.Unknown, why)
	} else if r.limited {
		r.reply.Unknown = cmp.Or(r.reply.Unknown, "it queues behind another request, where "+why)
	}
}

// noteLimit checks whether a limit blocks the first of the plan's nodes that could not start at once.
func (r *recorder) noteLimit() {
	for _, id := range r.cluster.planned {
		if d := r.State.Drain(id); d.GetPhase() == ebbv1.Phase_PHASE_SCHEDULED {
			r.limited = slices.ContainsFunc(r.BlockersAt(d, r.Now), func(b *ebbv1.Blocker) bool { return b.Reason == ebbv1.BlockReason_BLOCK_REASON_LIMIT })
			return
		}
	}
}

func (r *recorder) noteDrain(d *ebbv1.Drain) {
	e := r.entries[d.Node.Id]
	if r.roll != nil && e != nil && (!state.HasRequest(d.Requests, r.roll.Id) || d.Phase == ebbv1.Phase_PHASE_CANCELLED && !e.Blocked) {
		// A roll waits for the node's other drain, and drains again a node that has given way.
		e.reset()
		e = nil
	}
	if e != nil && d.StartedAt != nil && e.startOrder == 0 {
		r.starts, e.Wave = r.starts+1, r.wave+1
		if e.startOrder = r.starts; r.reply.Unknown == "" {
			e.StartsIn = durationpb.New(max(d.StartedAt.AsTime().Sub(r.began), 0))
		}
	}
	if state.Cordoned(d) && !r.surveyed[d.Id] {
		r.surveyed[d.Id] = true
		r.noteSteps(d, e)
		r.survey(d, e)
	}
	if e != nil && d.Ending != nil && !e.ended {
		if r.noteEnding(d, e); r.request.HoldUntil == ebbv1.HoldUntil_HOLD_UNTIL_RESTORED {
			r.cluster.returning = append(r.cluster.returning, d.Node.Id)
		}
	}
}

// survey records what happens to each job on a node. The model ends batch work and rollouts at once, and marks the duration as unknown.
func (r *recorder) survey(d *ebbv1.Drain, e *entry) {
	exempt := rules.Exempt(r.Snapshot, d)
	for _, a := range slices.Clone(r.Mirror.OnNode(d.Node.Id)) {
		job, treatment := r.Mirror.Job(a.JobId), r.treatment(d, a, exempt(a))
		if e != nil {
			r.countAlloc(e, job, treatment)
		}
		if treatment != ebbv1.Treatment_TREATMENT_EXEMPT && treatment != ebbv1.Treatment_TREATMENT_WAIT {
			r.noteMoveGates(d, a, e)
		}
		switch {
		case treatment == ebbv1.Treatment_TREATMENT_WAIT:
			r.unknownDuration(e, r.JobWords(job.Name)+" is batch work, which is waited for unless you give --stop-batch")
			r.cluster.exit(a)
		case (job.RollingOut || r.deployed[job.Id]) && treatment != ebbv1.Treatment_TREATMENT_EXEMPT:
			r.deployed[job.Id] = true
			r.unknownDuration(e, r.JobWords(job.Name)+" is being deployed, which is waited for")
			r.cluster.editJob(job.Id, func(job *ebbv1.Job) { job.RollingOut = false })
		}
	}
}

func (r *recorder) treatment(d *ebbv1.Drain, a *ebbv1.Alloc, exempt bool) ebbv1.Treatment {
	switch job, late := r.Mirror.Job(a.JobId), r.Reached(d.Deadline); {
	case exempt:
		return ebbv1.Treatment_TREATMENT_EXEMPT
	case job.Class == ebbv1.Class_CLASS_BATCH && !d.StopBatch && !late && !state.Terminating(a):
		return ebbv1.Treatment_TREATMENT_WAIT
	case job.Class != ebbv1.Class_CLASS_SERVICE || job.Count == 0:
		return ebbv1.Treatment_TREATMENT_STOP
	case rules.WillSurge(r.Snapshot, a) && !late:
		return ebbv1.Treatment_TREATMENT_SURGE
	default:
		return ebbv1.Treatment_TREATMENT_MOVE
	}
}

// countAlloc adds an alloc to its job's row. The allocs that a pod selector exempts get a separate row.
func (r *recorder) countAlloc(e *entry, job *ebbv1.Job, treatment ebbv1.Treatment) {
	key := job.Id
	if treatment == ebbv1.Treatment_TREATMENT_EXEMPT {
		key = "\xff" + key
	} else {
		e.Allocs++
	}
	if e.jobs[key] == nil {
		e.jobs[key] = &ebbv1.JobPlan{Job: job.Name, Class: job.Class, Treatment: treatment}
		e.Jobs = append(e.Jobs, e.jobs[key])
	}
	plan := e.jobs[key]
	if plan.Allocs++; plan.Allocs > 1 || treatment != ebbv1.Treatment_TREATMENT_MOVE && treatment != ebbv1.Treatment_TREATMENT_SURGE {
		return
	}
	plan.Count, plan.Fewest = job.Count, uint32(rules.Serving(r.Snapshot, job.Id))
	if s := r.State.Surges.Of(job.Id); s != nil {
		plan.Count = s.Count
	}
	if took := r.cluster.startUp(job.Id); took > 0 {
		plan.StartUp = durationpb.New(took)
	} else {
		r.unknownDuration(e, "the cluster does not show how long "+r.JobWords(job.Name)+" takes to start")
	}
	for _, warning := range r.Reporter.Warnings(r.State.Drain(e.Node.Id), job) {
		r.warn(r.JobWords(job.Name) + ": " + warning)
	}
}

func (r *recorder) noteStop(a *ebbv1.Alloc, forced bool) {
	e := r.entries[a.NodeId]
	if e == nil || e.jobs[a.JobId] == nil {
		return
	}
	plan := e.jobs[a.JobId]
	if plan.Class == ebbv1.Class_CLASS_SERVICE {
		r.reply.Moves++
	}
	if !e.stoppedAt[a.JobId].Equal(r.Now) {
		plan.Steps, e.stoppedAt[a.JobId] = plan.Steps+1, r.Now
	}
	if forced {
		plan.Forced, e.Forced = plan.Forced+1, e.Forced+1
	}
	if plan.Count == 0 {
		return
	}
	plan.Fewest = min(plan.Fewest, uint32(rules.Serving(r.Snapshot, a.JobId)))
	if plan.Fewest == 0 && a.State == ebbv1.AllocState_ALLOC_STATE_HEALTHY && !plan.Gap {
		plan.Gap, e.Gaps = true, e.Gaps+1
	}
}

// noteUnplaced records that an alloc was stopped with no capacity for its replacement.
func (r *recorder) noteUnplaced(a *ebbv1.Alloc) {
	if e := r.entries[a.NodeId]; e != nil && e.jobs[a.JobId] != nil {
		e.jobs[a.JobId].StartUp = nil
		r.warn("there would be no capacity for the replacements from " + e.Node.Name + ", so its services would stay short until there is")
	}
}

// noteDue records the blockers of a drain whose deadline has passed, unless its request asked to force at once.
func (r *recorder) noteDue(d *ebbv1.Drain) {
	e := r.entries[d.GetNode().GetId()]
	if e == nil || e.Blocked || !state.Cordoned(d) || !r.Reached(d.DueAt) || d.Phase == ebbv1.Phase_PHASE_SETTLING {
		return
	}
	if at := d.DueAt.AsTime(); d.ForcedAt != nil || at.After(d.StartedAt.AsTime()) && at.After(r.began) {
		r.block(e, r.BlockersAt(d, at.Add(-time.Nanosecond)))
	}
}

func (r *recorder) noteStuck(d *ebbv1.Drain) {
	e := r.entries[d.Node.Id]
	r.block(e, r.BlockersAt(d, r.Now))
	e.Outcome = d.Phase
	r.reply.Unknown = cmp.Or(r.reply.Unknown, d.Node.Name+" would wait indefinitely")
}

func (r *recorder) block(e *entry, blockers []*ebbv1.Blocker) {
	e.Blocked, e.Blockers, r.reply.Blocked = true, blockers, true
	for _, b := range blockers {
		if explain.ForPlan(b, e.joins && !r.request.Update && r.roll == nil); r.roll != nil {
			explain.ForRollPlan(b, r.request.Concurrency)
		}
	}
}

func (r *recorder) noteEnding(d *ebbv1.Drain, e *entry) {
	e.ended = true
	for _, a := range rules.Remaining(r.Snapshot, d) {
		if plan := e.jobs[a.JobId]; plan != nil {
			plan.Stuck++
		}
	}
	if e.Outcome != ebbv1.Phase_PHASE_UNSPECIFIED {
		return
	}
	if e.Outcome = d.Phase; d.Phase != ebbv1.Phase_PHASE_COMPLETE && !e.Blocked {
		r.block(e, nil)
		r.warn(d.Node.Name + " would fail: " + d.Ending.Message)
	}
	if !e.unknown && d.StartedAt != nil {
		e.Takes = durationpb.New(r.Now.Sub(r.began) - max(d.StartedAt.AsTime().Sub(r.began), 0))
	}
}
