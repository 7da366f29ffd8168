package drain

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/cluster"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// World is all that a rule may depend on. The rules take the view as it is:
// whoever acts on them first makes sure that it is fresh.
type World struct {
	View *cluster.View
	Log  *Log
	Now  time.Time
}

// Open reports whether d exists and has not ended.
func Open(d *ebbv1.Drain) bool { return d != nil && d.Ending == nil }

// Started reports whether d has left the queue and not ended.
func Started(d *ebbv1.Drain) bool { return Open(d) && d.Phase != ebbv1.Phase_PHASE_SCHEDULED }

// Cordoned reports whether d has seen its cordon and not ended.
func Cordoned(d *ebbv1.Drain) bool { return Started(d) && d.Phase != ebbv1.Phase_PHASE_CORDONING }

// Reached reports whether t is set and has come.
func (w World) Reached(t *timestamppb.Timestamp) bool { return t != nil && !w.Now.Before(t.AsTime()) }

// Present reports whether an alloc may still be running.
func (w World) Present(a *ebbv1.Alloc) bool {
	return a != nil && (a.State != ebbv1.AllocState_ALLOC_STATE_VANISHED || w.Now.Before(w.GraceEnd(a)))
}

// GraceEnd is when an alloc that is stopping or has vanished should be gone.
func (w World) GraceEnd(a *ebbv1.Alloc) time.Time {
	return a.Since.AsTime().Add(w.Grace(a))
}

// Grace is the longest that an alloc may take to exit.
func (w World) Grace(a *ebbv1.Alloc) time.Duration {
	return cmp.Or(a.Grace, w.View.Job(a.JobId).Grace).AsDuration()
}

// Going reports whether an alloc needs no telling to stop.
func Going(a *ebbv1.Alloc) bool {
	return a == nil || a.State == ebbv1.AllocState_ALLOC_STATE_STOPPING || a.State == ebbv1.AllocState_ALLOC_STATE_VANISHED
}

// Remaining is the allocs that have to leave d's node and may still be running.
func (w World) Remaining(d *ebbv1.Drain) []*ebbv1.Alloc {
	var remaining []*ebbv1.Alloc
	exempt := w.Exempt(d)
	for _, a := range w.View.OnNode(d.Node.Id) {
		// One that d has stopped is waited for, even if new terms would have let it stay.
		moved := func(departure *ebbv1.Departure) bool { return departure.Alloc.Id == a.Id && departure.MovedAt != nil }
		if w.Present(a) && (!exempt(a) || Going(a) && slices.ContainsFunc(d.Departures, moved)) {
			remaining = append(remaining, a)
		}
	}
	return remaining
}

// Unreported is the departures of d that have left the node, which its record does not show yet.
func (w World) Unreported(d *ebbv1.Drain) []*ebbv1.Departure {
	var gone []*ebbv1.Departure
	for _, departure := range d.Departures {
		if !departure.Left && !w.Present(w.View.Alloc(departure.Alloc.Id)) {
			gone = append(gone, departure)
		}
	}
	return gone
}

// Ref names an alloc in an event.
func (w World) Ref(a *ebbv1.Alloc) *ebbv1.AllocRef {
	job := w.View.Job(a.JobId)
	return &ebbv1.AllocRef{Id: a.Id, Name: a.Name, Job: job.Name, Class: job.Class}
}

func latest(first time.Time, rest ...*timestamppb.Timestamp) time.Time {
	for _, t := range rest {
		if t != nil && t.AsTime().After(first) {
			first = t.AsTime()
		}
	}
	return first
}

// NodeRef names a node in an event or a reply.
func NodeRef(node *ebbv1.Node) *ebbv1.NodeRef {
	return &ebbv1.NodeRef{Id: node.Id, Name: node.Name, ProviderId: node.ProviderId}
}

// Lists reports whether a request is among those that a drain serves.
func Lists(requests []*ebbv1.RequestRef, requestID string) bool {
	return slices.ContainsFunc(requests, func(r *ebbv1.RequestRef) bool { return r.Id == requestID })
}
