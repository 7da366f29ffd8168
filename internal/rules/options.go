package rules

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Combine computes what d does now from the requests that are on it. It has to be called after every change to d's members.
// The result is stored on the drain, so that the watchers and the bridge need not know about members.
func Combine(snap state.Snapshot, d *ebbv1.Drain) {
	members := inEffect(d)
	for i, m := range members {
		// A request with update can end the forcing of a drain, by joining it or by leaving it.
		if m.OnDeadline != ebbv1.OnDeadline_ON_DEADLINE_FORCE || !snap.Reached(m.Deadline) {
			m.ForcedAt, d.Members[i].ForcedAt = nil, nil
		}
	}
	setScope(d, members)
	setDeadline(snap, d, members)
	setWaivers(d, members)
	MarkForced(snap, d)
}

// setScope sets the options in which requests can differ without harm. The widest scope and the longest wait win.
func setScope(d *ebbv1.Drain, members []*ebbv1.Member) {
	d.IgnoreSystem, d.OnlyShuttingDown = true, true
	d.ShuttingDown, d.TerminatesAt, d.Settle, d.PodSelectors = false, nil, nil, nil
	for _, m := range members {
		r := m.Request
		d.IgnoreSystem, d.OnlyShuttingDown = d.IgnoreSystem && m.IgnoreSystem, d.OnlyShuttingDown && IsShutdown(r)
		d.ShuttingDown = d.ShuttingDown || r.ShuttingDown
		if r.TerminatesAt != nil && (d.TerminatesAt == nil || r.TerminatesAt.AsTime().Before(d.TerminatesAt.AsTime())) {
			d.TerminatesAt = r.TerminatesAt
		}
		if m.Settle.AsDuration() >= d.Settle.AsDuration() {
			d.Settle = m.Settle
		}
		if !slices.Contains(d.PodSelectors, r.GetPodSelector()) {
			d.PodSelectors = append(d.PodSelectors, r.GetPodSelector())
		}
	}
	if slices.Contains(d.PodSelectors, "") {
		d.PodSelectors = nil
	}
	if d.PodSelector = ""; len(d.PodSelectors) == 1 {
		d.PodSelector = d.PodSelectors[0]
	}
}

// setWaivers sets the options that one request turns on for the whole drain. Join has removed those that do not count.
func setWaivers(d *ebbv1.Drain, members []*ebbv1.Member) {
	asked := func(option func(*ebbv1.DrainRequest) bool) bool {
		return slices.ContainsFunc(members, func(m *ebbv1.Member) bool { return option(m.Request) })
	}
	d.StopBatch, d.NoRoomCheck = asked((*ebbv1.DrainRequest).GetStopBatch), asked((*ebbv1.DrainRequest).GetNoRoomCheck)
	d.Surge, d.ExcludeFromLoadBalancers = asked((*ebbv1.DrainRequest).GetSurge), asked((*ebbv1.DrainRequest).GetExcludeFromLoadBalancers)
	d.Waived, d.GracePeriod = nil, nil
	for _, waiver := range Waivers {
		if asked(waiver.givenBy) {
			d.Waived = append(d.Waived, waiver.Kind)
		}
	}
	for _, m := range members {
		d.GracePeriod = cmp.Or(d.GracePeriod, m.Request.GracePeriod)
	}
}

// reaches reports whether a waiver that d has applies to an alloc. It does only if a request that gave it wants that alloc moved.
func reaches(d *ebbv1.Drain, waiver func(*ebbv1.DrainRequest) bool, a *ebbv1.Alloc) bool {
	return len(d.Members) < 2 || slices.ContainsFunc(inEffect(d), func(m *ebbv1.Member) bool {
		selector, err := labels.Parse(m.Request.GetPodSelector())
		return waiver(m.Request) && err == nil && selector.Matches(labels.Set(a.Labels))
	})
}

// setDeadline gives d the deadline at which it changes as a whole: the first that forces all of it, or else the last.
func setDeadline(snap state.Snapshot, d *ebbv1.Drain, members []*ebbv1.Member) {
	// The deadlines of paused requests do not apply to a drain that goes on for a shutdown.
	if running := filter(members, func(m *ebbv1.Member) bool { return m.PausedAt == nil }); len(running) > 0 {
		members = running
	}
	byTimeLeft := func(a, b *ebbv1.Member) int { return cmp.Compare(timeLeft(snap, a), timeLeft(snap, b)) }
	forcing := filter(members, forces)
	decides := slices.MaxFunc(members, byTimeLeft)
	if whole := filter(forcing, func(m *ebbv1.Member) bool { return covers(m, d) }); len(whole) > 0 {
		decides = slices.MinFunc(whole, byTimeLeft)
	} else if len(forcing) > 0 {
		// A request that forces only its own pods stays on the drain after its deadline, so the drain's deadline must not hold them.
		decides = &ebbv1.Member{TimeAllowed: decides.TimeAllowed, OnDeadline: decides.OnDeadline, PausedAt: decides.PausedAt}
	}
	d.TimeAllowed, d.OnDeadline, d.Deadline, d.ForcedAt, d.PausedAt = decides.TimeAllowed, decides.OnDeadline, decides.Deadline, decides.ForcedAt, decides.PausedAt
}

func filter[T any](items []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !keep(item) })
}

// forces reports whether a request has a deadline at which it forces.
func forces(m *ebbv1.Member) bool {
	return m.OnDeadline == ebbv1.OnDeadline_ON_DEADLINE_FORCE && (m.TimeAllowed != nil || m.Request.TerminatesAt != nil)
}

// covers reports whether a request's deadline concerns every pod that d moves.
func covers(m *ebbv1.Member, d *ebbv1.Drain) bool {
	return m.Request.GetPodSelector() == "" || len(d.PodSelectors) == 1 || m.Request.TerminatesAt != nil
}

// MarkForced marks the departures that are forced by a request which covers only part of d, and unmarks those that no longer are.
// It also records as forced the moves in flight that d now forces. They were granted within the budget, but the bridge no longer checks that.
func MarkForced(snap state.Snapshot, d *ebbv1.Drain) {
	var selectors []string
	for _, m := range inEffect(d) {
		if m.ForcedAt != nil && m.PausedAt == nil && !covers(m, d) {
			selectors = append(selectors, m.Request.GetPodSelector())
		}
	}
	exempt := Exempt(snap, &ebbv1.Drain{Node: d.Node, PodSelectors: selectors})
	for _, departure := range d.Departures {
		departure.Overdue = departure.Overdue && d.TerminatesAt != nil
		if a := snap.Mirror.Alloc(departure.Alloc.Id); len(selectors) > 0 && a != nil && !exempt(a) {
			departure.Overdue = true
		}
		if snap.State.InFlight(departure.Alloc.Id) && Forced(d, departure.Alloc.Id) && departure.Alloc.Class != ebbv1.Class_CLASS_SYSTEM {
			departure.Forced = true
		}
	}
}

// inEffect returns d's members, with the options of each request that has update in place of those of the requests before it.
func inEffect(d *ebbv1.Drain) []*ebbv1.Member {
	members := d.Members
	for i, update := range d.Members {
		if !update.Request.Update || i == 0 {
			continue
		}
		members = slices.Clone(members)
		for j, earlier := range members[:i] {
			members[j] = updated(earlier, update)
		}
	}
	return members
}

// updated returns a request as an update changes it. Its scope stays, since its completion has to mean what it asked for.
func updated(earlier, update *ebbv1.Member) *ebbv1.Member {
	m, u := proto.CloneOf(earlier), update.Request
	r := m.Request
	m.Settle, r.Surge, r.GracePeriod = cmp.Or(u.Settle, m.Settle), cmp.Or(u.Surge, r.Surge), cmp.Or(u.GracePeriod, r.GracePeriod)
	for _, waiver := range safeguards {
		*waiver.of(r) = cmp.Or(*waiver.of(u), *waiver.of(r))
	}
	// Only a newer time of termination can move the deadline of a machine that will be terminated.
	if r.TerminatesAt != nil {
		if u.TerminatesAt != nil {
			r.TerminatesAt, m.Deadline = u.TerminatesAt, update.Deadline
		}
		return m
	}
	if setsDeadline(u) {
		m.TimeAllowed, m.Deadline = update.TimeAllowed, update.Deadline
	}
	if setsOnDeadline(u) {
		m.OnDeadline, r.OnDeadline = update.OnDeadline, update.OnDeadline
	} else if setsDeadline(u) && !setsOnDeadline(r) && update.OnDeadline == ebbv1.OnDeadline_ON_DEADLINE_FAIL {
		// A request that forces only by default must not force at the deadline of one that fails.
		m.OnDeadline = update.OnDeadline
	}
	return m
}

// Urgent reports whether d skips queues, limits and windows.
func Urgent(d *ebbv1.Drain) bool {
	return ShuttingDown(d) || slices.ContainsFunc(inEffect(d), atOnce)
}

// atOnce reports whether a request has the deadline that now gives.
func atOnce(m *ebbv1.Member) bool { return m.TimeAllowed != nil && m.TimeAllowed.AsDuration() == 0 }

// IsShutdown reports whether a request says that its machine is going down.
func IsShutdown(r *ebbv1.DrainRequest) bool { return r.ShuttingDown || r.TerminatesAt != nil }

// ShuttingDown reports whether one of d's requests says that the machine is going down.
func ShuttingDown(d *ebbv1.Drain) bool { return d.GetShuttingDown() || d.GetTerminatesAt() != nil }

// These are the defaults for options that a request does not set.
const (
	DefaultDeadline      = time.Hour
	DefaultSettle        = 5 * time.Minute
	DefaultReturnTimeout = 30 * time.Minute
)
