// Package explain turns the typed reasons of package rules into sentences for people, and into commands that would help.
package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// maxBlockers and maxNamed keep a crowded node's blockers readable, and within a message.
	maxBlockers = 50
	maxNamed    = 5
)

func waitFor(reason ebbv1.BlockReason, since *timestamppb.Timestamp, message string) *ebbv1.Blocker {
	return &ebbv1.Blocker{Reason: reason, Since: since, Message: message, WaitingHelps: true}
}

func waitForWatcher(since *timestamppb.Timestamp, message string) *ebbv1.Blocker {
	return waitFor(ebbv1.BlockReason_BLOCK_REASON_WATCHER, since, message)
}

// NodeBlocker returns what blocks all work on d's node, or nil.
func NodeBlocker(snap state.Snapshot, d *ebbv1.Drain) *ebbv1.Blocker {
	problem, change, step := snap.Mirror.Problem(snap.Now), rules.NodeChange(snap, d.Node.Id), snap.State.Hold(d.Node.Id).GetStep()
	switch {
	case problem != "":
		since := cmp.Or(snap.Mirror.Head.GetVerifiedAt(), d.AdvancedAt)
		return waitFor(ebbv1.BlockReason_BLOCK_REASON_MIRROR_STALE, since, "the mirror of the cluster is stale: "+problem)
	case change != ebbv1.NodeChange_NODE_CHANGE_UNSPECIFIED:
		return waitForWatcher(d.AdvancedAt, "waiting for the nodewatcher to report the node "+words.Enum(change))
	case state.Open(d) && d.Phase != ebbv1.Phase_PHASE_SETTLING && rules.IsPaused(snap, d):
		return Pause(rules.PausesOf(snap, d))
	case snap.Reached(d.DueAt):
		return waitForWatcher(d.DueAt, "time is up; waiting for the deadline service to announce it")
	case rules.CurrentGate(snap, d.Node.Id) != nil && (state.HasSlot(d) || !state.Open(d)):
		return GateBlocker(snap, rules.CurrentGate(snap, d.Node.Id))
	case snap.Mirror.Result(step.GetSerial()).GetNodeNeeded():
		return waitFor(ebbv1.BlockReason_BLOCK_REASON_NODE_NEEDED, step.At, snap.Mirror.Result(step.Serial).Detail)
	case step != nil:
		return callBlocker(snap, step.Serial, step.At, describeStep(snap, step))
	default:
		return nil
	}
}

// Blockers returns what a started drain is waiting for. The list is never empty.
func Blockers(snap state.Snapshot, d *ebbv1.Drain) []*ebbv1.Blocker {
	if blocker := NodeBlocker(snap, d); blocker != nil && IsGate(blocker) {
		// A step can hold the drain until its deadline, so what blocks the drain after the step is named now.
		blockers := append([]*ebbv1.Blocker{blocker}, slices.DeleteFunc(allocBlockers(snap, d), func(b *ebbv1.Blocker) bool { return !outlastsSteps(b) })...)
		return blockers[:min(len(blockers), maxBlockers)]
	} else if blocker != nil {
		return []*ebbv1.Blocker{blocker}
	}
	var blockers []*ebbv1.Blocker
	if len(rules.Unreported(snap, d)) > 0 {
		blockers = append(blockers, waitForWatcher(d.AdvancedAt, "waiting for the jobwatcher to report "+snap.AllocWord()+"s that have left"))
	}
	if d.Phase == ebbv1.Phase_PHASE_SETTLING {
		for _, s := range rules.AwaitedReplacements(snap, d) {
			blockers = append(blockers, replacementBlocker(snap, d, s))
		}
		if volumes := rules.AwaitedVolumes(snap, d); len(volumes) > 0 {
			blockers = append(blockers, waitFor(ebbv1.BlockReason_BLOCK_REASON_VOLUME, d.EmptiedAt, "waiting for volumes to detach: "+words.List(volumes)))
		}
		if jobs := rules.AwaitedLandings(snap, d); len(jobs) > 0 {
			blockers = append(blockers, waitFor(ebbv1.BlockReason_BLOCK_REASON_RETURNS, d.EmptiedAt, "waiting to see whether these land on the node again: "+words.List(jobs)))
		}
		blockers = append(SurgeBlockers(snap, d.Node.Id), blockers...)
	} else {
		blockers = append(blockers, allocBlockers(snap, d)...)
	}
	if len(blockers) == 0 {
		blockers = append(blockers, waitFor(ebbv1.BlockReason_BLOCK_REASON_EXIT, d.AdvancedAt, "waiting for "+snap.AllocWord()+"s that were told to stop to exit"))
	}
	return blockers[:min(len(blockers), maxBlockers)]
}

// outlastsSteps reports whether a blocker is about allocs that are returning, guarded or pinned.
func outlastsSteps(b *ebbv1.Blocker) bool {
	return slices.Contains([]ebbv1.BlockReason{
		ebbv1.BlockReason_BLOCK_REASON_RETURNS, ebbv1.BlockReason_BLOCK_REASON_GUARDED, ebbv1.BlockReason_BLOCK_REASON_PINNED,
	}, b.Reason)
}

func describeStep(snap state.Snapshot, step *ebbv1.Step) string {
	switch step.Kind {
	case ebbv1.StepKind_STEP_KIND_CORDON:
		return "cordoning the node"
	case ebbv1.StepKind_STEP_KIND_VERIFY:
		return "asking the cluster whether the other " + snap.AllocWord() + "s have exited"
	case ebbv1.StepKind_STEP_KIND_RELEASE:
		return "lifting the cordon"
	default:
		return "asking the cluster whether the node is empty"
	}
}

// callBlocker describes the wait for the bridge to carry out a move or a step.
func callBlocker(snap state.Snapshot, serial uint64, since *timestamppb.Timestamp, doing string) *ebbv1.Blocker {
	blocker := waitFor(ebbv1.BlockReason_BLOCK_REASON_CLUSTER_CALL, since, doing)
	if result := snap.Mirror.Result(serial); result.GetDetail() != "" {
		blocker.Message += ": " + result.Detail
		blocker.WaitingHelps = result.Outcome != ebbv1.Outcome_OUTCOME_REFUSED
	}
	return blocker
}

// allocBlockers returns one blocker for each job whose turn it is, and then one for all the jobs that leave later.
func allocBlockers(snap state.Snapshot, d *ebbv1.Drain) []*ebbv1.Blocker {
	var blockers []*ebbv1.Blocker
	var now, later []string
	current, returns := rules.CurrentRank(snap, d), rules.Returns(snap, d)
	for _, allocs := range state.GroupBy(rules.Remaining(snap, d), (*ebbv1.Alloc).GetJobId) {
		job := snap.Mirror.Job(allocs[0].JobId)
		// Allocs that are returning, guarded or pinned, or whose step has failed, will block the drain when their turn comes, so they are named at once.
		explain := func(held func(*ebbv1.Alloc) bool, describe func(*ebbv1.Drain, []*ebbv1.Alloc) *ebbv1.Blocker) {
			if some := slices.DeleteFunc(slices.Clone(allocs), func(a *ebbv1.Alloc) bool { return !held(a) }); len(some) > 0 {
				blocker := describe(d, some)
				blocker.Job = job.Name
				blockers, allocs = append(blockers, blocker), slices.DeleteFunc(allocs, held)
			}
		}
		if explain(returns, func(d *ebbv1.Drain, allocs []*ebbv1.Alloc) *ebbv1.Blocker { return returnBlocker(snap, d, allocs) }); len(allocs) == 0 {
			continue
		}
		explain(func(a *ebbv1.Alloc) bool { return len(rules.Guards(d, a)) > 0 }, func(d *ebbv1.Drain, guarded []*ebbv1.Alloc) *ebbv1.Blocker { return guardBlocker(snap, d, guarded) })
		explain(func(a *ebbv1.Alloc) bool { return rules.Pinned(snap, a) }, func(d *ebbv1.Drain, allocs []*ebbv1.Alloc) *ebbv1.Blocker { return pinBlocker(snap, d, allocs) })
		explain(func(a *ebbv1.Alloc) bool { return rules.MoveStepFailed(snap, a) }, func(_ *ebbv1.Drain, failed []*ebbv1.Alloc) *ebbv1.Blocker {
			return GateBlocker(snap, rules.MoveGate(snap, failed[0]))
		})
		if !current.Includes(job) {
			if blocker := permanentBlocker(snap, d, job, allocs); blocker != nil {
				blockers = append(blockers, blocker)
			}
			later = append(later, snap.JobWords(job.Name))
			continue
		}
		if rules.RankOf(job) == current {
			now = append(now, snap.JobWords(job.Name))
		}
		// A stage that has not begun waits only for the cluster to confirm that the previous stage is over.
		if len(allocs) > 0 && current.Stage <= d.Stage {
			blocker := jobBlocker(snap, d, job, allocs)
			blocker.Job = job.Name
			blockers = append(blockers, blocker)
		}
	}
	slices.SortStableFunc(blockers, hopelessFirst)
	// One budget can block many jobs, and its message is shown once.
	said := map[string]bool{}
	blockers = slices.DeleteFunc(blockers, func(b *ebbv1.Blocker) bool {
		defer func() { said[b.Message] = true }()
		return said[b.Message]
	})
	if len(later) > 0 {
		slices.Sort(now)
		slices.Sort(later)
		blockers = append(blockers, waitFor(ebbv1.BlockReason_BLOCK_REASON_ORDER, d.StartedAt,
			fmt.Sprintf("%s will leave after %s", words.List(later), words.List(now))))
	}
	return blockers
}

func hopelessFirst(a, b *ebbv1.Blocker) int {
	switch {
	case a.WaitingHelps == b.WaitingHelps:
		return strings.Compare(a.Job, b.Job)
	case b.WaitingHelps:
		return -1
	default:
		return 1
	}
}

// jobBlocker says why a job's allocs are still on the node.
func jobBlocker(snap state.Snapshot, d *ebbv1.Drain, job *ebbv1.Job, allocs []*ebbv1.Alloc) *ebbv1.Blocker {
	for _, a := range allocs {
		if move := snap.State.Move(a.Id); move != nil && !state.Terminating(a) && (!move.Offer || snap.Mirror.Result(move.Serial).GetDetail() != "") {
			return withAllocs(snap, callBlocker(snap, move.Serial, move.At, "stopping "+allocName(a)), a)
		}
	}
	if held := slices.IndexFunc(allocs, func(a *ebbv1.Alloc) bool { return state.Terminating(a) && a.Obstacle != "" }); held >= 0 {
		return exitBlocker(snap, allocs[held])
	}
	if going := slices.IndexFunc(allocs, state.Terminating); going >= 0 {
		return exitBlocker(snap, allocs[going])
	}
	return denialBlocker(snap, d, job, allocs)
}

// denialBlocker explains the most specific of the reasons for which the rules deny the stops of a job's allocs.
func denialBlocker(snap state.Snapshot, d *ebbv1.Drain, job *ebbv1.Job, allocs []*ebbv1.Alloc) *ebbv1.Blocker {
	since, eval := lastMove(d, job.Id), rules.NewEvaluator(snap, snap.State.Stopping)
	var denials []rules.Denial
	for _, a := range allocs {
		denials = append(denials, eval.Check(a))
	}
	first := func(reason rules.Denial) int {
		return slices.IndexFunc(denials, func(denial rules.Denial) bool { return denial.Has(reason) })
	}
	var gate *ebbv1.Blocker
	for i, a := range allocs {
		// The copy whose step has been run says more than those that wait for their turn.
		if gate == nil || rules.MoveGate(snap, a).GetStep().GetRuns() > 0 {
			gate = cmp.Or(moveGateBlocker(snap, d, a, denials[i], since), gate)
		}
	}
	switch surge := surgeBlocker(snap, d, job, allocs, since); {
	case slices.Contains(denials, 0) || len(eval.ToSurge(job.Id)) > 0:
		return waitForWatcher(since, "waiting for the jobwatcher to propose the next move of "+snap.JobWords(job.Name))
	case first(rules.BatchMayFinish) >= 0:
		return withAllocs(snap, waitFor(ebbv1.BlockReason_BLOCK_REASON_BATCH, d.StartedAt,
			fmt.Sprintf("%s is batch work, and may finish: %s running", snap.JobWords(job.Name), words.Count(len(allocs), snap.AllocWord()))), allocs...)
	case gate != nil:
		return gate
	case first(rules.ClusterDraining) >= 0:
		return withAllocs(snap, waitFor(ebbv1.BlockReason_BLOCK_REASON_CLUSTER_DRAIN, since,
			Drainer(snap)+" is at work on the node, and moves "+snap.JobWords(job.Name)), allocs...)
	case first(rules.NoSlotForRunning) >= 0:
		a := allocs[first(rules.NoSlotForRunning)]
		return runningBlocker(snap, a, eval.BudgetsOf(a)[0], since)
	case surge != nil && (first(rules.NoCapacity) < 0 || rules.MayServe(snap, allocs[first(rules.NoCapacity)])):
		// A copy that cannot be serving moves without a surge.
		return surge
	case first(rules.NoCapacity) >= 0:
		var unplaceable []*ebbv1.Alloc
		for i, denial := range denials {
			if denial.Has(rules.NoCapacity) {
				unplaceable = append(unplaceable, allocs[i])
			}
		}
		return capacityBlocker(snap, unplaceable, since)
	case first(rules.RollingOut) >= 0:
		return waitFor(ebbv1.BlockReason_BLOCK_REASON_ROLLOUT, since, snap.JobWords(job.Name)+" is being deployed, and moves when that has ended")
	case denials[0].Has(rules.OwnCopyMoving):
		return waitFor(ebbv1.BlockReason_BLOCK_REASON_ORDER, since,
			fmt.Sprintf("ebb moves its own pods one at a time, and waits for %s to have all its copies healthy", snap.JobWords(eval.MovingPartOfEbb(allocs[0]).Name)))
	case denials[0].Has(rules.Obstructed):
		blocker := waitFor(ebbv1.BlockReason_BLOCK_REASON_BUDGET, since, allocName(allocs[0])+" "+allocs[0].Obstacle)
		blocker.WaitingHelps = false
		return withAllocs(snap, blocker, allocs[0])
	case len(allocs[0].BudgetIds) > 0:
		return withRefusal(snap, sharedBlocker(snap, allocs[0], since), d, allocs[0], since)
	default:
		return budgetBlocker(snap, job, since)
	}
}

func exitBlocker(snap state.Snapshot, a *ebbv1.Alloc) *ebbv1.Blocker {
	grace := words.Duration(snap.Grace(a))
	if a.State == ebbv1.AllocState_ALLOC_STATE_VANISHED {
		return withAllocs(snap, waitFor(ebbv1.BlockReason_BLOCK_REASON_UNCONFIRMED, a.Since,
			fmt.Sprintf("the cluster lost track of %s; waiting out its grace period of %s", allocName(a), grace)), a)
	}
	blocker := waitFor(ebbv1.BlockReason_BLOCK_REASON_EXIT, a.Since, "waiting for "+allocName(a)+" to exit")
	if a.Obstacle != "" {
		blocker.Message = allocName(a) + " " + a.Obstacle
	}
	if rules.OverdueToExit(snap, a) {
		blocker.Message += ", and it is well past its grace period of " + grace
		blocker.WaitingHelps = false
	}
	return withAllocs(snap, blocker, a)
}

func withAllocs(snap state.Snapshot, blocker *ebbv1.Blocker, allocs ...*ebbv1.Alloc) *ebbv1.Blocker {
	for _, a := range allocs[:min(len(allocs), maxNamed)] {
		blocker.Allocs = append(blocker.Allocs, snap.Ref(a))
	}
	return blocker
}

func allocName(a *ebbv1.Alloc) string { return fmt.Sprintf("%s (%s)", a.Name, words.ShortID(a.Id)) }

// lastMove returns when d last moved a copy of the job, or else when it started.
func lastMove(d *ebbv1.Drain, jobID string) *timestamppb.Timestamp {
	last := rules.Latest(time.Time{}, d.StartedAt)
	for _, departure := range d.Departures {
		if departure.JobId == jobID {
			last = rules.Latest(last, departure.MovedAt)
		}
	}
	return timestamppb.New(last)
}
