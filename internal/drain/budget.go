package drain

import (
	"time"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// unreadyLimit is how long a copy may be unready before it counts as bad.
const unreadyLimit = 5 * time.Minute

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
	// Lost copies are on a dead node, or have vanished.
	Lost
)

// Standing judges a copy, leaving aside any move in flight.
func (w World) Standing(a *ebbv1.Alloc) Standing {
	node := w.View.Node(a.NodeId)
	switch {
	case node == nil || node.Down || a.State == ebbv1.AllocState_ALLOC_STATE_VANISHED:
		return Lost
	case a.State == ebbv1.AllocState_ALLOC_STATE_STOPPING:
		return Leaving
	case a.State == ebbv1.AllocState_ALLOC_STATE_BAD:
		return Bad
	case a.State != ebbv1.AllocState_ALLOC_STATE_HEALTHY && w.Now.Sub(a.Since.AsTime()) >= unreadyLimit:
		return Bad
	case a.State != ebbv1.AllocState_ALLOC_STATE_HEALTHY || a.Canary || node.ClusterDraining:
		return Unproven
	default:
		return Healthy
	}
}

// Budget is a job's copies over the whole cluster, counted by standing.
type Budget struct {
	Count, MaxParallel              int
	Healthy, Unproven, Bad, Leaving int
	// inFlight is the part of Leaving that the cluster still shows as healthy.
	inFlight int
}

// Budget counts a job's copies. Those for which inFlight is true are as good as stopped.
func (w World) Budget(jobID string, inFlight func(allocID string) bool) Budget {
	job := w.View.Job(jobID)
	b := Budget{Count: int(job.Count), MaxParallel: int(job.MaxParallel)}
	for _, a := range w.View.OfJob(jobID) {
		standing := w.Standing(a)
		b.add(standing, 1)
		if standing < Leaving && inFlight(a.Id) {
			b.Spend(standing)
		}
	}
	return b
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
func (b *Budget) Floor() int { return max(b.Count-b.MaxParallel, 0) }

// Allows reports whether a copy of this standing may be stopped now.
func (b *Budget) Allows(s Standing) bool {
	slot := b.Leaving < b.MaxParallel
	switch {
	case s >= Leaving:
		return false
	case b.Count == 0:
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

// Spend counts a copy of this standing as stopped.
func (b *Budget) Spend(s Standing) {
	b.add(s, -1)
	b.Leaving++
	if s == Healthy {
		b.inFlight++
	}
}
