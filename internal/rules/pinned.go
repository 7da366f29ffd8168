package rules

import (
	"slices"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// MaxLandings is how often a job may land on a cordoned node before the drain stops moving it.
const MaxLandings = 3

// PinnedService reports whether an alloc is a service whose replacement could run only on the same node.
func PinnedService(snap state.Snapshot, a *ebbv1.Alloc) bool {
	if a.PinnedBy == "" || state.Terminating(a) {
		return false
	}
	job := snap.Mirror.Job(a.JobId)
	return job.Class == ebbv1.Class_CLASS_SERVICE && job.Count > 0
}

// Pinned reports whether an alloc stays because its replacement could run on no other node. A bad copy that does not run is not kept, since it
// serves nothing.
func Pinned(snap state.Snapshot, a *ebbv1.Alloc) bool {
	return PinnedService(snap, a) && checksCapacityFor(snap, a) && (HealthOf(snap, a) != Bad || a.Running)
}

// Returns returns a test for the allocs that d does not stop, because their replacements would land on the same node. All other allocs leave as
// usual, and then d fails.
func Returns(snap state.Snapshot, d *ebbv1.Drain) func(*ebbv1.Alloc) bool {
	var landed map[string]bool
	for _, departure := range d.Departures {
		if departure.Landing >= MaxLandings && !departure.Left {
			if landed == nil {
				landed = map[string]bool{}
			}
			landed[departure.Alloc.Id] = true
		}
	}
	return func(a *ebbv1.Alloc) bool {
		return landed[a.Id] && !state.Terminating(a) || a.IgnoresCordon && PinnedService(snap, a)
	}
}

// OnlyReturning returns the allocs that are left of d's present stage, if every one of them would come back to the node. The drain then has to fail.
func OnlyReturning(snap state.Snapshot, d *ebbv1.Drain) []*ebbv1.Alloc {
	returns := Returns(snap, d)
	left := slices.DeleteFunc(Remaining(snap, d), func(a *ebbv1.Alloc) bool { return RankOf(snap.Mirror.Job(a.JobId)).Stage > d.Stage })
	if slices.ContainsFunc(left, func(a *ebbv1.Alloc) bool { return !returns(a) }) {
		return nil
	}
	return left
}
