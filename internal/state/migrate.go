package state

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// migrateDrain brings a drain of format 1 up to date. That format has one set of options for all of a drain's requests, so each request gets that set.
func migrateDrain(d *ebbv1.Drain) {
	if !Open(d) || len(d.Members) > 0 {
		return
	}
	// Format 1 does not say which request is a shutdown. A self-drain has this message, and before_shutdown is set only if the first is none.
	isSelfDrain := func(r *ebbv1.RequestRef) bool { return r.Message == "shutting down" }
	shutdown := slices.IndexFunc(d.Requests, isSelfDrain)
	if shutdown < 0 && d.BeforeShutdown != nil {
		shutdown = len(d.Requests) - 1
	}
	waived := func(kind ebbv1.GuardKind) *bool { return new(slices.Contains(d.Waived, kind)) }
	for i, ref := range d.Requests {
		r := &ebbv1.DrainRequest{
			Id: ref.Id, OnDeadline: d.OnDeadline, PodSelector: new(d.PodSelector), GracePeriod: d.GracePeriod,
			StopBatch: new(d.StopBatch), NoRoomCheck: new(d.NoRoomCheck), Surge: new(d.Surge), ExcludeFromLoadBalancers: d.ExcludeFromLoadBalancers,
			EvictUnmanaged: waived(ebbv1.GuardKind_GUARD_KIND_UNMANAGED), DeleteEmptydirData: waived(ebbv1.GuardKind_GUARD_KIND_LOCAL_DATA),
			EvictProtected: waived(ebbv1.GuardKind_GUARD_KIND_PROTECTED),
		}
		m := &ebbv1.Member{
			Request: r, TimeAllowed: d.TimeAllowed, OnDeadline: d.OnDeadline, Deadline: d.Deadline, ForcedAt: d.ForcedAt, PausedAt: d.PausedAt,
			Position: d.Position, IgnoreSystem: d.IgnoreSystem, Settle: d.Settle,
		}
		if i == max(shutdown, 0) || isSelfDrain(ref) || d.OnlyShuttingDown {
			r.ShuttingDown, r.TerminatesAt = d.ShuttingDown, d.TerminatesAt
		} else if d.ShuttingDown || d.TerminatesAt != nil {
			withoutShutdown(d, m)
		}
		d.Members = append(d.Members, m)
	}
	if d.PodSelector != "" {
		d.PodSelectors = []string{d.PodSelector}
	}
	d.BeforeShutdown = nil
}

// withoutShutdown gives a request the deadline that format 1 would have given it once the machine was back.
func withoutShutdown(d *ebbv1.Drain, m *ebbv1.Member) {
	before := cmp.Or(d.BeforeShutdown, &ebbv1.DrainRequest{Deadline: durationpb.New(time.Hour), OnDeadline: ebbv1.OnDeadline_ON_DEADLINE_FAIL})
	m.TimeAllowed, m.OnDeadline, m.Request.OnDeadline, m.Deadline, m.ForcedAt = before.Deadline, before.OnDeadline, before.OnDeadline, nil, nil
	if Started(d) && m.TimeAllowed != nil {
		m.Deadline = timestamppb.New(d.AdvancedAt.AsTime().Add(m.TimeAllowed.AsDuration()))
	}
}

// migrateSchedule brings a schedule of format 1 up to date. Its pause does not name its request.
func migrateSchedule(s *ebbv1.Schedule) {
	if s.Pause != nil && s.Pause.RequestId == "" {
		s.Pause.RequestId = RequestOf(s.Id)
	}
}

// RequestOf returns the id of the request that a schedule belongs to, or "" for a trigger's schedule.
func RequestOf(scheduleID string) string {
	if id, ok := strings.CutPrefix(scheduleID, ScheduleOf("")); ok {
		return id
	}
	return ""
}
