package rules

import (
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Remaining is the allocs that have to leave d's node and may still be running.
func Remaining(snap state.Snapshot, d *ebbv1.Drain) []*ebbv1.Alloc {
	var remaining []*ebbv1.Alloc
	exempt := Exempt(snap, d)
	for _, a := range snap.Mirror.OnNode(d.Node.Id) {
		// One that d has stopped is waited for, even if new terms would have let it stay.
		moved := func(departure *ebbv1.Departure) bool { return departure.Alloc.Id == a.Id && departure.MovedAt != nil }
		if snap.Present(a) && (!exempt(a) || state.Terminating(a) && slices.ContainsFunc(d.Departures, moved)) {
			remaining = append(remaining, a)
		}
	}
	return remaining
}

// Unreported is the departures of d that have left the node, which its record does not show yet.
func Unreported(snap state.Snapshot, d *ebbv1.Drain) []*ebbv1.Departure {
	var gone []*ebbv1.Departure
	for _, departure := range d.Departures {
		if !departure.Left && !snap.Present(snap.Mirror.Alloc(departure.Alloc.Id)) {
			gone = append(gone, departure)
		}
	}
	return gone
}

func Latest(first time.Time, rest ...*timestamppb.Timestamp) time.Time {
	for _, t := range rest {
		if t != nil && t.AsTime().After(first) {
			first = t.AsTime()
		}
	}
	return first
}
