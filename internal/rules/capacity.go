package rules

import (
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// ChecksCapacity reports whether d stops only allocs whose replacements can be placed, until it is forced.
func ChecksCapacity(snap state.Snapshot, d *ebbv1.Drain) bool {
	return !d.NoRoomCheck && !snap.State.Policy.GetNoRoomCheck()
}

func checksCapacityFor(snap state.Snapshot, a *ebbv1.Alloc) bool {
	d := snap.State.Drain(a.NodeId)
	return state.Cordoned(d) && !Forced(d, a.Id) && !snap.State.Policy.GetNoRoomCheck() && (!d.NoRoomCheck || !reaches(d, (*ebbv1.DrainRequest).GetNoRoomCheck, a))
}

// AsksCapacity reports whether the cluster is asked about an alloc's replacement before the alloc is stopped.
func AsksCapacity(snap state.Snapshot, a *ebbv1.Alloc) bool {
	job := snap.Mirror.Job(a.JobId)
	replaced := job.Class == ebbv1.Class_CLASS_BATCH || job.Class == ebbv1.Class_CLASS_SERVICE && job.Count > 0
	return replaced && checksCapacityFor(snap, a) && HealthOf(snap, a) < Stopping
}

// NeedsCapacity reports whether an alloc stays unless its replacement can be placed. Any other alloc for which AsksCapacity is true is batch work
// or is not serving, and stays only if its replacement would preempt another job.
func NeedsCapacity(snap state.Snapshot, a *ebbv1.Alloc) bool {
	return AsksCapacity(snap, a) && snap.Mirror.Job(a.JobId).Class == ebbv1.Class_CLASS_SERVICE && !a.Canary && MayServe(snap, a)
}

// Unplaceable reports whether an alloc stays because there is no capacity for its replacement.
func Unplaceable(snap state.Snapshot, a *ebbv1.Alloc) bool {
	return a.NoRoom != "" && AsksCapacity(snap, a)
}
