package drain

import (
	"slices"

	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// HoldsCordon says why a node's cordon may not be lifted yet, or is empty. Lifting it would start a second run of an alloc
// that is still exiting. A replacement that is linked to a service's alloc waits for that alloc, so such an alloc holds nothing.
// told picks the allocs whose stops may have landed without showing yet.
func (w World) HoldsCordon(nodeID string, told func(allocID string) bool) string {
	if !w.View.Has(ebbv1.Feature_FEATURE_RESTART_ON_UNCORDON) {
		return ""
	}
	var names []string
	for _, a := range w.View.OnNode(nodeID) {
		job, standing := w.View.Job(a.JobId), w.Standing(a)
		if job.Count == 0 || standing == Lost || standing != Leaving && !told(a.Id) {
			continue
		}
		replaces := func(other *ebbv1.Alloc) bool { return other.Replaces == a.Id }
		if job.Class != ebbv1.Class_CLASS_SERVICE || !slices.ContainsFunc(w.View.OfJob(a.JobId), replaces) {
			names = append(names, a.Name)
		}
	}
	if len(names) == 0 {
		return ""
	}
	slices.Sort(names)
	return "waiting for " + words.List(names) + " to exit, since the scheduler would otherwise start a second run beside the first"
}
