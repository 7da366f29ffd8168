package rules

import (
	"cmp"
	"slices"
	"time"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Views returns d once for each of its requests, with only that request's scope and deadline, so that the rules for a drain can judge one request.
// The views share d's departures, and are valid until d changes. The view of a drain's only request is the drain itself.
func Views(snap state.Snapshot, d *ebbv1.Drain) []*ebbv1.Drain {
	if len(d.GetMembers()) < 2 {
		return []*ebbv1.Drain{d}
	}
	members := inEffect(d)
	forced := slices.ContainsFunc(members, func(m *ebbv1.Member) bool { return m.ForcedAt != nil && m.PausedAt == nil })
	views, exemptForAll := make([]*ebbv1.Drain, len(members)), Exempt(snap, d)
	for i, m := range members {
		v := &ebbv1.Drain{
			Id: d.Id, Node: d.Node, Phase: d.Phase, Stage: d.Stage, ScheduleId: d.ScheduleId, Requests: d.Requests[i : i+1], Members: members[i : i+1],
			RequestedAt: cmp.Or(d.Requests[i].At, d.RequestedAt), StartedAt: d.StartedAt, AdvancedAt: d.AdvancedAt, EmptiedAt: cmp.Or(m.EmptiedAt, d.EmptiedAt),
			Setbacks: d.Setbacks, IdleVolumes: d.IdleVolumes, ShortJobIds: d.ShortJobIds, DeadlineReached: d.DeadlineReached, Overridden: d.Overridden,
			TimeAllowed: m.TimeAllowed, OnDeadline: m.OnDeadline, Deadline: m.Deadline, ForcedAt: m.ForcedAt, PausedAt: m.PausedAt,
		}
		// Forcing ends the drain soon, so a request waits for that unless it has asked to fail.
		if forced && m.OnDeadline == ebbv1.OnDeadline_ON_DEADLINE_FAIL && !setsOnDeadline(m.Request) {
			v.Deadline = nil
		}
		setScope(v, v.Members)
		setWaivers(v, filter(members, func(other *ebbv1.Member) bool {
			return other.Request.GetPodSelector() == "" || other.Request.GetPodSelector() == m.Request.GetPodSelector()
		}))
		exempt := Exempt(snap, v)
		v.Departures = filter(d.Departures, func(departure *ebbv1.Departure) bool {
			a := snap.Mirror.Alloc(departure.Alloc.Id)
			// An alloc that was stopped for a request that has left is waited for by all the others.
			return a == nil || !exempt(a) || exemptForAll(a)
		})
		views[i] = v
	}
	return views
}

// ViewOf returns the view of one of d's requests, or d itself if it does not have that request.
func ViewOf(snap state.Snapshot, d *ebbv1.Drain, requestID string) *ebbv1.Drain {
	if i := slices.IndexFunc(d.GetMembers(), func(m *ebbv1.Member) bool { return m.Request.Id == requestID }); i >= 0 {
		return Views(snap, d)[i]
	}
	return d
}

// AtDeadline reports whether a view has to be forced or to fail, because its deadline had passed at the given time.
func AtDeadline(snap state.Snapshot, v *ebbv1.Drain, at time.Time) bool {
	return v.ForcedAt == nil && v.Phase != ebbv1.Phase_PHASE_SETTLING && v.Deadline != nil && !at.Before(v.Deadline.AsTime()) && !nextDue(snap, v).IsZero()
}

// Emptied reports whether everything that a view wants moved has left, and the steps before that have passed.
func Emptied(snap state.Snapshot, v *ebbv1.Drain) bool {
	return len(Remaining(snap, v)) == 0 && CordonedGate(snap, v) == nil && !slices.ContainsFunc(v.Departures, func(departure *ebbv1.Departure) bool { return !departure.Left })
}

// Settled reports whether a view that is empty waits for no replacement and no volume.
func Settled(snap state.Snapshot, v *ebbv1.Drain) bool {
	return len(AwaitedReplacements(snap, v))+len(AwaitedVolumes(snap, v))+len(AwaitedLandings(snap, v)) == 0
}

// CompleteEarly reports whether one of d's requests is complete, although d is not. A request for the whole node waits for the others until its
// deadline, since its sender may switch the machine off. A request for some pods does not wait.
func CompleteEarly(snap state.Snapshot, d, v *ebbv1.Drain) bool {
	partial := len(v.PodSelectors) > 0 && len(d.PodSelectors) != 1
	surging := func(departure *ebbv1.Departure) bool {
		return slices.Contains(snap.State.Surges.On(d.Node.Id), departure.JobId)
	}
	return (partial || v.PausedAt == nil && snap.Reached(v.Deadline)) && Emptied(snap, v) && Settled(snap, v) && !slices.ContainsFunc(v.Departures, surging)
}
