package status

import (
	"cmp"
	"slices"

	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// These keep the status of a crowded node within a message, also in JSON.
const (
	maxDetailed    = 200
	maxMomentBytes = 1000
)

// detail returns the status of a drain, with its timeline and its allocs.
func (rp *Reporter) detail(d *ebbv1.Drain) *ebbv1.DrainStatus {
	return rp.addDetail(rp.summary(d), d)
}

func (rp *Reporter) addDetail(status *ebbv1.DrainStatus, d *ebbv1.Drain) *ebbv1.DrainStatus {
	status.Gates = rp.gatesOf(d.Node.Id)
	if status.Timeline = explain.Timeline(rp.Snapshot, d, status.Gates); len(status.Timeline) > maxDetailed {
		status.Timeline = slices.Delete(status.Timeline, maxDetailed/2, len(status.Timeline)-maxDetailed/2)
	}
	for _, moment := range status.Timeline {
		moment.What = words.Clip(moment.What, maxMomentBytes)
	}
	// If the list has to be cut, the allocs that have left are dropped first.
	stillHere := func(a, b *ebbv1.Departure) int {
		return cmp.Compare(min(a.LeftAt.GetSeconds(), 1), min(b.LeftAt.GetSeconds(), 1))
	}
	for _, departure := range slices.SortedStableFunc(slices.Values(d.Departures), stillHere)[:min(len(d.Departures), maxDetailed)] {
		status.Allocs = append(status.Allocs, &ebbv1.AllocProgress{
			Alloc: departure.Alloc, MovedAt: departure.MovedAt, LeftAt: departure.LeftAt, Forced: departure.Forced,
		})
	}
	return status
}

// progressOf returns how far one job's allocs are in a drain.
func (rp *Reporter) progressOf(departures []*ebbv1.Departure) *ebbv1.JobProgress {
	first, job := departures[0].Alloc, rp.Mirror.Job(departures[0].JobId)
	progress := &ebbv1.JobProgress{Job: first.Job, Class: first.Class, Allocs: uint32(len(departures))}
	for _, departure := range departures {
		if departure.Left {
			progress.AllocsLeft++
		}
	}
	if progress.Class != ebbv1.Class_CLASS_SERVICE {
		return progress
	}
	progress.Healthy, progress.Count = uint32(rules.Serving(rp.Snapshot, job.Id)), job.Count
	copies, surge := rp.Mirror.OfJob(job.Id), rp.State.Surges.Of(job.Id)
	switch {
	case surge != nil:
		progress.Floor = surge.Count
	case len(copies) > 0 && rp.Mirror.BudgetOf(copies[0]) != nil:
		progress.Budget, progress.Floor = rp.Mirror.BudgetOf(copies[0]).Name, rp.Mirror.BudgetOf(copies[0]).MinHealthy
	default:
		progress.Floor = job.Count - min(job.MaxParallel, job.Count)
	}
	return progress
}
