package explain

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Timeline returns what has happened to a drain, in order. A drain that has ended no longer lists its allocs.
func Timeline(snap state.Snapshot, d *ebbv1.Drain, gates []*ebbv1.Gate) (moments []*ebbv1.Moment) {
	add := func(at *timestamppb.Timestamp, what string) {
		if at != nil {
			moments = append(moments, &ebbv1.Moment{At: at, What: what})
		}
	}
	requests := d.Requests
	if d.Ending != nil {
		requests = d.Ending.Requests
	}
	for i, r := range requests {
		add(cmp.Or(r.At, d.RequestedAt), describeRequest(r, i > 0))
	}
	for _, left := range d.Left {
		add(left.EndedAt, fmt.Sprintf("request %s left the drain, as %s", left.Requests[0].Id, words.Enum(left.Phase)))
	}
	add(d.StartedAt, "started")
	add(d.CordonedAt, "cordoned")
	add(d.ForcedAt, Forcing(rules.ForcedAsAsked(d)))
	for _, departures := range state.ByJob(d.Departures) {
		var first, last *timestamppb.Timestamp
		for _, departure := range departures {
			if at := departure.MovedAt; at != nil && (first == nil || at.AsTime().Before(first.AsTime())) {
				first = at
			}
			if at := departure.LeftAt; at.AsTime().After(last.AsTime()) {
				last = at
			}
		}
		job := snap.JobWords(departures[0].Alloc.Job)
		if add(first, job+": began to leave"); !slices.ContainsFunc(departures, func(departure *ebbv1.Departure) bool { return !departure.Left }) {
			add(last, job+": "+words.Count(len(departures), snap.AllocWord())+" gone")
		}
	}
	for _, g := range gates {
		add(g.Step.EndedAt, StepName(g)+": "+words.Enum(g.Step.State))
	}
	add(d.EmptiedAt, "empty")
	add(d.PausedAt, "paused")
	if d.Ending != nil {
		add(d.Ending.EndedAt, words.Enum(d.Ending.Phase))
	}
	slices.SortStableFunc(moments, func(a, b *ebbv1.Moment) int { return a.At.AsTime().Compare(b.At.AsTime()) })
	return moments
}

// Forcing says why a drain has begun to ignore budgets.
func Forcing(asAsked bool) string {
	if asAsked {
		return "forced as asked"
	}
	return "the deadline passed; forcing"
}

func describeRequest(r *ebbv1.RequestRef, joined bool) string {
	text := "requested"
	if joined {
		text = "joined"
	}
	if text += By(r.RequestedBy, r.Caller) + ", in request " + r.Id; r.Message != "" {
		text += ": " + words.Quote(r.Message)
	}
	for _, key := range slices.Sorted(maps.Keys(r.Meta)) {
		text += fmt.Sprintf(" %s=%s", key, r.Meta[key])
	}
	return text
}
