package state

import (
	"cmp"
	"maps"
	"slices"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Surges indexes the log's surges. A surge's job, spec and nodes never change.
type Surges struct {
	byJob, bySpec map[string]*ebbv1.Surge
	byNode        map[string]map[string]bool
}

func newSurges() Surges {
	return Surges{byJob: map[string]*ebbv1.Surge{}, bySpec: map[string]*ebbv1.Surge{}, byNode: map[string]map[string]bool{}}
}

func (x Surges) put(s *ebbv1.Surge, keep bool) {
	// A reader may see a job's next surge without having seen the removal of the previous one.
	if old := x.byJob[s.JobId]; old != nil {
		if x.bySpec[old.SpecId] == old {
			delete(x.bySpec, old.SpecId)
		}
		for nodeID := range old.DrainIds {
			delete(x.byNode[nodeID], s.JobId)
			put(x.byNode, nodeID, x.byNode[nodeID], len(x.byNode[nodeID]) > 0)
		}
	}
	if put(x.byJob, s.JobId, s, keep); !keep {
		return
	}
	x.bySpec[s.SpecId] = s
	for nodeID := range s.DrainIds {
		if x.byNode[nodeID] == nil {
			x.byNode[nodeID] = map[string]bool{}
		}
		x.byNode[nodeID][s.JobId] = true
	}
}

// Of returns a job's surge, or nil.
func (x Surges) Of(jobID string) *ebbv1.Surge { return x.byJob[jobID] }

// Beside returns the surge of this job or of another job with the same spec, or nil.
func (x Surges) Beside(job *ebbv1.Job) *ebbv1.Surge { return x.bySpec[SpecOf(job)] }

// SpecOf returns the id of the unit that is scaled and deployed together with a job, such as a Nomad job with several groups.
func SpecOf(job *ebbv1.Job) string { return cmp.Or(job.SpecId, job.Id) }

// On returns the ids of the jobs that surge for a node, in order.
func (x Surges) On(nodeID string) []string { return slices.Sorted(maps.Keys(x.byNode[nodeID])) }

// JobIDs returns the id of each job that has a surge, in order.
func (x Surges) JobIDs() []string { return slices.Sorted(maps.Keys(x.byJob)) }

// Covered returns the allocs that are to have a copy in a surge's present round.
func Covered(surge *ebbv1.Surge) []*ebbv1.SurgedAlloc {
	return slices.DeleteFunc(slices.Clone(surge.GetAllocs()), func(a *ebbv1.SurgedAlloc) bool { return !a.Covered })
}
