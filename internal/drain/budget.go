package drain

import (
	"cmp"
	"time"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// unreadyLimit is how long a copy may be unready before it counts as bad.
const unreadyLimit = 5 * time.Minute

// unreadyLimitOf is longer for a copy whose own probes give it longer to start.
func unreadyLimitOf(a *ebbv1.Alloc) time.Duration {
	return max(unreadyLimit, a.UnreadyLimit.AsDuration())
}

// Standing is how a copy counts in its job's budget.
type Standing int

// The standings, in the order in which copies are moved.
const (
	// Bad copies were judged so, or have been unready too long.
	Bad Standing = iota
	// Unproven copies may be serving, but cannot be relied on: they are unready, or
	// canaries, or on a node that the cluster's own drainer may empty at any moment.
	Unproven
	Healthy
	// Leaving copies are being stopped.
	Leaving
	// Lost copies are on a dead node, or have vanished, or were stopped long ago and will not go.
	Lost
)

// Standing judges a copy, leaving aside any move in flight.
func (w World) Standing(a *ebbv1.Alloc) Standing {
	node := w.View.Node(a.NodeId)
	switch {
	case node == nil || node.Down || a.State == ebbv1.AllocState_ALLOC_STATE_VANISHED:
		return Lost
	case a.State == ebbv1.AllocState_ALLOC_STATE_STOPPING && w.overstays(a):
		return Lost
	case a.State == ebbv1.AllocState_ALLOC_STATE_STOPPING:
		return Leaving
	case a.State == ebbv1.AllocState_ALLOC_STATE_BAD:
		return Bad
	case a.State != ebbv1.AllocState_ALLOC_STATE_HEALTHY && w.Now.Sub(a.Since.AsTime()) >= unreadyLimitOf(a):
		return Bad
	case a.State != ebbv1.AllocState_ALLOC_STATE_HEALTHY || a.Canary || node.ClusterDraining:
		return Unproven
	default:
		return Healthy
	}
}

// MayServe reports whether stopping a copy could take anything down. A bad one may serve for as long as it runs,
// since a verdict can be out of date and a probe can be wrong.
func (w World) MayServe(a *ebbv1.Alloc) bool {
	standing := w.Standing(a)
	return standing < Leaving && (standing != Bad || a.Running)
}

func (w World) badButRunning(a *ebbv1.Alloc) bool { return a.Running && w.Standing(a) == Bad }

// Budget is the copies of a job, or of one of the cluster's own budgets, counted by standing over the whole cluster.
type Budget struct {
	Count, MaxParallel              int
	Healthy, Unproven, Bad, Leaving int
	// inFlight is the part of Leaving that the cluster still shows as healthy.
	inFlight int
	// running is the part of Bad that still runs.
	running int
	// surged is the healthy copies that a surge is replacing. One of the cluster's own budgets
	// has them apart from Healthy, so that they make no room for other stops.
	surged int
	// Shared is set for one of the cluster's own.
	Shared *ebbv1.Budget
}

// Budget counts a job's copies. Those for which inFlight is true are as good as stopped.
func (w World) Budget(jobID string, inFlight func(allocID string) bool) Budget {
	job := w.View.Job(jobID)
	return w.count(Budget{Count: int(job.Count), MaxParallel: int(job.MaxParallel)}, w.View.OfJob(jobID), inFlight)
}

// SharedBudget is Budget for one of the cluster's own. One that the mirror does not have is shut.
func (w World) SharedBudget(id string, inFlight func(allocID string) bool) Budget {
	shared := cmp.Or(w.View.Budget(id), &ebbv1.Budget{Id: id, Name: id})
	// Copies that are not healthy go one at a time even where no healthy one ever may.
	b := Budget{Count: int(shared.Count), MaxParallel: max(int(shared.Count)-int(shared.MinHealthy), 1), Shared: shared}
	return w.count(b, w.View.OfBudget(id), inFlight)
}

func (w World) count(b Budget, allocs []*ebbv1.Alloc, inFlight func(allocID string) bool) Budget {
	for _, a := range allocs {
		standing := w.Standing(a)
		if w.setApart(&b, a) {
			b.surged++
		} else {
			b.add(standing, 1)
		}
		if standing == Bad && a.Running {
			b.running++
		}
		if standing < Leaving && inFlight(a.Id) {
			w.spend(&b, a)
		}
	}
	return b
}

func (w World) setApart(b *Budget, a *ebbv1.Alloc) bool {
	return b.Shared != nil && w.surged(a) != nil && w.Standing(a) == Healthy
}

// spend counts a copy as stopped.
func (w World) spend(b *Budget, a *ebbv1.Alloc) {
	if w.badButRunning(a) {
		b.running--
	}
	if w.setApart(b, a) {
		b.surged, b.Leaving = b.surged-1, b.Leaving+1
	} else {
		b.Spend(w.Standing(a))
	}
}

func (b *Budget) add(s Standing, n int) {
	switch s {
	case Bad:
		b.Bad += n
	case Unproven:
		b.Unproven += n
	case Healthy:
		b.Healthy += n
	case Leaving:
		b.Leaving += n
	case Lost:
	}
}

// Floor is the fewest healthy copies that a stop may leave.
func (b *Budget) Floor() int {
	if b.Shared != nil {
		return int(b.Shared.MinHealthy)
	}
	return max(b.Count-b.MaxParallel, 0)
}

// Allows reports whether a copy of this standing may be stopped now.
func (b *Budget) Allows(s Standing) bool {
	slot := b.Leaving < b.MaxParallel
	switch {
	case s >= Leaving || s == Healthy && b.Shared != nil && !b.Shared.Open:
		return false
	case b.Count == 0 && b.Shared == nil:
		return true
	case s == Bad:
		return slot
	case s == Unproven:
		return slot && b.Healthy >= b.Floor()
	case b.Healthy+b.inFlight > b.Count:
		// The job is being scaled down. The surplus is not ours to spend, since
		// the scheduler is about to stop it too.
		return slot && b.Healthy > b.Floor()
	default:
		return b.Healthy > b.Floor()
	}
}

// up is how many copies are healthy, or bad and running.
func (b *Budget) up() int { return b.Healthy + b.surged + b.running }

// allowsRunning reports whether a bad copy that runs may be stopped now. It keeps its slot until its replacement has been
// judged. Other bad copies that run count as up, or a job whose copies are all judged bad could never move.
func (b *Budget) allowsRunning() bool {
	return b.Allows(Bad) && (b.Count == 0 || b.up() > b.Count-b.MaxParallel)
}

// Spend counts a copy of this standing as stopped.
func (b *Budget) Spend(s Standing) {
	b.add(s, -1)
	b.Leaving++
	if s == Healthy {
		b.inFlight++
	}
}
