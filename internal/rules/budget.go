package rules

import (
	"cmp"
	"time"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// unreadyLimit is how long a copy may be unready before it counts as bad.
const unreadyLimit = 5 * time.Minute

// UnreadyLimitOf returns how long this copy may be unready. The limit is longer if its own probes allow a longer start.
func UnreadyLimitOf(a *ebbv1.Alloc) time.Duration {
	return max(unreadyLimit, a.UnreadyLimit.AsDuration())
}

// Health is how a copy counts in its job's budget.
type Health int

// The values are in the order in which copies are moved.
const (
	// Bad copies were judged unhealthy by the cluster, or have been unready for too long.
	Bad Health = iota
	// Unproven copies may be serving, but cannot be relied on: they are unready, or
	// canaries, or on a node that the cluster's own drainer may empty at any moment.
	Unproven
	Healthy
	// Stopping copies are being stopped.
	Stopping
	// Lost copies are on a dead node, have vanished, or were told to stop long ago and have not exited.
	Lost
)

// HealthOf returns a copy's health. It ignores any move in flight.
func HealthOf(snap state.Snapshot, a *ebbv1.Alloc) Health {
	node := snap.Mirror.Node(a.NodeId)
	switch {
	case node == nil || node.Down || a.State == ebbv1.AllocState_ALLOC_STATE_VANISHED:
		return Lost
	case a.State == ebbv1.AllocState_ALLOC_STATE_STOPPING && OverdueToExit(snap, a):
		return Lost
	case a.State == ebbv1.AllocState_ALLOC_STATE_STOPPING:
		return Stopping
	case a.State == ebbv1.AllocState_ALLOC_STATE_BAD:
		return Bad
	case a.State != ebbv1.AllocState_ALLOC_STATE_HEALTHY && snap.Now.Sub(a.Since.AsTime()) >= UnreadyLimitOf(a):
		return Bad
	case a.State != ebbv1.AllocState_ALLOC_STATE_HEALTHY || a.Canary || node.ClusterDraining:
		return Unproven
	default:
		return Healthy
	}
}

// MayServe reports whether stopping a copy could take anything down. A bad one may serve for as long as it runs,
// since a verdict can be out of date and a probe can be wrong.
func MayServe(snap state.Snapshot, a *ebbv1.Alloc) bool {
	health := HealthOf(snap, a)
	return health < Stopping && (health != Bad || a.Running)
}

// BadAndRunning reports whether a copy is bad and still runs, and so may be serving.
func BadAndRunning(snap state.Snapshot, a *ebbv1.Alloc) bool {
	return a.Running && HealthOf(snap, a) == Bad
}

// Budget counts the copies of a job, or of one of the cluster's own budgets, by health over the whole cluster.
type Budget struct {
	Count, MaxParallel               int
	Healthy, Unproven, Bad, Stopping int
	// inFlight is the part of Stopping that the cluster still shows as healthy.
	inFlight int
	// Running is the part of Bad that still runs.
	Running int
	// surged counts the healthy copies that a surge is replacing. A budget of the cluster keeps them out of Healthy, so that they allow no other
	// stop.
	surged int
	// Shared is set if this is one of the cluster's own budgets.
	Shared *ebbv1.Budget
}

// JobBudget counts a job's copies. A copy for which inFlight is true counts as stopped.
func JobBudget(snap state.Snapshot, jobID string, inFlight func(allocID string) bool) Budget {
	job := snap.Mirror.Job(jobID)
	return countCopies(snap, Budget{Count: int(job.Count), MaxParallel: int(job.MaxParallel)}, snap.Mirror.OfJob(jobID), inFlight)
}

// SharedBudget counts the copies under one of the cluster's own budgets. A budget that the mirror does not have is closed.
func SharedBudget(snap state.Snapshot, id string, inFlight func(allocID string) bool) Budget {
	shared := cmp.Or(snap.Mirror.Budget(id), &ebbv1.Budget{Id: id, Name: id})
	// Unhealthy copies may stop one at a time, even under a budget that never spares a healthy one.
	b := Budget{Count: int(shared.Count), MaxParallel: max(int(shared.Count)-int(shared.MinHealthy), 1), Shared: shared}
	return countCopies(snap, b, snap.Mirror.OfBudget(id), inFlight)
}

func countCopies(snap state.Snapshot, b Budget, allocs []*ebbv1.Alloc, inFlight func(allocID string) bool) Budget {
	for _, a := range allocs {
		health := HealthOf(snap, a)
		if countedAsSurged(snap, &b, a) {
			b.surged++
		} else {
			b.add(health, 1)
		}
		if health == Bad && a.Running {
			b.Running++
		}
		if health < Stopping && inFlight(a.Id) {
			countStop(snap, &b, a)
		}
	}
	return b
}

func countedAsSurged(snap state.Snapshot, b *Budget, a *ebbv1.Alloc) bool {
	return b.Shared != nil && SurgeEntry(snap, a) != nil && HealthOf(snap, a) == Healthy
}

// countStop counts a copy as stopped.
func countStop(snap state.Snapshot, b *Budget, a *ebbv1.Alloc) {
	if BadAndRunning(snap, a) {
		b.Running--
	}
	if countedAsSurged(snap, b, a) {
		b.surged, b.Stopping = b.surged-1, b.Stopping+1
	} else {
		b.countStop(HealthOf(snap, a))
	}
}

func (b *Budget) add(s Health, n int) {
	switch s {
	case Bad:
		b.Bad += n
	case Unproven:
		b.Unproven += n
	case Healthy:
		b.Healthy += n
	case Stopping:
		b.Stopping += n
	case Lost:
	}
}

// Floor returns the fewest healthy copies that a stop may leave.
func (b *Budget) Floor() int {
	if b.Shared != nil {
		return int(b.Shared.MinHealthy)
	}
	return max(b.Count-b.MaxParallel, 0)
}

// Allows reports whether a copy with this health may be stopped now.
func (b *Budget) Allows(s Health) bool {
	slot := b.Stopping < b.MaxParallel
	switch {
	case s >= Stopping || s == Healthy && b.Shared != nil && !b.Shared.Open:
		return false
	case b.Count == 0 && b.Shared == nil:
		return true
	case s == Bad:
		return slot
	case s == Unproven:
		return slot && b.Healthy >= b.Floor()
	case b.Healthy+b.inFlight > b.Count:
		// The job is being scaled down. ebb must not use the surplus copies as budget, since the scheduler is about to stop them.
		return slot && b.Healthy > b.Floor()
	default:
		return b.Healthy > b.Floor()
	}
}

// Up returns how many copies are healthy, or bad and running.
func (b *Budget) Up() int { return b.Healthy + b.surged + b.Running }

// allowsRunning reports whether a bad copy that runs may be stopped now. It keeps its slot until its replacement has been
// judged. Other bad copies that run count as up, or a job whose copies are all judged bad could never move.
func (b *Budget) allowsRunning() bool {
	return b.Allows(Bad) && (b.Count == 0 || b.Up() > b.Count-b.MaxParallel)
}

// countStop counts a copy with this health as stopped.
func (b *Budget) countStop(s Health) {
	b.add(s, -1)
	b.Stopping++
	if s == Healthy {
		b.inFlight++
	}
}
