package drain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// budgetBlocker says why a job's budget allows no stop.
func (w World) budgetBlocker(job *ebbv1.Job, since *timestamppb.Timestamp) *ebbv1.Blocker {
	b := w.Budget(job.Id, w.Log.InFlight)
	blocker := waitFor(ebbv1.BlockReason_BLOCK_REASON_BUDGET, since, "")
	needed := b.Floor() + 1
	switch {
	case b.MaxParallel == 0:
		blocker.Message = job.Name + " has max_parallel 0, so no copy moves before the deadline"
		blocker.Healthy, blocker.Needed, blocker.WaitingHelps = uint32(b.Healthy), uint32(needed), false
		return blocker
	case b.Healthy >= needed:
		blocker.Message = fmt.Sprintf("%s moves %d at a time", job.Name, b.MaxParallel)
	default:
		blocker.Message = fmt.Sprintf("%s needs %d healthy to spare one, has %d", job.Name, needed, b.Healthy)
	}
	return w.explainShortage(blocker, w.View.OfJob(job.Id), b.Count, b.Healthy, needed)
}

// sharedBlocker says why one of the cluster's own budgets allows no stop.
func (w World) sharedBlocker(id string, job *ebbv1.Job, since *timestamppb.Timestamp) *ebbv1.Blocker {
	b := w.SharedBudget(id, w.Log.InFlight)
	blocker, needed := waitFor(ebbv1.BlockReason_BLOCK_REASON_BUDGET, since, b.Shared.Name), b.Floor()+1
	own := w.Budget(job.Id, w.Log.InFlight)
	// The cluster may be counting only the copies that exist.
	wanted := 0
	for _, copies := range GroupBy(w.View.OfBudget(id), (*ebbv1.Alloc).GetJobId) {
		wanted += int(w.View.Job(copies[0].JobId).Count)
	}
	count := max(b.Count, wanted)
	switch {
	case b.Shared.Problem != "":
		blocker.Message += " allows no stop: " + b.Shared.Problem
		blocker.WaitingHelps = false
		return blocker
	case needed > count:
		blocker.Message += fmt.Sprintf(" wants %d of %d healthy, so it can never spare a healthy one; %sadd a copy, loosen it, or force",
			b.Floor(), count, surgeAdvice(job))
		blocker.Healthy, blocker.Needed, blocker.WaitingHelps = uint32(b.Healthy), uint32(needed), false
		return blocker
	case b.Healthy < needed:
		blocker.Message += fmt.Sprintf(" needs %d healthy to spare one, has %d", needed, b.Healthy)
	case !b.Shared.Open:
		blocker.Message += " has no room by the cluster's own count"
	case lastCopy(&b, &own):
		blocker.Message = job.Name + " keeps its last healthy copy"
		return w.explainShortage(blocker, w.View.OfJob(job.Id), own.Count, own.Healthy, 2)
	default:
		blocker.Message += fmt.Sprintf(" lets %d go at a time", b.MaxParallel)
	}
	return w.explainShortage(blocker, w.View.OfBudget(id), count, b.Healthy, needed)
}

// neverBlocker says, ahead of a job's turn, that its budget can never be met. It is nil if it may be.
func (w World) neverBlocker(d *ebbv1.Drain, job *ebbv1.Job, allocs []*ebbv1.Alloc) (blocker *ebbv1.Blocker) {
	i := slices.IndexFunc(allocs, func(a *ebbv1.Alloc) bool { return w.Standing(a) == Healthy })
	switch {
	case i < 0 || d.ForcedAt != nil || job.Class != ebbv1.Class_CLASS_SERVICE || w.Surges(allocs[i]):
		return nil
	case len(allocs[i].BudgetIds) > 0:
		blocker = w.sharedBlocker(allocs[i].BudgetIds[0], job, d.StartedAt)
	case job.MaxParallel == 0 && job.Count > 0:
		blocker = w.budgetBlocker(job, d.StartedAt)
	}
	// One that names copies is held by their health, which may be otherwise by its turn.
	if blocker == nil || blocker.WaitingHelps || len(blocker.Allocs) > 0 {
		return nil
	}
	blocker.Job = job.Name
	return blocker
}

// replacementBlocker says why a drain that has emptied its node is still settling.
func (w World) replacementBlocker(d *ebbv1.Drain, s Shortfall) *ebbv1.Blocker {
	blocker := waitFor(ebbv1.BlockReason_BLOCK_REASON_REPLACEMENT, d.EmptiedAt,
		fmt.Sprintf("%s has %d of %d healthy", s.Job.Name, s.Healthy, s.Job.Count))
	blocker.Job = s.Job.Name
	return w.explainShortage(blocker, w.View.OfJob(s.Job.Id), int(s.Job.Count), s.Healthy, s.Needed)
}

// explainShortage adds the copies that keep a job or budget from having the healthy ones needed.
func (w World) explainShortage(blocker *ebbv1.Blocker, copies []*ebbv1.Alloc, count, healthy, needed int) *ebbv1.Blocker {
	var unwell []*ebbv1.Alloc
	placed, bad := 0, 0
	for _, a := range copies {
		standing := w.Standing(a)
		if standing != Lost && !a.Canary {
			placed++
		}
		if standing == Bad && !w.Log.InFlight(a.Id) {
			bad++
		}
		if standing != Healthy || w.Log.InFlight(a.Id) {
			unwell = append(unwell, a)
		}
	}
	slices.SortStableFunc(unwell, func(a, b *ebbv1.Alloc) int { return cmp.Compare(w.Standing(a), w.Standing(b)) })

	var causes []string
	for _, a := range unwell {
		causes = append(causes, w.conditionWords(a))
	}
	if missing := count - placed; missing > 0 {
		causes = slices.Insert(causes, 0, words.Count(missing, "copy")+" not placed")
	}
	if len(causes) > 0 {
		blocker.Message += ": " + words.List(causes)
	}
	blocker.Healthy, blocker.Needed = uint32(healthy), uint32(needed)
	// Bad copies do not mend by themselves; all the others may.
	blocker.WaitingHelps = max(count, placed)-bad >= needed
	return w.naming(blocker, unwell...)
}

func (w World) conditionWords(a *ebbv1.Alloc) string {
	node := w.View.Node(a.NodeId)
	var condition string
	switch standing := w.Standing(a); {
	case standing == Lost && a.State == ebbv1.AllocState_ALLOC_STATE_STOPPING:
		condition = cmp.Or(a.Obstacle, "is long overdue to exit")
	case standing == Lost:
		condition = "is lost"
	case standing == Leaving || w.Log.InFlight(a.Id):
		condition = "is stopping"
	case a.State == ebbv1.AllocState_ALLOC_STATE_BAD:
		condition = "is unhealthy"
	case standing == Bad:
		condition = "has been unready for over " + words.Duration(unreadyLimit)
	case a.Canary:
		condition = "is a canary"
	case a.State == ebbv1.AllocState_ALLOC_STATE_HEALTHY:
		condition = "is being drained by the cluster"
	case w.Log.Surges.Of(a.JobId).GetRaisedTo() > 0:
		condition = "is not ready yet, or runs and is being checked again after the scaling"
	default:
		condition = "is not ready yet"
	}
	return strings.Join([]string{allocWords(a), "on", cmp.Or(node.GetName(), a.NodeId), condition}, " ")
}
