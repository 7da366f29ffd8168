package rules

import (
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Candidate is a drain at the head of its queue, and the counts that its start depends on.
type Candidate struct {
	Drain    *ebbv1.Drain
	Schedule *ebbv1.Schedule
	// Out counts the schedule's nodes that are draining or held until restored. FleetOut counts those of all schedules.
	Out, FleetOut int
	// For a trigger's drain, Cordoned counts the other nodes that the trigger keeps cordoned, and MaxCordoned is its limit. Otherwise both are 0.
	Cordoned, MaxCordoned int
	// InRoll is set if a roll has given the node its slot. The request's failures, concurrency and zones then no longer hold it.
	InRoll bool
	// Starting counts those of Out that wait for their start steps.
	Starting int
}

// WaitReason is why a scheduled drain may not start.
type WaitReason int

// The reasons, in the order in which Admit checks them.
const (
	Paused WaitReason = iota
	TooManyFailures
	ConcurrencyReached
	OtherZoneFirst
	TriggerLimitReached
	FleetLimitReached
	SpacingNotElapsed
	OtherStartsFirst
	NoWindowLongEnough
	WindowClosed
	NodeNotMarked
)

// Wait is the answer of Admit for a drain that may not start.
type Wait struct {
	Reason WaitReason
	// Until is when the reason ends by itself. It is zero if time alone does not end it.
	Until time.Time
}

// Admit returns why a drain may not start now, or nil if it may.
func Admit(snap state.Snapshot, c Candidate) *Wait {
	d, s, policy := c.Drain, c.Schedule, snap.State.Policy
	switch spaced := nextSpacedStart(snap, s); {
	case IsPaused(snap, d):
		return &Wait{Reason: Paused}
	case Urgent(d):
		return nil
	case !c.InRoll && Halted(s):
		return &Wait{Reason: TooManyFailures}
	case !c.InRoll && s.GetConcurrency() > 0 && c.Out >= int(s.Concurrency):
		return &Wait{Reason: ConcurrencyReached}
	case !c.InRoll && c.Out > 0 && d.Zone != s.GetZone() && (s.GetLastStartedAt() != nil || c.Starting > 0):
		return &Wait{Reason: OtherZoneFirst}
	case c.MaxCordoned > 0 && c.Cordoned >= c.MaxCordoned:
		return &Wait{Reason: TriggerLimitReached}
	case policy.GetMaxDraining() != nil && c.FleetOut >= state.ShareOf(policy.MaxDraining, len(snap.Mirror.NodeIDs())):
		return &Wait{Reason: FleetLimitReached}
	case snap.Now.Before(spaced):
		return &Wait{SpacingNotElapsed, spaced}
	case c.Starting > 0 && max(spacingOf(snap, s), policy.GetSpacing().AsDuration()) > 0:
		// The spacing counts from the start of that drain.
		return &Wait{Reason: OtherStartsFirst}
	}
	switch opening := policy.Opening(snap.Now, d.TimeAllowed); {
	case opening.IsZero():
		return &Wait{Reason: NoWindowLongEnough}
	case opening.After(snap.Now):
		return &Wait{WindowClosed, opening}
	case snap.Mirror.Has(ebbv1.Feature_FEATURE_NOTICES) && snap.Mirror.Result(d.Notice) == nil:
		return &Wait{Reason: NodeNotMarked}
	default:
		return nil
	}
}

// nextSpacedStart returns the earliest start that both the schedule's spacing and the policy's allow.
func nextSpacedStart(snap state.Snapshot, s *ebbv1.Schedule) time.Time {
	own := s.GetLastStartedAt().AsTime().Add(spacingOf(snap, s))
	return later(own, snap.State.Fleet.LastStartedAt.AsTime().Add(snap.State.Policy.GetSpacing().AsDuration()))
}

// spacingOf returns a schedule's spacing. A trigger's spacing comes from the current policy.
func spacingOf(snap state.Snapshot, s *ebbv1.Schedule) time.Duration {
	if t := snap.State.Policy.TriggerOf(s.GetId()); t != nil {
		return t.Spacing.AsDuration()
	}
	return s.GetSpacing().AsDuration()
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// Halted reports whether a schedule has had too many failures to start more drains.
func Halted(s *ebbv1.Schedule) bool { return s.GetMaxFailures() > 0 && s.Failures >= s.MaxFailures }

// ExpectedStarts estimates the earliest start of each drain in a queue. An entry is nil if the start depends on a person. The estimate uses the
// spacings, the windows, and how long the schedule's nodes have taken so far.
// It does not allow for other requests, zones or max_draining.
func ExpectedStarts(snap state.Snapshot, s *ebbv1.Schedule, queue []*ebbv1.Drain, out int) []*timestamppb.Timestamp {
	starts := make([]*timestamppb.Timestamp, len(queue))
	spacing, typical := max(spacingOf(snap, s), snap.State.Policy.GetSpacing().AsDuration()), s.GetTypical().AsDuration()
	// taken has the time at which each slot was taken, in order.
	var taken []time.Time
	for range out {
		taken = append(taken, s.GetLastStartedAt().AsTime())
	}
	next := later(snap.Now, nextSpacedStart(snap, s))
	for i, d := range queue {
		if IsPaused(snap, d) || Halted(s) && !Urgent(d) {
			continue
		}
		if Urgent(d) {
			starts[i] = timestamppb.New(snap.Now)
			continue
		}
		if slots := int(s.GetConcurrency()); slots > 0 && len(taken) >= slots {
			next = later(next, taken[len(taken)-slots].Add(typical))
		}
		if opening := snap.State.Policy.Opening(next, d.TimeAllowed); !opening.IsZero() && opening.Year() < 9999 {
			starts[i], taken, next = timestamppb.New(opening), append(taken, opening), opening.Add(spacing)
		}
	}
	return starts
}
