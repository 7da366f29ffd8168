package drain

import (
	"cmp"
	"math"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Rank orders the allocs of a node. None is stopped while one of a lower rank is there.
type Rank struct {
	Stage ebbv1.Stage
	// Order is wider than a job's, so that ebb's own jobs can come after all others.
	Order int64
}

func (r Rank) before(other Rank) bool {
	return cmp.Or(cmp.Compare(r.Stage, other.Stage), cmp.Compare(r.Order, other.Order)) < 0
}

// RankOf is the rank of a job's allocs.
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

// unordered is batch work that has asked for no place in the order. It may run until the deadline,
// and a service that waited for it would then be forced with all its copies at once.
func unordered(job *ebbv1.Job) bool {
	return job.Class == ebbv1.Class_CLASS_BATCH && job.Order == 0 && !job.StoragePlugin
}

// Includes reports whether it is a job's turn, when r is the lowest rank on a node.
func (r Rank) Includes(job *ebbv1.Job) bool { return RankOf(job) == r || unordered(job) }

// Front is the lowest rank that has still to leave d's node. An alloc that would come back holds up only later stages.
func (w World) Front(d *ebbv1.Drain) Rank {
	front, returning, returns := Rank{Stage: ebbv1.Stage_STAGE_EMPTY}, Rank{Stage: ebbv1.Stage_STAGE_EMPTY}, w.Returns(d)
	for _, a := range w.Remaining(d) {
		lowest := &front
		if returns(a) {
			lowest = &returning
		}
		if rank := RankOf(w.View.Job(a.JobId)); rank.before(*lowest) {
			*lowest = rank
		}
	}
	if returning.Stage < front.Stage {
		return returning
	}
	return front
}

// Gate is all that a node has to say on whether its allocs may be stopped.
// The zero Gate is shut. While a node's gate is unchanged, so are its verdicts.
type Gate struct {
	open            bool
	front           Rank
	forced          bool
	ignoreSystem    bool
	clusterDraining bool
	stopBatch       bool
	// These two change no verdict, but what may be granted on one.
	surge, checksRoom bool
	selector          string
	// waived has a bit for each kind of guard.
	waived  uint
	overdue int
}

// Gate is a node's gate now.
func (w World) Gate(nodeID string) Gate {
	d := w.Log.Drain(nodeID)
	if !Cordoned(d) || w.Pause(d) != nil || w.Change(nodeID) != ebbv1.NodeChange_NODE_CHANGE_UNSPECIFIED {
		return Gate{}
	}
	// Past its deadline, a drain stops nothing until the coordinator has ruled on it.
	forced := d.ForcedAt != nil
	front := w.Front(d)
	if front.Stage > d.Stage || !forced && w.Reached(d.Deadline) {
		return Gate{}
	}
	overdue := 0
	for _, departure := range d.Departures {
		if departure.Overdue {
			overdue++
		}
	}
	return Gate{
		open: true, front: front, forced: forced,
		ignoreSystem: d.IgnoreSystem, clusterDraining: w.View.Node(nodeID).ClusterDraining,
		stopBatch: d.StopBatch, selector: d.PodSelector, waived: waivedBits(d), overdue: overdue,
		surge: d.Surge, checksRoom: w.ChecksRoom(d),
	}
}

func waivedBits(d *ebbv1.Drain) (bits uint) {
	for _, kind := range d.Waived {
		bits |= 1 << kind
	}
	return bits
}

// Verdict is what a gate says of a job's allocs.
type Verdict int

// The verdicts.
const (
	Stay Verdict = iota
	// StopWithinBudget leaves it to the alloc's budget, if it has one.
	StopWithinBudget
	Stop
)

// Verdict says whether the job's allocs on the node may be stopped now, unless they are exempt or guarded.
func (g Gate) Verdict(job *ebbv1.Job, forced bool) Verdict {
	system := job.Class == ebbv1.Class_CLASS_SYSTEM
	switch {
	case !g.open || !g.front.Includes(job):
		return Stay
	case forced || system:
		return Stop
	case job.Class == ebbv1.Class_CLASS_BATCH && g.stopBatch:
		return StopWithinBudget
	case job.Class == ebbv1.Class_CLASS_BATCH || g.clusterDraining || job.RollingOut:
		return Stay
	default:
		return StopWithinBudget
	}
}
