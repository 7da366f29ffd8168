package rules

import (
	"slices"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// HoldsCordon returns the exiting allocs because of which a node's cordon may not be lifted yet: lifting it would start a second run beside each. A
// service alloc that has a linked replacement does not count, since that replacement waits for it. told picks the allocs whose stops may have taken
// effect without showing yet.
func HoldsCordon(snap state.Snapshot, nodeID string, told func(allocID string) bool) (exiting []*ebbv1.Alloc) {
	if !snap.Mirror.Has(ebbv1.Feature_FEATURE_RESTART_ON_UNCORDON) {
		return nil
	}
	for _, a := range snap.Mirror.OnNode(nodeID) {
		job, health := snap.Mirror.Job(a.JobId), HealthOf(snap, a)
		if job.Count == 0 || health == Lost || health != Stopping && !told(a.Id) {
			continue
		}
		replaces := func(other *ebbv1.Alloc) bool { return other.Replaces == a.Id }
		if job.Class != ebbv1.Class_CLASS_SERVICE || !slices.ContainsFunc(snap.Mirror.OfJob(a.JobId), replaces) {
			exiting = append(exiting, a)
		}
	}
	return exiting
}
