package rules

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Joined says where a request got less than it would have got on a drain of its own.
type Joined struct {
	// Ignored has the fields that do not count without update.
	Ignored []string
	// FailsInstead is set if the request would force by default, and fails at its deadline because another request does.
	FailsInstead bool
	// CutShort is set if the request's deadline was brought forward, to keep the drain within its window.
	CutShort bool
	// ForcedByOther is set if the request does not force, and another will force at or before its deadline.
	ForcedByOther bool
	// MovesMore is set if another request wants allocs moved that this one leaves.
	MovesMore bool
}

// Join adds a request to d, as its first or beside others. m has the request's place in its own queue.
func Join(snap state.Snapshot, d *ebbv1.Drain, r *ebbv1.DrainRequest, ref *ebbv1.RequestRef, m *ebbv1.Member) (joined Joined) {
	m.Request, m.TimeAllowed = optionsOf(r, ref.Id), timeAllowed(r)
	m.OnDeadline = cmp.Or(r.OnDeadline, defaultOnDeadline(snap, r))
	m.IgnoreSystem, m.Settle = r.GetIgnoreSystem(), cmp.Or(r.Settle, d.Settle, durationpb.New(DefaultSettle))
	if len(d.Members) > 0 {
		// An update means to change only what it names.
		m.IgnoreSystem = m.IgnoreSystem || r.Update && r.IgnoreSystem == nil && d.IgnoreSystem
		limitDeadline(snap, d, m, &joined)
		joined.Ignored = limitOptions(snap, d, m.Request)
	}
	if r.TerminatesAt != nil {
		// The data is lost with the machine in any case.
		m.Request.DeleteEmptydirData = cmp.Or(r.DeleteEmptydirData, new(true))
	}
	if r.Update {
		d.Setbacks = nil
	}
	if state.Started(d) {
		startClock(snap, m)
	}
	d.Requests, d.Members = append(d.Requests, ref), append(d.Members, m)
	Combine(snap, d)
	joined.MovesMore = r.GetIgnoreSystem() && !d.IgnoreSystem || r.GetPodSelector() != "" && len(d.PodSelectors) != 1
	return joined
}

// optionsOf returns a copy of a request without the fields that choose and schedule its nodes, and without its text.
func optionsOf(r *ebbv1.DrainRequest, id string) *ebbv1.DrainRequest {
	return &ebbv1.DrainRequest{
		Id: id, Update: r.Update, Deadline: r.Deadline, NoDeadline: r.NoDeadline, Now: r.Now, OnDeadline: r.OnDeadline,
		ShuttingDown: r.ShuttingDown, TerminatesAt: r.TerminatesAt, IgnoreSystem: r.IgnoreSystem, PodSelector: r.PodSelector, Settle: r.Settle,
		StopBatch: r.StopBatch, NoRoomCheck: r.NoRoomCheck, EvictUnmanaged: r.EvictUnmanaged, DeleteEmptydirData: r.DeleteEmptydirData, EvictProtected: r.EvictProtected,
		GracePeriod: r.GracePeriod, Surge: r.Surge, ExcludeFromLoadBalancers: r.ExcludeFromLoadBalancers,
	}
}

func setsDeadline(r *ebbv1.DrainRequest) bool { return r.Now || r.NoDeadline || r.Deadline != nil }

func setsOnDeadline(r *ebbv1.DrainRequest) bool {
	return r.Now || r.OnDeadline != ebbv1.OnDeadline_ON_DEADLINE_UNSPECIFIED
}

// timeAllowed returns the duration of a request's deadline, or nil for none.
func timeAllowed(r *ebbv1.DrainRequest) *durationpb.Duration {
	switch {
	case r.Now:
		return durationpb.New(0)
	case r.NoDeadline || r.TerminatesAt != nil:
		return nil
	default:
		return cmp.Or(r.Deadline, durationpb.New(DefaultDeadline))
	}
}

func defaultOnDeadline(snap state.Snapshot, r *ebbv1.DrainRequest) ebbv1.OnDeadline {
	switch {
	case r.Now || r.TerminatesAt != nil:
		return ebbv1.OnDeadline_ON_DEADLINE_FORCE
	case r.Selector != "":
		return ebbv1.OnDeadline_ON_DEADLINE_FAIL
	default:
		return cmp.Or(snap.Mirror.Head.GetDefaultOnDeadline(), ebbv1.OnDeadline_ON_DEADLINE_FAIL)
	}
}

// limitDeadline keeps the defaults of a joining request from overruling an earlier one, and its deadline from overruling the policy's windows.
func limitDeadline(snap state.Snapshot, d *ebbv1.Drain, m *ebbv1.Member, joined *Joined) {
	r, others := m.Request, filter(inEffect(d), func(other *ebbv1.Member) bool { return other.Request.TerminatesAt == nil })
	if len(others) == 0 || r.TerminatesAt != nil {
		return
	}
	fails := func(other *ebbv1.Member) bool {
		amends := other != others[0] && other.Request.Update && !setsDeadline(other.Request) && !setsOnDeadline(other.Request)
		return other.OnDeadline == ebbv1.OnDeadline_ON_DEADLINE_FAIL && !amends
	}
	if !setsOnDeadline(r) && slices.ContainsFunc(others, fails) {
		joined.FailsInstead, m.OnDeadline = forces(m) && !r.Update, ebbv1.OnDeadline_ON_DEADLINE_FAIL
	}
	longest := timeLeft(snap, slices.MaxFunc(others, func(a, b *ebbv1.Member) int { return cmp.Compare(timeLeft(snap, a), timeLeft(snap, b)) }))
	switch {
	case !setsDeadline(r) && r.Update:
		// The request only amends the others, so it has their deadline and does not force by itself.
		m.TimeAllowed, m.OnDeadline = allowing(longest), cmp.Or(r.OnDeadline, ebbv1.OnDeadline_ON_DEADLINE_FAIL)
	case r.Update:
	case !setsDeadline(r) && !setsOnDeadline(r) && longest > DefaultDeadline:
		m.TimeAllowed = allowing(longest)
	case timeLeft(snap, m) > longest && state.Started(d) && !r.ShuttingDown && !r.Now && !snap.State.Policy.Opening(snap.Now, m.TimeAllowed).Equal(snap.Now):
		m.TimeAllowed, m.OnDeadline, r.OnDeadline = allowing(longest), ebbv1.OnDeadline_ON_DEADLINE_FAIL, ebbv1.OnDeadline_ON_DEADLINE_UNSPECIFIED
		joined.CutShort = true
	}
	forcesSooner := func(other *ebbv1.Member) bool { return forces(other) && timeLeft(snap, other) <= timeLeft(snap, m) }
	joined.ForcedByOther = !r.Update && (r.NoDeadline || m.OnDeadline == ebbv1.OnDeadline_ON_DEADLINE_FAIL) && slices.ContainsFunc(others, forcesSooner)
}

// limitOptions removes the waivers that a joining request may not give, and returns their fields.
func limitOptions(snap state.Snapshot, d *ebbv1.Drain, r *ebbv1.DrainRequest) (ignored []string) {
	if r.Update {
		return nil
	}
	for _, waiver := range safeguards {
		asked, has := waiver.of(r), slices.Contains(Risks(snap, d), waiver.Field)
		if *asked != nil && **asked != has && (waiver.Kind != ebbv1.GuardKind_GUARD_KIND_LOCAL_DATA || r.TerminatesAt == nil) {
			ignored, *asked = append(ignored, waiver.Field), nil
		}
	}
	if r.GracePeriod != nil && !proto.Equal(r.GracePeriod, d.GracePeriod) {
		ignored, r.GracePeriod = append(ignored, "grace_period"), nil
	}
	return ignored
}

// Leave takes a request off a drain that has others. The deadlines that it has postponed stay postponed, since the old ones may have passed by now.
func Leave(snap state.Snapshot, d *ebbv1.Drain, requestID string) {
	stays := func(m *ebbv1.Member) bool { return m.Request.Id != requestID }
	before := filter(inEffect(d), stays)
	// The events of this commit may share the old lists.
	d.Requests, d.Members = filter(d.Requests, func(r *ebbv1.RequestRef) bool { return r.Id != requestID }), filter(d.Members, stays)
	for i, after := range inEffect(d) {
		if m := d.Members[i]; m.Request.TerminatesAt == nil && timeLeft(snap, before[i]) > timeLeft(snap, after) {
			m.TimeAllowed, m.Deadline = before[i].TimeAllowed, before[i].Deadline
		}
	}
	Combine(snap, d)
}
