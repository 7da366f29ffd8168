package rules

import (
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Arrivals returns a departure for each alloc that has to leave d's node and that d does not list yet. While d is cordoning, these are the allocs
// that the node had. Later they are allocs that have landed in spite of the cordon.
func Arrivals(snap state.Snapshot, d *ebbv1.Drain) []*ebbv1.Departure {
	known := make(map[string]bool, len(d.Departures))
	// Copies that land together count as one landing. A new landing begins after one of them was moved.
	landings := map[string]uint32{}
	for _, departure := range d.Departures {
		known[departure.Alloc.Id] = true
		if departure.Left || departure.MovedAt != nil {
			landings[departure.JobId] = max(landings[departure.JobId], departure.Landing)
		}
	}
	var arrivals []*ebbv1.Departure
	for _, a := range Remaining(snap, d) {
		if known[a.Id] {
			continue
		}
		departure := &ebbv1.Departure{Alloc: snap.Ref(a), JobId: a.JobId, Grace: durationpb.New(snap.Grace(a)), IgnoresCordon: a.IgnoresCordon}
		// A move can outlast its drain. The bridge carries this one out with d's options.
		if move := snap.State.Move(a.Id); move != nil {
			departure.MovedAt, departure.Forced = move.At, d.ForcedAt != nil && departure.Alloc.Class != ebbv1.Class_CLASS_SYSTEM
		}
		if d.Phase != ebbv1.Phase_PHASE_CORDONING {
			departure.Landing = landings[a.JobId] + 1
		}
		NoteHealth(snap, departure, a)
		arrivals = append(arrivals, departure)
	}
	return arrivals
}

// NoteHealth records on a departure which replacements the drain will have to wait for when it settles.
func NoteHealth(snap state.Snapshot, departure *ebbv1.Departure, a *ebbv1.Alloc) {
	if departure.Alloc.Class != ebbv1.Class_CLASS_SERVICE {
		return
	}
	departure.AwaitsReplacement = HealthOf(snap, a) != Bad
	departure.BadCopies = uint32(JobBudget(snap, a.JobId, snap.State.InFlight).Bad)
}
