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
	b := w.Budget(job.Id, w.Log.Stopping)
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

// sharedBlocker says why one of the cluster's own budgets does not let a go.
func (w World) sharedBlocker(a *ebbv1.Alloc, since *timestamppb.Timestamp) *ebbv1.Blocker {
	judge, job := w.Judge(w.Log.Stopping), w.View.Job(a.JobId)
	b := judge.sharedBudget(a.BudgetIds[0])
	blocker, needed := waitFor(ebbv1.BlockReason_BLOCK_REASON_BUDGET, since, b.Shared.Name), b.Floor()+1
	count := w.wantedUnder(b)
	switch {
	case b.Shared.Problem != "":
		blocker.Message += " allows no stop: " + b.Shared.Problem
		blocker.WaitingHelps = false
		return blocker
	case needed > count:
		remedies := w.surgeAdvice(a)
		if !b.Shared.Relative && w.coversJob(b.Shared.Id, job.Id) {
			remedies += addWords(needed - count)
		}
		blocker.Message += fmt.Sprintf(" allows no disruption: it wants %d of %d healthy, so it can never spare a healthy one; %sloosen it, or force", b.Floor(), count, remedies)
		if judge.lastCopy(a) {
			blocker.Message += ". " + job.Name + " also keeps its last healthy copy, so it is offered no eviction; set ebb.keep-copy=false on it if an operator moves it"
		}
		blocker.Healthy, blocker.Needed, blocker.WaitingHelps = uint32(b.Healthy), uint32(needed), false
		return blocker
	case b.Healthy < needed:
		blocker.Message += fmt.Sprintf(" needs %d healthy to spare one, has %d", needed, b.Healthy)
	case !b.Shared.Open:
		blocker.Message += " has no room by the cluster's own count"
	case judge.lastCopy(a):
		return w.lastCopyBlocker(a, judge.ownerBudget(a), since)
	default:
		blocker.Message += fmt.Sprintf(" lets %d go at a time", b.MaxParallel)
	}
	return w.explainShortage(blocker, w.View.OfBudget(b.Shared.Id), count, b.Healthy, needed)
}

// runningBlocker says why a budget does not let a bad copy go that still runs.
func (w World) runningBlocker(a *ebbv1.Alloc, b *Budget, since *timestamppb.Timestamp) *ebbv1.Blocker {
	job, needed := w.View.Job(a.JobId), b.Count-b.MaxParallel+1
	if b.MaxParallel == 0 {
		return w.budgetBlocker(job, since)
	}
	name, copies := job.Name, w.View.OfJob(job.Id)
	if b.Shared != nil {
		name, copies = b.Shared.Name, w.View.OfBudget(b.Shared.Id)
	}
	blocker := waitFor(ebbv1.BlockReason_BLOCK_REASON_BUDGET, since,
		fmt.Sprintf("%s is not healthy, but it runs and may be serving; %s moves %d at a time", allocWords(a), name, b.MaxParallel))
	others := slices.DeleteFunc(slices.Clone(copies), func(other *ebbv1.Alloc) bool { return w.badButRunning(other) && !w.Log.Stopping(other.Id) })
	w.explainShortage(blocker, others, b.Count-b.running, b.Healthy, needed-b.running)
	blocker.Healthy, blocker.Needed = uint32(b.up()), uint32(max(needed, 0))
	return blocker
}

func addWords(copies int) string {
	if copies == 1 {
		return "add a copy, "
	}
	return fmt.Sprintf("add %d copies, ", copies)
}

func (w World) lastCopyBlocker(a *ebbv1.Alloc, owner *Budget, since *timestamppb.Timestamp) *ebbv1.Blocker {
	blocker := waitFor(ebbv1.BlockReason_BLOCK_REASON_BUDGET, since, w.View.Job(a.JobId).Name+" keeps its last healthy copy")
	if a.VersionId != "" {
		blocker.Message += " of each version"
	}
	if owner.Count == 1 {
		blocker.Message += fmt.Sprintf(", though %s would let it go; %sadd a copy, set ebb.keep-copy=false on it, or force", w.View.BudgetOf(a).GetName(), w.surgeAdvice(a))
	}
	return w.explainShortage(blocker, w.ofOwner(a), owner.Count, owner.Healthy, 2)
}

// neverBlocker says, ahead of a job's turn, that its budget can never be met. It is nil if it may be.
func (w World) neverBlocker(d *ebbv1.Drain, job *ebbv1.Job, allocs []*ebbv1.Alloc) (blocker *ebbv1.Blocker) {
	i := slices.IndexFunc(allocs, func(a *ebbv1.Alloc) bool { return w.Standing(a) == Healthy })
	switch {
	case i < 0 || d.ForcedAt != nil || job.Class != ebbv1.Class_CLASS_SERVICE || w.Surges(allocs[i]):
		return nil
	case len(allocs[i].BudgetIds) > 0:
		blocker = w.sharedBlocker(allocs[i], d.StartedAt)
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
		if standing == Bad && !w.Log.Stopping(a.Id) {
			bad++
		}
		if standing != Healthy || w.Log.Stopping(a.Id) {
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
	case standing == Leaving || w.Log.Stopping(a.Id):
		condition = "is stopping"
	case a.State == ebbv1.AllocState_ALLOC_STATE_BAD:
		condition = "is unhealthy"
	case standing == Bad:
		condition = "has been unready for over " + words.Duration(unreadyLimitOf(a))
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
