package rules

import (
	"cmp"
	"math"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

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
}

// Join adds a request to d, as its first or beside others. m has the request's place in its own queue.
func Join(snap state.Snapshot, d *ebbv1.Drain, r *ebbv1.DrainRequest, ref *ebbv1.RequestRef, m *ebbv1.Member) (joined Joined) {
	m.Request, m.TimeAllowed = optionsOf(r, ref.Id), timeAllowed(r)
	m.OnDeadline = cmp.Or(r.OnDeadline, defaultOnDeadline(snap, r))
	if len(d.Members) > 0 {
		joined = besideOthers(snap, d, m)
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

// besideOthers adapts a joining request, so that it overrules no earlier one by a default or by a waiver.
func besideOthers(snap state.Snapshot, d *ebbv1.Drain, m *ebbv1.Member) (joined Joined) {
	r, others := m.Request, filter(inEffect(d), func(other *ebbv1.Member) bool { return other.Request.TerminatesAt == nil })
	fails := func(other *ebbv1.Member) bool { return other.OnDeadline == ebbv1.OnDeadline_ON_DEADLINE_FAIL }
	if !setsOnDeadline(r) && r.TerminatesAt == nil && slices.ContainsFunc(others, fails) {
		joined.FailsInstead, m.OnDeadline = forces(m) && !r.Update, ebbv1.OnDeadline_ON_DEADLINE_FAIL
	}
	if len(others) > 0 && r.TerminatesAt == nil {
		longest := timeLeft(snap, slices.MaxFunc(others, func(a, b *ebbv1.Member) int { return cmp.Compare(timeLeft(snap, a), timeLeft(snap, b)) }))
		switch {
		case !setsDeadline(r) && !setsOnDeadline(r) && longest > DefaultDeadline, !setsDeadline(r) && r.Update && longest > DefaultDeadline:
			m.TimeAllowed = allowing(longest)
		case timeLeft(snap, m) > longest && state.Started(d) && !r.Update && !IsShutdown(r) && !snap.State.Policy.Opening(snap.Now, m.TimeAllowed).Equal(snap.Now):
			m.TimeAllowed, m.OnDeadline, r.OnDeadline = allowing(longest), ebbv1.OnDeadline_ON_DEADLINE_FAIL, ebbv1.OnDeadline_ON_DEADLINE_UNSPECIFIED
			joined.CutShort = true
		}
	}
	if r.Update {
		// The request means to change only what it names.
		r.IgnoreSystem = cmp.Or(r.IgnoreSystem, onlyIf(d.IgnoreSystem))
		return joined
	}
	r.Settle = cmp.Or(r.Settle, d.Settle)
	for _, waiver := range safeguards {
		asked, has := waiver.of(r), slices.Contains(Risks(snap, d), waiver.Field)
		if *asked != nil && **asked != has && (waiver.Kind != ebbv1.GuardKind_GUARD_KIND_LOCAL_DATA || r.TerminatesAt == nil) {
			joined.Ignored, *asked = append(joined.Ignored, waiver.Field), nil
		}
	}
	if r.GracePeriod != nil && !proto.Equal(r.GracePeriod, d.GracePeriod) {
		joined.Ignored, r.GracePeriod = append(joined.Ignored, "grace_period"), nil
	}
	return joined
}

func onlyIf(set bool) *bool {
	if set {
		return new(true)
	}
	return nil
}

// never is the time left for a request that has no deadline.
const never = time.Duration(math.MaxInt64)

// timeLeft returns how long a request has until its deadline. That time stands still before the drain starts, and while the request is paused.
func timeLeft(snap state.Snapshot, m *ebbv1.Member) time.Duration {
	switch deadline := cmp.Or(m.Deadline, m.Request.TerminatesAt); {
	case deadline != nil && m.PausedAt != nil:
		return deadline.AsTime().Sub(m.PausedAt.AsTime())
	case deadline != nil:
		return deadline.AsTime().Sub(snap.Now)
	case m.TimeAllowed != nil:
		return m.TimeAllowed.AsDuration()
	default:
		return never
	}
}

// allowing returns the time_allowed that leaves this much time. It is never 0, which would mean to skip the queue.
func allowing(left time.Duration) *durationpb.Duration {
	if left == never {
		return nil
	}
	return durationpb.New(max(left, 1))
}

// StartClocks sets the deadlines of a drain that starts now.
func StartClocks(snap state.Snapshot, d *ebbv1.Drain) {
	for _, m := range d.Members {
		startClock(snap, m)
	}
	Combine(snap, d)
}

func startClock(snap state.Snapshot, m *ebbv1.Member) {
	if m.Deadline = m.Request.TerminatesAt; m.Deadline == nil && m.TimeAllowed != nil {
		m.Deadline = timestamppb.New(snap.Now.Add(m.TimeAllowed.AsDuration()))
	}
}

// Leave takes a request off a drain that has others.
func Leave(snap state.Snapshot, d *ebbv1.Drain, requestID string) {
	// The events of this commit may share the old lists.
	d.Requests = filter(d.Requests, func(r *ebbv1.RequestRef) bool { return r.Id != requestID })
	d.Members = filter(d.Members, func(m *ebbv1.Member) bool { return m.Request.Id != requestID })
	Combine(snap, d)
}
