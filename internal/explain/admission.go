package explain

import (
	"fmt"
	"strings"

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

// Admission returns the blocker for a drain that rules.Admit has told to wait.
func Admission(snap state.Snapshot, c rules.Candidate, wait *rules.Wait) *ebbv1.Blocker {
	d, s, until := c.Drain, c.Schedule, words.Time(wait.Until.In(snap.Now.Location()))
	b := waitFor(ebbv1.BlockReason_BLOCK_REASON_QUEUED, d.RequestedAt, "")
	switch wait.Reason {
	case rules.Paused:
		return Pause(rules.PauseOf(snap, d))
	case rules.TooManyFailures:
		b.Reason, b.WaitingHelps = ebbv1.BlockReason_BLOCK_REASON_FAILURES, false
		b.Message = fmt.Sprintf("the request is paused after %s (%s); 'ebb resume --request %s' continues", words.Count(s.Failures, "failure"), s.LastFailure, d.Requests[0].Id)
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
		b.Reason, b.Message = ebbv1.BlockReason_BLOCK_REASON_LIMIT, "the policy's max_draining is reached, with "+words.Count(c.FleetOut, "node")+" out"
	case rules.SpacingNotElapsed:
		b.Message = "waiting its turn: starts are spaced, and the next is at " + until
	case rules.NoWindowLongEnough:
		b.Reason, b.WaitingHelps, b.Message = ebbv1.BlockReason_BLOCK_REASON_WINDOW, false, "no window of the policy is long enough for its deadline"
	case rules.WindowClosed:
		b.Reason, b.Message = ebbv1.BlockReason_BLOCK_REASON_WINDOW, "the next window that its deadline fits in opens at "+until
	case rules.NodeNotMarked:
		b.Reason, b.Message = ebbv1.BlockReason_BLOCK_REASON_CLUSTER_CALL, "marking the node as scheduled"
	}
	return b
}

// Pause returns the blocker for a pause.
func Pause(p *rules.Pause) *ebbv1.Blocker {
	message := fmt.Sprintf("all drains are paused (%s); 'ebb resume' continues", p.Message)
	if p.RequestID != "" {
		message = fmt.Sprintf("the request is paused (%s); 'ebb resume --request %s' continues", p.Message, p.RequestID)
	}
	return &ebbv1.Blocker{Reason: ebbv1.BlockReason_BLOCK_REASON_PAUSED, Since: p.At, Message: strings.Replace(message, " ()", "", 1)}
}

// IgnoredOptions returns the warning for a request that joined a drain, and whose options did not count.
func IgnoredOptions(node string, ignored []string) string {
	return fmt.Sprintf("%s already has a drain, so without update (--update) this does not count: %s", node, strings.Join(ignored, ", "))
}
