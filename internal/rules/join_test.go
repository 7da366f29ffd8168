package rules_test

import (
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/rules"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const force, fail = ebbv1.OnDeadline_ON_DEADLINE_FORCE, ebbv1.OnDeadline_ON_DEADLINE_FAIL

func someMinutes(r trial) time.Duration { return time.Duration(1+r.IntN(120)) * time.Minute }

func validRequest(r trial, at time.Time) *ebbv1.DrainRequest {
	for {
		flag := func() *bool { return maybe(r, 4, new(r.OneIn(2))) }
		request := &ebbv1.DrainRequest{
			Nodes: []string{"n1"}, Deadline: maybe(r, 2, durationpb.New(someMinutes(r))), NoDeadline: r.OneIn(5), Now: r.OneIn(12),
			OnDeadline: pick(r, 0, 0, force, fail), Update: r.OneIn(4), ShuttingDown: r.OneIn(10),
			TerminatesAt: maybe(r, 3, timestamppb.New(at.Add(someMinutes(r)))), Settle: maybe(r, 4, durationpb.New(someMinutes(r))),
			IgnoreSystem: flag(), StopBatch: flag(), EvictUnmanaged: flag(), EvictProtected: flag(), DeleteEmptydirData: flag(),
		}
		if rules.CheckDrainRequest(request, rules.FieldName) == nil {
			return request
		}
	}
}

// timeLeft returns how long d has until its deadline. That time does not run before the start, or during a pause.
func timeLeft(d *ebbv1.Drain, at time.Time) time.Duration {
	left := 1000 * time.Hour
	switch {
	case d.StartedAt == nil && d.TimeAllowed != nil:
		left = d.TimeAllowed.AsDuration()
	case d.Deadline != nil && d.PausedAt != nil:
		left = d.Deadline.AsTime().Sub(d.PausedAt.AsTime())
	case d.Deadline != nil:
		left = d.Deadline.AsTime().Sub(at)
	}
	if d.TerminatesAt != nil {
		left = min(left, d.TerminatesAt.AsTime().Sub(at))
	}
	return max(left, 0)
}

func TestAJoinWithoutUpdateOnlyEverBringsTheDeadlineForward(t *testing.T) {
	forSeeds(t, 4000, func(r trial) {
		snap, d := emptyWorld(&ebbv1.MirrorHead{DefaultOnDeadline: pick(r, force, fail)}), &ebbv1.Drain{Phase: ebbv1.Phase_PHASE_SCHEDULED}
		rules.SetOptions(snap, d, validRequest(r, snap.Now))
		for range 6 {
			if snap.Now = snap.Now.Add(someMinutes(r) / 8); d.StartedAt == nil && r.OneIn(2) {
				d.Phase, d.StartedAt = ebbv1.Phase_PHASE_DRAINING, timestamppb.New(snap.Now)
				rules.StartClock(snap, d)
			} else if d.StartedAt != nil && d.PausedAt == nil && r.OneIn(8) {
				d.PausedAt = timestamppb.New(snap.Now)
			}
			before, request := proto.CloneOf(d), validRequest(r, snap.Now)
			if rules.JoinOptions(snap, d, request); !request.Update {
				checkJoin(r, before, d, request, snap.Now)
			}
		}
	}, "sooner", "a later one is ignored", "a termination takes the place of a failure", "paused")
}

func checkJoin(r trial, before, after *ebbv1.Drain, request *ebbv1.DrainRequest, at time.Time) {
	require := func(holds bool, what string) {
		r.Require(holds, "%s: at %s, {%v} made {%v} of {%v}", what, at, request, after, before)
	}
	had, has := timeLeft(before, at), timeLeft(after, at)
	// There is one exception: a termination forces, and a deadline that was meant to fail the drain must not force it sooner.
	if request.TerminatesAt != nil && before.OnDeadline == fail {
		r.Meet("a termination takes the place of a failure", has > had)
		require(has == request.TerminatesAt.AsTime().Sub(at), "the deadline is not the machine's end")
	} else {
		require(has <= had, "the deadline is later")
	}
	if asked := request.Deadline.AsDuration(); asked > 0 {
		require(has == min(had, asked), "the deadline is not the sooner of the two")
		r.Meet("sooner", asked < had)
		r.Meet("a later one is ignored", asked > had)
		r.Meet("paused", asked < had && before.PausedAt != nil)
	}
	require(after.OnDeadline == before.OnDeadline || request.Now || request.TerminatesAt != nil, "on_deadline has changed")
	require(slices.Equal(after.Waived, before.Waived) && after.StopBatch == before.StopBatch && after.IgnoreSystem == before.IgnoreSystem &&
		proto.Equal(after.Settle, before.Settle), "other terms have changed")
}
