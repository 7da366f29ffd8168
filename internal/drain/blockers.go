package drain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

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

// NodeBlocker is what holds up everything on d's node, or nil.
func (w World) NodeBlocker(d *ebbv1.Drain) *ebbv1.Blocker {
	problem, change, step := w.View.Problem(w.Now), w.Change(d.Node.Id), w.Log.Hold(d.Node.Id).GetStep()
	switch {
	case problem != "":
		since := cmp.Or(w.View.Head.GetVerifiedAt(), d.AdvancedAt)
		return waitFor(ebbv1.BlockReason_BLOCK_REASON_MIRROR_STALE, since, "the mirror of the cluster is stale: "+problem)
	case change != ebbv1.NodeChange_NODE_CHANGE_UNSPECIFIED:
		return waitForWatcher(d.AdvancedAt, "waiting for the nodewatcher to report the node "+words.Enum(change))
	case Open(d) && d.Phase != ebbv1.Phase_PHASE_SETTLING && w.Pause(d) != nil:
		return w.Pause(d)
	case w.Reached(d.DueAt):
		return waitForWatcher(d.DueAt, "time is up; waiting for the deadline service to announce it")
	case w.View.Result(step.GetSerial()).GetNodeNeeded():
		return waitFor(ebbv1.BlockReason_BLOCK_REASON_NODE_NEEDED, step.At, w.View.Result(step.Serial).Detail)
	case step != nil:
		return w.callBlocker(step.Serial, step.At, stepWords(step))
	default:
		return nil
	}
}

// Blockers says what a started drain is waiting for. There is always something.
func (w World) Blockers(d *ebbv1.Drain) []*ebbv1.Blocker {
	if blocker := w.NodeBlocker(d); blocker != nil {
		return []*ebbv1.Blocker{blocker}
	}
	var blockers []*ebbv1.Blocker
	if len(w.Unreported(d)) > 0 {
		blockers = append(blockers, waitForWatcher(d.AdvancedAt, "waiting for the jobwatcher to report allocs that have left"))
	}
	if d.Phase == ebbv1.Phase_PHASE_SETTLING {
		for _, s := range w.Awaited(d) {
			blockers = append(blockers, w.replacementBlocker(d, s))
		}
		if volumes := w.AwaitedVolumes(d); len(volumes) > 0 {
			blockers = append(blockers, waitFor(ebbv1.BlockReason_BLOCK_REASON_VOLUME, d.EmptiedAt, "waiting for volumes to detach: "+words.List(volumes)))
		}
		if jobs := w.AwaitedLandings(d); len(jobs) > 0 {
			blockers = append(blockers, waitFor(ebbv1.BlockReason_BLOCK_REASON_RETURNS, d.EmptiedAt, "waiting to see whether these land on the node again: "+words.List(jobs)))
		}
		blockers = append(w.SurgeBlockers(d.Node.Id), blockers...)
	} else {
		blockers = append(blockers, w.allocBlockers(d)...)
	}
	if len(blockers) == 0 {
		blockers = append(blockers, waitFor(ebbv1.BlockReason_BLOCK_REASON_EXIT, d.AdvancedAt, "waiting for allocs that were told to stop to exit"))
	}
	return blockers[:min(len(blockers), maxBlockers)]
}

func stepWords(step *ebbv1.Step) string {
	switch step.Kind {
	case ebbv1.StepKind_STEP_KIND_CORDON:
		return "cordoning the node"
	case ebbv1.StepKind_STEP_KIND_VERIFY:
		return "asking the cluster whether the other allocs have exited"
	case ebbv1.StepKind_STEP_KIND_RELEASE:
		return "lifting the cordon"
	default:
		return "asking the cluster whether the node is empty"
	}
}

// callBlocker is the wait for the bridge to carry out a move or step.
func (w World) callBlocker(serial uint64, since *timestamppb.Timestamp, doing string) *ebbv1.Blocker {
	blocker := waitFor(ebbv1.BlockReason_BLOCK_REASON_CLUSTER_CALL, since, doing)
	if result := w.View.Result(serial); result.GetDetail() != "" {
		blocker.Message += ": " + result.Detail
		blocker.WaitingHelps = result.Outcome != ebbv1.Outcome_OUTCOME_REFUSED
	}
	return blocker
}

// allocBlockers has one blocker for each job whose turn it is, and then one for all that wait their turn.
func (w World) allocBlockers(d *ebbv1.Drain) []*ebbv1.Blocker {
	var blockers []*ebbv1.Blocker
	var now, later []string
	front, returns := w.Front(d), w.Returns(d)
	for _, allocs := range GroupBy(w.Remaining(d), (*ebbv1.Alloc).GetJobId) {
		job := w.View.Job(allocs[0].JobId)
		// These will hold the drain in their turn, and are better known now.
		explain := func(held func(*ebbv1.Alloc) bool, describe func(*ebbv1.Drain, []*ebbv1.Alloc) *ebbv1.Blocker) {
			if some := slices.DeleteFunc(slices.Clone(allocs), func(a *ebbv1.Alloc) bool { return !held(a) }); len(some) > 0 {
				blocker := describe(d, some)
				blocker.Job = job.Name
				blockers, allocs = append(blockers, blocker), slices.DeleteFunc(allocs, held)
			}
		}
		if explain(returns, w.returnBlocker); len(allocs) == 0 {
			continue
		}
		explain(func(a *ebbv1.Alloc) bool { return len(Guards(d, a)) > 0 }, w.guardBlocker)
		explain(w.Pinned, w.pinBlocker)
		if !front.Includes(job) {
			if blocker := w.neverBlocker(d, job, allocs); blocker != nil {
				blockers = append(blockers, blocker)
			}
			later = append(later, job.Name)
			continue
		}
		if RankOf(job) == front {
			now = append(now, job.Name)
		}
		// A stage that has not begun waits for the last one to be confirmed, and for nothing of its own.
		if len(allocs) > 0 && front.Stage <= d.Stage {
			blocker := w.jobBlocker(d, job, allocs)
			blocker.Job = job.Name
			blockers = append(blockers, blocker)
		}
	}
	slices.SortStableFunc(blockers, hopelessFirst)
	// One budget can hold many jobs.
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

// jobBlocker says why allocs, which are all of one job's on the node, are still there.
func (w World) jobBlocker(d *ebbv1.Drain, job *ebbv1.Job, allocs []*ebbv1.Alloc) *ebbv1.Blocker {
	for _, a := range allocs {
		if move := w.Log.Move(a.Id); move != nil && !Going(a) && (!move.Offer || w.View.Result(move.Serial).GetDetail() != "") {
			return w.naming(w.callBlocker(move.Serial, move.At, "stopping "+allocWords(a)), a)
		}
	}
	if held := slices.IndexFunc(allocs, func(a *ebbv1.Alloc) bool { return Going(a) && a.Obstacle != "" }); held >= 0 {
		return w.exitBlocker(allocs[held])
	}
	if going := slices.IndexFunc(allocs, Going); going >= 0 {
		return w.exitBlocker(allocs[going])
	}
	since := lastMove(d, job.Id)
	judge := w.Judge(w.Log.Stopping)
	moving := judge.movingPartOfEbb(allocs[0])
	surge, cramped := w.surgeBlocker(d, job, allocs, since), slices.IndexFunc(allocs, w.Cramped)
	running := slices.IndexFunc(allocs, func(a *ebbv1.Alloc) bool { return w.badButRunning(a) && !a.Expendable && len(judge.budgetsOf(a)) > 0 })
	switch {
	case len(judge.ToSurge(job.Id)) > 0 || slices.ContainsFunc(allocs, judge.Grant):
		return waitForWatcher(since, "waiting for the jobwatcher to propose the next move of "+job.Name)
	case job.Class == ebbv1.Class_CLASS_BATCH && !d.StopBatch && d.ForcedAt == nil:
		return w.naming(waitFor(ebbv1.BlockReason_BLOCK_REASON_BATCH, d.StartedAt,
			fmt.Sprintf("%s is batch work, and may finish: %s running", job.Name, words.Count(len(allocs), "alloc"))), allocs...)
	case w.View.Node(d.Node.Id).ClusterDraining:
		return w.naming(waitFor(ebbv1.BlockReason_BLOCK_REASON_CLUSTER_DRAIN, since,
			"the cluster's own drainer is at work on the node, and moves "+job.Name), allocs...)
	case running >= 0 && !job.RollingOut && !judge.held(allocs[running]) && !judge.lastRunning(allocs[running]):
		return w.runningBlocker(allocs[running], judge.budgetsOf(allocs[running])[0], since)
	case surge != nil:
		return surge
	case cramped >= 0:
		return w.roomBlocker(allocs[cramped], since)
	case job.RollingOut:
		return waitFor(ebbv1.BlockReason_BLOCK_REASON_ROLLOUT, since, job.Name+" is being deployed, and moves when that has ended")
	case moving != nil:
		return waitFor(ebbv1.BlockReason_BLOCK_REASON_ORDER, since,
			fmt.Sprintf("ebb moves its own pods one at a time, and waits for %s to have all its copies healthy", moving.Name))
	case allocs[0].Obstacle != "":
		blocker := waitFor(ebbv1.BlockReason_BLOCK_REASON_BUDGET, since, allocWords(allocs[0])+" "+allocs[0].Obstacle)
		blocker.WaitingHelps = false
		return w.naming(blocker, allocs[0])
	case len(allocs[0].BudgetIds) > 0:
		return w.withRefusal(w.sharedBlocker(allocs[0], since), d, allocs[0], since)
	default:
		return w.budgetBlocker(job, since)
	}
}

func (w World) exitBlocker(a *ebbv1.Alloc) *ebbv1.Blocker {
	grace := words.Duration(w.Grace(a))
	if a.State == ebbv1.AllocState_ALLOC_STATE_VANISHED {
		return w.naming(waitFor(ebbv1.BlockReason_BLOCK_REASON_UNCONFIRMED, a.Since,
			fmt.Sprintf("the cluster lost track of %s; waiting out its grace period of %s", allocWords(a), grace)), a)
	}
	blocker := waitFor(ebbv1.BlockReason_BLOCK_REASON_EXIT, a.Since, "waiting for "+allocWords(a)+" to exit")
	if a.Obstacle != "" {
		blocker.Message = allocWords(a) + " " + a.Obstacle
	}
	if w.overstays(a) {
		blocker.Message += ", and it is well past its grace period of " + grace
		blocker.WaitingHelps = false
	}
	return w.naming(blocker, a)
}

func (w World) naming(blocker *ebbv1.Blocker, allocs ...*ebbv1.Alloc) *ebbv1.Blocker {
	for _, a := range allocs[:min(len(allocs), maxNamed)] {
		blocker.Allocs = append(blocker.Allocs, w.Ref(a))
	}
	return blocker
}

func allocWords(a *ebbv1.Alloc) string { return fmt.Sprintf("%s (%s)", a.Name, words.ShortID(a.Id)) }

// lastMove is when d last moved a copy of the job, or else when it started.
func lastMove(d *ebbv1.Drain, jobID string) *timestamppb.Timestamp {
	last := latest(time.Time{}, d.StartedAt)
	for _, departure := range d.Departures {
		if departure.JobId == jobID {
			last = latest(last, departure.MovedAt)
		}
	}
	return timestamppb.New(last)
}
