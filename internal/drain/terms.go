package drain

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// What a request gets unless it says otherwise.
const (
	DefaultDeadline      = time.Hour
	DefaultSettle        = 5 * time.Minute
	DefaultReturnTimeout = 30 * time.Minute
)

// timeAllowed is the time that r gives, nil for no limit, and whether r gives any.
func timeAllowed(r *ebbv1.DrainRequest) (allowed *durationpb.Duration, set bool) {
	if r.Now {
		return durationpb.New(0), true
	}
	return r.Deadline, r.Deadline != nil || r.NoDeadline
}

// Urgent reports whether d skips queues, limits and windows.
func Urgent(d *ebbv1.Drain) bool {
	return Dying(d) || d.TimeAllowed != nil && d.TimeAllowed.AsDuration() == 0
}

// SetTerms gives a new drain the terms of its request.
func (w World) SetTerms(d *ebbv1.Drain, r *ebbv1.DrainRequest) {
	d.TimeAllowed, d.Settle = durationpb.New(DefaultDeadline), durationpb.New(DefaultSettle)
	d.OnDeadline = cmp.Or(w.View.Head.GetDefaultOnDeadline(), ebbv1.OnDeadline_ON_DEADLINE_FAIL)
	if r.Selector != "" {
		d.OnDeadline = ebbv1.OnDeadline_ON_DEADLINE_FAIL
	}
	d.OnlyShuttingDown, d.ExcludeFromLoadBalancers = true, r.ExcludeFromLoadBalancers
	w.updateTerms(d, r)
	if r.TerminatesAt != nil {
		d.TimeAllowed = nil
	}
	w.noteShutdown(d, r)
}

// JoinTerms applies a request to the drain that it joins, and returns the fields that did not count.
func (w World) JoinTerms(d *ebbv1.Drain, r *ebbv1.DrainRequest) (ignored []string) {
	if Shutdown(r) && !Dying(d) {
		d.BeforeShutdown = &ebbv1.DrainRequest{Deadline: d.TimeAllowed, NoDeadline: d.TimeAllowed == nil, OnDeadline: d.OnDeadline}
	}
	defer w.noteShutdown(d, r)
	d.ExcludeFromLoadBalancers = d.ExcludeFromLoadBalancers || r.ExcludeFromLoadBalancers
	// Whoever asks for the whole node must not be told "complete" of a part.
	if r.GetPodSelector() == "" {
		d.PodSelector = ""
	}
	if r.Update {
		w.updateTerms(d, r)
		return nil
	}
	if allowed, set := timeAllowed(r); w.sooner(d, allowed) || r.Now {
		w.setDeadline(d, r)
	} else if set && !proto.Equal(allowed, d.TimeAllowed) {
		ignored = append(ignored, "the later deadline")
	}
	if r.OnDeadline != ebbv1.OnDeadline_ON_DEADLINE_UNSPECIFIED && r.OnDeadline != d.OnDeadline {
		ignored = append(ignored, "on_deadline")
	}
	differs := func(field string, asked *bool, has bool) {
		if asked != nil && *asked != has {
			ignored = append(ignored, field)
		}
	}
	differs("ignore_system", r.IgnoreSystem, d.IgnoreSystem)
	differs("stop_batch", r.StopBatch, d.StopBatch)
	differs("surge", r.Surge, d.Surge)
	differs("no_room_check", r.NoRoomCheck, d.NoRoomCheck)
	for _, waiver := range waivers {
		differs(waiver.field, waiver.of(r), slices.Contains(d.Waived, waiver.kind))
	}
	if r.Settle != nil && !proto.Equal(r.Settle, d.Settle) {
		ignored = append(ignored, "settle")
	}
	if r.GracePeriod != nil && !proto.Equal(r.GracePeriod, d.GracePeriod) {
		ignored = append(ignored, "grace_period")
	}
	if r.GetPodSelector() != d.PodSelector {
		ignored = append(ignored, "pod_selector")
	}
	return ignored
}

// Shutdown reports whether a request says that its machine is going down.
func Shutdown(r *ebbv1.DrainRequest) bool { return r.ShuttingDown || r.TerminatesAt != nil }

// Dying reports whether one of d's requests does.
func Dying(d *ebbv1.Drain) bool { return d.GetShuttingDown() || d.GetTerminatesAt() != nil }

// Outlive takes a shutdown that is over out of a drain that goes on for someone else.
func (w World) Outlive(d *ebbv1.Drain) {
	d.ShuttingDown, d.TerminatesAt, d.ForcedAt = false, nil, nil
	for _, departure := range d.Departures {
		departure.Overdue = false
	}
	w.updateTerms(d, cmp.Or(d.BeforeShutdown, &ebbv1.DrainRequest{Deadline: durationpb.New(DefaultDeadline), OnDeadline: ebbv1.OnDeadline_ON_DEADLINE_FAIL}))
}

// noteShutdown takes in what a request says of the machine, which no other request can overrule.
func (w World) noteShutdown(d *ebbv1.Drain, r *ebbv1.DrainRequest) {
	d.ShuttingDown, d.OnlyShuttingDown = d.ShuttingDown || r.ShuttingDown, d.OnlyShuttingDown && Shutdown(r)
	if r.TerminatesAt != nil && (d.TerminatesAt == nil || r.Update || r.TerminatesAt.AsTime().Before(d.TerminatesAt.AsTime())) {
		if d.TerminatesAt = r.TerminatesAt; d.TimeAllowed == nil {
			d.Deadline = nil
		}
	}
	if d.TerminatesAt == nil {
		return
	}
	// A deadline that was to fail the drain must not come to force it early.
	if d.OnDeadline != ebbv1.OnDeadline_ON_DEADLINE_FORCE {
		d.OnDeadline, d.TimeAllowed, d.Deadline = ebbv1.OnDeadline_ON_DEADLINE_FORCE, nil, nil
	}
	if Started(d) {
		CapDeadline(d)
	}
}

// CapDeadline keeps d's deadline from lying past the end of its machine.
func CapDeadline(d *ebbv1.Drain) {
	if d.TerminatesAt != nil && (d.Deadline == nil || d.TerminatesAt.AsTime().Before(d.Deadline.AsTime())) {
		d.Deadline = d.TerminatesAt
	}
}

func (w World) sooner(d *ebbv1.Drain, allowed *durationpb.Duration) bool {
	switch {
	case allowed == nil || d.TimeAllowed == nil:
		return allowed != nil
	case Started(d):
		return w.clock(d).Add(allowed.AsDuration()).Before(d.Deadline.AsTime())
	default:
		return allowed.AsDuration() < d.TimeAllowed.AsDuration()
	}
}

func (w World) updateTerms(d *ebbv1.Drain, r *ebbv1.DrainRequest) {
	d.OnDeadline = cmp.Or(r.OnDeadline, d.OnDeadline)
	d.Settle = cmp.Or(r.Settle, d.Settle)
	d.GracePeriod, d.PodSelector = cmp.Or(r.GracePeriod, d.GracePeriod), *cmp.Or(r.PodSelector, &d.PodSelector)
	d.IgnoreSystem, d.StopBatch = *cmp.Or(r.IgnoreSystem, &d.IgnoreSystem), *cmp.Or(r.StopBatch, &d.StopBatch)
	d.Surge, d.NoRoomCheck, d.Setbacks = *cmp.Or(r.Surge, &d.Surge), *cmp.Or(r.NoRoomCheck, &d.NoRoomCheck), nil
	var waived []ebbv1.GuardKind
	for _, waiver := range waivers {
		if *cmp.Or(waiver.of(r), new(slices.Contains(d.Waived, waiver.kind))) {
			waived = append(waived, waiver.kind)
		}
	}
	d.Waived = waived
	if _, set := timeAllowed(r); set {
		w.setDeadline(d, r)
	}
	// New terms can take a drain out of force; its deadline then comes round again.
	if !w.Reached(d.Deadline) || d.OnDeadline != ebbv1.OnDeadline_ON_DEADLINE_FORCE {
		d.ForcedAt = nil
	}
}

// setDeadline counts from now for a drain that has started. Counted from its start,
// "10m" for a drain that is half an hour old would force it at once.
func (w World) setDeadline(d *ebbv1.Drain, r *ebbv1.DrainRequest) {
	d.TimeAllowed, _ = timeAllowed(r)
	if r.Now {
		d.OnDeadline = ebbv1.OnDeadline_ON_DEADLINE_FORCE
	}
	if Started(d) {
		w.StartClock(d)
	}
}

// StartClock sets d's deadline, counting from now.
func (w World) StartClock(d *ebbv1.Drain) {
	d.Deadline = nil
	if d.TimeAllowed != nil {
		d.Deadline = timestamppb.New(w.clock(d).Add(d.TimeAllowed.AsDuration()))
	}
	CapDeadline(d)
}

// clock is the time by d's own clock, which stands while it is paused.
func (w World) clock(d *ebbv1.Drain) time.Time {
	if d.PausedAt != nil {
		return d.PausedAt.AsTime()
	}
	return w.Now
}
