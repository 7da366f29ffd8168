package rules

import (
	"cmp"
	"math"
	"strings"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Rank orders the allocs of a node. An alloc is not stopped while the node has one of a lower rank.
type Rank struct {
	Stage ebbv1.Stage
	// Order has more bits than a job's order, so that ebb's own jobs can come after all others.
	Order int64
}

func (r Rank) before(other Rank) bool {
	return cmp.Or(cmp.Compare(r.Stage, other.Stage), cmp.Compare(r.Order, other.Order)) < 0
}

// RankOf returns the rank of a job's allocs.
func RankOf(job *ebbv1.Job) Rank {
	switch {
	case job.StoragePlugin:
		return Rank{ebbv1.Stage_STAGE_STORAGE, int64(job.Order)}
	case job.Class == ebbv1.Class_CLASS_SYSTEM:
		return Rank{ebbv1.Stage_STAGE_SYSTEM, int64(job.Order)}
	case unordered(job):
		return Rank{ebbv1.Stage_STAGE_WORK, math.MaxInt32}
	case job.PartOfEbb:
		return Rank{ebbv1.Stage_STAGE_WORK, math.MaxInt64}
	default:
		return Rank{ebbv1.Stage_STAGE_WORK, int64(job.Order)}
	}
}

// unordered reports whether a job is batch work with no ebb.order. Such work may run until the deadline. A service that waited for it would then be
// forced with all its copies at once.
func unordered(job *ebbv1.Job) bool {
	return job.Class == ebbv1.Class_CLASS_BATCH && job.Order == 0 && !job.StoragePlugin
}

// Includes reports whether a job may be stopped while r is the lowest rank on its node.
func (r Rank) Includes(job *ebbv1.Job) bool { return RankOf(job) == r || unordered(job) }

// CurrentRank returns the lowest rank that has yet to leave d's node. An alloc that would come back blocks only the later stages.
func CurrentRank(snap state.Snapshot, d *ebbv1.Drain) Rank {
	current, returning, returns := Rank{Stage: ebbv1.Stage_STAGE_EMPTY}, Rank{Stage: ebbv1.Stage_STAGE_EMPTY}, Returns(snap, d)
	for _, a := range Remaining(snap, d) {
		lowest := &current
		if returns(a) {
			lowest = &returning
		}
		if rank := RankOf(snap.Mirror.Job(a.JobId)); rank.before(*lowest) {
			*lowest = rank
		}
	}
	if returning.Stage < current.Stage {
		return returning
	}
	return current
}

// StopConditions has everything about a node and its drain that decides whether its allocs may be stopped. The zero value allows no stop.
// While a node's conditions are unchanged, so are its verdicts.
type StopConditions struct {
	open            bool
	rank            Rank
	forced          bool
	ignoreSystem    bool
	clusterDraining bool
	stopBatch       bool
	// These three change no verdict, but they change which stops may be granted under one.
	surge, checksCapacity, awaitsGate bool
	selector                          string
	// waived has a bit for each kind of guard.
	waived uint
	// overdue has the ids of the allocs that are forced one by one.
	overdue string
}

// StopConditionsOf returns a node's conditions now.
func StopConditionsOf(snap state.Snapshot, nodeID string) StopConditions {
	d := snap.State.Drain(nodeID)
	if !state.Cordoned(d) || IsPaused(snap, d) || NodeChange(snap, nodeID) != ebbv1.NodeChange_NODE_CHANGE_UNSPECIFIED {
		return StopConditions{}
	}
	// After its deadline, a drain stops nothing until the coordinator has forced or failed it.
	forced := d.ForcedAt != nil
	current := CurrentRank(snap, d)
	if current.Stage > d.Stage || !forced && snap.Reached(d.Deadline) {
		return StopConditions{}
	}
	var overdue strings.Builder
	for _, departure := range d.Departures {
		if departure.Overdue {
			overdue.WriteString(departure.Alloc.Id)
		}
	}
	return StopConditions{
		open: true, rank: current, forced: forced,
		ignoreSystem: d.IgnoreSystem, clusterDraining: snap.Mirror.Node(nodeID).ClusterDraining,
		stopBatch: d.StopBatch, selector: strings.Join(d.PodSelectors, "\n"), waived: waivedBits(d), overdue: overdue.String(),
		surge: d.Surge, checksCapacity: ChecksCapacity(snap, d), awaitsGate: CordonedGate(snap, d) != nil,
	}
}

func waivedBits(d *ebbv1.Drain) (bits uint) {
	for _, kind := range d.Waived {
		bits |= 1 << kind
	}
	return bits
}

// Verdict is what a node's conditions say about a job's allocs.
type Verdict struct {
	// Denial is zero if the conditions let them be stopped.
	Denial Denial
	// Unconditional is set if they may be stopped whatever their budgets say.
	Unconditional bool
}

// withinBudget is the verdict that leaves the decision to the alloc's budget.
var withinBudget Verdict

// Verdict says whether the job's allocs on the node may be stopped now. It does not consider exemptions and guards.
func (c StopConditions) Verdict(job *ebbv1.Job, forced bool) Verdict {
	switch {
	case !c.open || !c.rank.Includes(job):
		return Verdict{Denial: NotItsTurn}
	case forced || job.Class == ebbv1.Class_CLASS_SYSTEM:
		return Verdict{Unconditional: true}
	case job.Class == ebbv1.Class_CLASS_BATCH:
		return Verdict{Denial: BatchMayFinish.unless(c.stopBatch)}
	default:
		return Verdict{Denial: ClusterDraining.unless(!c.clusterDraining) | RollingOut.unless(!job.RollingOut)}
	}
}
