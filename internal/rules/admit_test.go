package rules_test

import (
	"fmt"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// admission is a drain at the head of its queue, in a fleet of so many nodes.
type admission struct {
	rules.Candidate
	nodes  int
	policy *ebbv1.Policy
	fleet  *ebbv1.Fleet
}

func someMinutes(r trial) time.Duration { return time.Duration(1+r.IntN(120)) * time.Minute }

func newAdmission(r trial) admission {
	minutes := func(oneIn int) *durationpb.Duration {
		return maybe(r, oneIn, durationpb.New(someMinutes(r)))
	}
	a := admission{nodes: 1 + r.IntN(30), fleet: &ebbv1.Fleet{LastStartedAt: maybe(r, 2, ago(someMinutes(r))), Pause: maybe(r, 20, &ebbv1.Pause{At: ago(0)})}}
	a.policy = &ebbv1.Policy{
		Spacing: minutes(3), MaxDraining: pick(r, nil, &ebbv1.Share{Amount: 1 + r.Uint32N(5)}, &ebbv1.Share{Amount: 1 + r.Uint32N(50), Percent: true}),
		Windows: maybe(r, 3, []*ebbv1.Window{{From: pick[uint32](r, 11, 12, 13) * 60, To: 13*60 + 30}}),
	}
	a.Schedule = &ebbv1.Schedule{
		Id: state.ScheduleOf("r1"), Concurrency: r.Uint32N(5), Spacing: minutes(3), LastStartedAt: ago(someMinutes(r)), Zone: "a",
		MaxFailures: r.Uint32N(3), Failures: maybe(r, 4, 1+r.Uint32N(2)), Pause: maybe(r, 20, &ebbv1.Pause{At: ago(0)}),
	}
	a.Drain = &ebbv1.Drain{
		Requests: []*ebbv1.RequestRef{{Id: "r1"}}, RequestedAt: ago(time.Hour), Zone: pick(r, "a", "a", "b"),
		TimeAllowed: pick(r, durationpb.New(someMinutes(r)), durationpb.New(time.Hour), minutes(2), maybe(r, 2, durationpb.New(0))),
	}
	a.Drain.Members = []*ebbv1.Member{{Request: &ebbv1.DrainRequest{Id: "r1"}, TimeAllowed: a.Drain.TimeAllowed}}
	a.Out = r.IntN(3)
	a.FleetOut, a.Cordoned, a.MaxCordoned = a.Out+r.IntN(3), r.IntN(3), maybe(r, 3, 1+r.IntN(3))
	return a
}

// passes returns a limit that a start at this time of day would break, or "".
func (a admission) passes(at time.Time) string {
	s, share, allowed := a.Schedule, a.policy.MaxDraining, a.Drain.TimeAllowed
	minute := func(m uint32) time.Time { return at.Truncate(24 * time.Hour).Add(time.Duration(m) * time.Minute) }
	switch out := a.FleetOut + 1; {
	case a.fleet.Pause != nil || s.Pause != nil:
		return "a pause"
	case allowed != nil && allowed.Seconds == 0:
		return ""
	case s.MaxFailures != 0 && s.Failures >= s.MaxFailures:
		return "max_failures"
	case s.Concurrency != 0 && a.Out+1 > int(s.Concurrency):
		return "concurrency"
	case a.Out > 0 && a.Drain.Zone != s.Zone:
		return "one zone at a time"
	case a.MaxCordoned != 0 && a.Cordoned+1 > a.MaxCordoned:
		return "max_cordoned"
	case share != nil && !share.Percent && out > int(share.Amount):
		return "max_draining"
	case share.GetPercent() && out > 1 && 100*out > int(share.Amount)*a.nodes:
		return "max_draining in percent"
	case at.Sub(s.LastStartedAt.AsTime()) < s.Spacing.AsDuration():
		return "the request's spacing"
	case at.Sub(a.fleet.LastStartedAt.AsTime()) < a.policy.Spacing.AsDuration():
		return "the policy's spacing"
	case len(a.policy.Windows) > 0 && (allowed == nil || at.Before(minute(a.policy.Windows[0].From)) || at.Add(allowed.AsDuration()).After(minute(a.policy.Windows[0].To))):
		return "the window"
	default:
		return ""
	}
}

func TestADrainIsAdmittedExactlyWhenItPassesNoLimit(t *testing.T) {
	forSeeds(t, 5000, func(r trial) {
		a, snap := newAdmission(r), emptyWorld(&ebbv1.MirrorHead{})
		for i := range a.nodes {
			snap.Mirror.Put(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Node{Node: &ebbv1.Node{Id: fmt.Sprint(i)}}})
		}
		snap.State.Put(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Policy{Policy: a.policy}})
		snap.State.Put(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Fleet{Fleet: a.fleet}})
		snap.State.Put(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Schedule{Schedule: a.Schedule}})
		// The drain may wait for a spacing and then for a window. Each wait must be over at the time that it gives.
		for waits := 0; ; waits++ {
			wait, passed := rules.Admit(snap, a.Candidate), a.passes(snap.Now)
			r.Require(wait != nil || passed == "", "at %s it may start, in spite of %s: %v", snap.Now, passed, a)
			r.Require(wait == nil || passed != "", "at %s it waits for nothing: %v", snap.Now, wait)
			r.Meet(passed, true)
			r.Meet("a start after two waits", wait == nil && waits == 2)
			if wait == nil || wait.Until.IsZero() {
				return
			}
			r.Require(waits < 2 && a.passes(wait.Until.Add(-time.Second)) != "", "at %s it is told to wait until %s: %v", snap.Now, wait.Until, a)
			snap.Now = wait.Until
		}
	}, "a pause", "max_failures", "concurrency", "one zone at a time", "max_cordoned", "max_draining", "max_draining in percent",
		"the request's spacing", "the policy's spacing", "the window", "a start after two waits")
}
