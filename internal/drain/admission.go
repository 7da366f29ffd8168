package drain

import (
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Turn is a drain at the head of its queue, and the counts that its start depends on.
type Turn struct {
	Drain    *ebbv1.Drain
	Schedule *ebbv1.Schedule
	// Out and FleetOut are the nodes that drain or are held until restored: its schedule's, and all.
	Out, FleetOut int
	// For a trigger's drain: the other nodes that it keeps cordoned, and the most that it may. Otherwise 0.
	Cordoned, MaxCordoned int
}

// Wait is why a drain may not start.
type Wait struct {
	*ebbv1.Blocker
	// Until is when that ends by itself, or zero.
	Until time.Time
}

// Admit is the rule of admission. It returns nil if the drain may start now.
func (w World) Admit(t Turn) *Wait {
	d, s, policy := t.Drain, t.Schedule, w.Log.Policy
	wait := func(reason ebbv1.BlockReason, until time.Time, format string, args ...any) *Wait {
		return &Wait{waitFor(reason, d.RequestedAt, fmt.Sprintf(format, args...)), until}
	}
	hopeless := func(reason ebbv1.BlockReason, format string, args ...any) *Wait {
		w := wait(reason, time.Time{}, format, args...)
		w.WaitingHelps = false
		return w
	}
	const queued, limit, window = ebbv1.BlockReason_BLOCK_REASON_QUEUED, ebbv1.BlockReason_BLOCK_REASON_LIMIT, ebbv1.BlockReason_BLOCK_REASON_WINDOW
	var never time.Time
	switch spaced := w.spaced(s); {
	case w.Pause(d) != nil:
		return &Wait{Blocker: w.Pause(d)}
	case Urgent(d):
		return nil
	case Halted(s):
		return hopeless(ebbv1.BlockReason_BLOCK_REASON_FAILURES, "the request is paused after %s (%s); 'ebb resume --request %s' goes on",
			words.Count(s.Failures, "failure"), s.LastFailure, d.Requests[0].Id)
	case s.GetConcurrency() > 0 && t.Out >= int(s.Concurrency) && len(s.Away) > 0:
		return wait(queued, never, "waiting its turn: %s of the request must be back in service first", words.Count(t.Out-int(s.Concurrency)+1, "node"))
	case s.GetConcurrency() > 0 && t.Out >= int(s.Concurrency):
		return wait(queued, never, "waiting its turn: the request drains %s at a time", words.Count(s.Concurrency, "node"))
	case t.Out > 0 && d.Zone != s.GetZone() && s.GetLastStartedAt() != nil:
		return wait(queued, never, "waiting its turn: the nodes in %s go first", s.Zone)
	case t.MaxCordoned > 0 && t.Cordoned >= t.MaxCordoned:
		return hopeless(limit, "its trigger keeps %s cordoned, which is its max_cordoned", words.Count(t.Cordoned, "node"))
	case policy.GetMaxDraining() != nil && t.FleetOut >= Of(policy.MaxDraining, len(w.View.NodeIDs())):
		return wait(limit, never, "the policy's max_draining is reached, with %s out", words.Count(t.FleetOut, "node"))
	case w.Now.Before(spaced):
		return wait(queued, spaced, "waiting its turn: starts are spaced, and the next is at %s", words.Time(spaced.In(w.Now.Location())))
	}
	switch opening := policy.Opening(w.Now, d.TimeAllowed); {
	case opening.IsZero():
		return hopeless(window, "no window of the policy is long enough for its deadline")
	case opening.After(w.Now):
		return wait(window, opening, "the next window that its deadline fits in opens at %s", words.Time(opening.In(w.Now.Location())))
	case w.View.Has(ebbv1.Feature_FEATURE_NOTICES) && w.View.Result(d.Notice) == nil:
		return wait(ebbv1.BlockReason_BLOCK_REASON_CLUSTER_CALL, never, "marking the node as scheduled")
	default:
		return nil
	}
}

// spaced is the soonest that a schedule's spacing and the policy's allow another start.
func (w World) spaced(s *ebbv1.Schedule) time.Time {
	own := s.GetLastStartedAt().AsTime().Add(w.spacing(s))
	return later(own, w.Log.Fleet.LastStartedAt.AsTime().Add(w.Log.Policy.GetSpacing().AsDuration()))
}

// spacing is, for a trigger, what the policy says now.
func (w World) spacing(s *ebbv1.Schedule) time.Duration {
	if t := w.Log.Policy.TriggerOf(s.GetId()); t != nil {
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

// Pause is the pause that holds d, or all drains, or nil.
func (w World) Pause(d *ebbv1.Drain) *ebbv1.Blocker {
	blocker := func(pause *ebbv1.Pause, what, flag string) *ebbv1.Blocker {
		message := fmt.Sprintf("%s paused (%s); 'ebb resume%s' goes on", what, pause.Message, flag)
		return &ebbv1.Blocker{Reason: ebbv1.BlockReason_BLOCK_REASON_PAUSED, Since: pause.At, Message: strings.Replace(message, " ()", "", 1)}
	}
	if pause := w.Log.Fleet.Pause; pause != nil {
		return blocker(pause, "all drains are", "")
	}
	// A machine that is going down does not wait for someone else's request.
	if Dying(d) && !d.OnlyShuttingDown {
		return nil
	}
	for _, r := range d.GetRequests() {
		if pause := w.Log.Schedule(ScheduleOf(r.Id)).GetPause(); pause != nil {
			return blocker(pause, "the request is", " --request "+r.Id)
		}
	}
	return nil
}

// ExpectedStarts is the soonest that each drain of a queue is likely to start, or nil where that is up to
// a person. It goes by spacings and windows, and by how long the schedule's nodes have taken so far.
func (w World) ExpectedStarts(s *ebbv1.Schedule, queue []*ebbv1.Drain, out int) []*timestamppb.Timestamp {
	starts := make([]*timestamppb.Timestamp, len(queue))
	spacing, typical := max(w.spacing(s), w.Log.Policy.GetSpacing().AsDuration()), s.GetTypical().AsDuration()
	// taken has when each place was taken, in order.
	var taken []time.Time
	for range out {
		taken = append(taken, s.GetLastStartedAt().AsTime())
	}
	next := later(w.Now, w.spaced(s))
	for i, d := range queue {
		if w.Pause(d) != nil || Halted(s) && !Urgent(d) {
			continue
		}
		if Urgent(d) {
			starts[i] = timestamppb.New(w.Now)
			continue
		}
		if places := int(s.GetConcurrency()); places > 0 && len(taken) >= places {
			next = later(next, taken[len(taken)-places].Add(typical))
		}
		if opening := w.Log.Policy.Opening(next, d.TimeAllowed); !opening.IsZero() && opening.Year() < 9999 {
			starts[i], taken, next = timestamppb.New(opening), append(taken, opening), opening.Add(spacing)
		}
	}
	return starts
}

// Misfit names the first alloc that cannot have its grace period before d's machine goes away.
func (w World) Misfit(d *ebbv1.Drain) []string {
	if d.TerminatesAt == nil {
		return nil
	}
	left := d.TerminatesAt.AsTime().Sub(w.Now)
	for _, a := range w.Remaining(d) {
		if w.Grace(a) > left {
			return []string{fmt.Sprintf("%s ends in %s, and the grace period of %s, %s, will not fit", d.Node.Name, words.Duration(left), a.Name, words.Duration(w.Grace(a)))}
		}
	}
	return nil
}
