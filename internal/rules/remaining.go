package rules

import (
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Remaining returns the allocs that have to leave d's node and may still be running.
func Remaining(snap state.Snapshot, d *ebbv1.Drain) []*ebbv1.Alloc {
	var remaining []*ebbv1.Alloc
	exempt := Exempt(snap, d)
	for _, a := range snap.Mirror.OnNode(d.Node.Id) {
		// The drain waits for an alloc that it has stopped, even if new options would have let that alloc stay.
		moved := func(departure *ebbv1.Departure) bool { return departure.Alloc.Id == a.Id && departure.MovedAt != nil }
		if snap.Present(a) && (!exempt(a) || state.Terminating(a) && slices.ContainsFunc(d.Departures, moved)) {
			remaining = append(remaining, a)
		}
	}
	return remaining
}

// Unreported returns the departures of d whose allocs have left the node, but that d does not show as left yet.
func Unreported(snap state.Snapshot, d *ebbv1.Drain) []*ebbv1.Departure {
	var gone []*ebbv1.Departure
	for _, departure := range d.Departures {
		if !departure.Left && !snap.Present(snap.Mirror.Alloc(departure.Alloc.Id)) {
			gone = append(gone, departure)
		}
	}
	return gone
}

// Latest returns the latest of some times, and skips those that are nil.
func Latest(first time.Time, rest ...*timestamppb.Timestamp) time.Time {
	for _, t := range rest {
		if t != nil && t.AsTime().After(first) {
			first = t.AsTime()
		}
	}
	return first
}
