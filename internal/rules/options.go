package rules

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// These are the defaults for options that a request does not set.
const (
	DefaultDeadline      = time.Hour
	DefaultSettle        = 5 * time.Minute
	DefaultReturnTimeout = 30 * time.Minute
)

// timeAllowed returns the duration of a request's deadline, or nil for none, and whether the request sets that at all.
func timeAllowed(r *ebbv1.DrainRequest) (allowed *durationpb.Duration, set bool) {
	if r.Now {
		return durationpb.New(0), true
	}
	return r.Deadline, r.Deadline != nil || r.NoDeadline
}

// Urgent reports whether d skips queues, limits and windows.
func Urgent(d *ebbv1.Drain) bool {
	return ShuttingDown(d) || d.TimeAllowed != nil && d.TimeAllowed.AsDuration() == 0
}

// SetOptions gives a new drain the options of its request.
func SetOptions(snap state.Snapshot, d *ebbv1.Drain, r *ebbv1.DrainRequest) {
	d.TimeAllowed, d.Settle = durationpb.New(DefaultDeadline), durationpb.New(DefaultSettle)
	d.OnDeadline = cmp.Or(snap.Mirror.Head.GetDefaultOnDeadline(), ebbv1.OnDeadline_ON_DEADLINE_FAIL)
	if r.Selector != "" {
		d.OnDeadline = ebbv1.OnDeadline_ON_DEADLINE_FAIL
	}
	d.OnlyShuttingDown, d.ExcludeFromLoadBalancers = true, r.ExcludeFromLoadBalancers
	updateOptions(snap, d, r)
	if r.TerminatesAt != nil {
		d.TimeAllowed = nil
	}
	noteShutdown(d, r)
}

// JoinOptions applies a request to the drain that it joins, and returns the fields that did not count.
func JoinOptions(snap state.Snapshot, d *ebbv1.Drain, r *ebbv1.DrainRequest) (ignored []string) {
	if IsShutdown(r) && !ShuttingDown(d) {
		d.BeforeShutdown = &ebbv1.DrainRequest{Deadline: d.TimeAllowed, NoDeadline: d.TimeAllowed == nil, OnDeadline: d.OnDeadline}
	}
	defer noteShutdown(d, r)
	d.ExcludeFromLoadBalancers = d.ExcludeFromLoadBalancers || r.ExcludeFromLoadBalancers
	// A request for the whole node must not complete when only some of its pods have left.
	if r.GetPodSelector() == "" {
		d.PodSelector = ""
	}
	if r.Update {
		updateOptions(snap, d, r)
		return nil
	}
	if allowed, set := timeAllowed(r); sooner(snap, d, allowed) || r.Now {
		setDeadline(snap, d, r)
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
	for _, waiver := range Waivers {
		differs(waiver.Field, waiver.of(r), slices.Contains(d.Waived, waiver.Kind))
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

// IsShutdown reports whether a request says that its machine is going down.
func IsShutdown(r *ebbv1.DrainRequest) bool { return r.ShuttingDown || r.TerminatesAt != nil }

// ShuttingDown reports whether one of d's requests says that the machine is going down.
func ShuttingDown(d *ebbv1.Drain) bool { return d.GetShuttingDown() || d.GetTerminatesAt() != nil }

// RemoveShutdown removes a finished shutdown request from a drain that other requests still use.
func RemoveShutdown(snap state.Snapshot, d *ebbv1.Drain) {
	d.ShuttingDown, d.TerminatesAt, d.ForcedAt = false, nil, nil
	for _, departure := range d.Departures {
		departure.Overdue = false
	}
	updateOptions(snap, d, cmp.Or(d.BeforeShutdown, &ebbv1.DrainRequest{Deadline: durationpb.New(DefaultDeadline), OnDeadline: ebbv1.OnDeadline_ON_DEADLINE_FAIL}))
}

// noteShutdown records what a request says about the machine's shutdown. No other request can overrule that.
func noteShutdown(d *ebbv1.Drain, r *ebbv1.DrainRequest) {
	d.ShuttingDown, d.OnlyShuttingDown = d.ShuttingDown || r.ShuttingDown, d.OnlyShuttingDown && IsShutdown(r)
	if r.TerminatesAt != nil && (d.TerminatesAt == nil || r.Update || r.TerminatesAt.AsTime().Before(d.TerminatesAt.AsTime())) {
		if d.TerminatesAt = r.TerminatesAt; d.TimeAllowed == nil {
			d.Deadline = nil
		}
	}
	if d.TerminatesAt == nil {
		return
	}
	// A deadline that was meant to fail the drain must not force it before the machine's termination does.
	if d.OnDeadline != ebbv1.OnDeadline_ON_DEADLINE_FORCE {
		d.OnDeadline, d.TimeAllowed, d.Deadline = ebbv1.OnDeadline_ON_DEADLINE_FORCE, nil, nil
	}
	if state.Started(d) {
		CapDeadline(d)
	}
}

// CapDeadline moves d's deadline to the termination of its machine, if that is sooner.
func CapDeadline(d *ebbv1.Drain) {
	if d.TerminatesAt != nil && (d.Deadline == nil || d.TerminatesAt.AsTime().Before(d.Deadline.AsTime())) {
		d.Deadline = d.TerminatesAt
	}
}

func sooner(snap state.Snapshot, d *ebbv1.Drain, allowed *durationpb.Duration) bool {
	switch {
	case allowed == nil || d.TimeAllowed == nil:
		return allowed != nil
	case state.Started(d):
		return drainTime(snap, d).Add(allowed.AsDuration()).Before(d.Deadline.AsTime())
	default:
		return allowed.AsDuration() < d.TimeAllowed.AsDuration()
	}
}

func updateOptions(snap state.Snapshot, d *ebbv1.Drain, r *ebbv1.DrainRequest) {
	d.OnDeadline = cmp.Or(r.OnDeadline, d.OnDeadline)
	d.Settle = cmp.Or(r.Settle, d.Settle)
	d.GracePeriod, d.PodSelector = cmp.Or(r.GracePeriod, d.GracePeriod), *cmp.Or(r.PodSelector, &d.PodSelector)
	d.IgnoreSystem, d.StopBatch = *cmp.Or(r.IgnoreSystem, &d.IgnoreSystem), *cmp.Or(r.StopBatch, &d.StopBatch)
	d.Surge, d.NoRoomCheck, d.Setbacks = *cmp.Or(r.Surge, &d.Surge), *cmp.Or(r.NoRoomCheck, &d.NoRoomCheck), nil
	var waived []ebbv1.GuardKind
	for _, waiver := range Waivers {
		if *cmp.Or(waiver.of(r), new(slices.Contains(d.Waived, waiver.Kind))) {
			waived = append(waived, waiver.Kind)
		}
	}
	d.Waived = waived
	if _, set := timeAllowed(r); set {
		setDeadline(snap, d, r)
	}
	// New options can end the forcing of a drain. Its deadline is then reached again later.
	if !snap.Reached(d.Deadline) || d.OnDeadline != ebbv1.OnDeadline_ON_DEADLINE_FORCE {
		d.ForcedAt = nil
	}
}

// setDeadline counts from now for a drain that has started. Counted from its start,
// "10m" for a drain that is half an hour old would force it at once.
func setDeadline(snap state.Snapshot, d *ebbv1.Drain, r *ebbv1.DrainRequest) {
	d.TimeAllowed, _ = timeAllowed(r)
	if r.Now {
		d.OnDeadline = ebbv1.OnDeadline_ON_DEADLINE_FORCE
	}
	if state.Started(d) {
		StartClock(snap, d)
	}
}

// StartClock sets d's deadline, counting from now.
func StartClock(snap state.Snapshot, d *ebbv1.Drain) {
	d.Deadline = nil
	if d.TimeAllowed != nil {
		d.Deadline = timestamppb.New(drainTime(snap, d).Add(d.TimeAllowed.AsDuration()))
	}
	CapDeadline(d)
}

// drainTime returns the present for d's deadline. That time stands still while d is paused.
func drainTime(snap state.Snapshot, d *ebbv1.Drain) time.Time {
	if d.PausedAt != nil {
		return d.PausedAt.AsTime()
	}
	return snap.Now
}
