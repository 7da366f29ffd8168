package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// budgetBlocker says why a job's budget allows no stop.
func budgetBlocker(snap state.Snapshot, job *ebbv1.Job, since *timestamppb.Timestamp) *ebbv1.Blocker {
	b := rules.JobBudget(snap, job.Id, snap.State.Stopping)
	blocker := waitFor(ebbv1.BlockReason_BLOCK_REASON_BUDGET, since, "")
	needed := b.Floor() + 1
	switch {
	case b.MaxParallel == 0:
		blocker.Message = snap.JobWords(job.Name) + " has max_parallel 0, so no copy moves before the deadline"
		blocker.Healthy, blocker.Needed, blocker.WaitingHelps = uint32(b.Healthy), uint32(needed), false
		return blocker
	case b.Healthy >= needed:
		blocker.Message = fmt.Sprintf("%s moves %d at a time", snap.JobWords(job.Name), b.MaxParallel)
	default:
		blocker.Message = fmt.Sprintf("%s needs %d healthy to spare one, has %d", snap.JobWords(job.Name), needed, b.Healthy)
	}
	return explainShortage(snap, blocker, snap.Mirror.OfJob(job.Id), b.Count, b.Healthy, needed)
}

// sharedBlocker says why a budget of the cluster, such as a PodDisruptionBudget, does not allow the alloc's stop.
func sharedBlocker(snap state.Snapshot, a *ebbv1.Alloc, since *timestamppb.Timestamp) *ebbv1.Blocker {
	eval, job := rules.NewEvaluator(snap, snap.State.Stopping), snap.Mirror.Job(a.JobId)
	b := eval.SharedBudget(a.BudgetIds[0])
	blocker, needed := waitFor(ebbv1.BlockReason_BLOCK_REASON_BUDGET, since, b.Shared.Name), b.Floor()+1
	count := rules.WantedUnder(snap, b)
	switch {
	case b.Shared.Problem != "":
		blocker.Message += " allows no stop: " + b.Shared.Problem
		blocker.WaitingHelps = false
		return blocker
	case needed > count:
		remedies := surgeAdvice(snap, a)
		if !b.Shared.Relative && rules.CoversJob(snap, b.Shared.Id, job.Id) {
			remedies += addCopiesAdvice(needed - count)
		}
		blocker.Message += fmt.Sprintf(" allows no disruption: it wants %d of %d healthy, so it can never spare a healthy one; %sloosen it, or force", b.Floor(), count, remedies)
		if eval.LastCopy(a) {
			blocker.Message += ". " + snap.JobWords(job.Name) + " also keeps its last healthy copy, so it is offered no eviction; set ebb.keep-copy=false on it if an operator moves it"
		}
		blocker.Healthy, blocker.Needed, blocker.WaitingHelps = uint32(b.Healthy), uint32(needed), false
		return blocker
	case b.Healthy < needed:
		blocker.Message += fmt.Sprintf(" needs %d healthy to spare one, has %d", needed, b.Healthy)
	case !b.Shared.Open:
		blocker.Message += " allows no disruption by the cluster's own count"
	case eval.LastCopy(a):
		return lastCopyBlocker(snap, a, eval.OwnerBudget(a), since)
	default:
		blocker.Message += fmt.Sprintf(" lets %d go at a time", b.MaxParallel)
	}
	return explainShortage(snap, blocker, snap.Mirror.OfBudget(b.Shared.Id), count, b.Healthy, needed)
}

// runningBlocker says why a budget does not allow the stop of a bad copy that still runs.
func runningBlocker(snap state.Snapshot, a *ebbv1.Alloc, b *rules.Budget, since *timestamppb.Timestamp) *ebbv1.Blocker {
	job, needed := snap.Mirror.Job(a.JobId), b.Count-b.MaxParallel+1
	if b.MaxParallel == 0 {
		return budgetBlocker(snap, job, since)
	}
	name, copies := snap.JobWords(job.Name), snap.Mirror.OfJob(job.Id)
	if b.Shared != nil {
		name, copies = b.Shared.Name, snap.Mirror.OfBudget(b.Shared.Id)
	}
	blocker := waitFor(ebbv1.BlockReason_BLOCK_REASON_BUDGET, since,
		fmt.Sprintf("%s is not healthy, but it runs and may be serving; %s moves %d at a time", allocName(a), name, b.MaxParallel))
	others := slices.DeleteFunc(slices.Clone(copies), func(other *ebbv1.Alloc) bool {
		return rules.BadAndRunning(snap, other) && !snap.State.Stopping(other.Id)
	})
	explainShortage(snap, blocker, others, b.Count-b.Running, b.Healthy, needed-b.Running)
	blocker.Healthy, blocker.Needed = uint32(b.Up()), uint32(max(needed, 0))
	return blocker
}

func addCopiesAdvice(copies int) string {
	if copies == 1 {
		return "add a copy, "
	}
	return fmt.Sprintf("add %d copies, ", copies)
}

func lastCopyBlocker(snap state.Snapshot, a *ebbv1.Alloc, owner *rules.Budget, since *timestamppb.Timestamp) *ebbv1.Blocker {
	blocker := waitFor(ebbv1.BlockReason_BLOCK_REASON_BUDGET, since, snap.JobWords(snap.Mirror.Job(a.JobId).Name)+" keeps its last healthy copy")
	if a.VersionId != "" {
		blocker.Message += " of each version"
	}
	if owner.Count == 1 {
		blocker.Message += fmt.Sprintf(", though %s would let it go; %sadd a copy, set ebb.keep-copy=false on it, or force. The last two leave it down while it moves", snap.Mirror.BudgetOf(a).GetName(), surgeAdvice(snap, a))
	}
	return explainShortage(snap, blocker, rules.OfOwner(snap, a), owner.Count, owner.Healthy, 2)
}

// permanentBlocker warns, before a job's turn, that its budget can never allow a stop. It returns nil if the budget may allow one.
func permanentBlocker(snap state.Snapshot, d *ebbv1.Drain, job *ebbv1.Job, allocs []*ebbv1.Alloc) (blocker *ebbv1.Blocker) {
	i := slices.IndexFunc(allocs, func(a *ebbv1.Alloc) bool { return rules.HealthOf(snap, a) == rules.Healthy })
	switch {
	case i < 0 || d.ForcedAt != nil || job.Class != ebbv1.Class_CLASS_SERVICE || rules.WillSurge(snap, allocs[i]):
		return nil
	case len(allocs[i].BudgetIds) > 0:
		blocker = sharedBlocker(snap, allocs[i], d.StartedAt)
	case job.MaxParallel == 0 && job.Count > 0:
		blocker = budgetBlocker(snap, job, d.StartedAt)
	}
	// A blocker that names copies depends on their health, which may have changed by the job's turn.
	if blocker == nil || blocker.WaitingHelps || len(blocker.Allocs) > 0 {
		return nil
	}
	blocker.Job = job.Name
	return blocker
}

// replacementBlocker says why a drain that has emptied its node is still settling.
func replacementBlocker(snap state.Snapshot, d *ebbv1.Drain, s rules.Shortfall) *ebbv1.Blocker {
	blocker := waitFor(ebbv1.BlockReason_BLOCK_REASON_REPLACEMENT, d.EmptiedAt,
		fmt.Sprintf("%s has %d of %d healthy", snap.JobWords(s.Job.Name), s.Healthy, s.Job.Count))
	blocker.Job = s.Job.Name
	return explainShortage(snap, blocker, snap.Mirror.OfJob(s.Job.Id), int(s.Job.Count), s.Healthy, s.Needed)
}

// explainShortage adds to a blocker the copies that are missing or unhealthy.
func explainShortage(snap state.Snapshot, blocker *ebbv1.Blocker, copies []*ebbv1.Alloc, count, healthy, needed int) *ebbv1.Blocker {
	var unhealthy []*ebbv1.Alloc
	placed, bad := 0, 0
	for _, a := range copies {
		health := rules.HealthOf(snap, a)
		if health != rules.Lost && !a.Canary {
			placed++
		}
		if health == rules.Bad && !snap.State.Stopping(a.Id) {
			bad++
		}
		if health != rules.Healthy || snap.State.Stopping(a.Id) {
			unhealthy = append(unhealthy, a)
		}
	}
	slices.SortStableFunc(unhealthy, func(a, b *ebbv1.Alloc) int { return cmp.Compare(rules.HealthOf(snap, a), rules.HealthOf(snap, b)) })

	var causes []string
	for _, a := range unhealthy {
		causes = append(causes, describeCopy(snap, a))
	}
	if missing := count - placed; missing > 0 {
		causes = slices.Insert(causes, 0, words.Count(missing, "copy")+" not placed")
	}
	if len(causes) > 0 {
		blocker.Message += ": " + words.List(causes)
	}
	blocker.Healthy, blocker.Needed = uint32(healthy), uint32(needed)
	// Bad copies do not recover by themselves. All other copies may.
	blocker.WaitingHelps = max(count, placed)-bad >= needed
	return withAllocs(snap, blocker, unhealthy...)
}

func describeCopy(snap state.Snapshot, a *ebbv1.Alloc) string {
	node := snap.Mirror.Node(a.NodeId)
	var condition string
	switch health := rules.HealthOf(snap, a); {
	case health == rules.Lost && a.State == ebbv1.AllocState_ALLOC_STATE_STOPPING:
		condition = cmp.Or(a.Obstacle, "is long overdue to exit")
	case health == rules.Lost:
		condition = "is lost"
	case health == rules.Stopping || snap.State.Stopping(a.Id):
		condition = "is stopping"
	case a.State == ebbv1.AllocState_ALLOC_STATE_BAD:
		condition = "is unhealthy"
	case health == rules.Bad:
		condition = "has been unready for over " + words.Duration(rules.UnreadyLimitOf(a))
	case a.Canary:
		condition = "is a canary"
	case a.State == ebbv1.AllocState_ALLOC_STATE_HEALTHY:
		condition = "is being drained by the cluster"
	case snap.State.Surges.Of(a.JobId).GetRaisedTo() > 0:
		condition = "is not ready yet, or runs and is being checked again after the scaling"
	default:
		condition = "is not ready yet"
	}
	return strings.Join([]string{allocName(a), "on", cmp.Or(node.GetName(), a.NodeId), condition}, " ")
}

// withRefusal adds to a budget's blocker how the cluster answered the last offered eviction of the alloc.
func withRefusal(snap state.Snapshot, blocker *ebbv1.Blocker, d *ebbv1.Drain, a *ebbv1.Alloc, since *timestamppb.Timestamp) *ebbv1.Blocker {
	switch refusal := rules.RefusalOf(d, a); {
	case refusal.GetMessage() == "" || snap.Mirror.BudgetOf(a).GetOpen():
	case refusal.ByWebhook:
		return withAllocs(snap, waitFor(ebbv1.BlockReason_BLOCK_REASON_OPERATOR, since,
			allocName(a)+" was offered an eviction, and its operator may be moving it: "+refusal.Message), a)
	default:
		blocker.Message += ". The eviction of " + a.Name + " was answered: " + refusal.Message
	}
	return blocker
}

// Short says how many healthy copies a job had when a drain ended.
func Short(cluster string, job *ebbv1.ShortJob) string {
	text := fmt.Sprintf("when the drain ended, %s had %d of %d healthy", words.Job(cluster, job.Job), job.Healthy, job.Count)
	if job.Unjudged > 0 {
		text += fmt.Sprintf(", and %d running whose health was still being checked", job.Unjudged)
	}
	return text
}
