package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// GraceWarnings warns about the first alloc whose grace period would not end before d's machine is terminated.
func GraceWarnings(snap state.Snapshot, d *ebbv1.Drain) []string {
	if d.TerminatesAt == nil {
		return nil
	}
	left := d.TerminatesAt.AsTime().Sub(snap.Now)
	for _, a := range rules.Remaining(snap, d) {
		if snap.Grace(a) > left {
			return []string{fmt.Sprintf("%s ends in %s, and the grace period of %s, %s, will not fit", d.Node.Name, words.Duration(left), a.Name, words.Duration(snap.Grace(a)))}
		}
	}
	return nil
}

// FlagName spells a field as the command line does.
func FlagName(field string) string { return "--" + strings.ReplaceAll(field, "_", "-") }

// FieldAndFlag spells a field for a sender who may have used either a request or the command line.
func FieldAndFlag(field string) string { return field + " (" + FlagName(field) + ")" }

// Admission returns the blocker for a drain that rules.Admit has told to wait.
func Admission(snap state.Snapshot, c rules.Candidate, wait *rules.Wait) *ebbv1.Blocker {
	d, s, until := c.Drain, c.Schedule, words.Time(wait.Until.In(snap.Now.Location()))
	b := waitFor(ebbv1.BlockReason_BLOCK_REASON_QUEUED, d.RequestedAt, "")
	switch wait.Reason {
	case rules.Paused:
		return Pause(rules.PausesOf(snap, d))
	case rules.TooManyFailures:
		b.Reason, b.WaitingHelps = ebbv1.BlockReason_BLOCK_REASON_FAILURES, false
		b.Message = fmt.Sprintf("the request is paused after %s (%s); %s continues",
			words.Count(s.Failures, "failure"), s.LastFailure, words.InSentence(resumeCommand(d.Requests[0].Id, "")))
	case rules.ConcurrencyReached:
		if b.Message = "waiting its turn: the request drains " + words.Count(s.Concurrency, "node") + " at a time"; len(s.Away) > 0 {
			b.Message = "waiting its turn: " + words.Count(c.Out-int(s.Concurrency)+1, "node") + " of the request must be back in service first"
		}
	case rules.OtherZoneFirst:
		b.Message = "waiting its turn: the nodes in " + s.Zone + " go first"
	case rules.TriggerLimitReached:
		b.Reason, b.WaitingHelps = ebbv1.BlockReason_BLOCK_REASON_LIMIT, false
		b.Message = "its trigger keeps " + words.Count(c.Cordoned, "node") + " cordoned, which is its max_cordoned"
	case rules.FleetLimitReached:
		b.Reason, b.Message = ebbv1.BlockReason_BLOCK_REASON_LIMIT, "the policy's max_draining is reached, with "+words.Count(c.FleetOut, "node")+" out"+slotsOfEndedRolls(snap)
	case rules.SpacingNotElapsed:
		b.Message = "waiting its turn: starts are spaced, and the next is at " + until
	case rules.OtherStartsFirst:
		b.Message = "waiting its turn: starts are spaced, and another node waits for its start steps"
	case rules.NoWindowLongEnough:
		b.Reason, b.WaitingHelps, b.Message = ebbv1.BlockReason_BLOCK_REASON_WINDOW, false, "no window of the policy is long enough for its deadline"
	case rules.WindowClosed:
		b.Reason, b.Message, b.Until = ebbv1.BlockReason_BLOCK_REASON_WINDOW, "the next window that its deadline fits in opens at "+until, timestamppb.New(wait.Until)
	case rules.NodeNotMarked:
		b.Reason, b.Message = ebbv1.BlockReason_BLOCK_REASON_CLUSTER_CALL, "marking the node as scheduled"
	}
	if WaitsForFailed(c, wait) {
		b.Message += "; these have failed or not returned, and " + describeSlots(slotsOfSchedule(snap, s))
		b.WaitingHelps = c.Out > len(s.FailedIds)
	}
	return b
}

// WaitsForFailed reports whether a drain waits for slots of its request, some of which failed nodes keep.
func WaitsForFailed(c rules.Candidate, wait *rules.Wait) bool {
	return (wait.Reason == rules.ConcurrencyReached || wait.Reason == rules.OtherZoneFirst) && len(c.Schedule.FailedIds) > 0
}

// JoinWarnings says where a request that has joined the drain of a node gets less than it would alone.
func JoinWarnings(node string, joined rules.Joined) (warnings []string) {
	if len(joined.Ignored) > 0 {
		var fields []string
		for _, field := range joined.Ignored {
			fields = append(fields, FieldAndFlag(field))
		}
		warnings = append(warnings, fmt.Sprintf("%s already has a drain, so without update (--update) this does not count: %s", node, strings.Join(fields, ", ")))
	}
	if joined.CutShort {
		warnings = append(warnings, node+" already has a drain, and this request fails at that drain's deadline, since its own is outside the window")
	} else if joined.FailsInstead && !joined.ForcedByOther {
		warnings = append(warnings, node+" already has a drain that fails at its deadline, so this request does too, unless it sets on_deadline (--on-deadline) to force")
	}
	if joined.ForcedByOther {
		warnings = append(warnings, node+" already has a drain that another request forces at its deadline, unless this one sets update (--update)")
	}
	if joined.MovesMore {
		warnings = append(warnings, node+" already has a drain that moves more than this request asks for; only cancelling its other requests narrows it")
	}
	return warnings
}

// GoesOn says for whom a drain goes on, after one of its requests was cancelled.
func GoesOn(d *ebbv1.Drain) string {
	var ids []string
	for _, r := range d.Requests {
		ids = append(ids, r.Id)
	}
	if rules.ShuttingDown(d) {
		return d.Node.Name + " is shutting down, so its drain goes on; cancel it by name to end it"
	}
	return fmt.Sprintf("the drain of %s goes on for other requests (%s); cancel it by name to end them all", d.Node.Name, words.List(ids))
}

// NoLongerWaiting names the drained nodes of a cancelled request, which it has waited for until now.
func NoLongerWaiting(snap state.Snapshot, s *ebbv1.Schedule) string {
	var names []string
	for nodeID := range s.Away {
		names = append(names, cmp.Or(snap.Mirror.Node(nodeID).GetName(), nodeID))
	}
	slices.Sort(names)
	return fmt.Sprintf("request %s is no longer waiting for %s to be restored, and the cancel leaves them as they are: %s",
		state.RequestOf(s.Id), words.Count(len(names), "drained node"), words.List(names))
}
