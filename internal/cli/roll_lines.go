package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// shownLines is how many lines of a failed step's output are printed as the roll goes. A report has all that was kept.
const shownLines = 10

// longRestart is how long a restart may take before it is worth a line.
const longRestart = 2 * time.Minute

// rollLines returns a roll's summary, followed by what it waits for.
func (c *connection) rollLines(s *ebbv1.RollStatus, now time.Time) []string {
	lines := []string{"roll " + s.Request.Id + ": " + rollWords(s, now)}
	if s.Request.Id == state.AgentRollID {
		lines[0] += "; " + words.Count(s.Agents, "agent") + " reporting"
	}
	if s.LeftCordoned > 0 {
		lines = append(lines, "  A roll does not lift a cordon that someone else has asked for. To lift those that ebb placed, run: "+
			invocation(words.Command("ebb", "restore", "--request", s.Request.Id))+c.targetFlags)
	}
	if s.Blocker == nil {
		return lines
	}
	b := proto.CloneOf(s.Blocker)
	retries := slices.ContainsFunc(b.WaysOut, func(remedy *ebbv1.WayOut) bool { return strings.HasSuffix(remedy.Command, " --retry-failed") })
	c.addTargetFlags([]*ebbv1.Blocker{b}, nil)
	lines = slices.Concat(lines, []string{"  " + b.Message + codeWords(b)}, remedyLines("    ", b))
	if b.Reason == ebbv1.BlockReason_BLOCK_REASON_FAILURES && s.Request.Id != state.AgentRollID {
		lines = append(lines, "  To carry on after that, run the roll's command again.")
		if retries {
			lines[len(lines)-1] += " With --retry-failed, that command both tries the failed nodes again and carries on."
		}
	}
	return lines
}

// restartAdvice says what to do about a node that may not have got its reboot command, or returns "".
func restartAdvice(n *ebbv1.RollNode, now time.Time) string {
	if n.Phase != ebbv1.RollPhase_ROLL_PHASE_REBOOTING || n.WaitUntil == nil || now.Sub(n.At.AsTime()) < longRestart {
		return ""
	}
	return "it is not back yet, and fails in " + words.Duration(n.WaitUntil.AsTime().Sub(now).Round(time.Minute)) + "; if it is still up, restart it yourself"
}

func rollWords(s *ebbv1.RollStatus, now time.Time) string {
	if s.Request.Id == state.AgentRollID && s.Total == 0 {
		return "no node has asked for a reboot"
	}
	parts := []string{fmt.Sprintf("%d of %s done", s.Done, words.Count(s.Total, "node"))}
	if s.LeftCordoned > 0 {
		parts[0] += fmt.Sprintf(" (%d left cordoned)", s.LeftCordoned)
	}
	for _, count := range []struct {
		n    uint32
		what string
	}{{s.Skipped, "skipped"}, {s.Failed, "failed"}, {s.Cancelled, "cancelled"}, {s.UnderWay, "under way"}, {s.Queued, "left"}} {
		if count.n > 0 {
			parts = append(parts, fmt.Sprint(count.n, " ", count.what))
		}
	}
	text, took := strings.Join(parts, ", "), words.Duration(cmp.Or(s.EndedAt, timestamppb.New(now)).AsTime().Sub(s.Request.At.AsTime()))
	switch {
	case s.State == ebbv1.RollState_ROLL_STATE_CANCELLED && s.Done > 0:
		return fmt.Sprintf("ended after %s; %s; no node failed", took, text)
	case s.EndedAt != nil:
		return fmt.Sprintf("%s after %s; %s", words.Enum(s.State), took, text)
	case s.State == ebbv1.RollState_ROLL_STATE_HALTED:
		return "halted; " + text
	case s.Remaining != nil:
		return text + "; about " + words.Duration(max(s.Remaining.AsDuration().Round(time.Second), time.Second)) + " to go"
	default:
		return text
	}
}

// rollNodeWords says where a node stands, or how the roll has ended on it.
func rollNodeWords(n *ebbv1.RollNode) string {
	step := state.CurrentStep(n)
	switch n.Phase {
	case ebbv1.RollPhase_ROLL_PHASE_DONE:
		text := "done in " + words.Duration(n.EndedAt.AsTime().Sub(n.StartedAt.AsTime())) + "; " + words.Count(n.Moved, words.Alloc(n.Cluster)) + " gone"
		if n.Forced > 0 {
			text += fmt.Sprintf(", %d by force", n.Forced)
		}
		return joinWords("; ", joinWords("; ", text, n.Message), invokeClosing(explain.RebootAdvice(n)))
	case ebbv1.RollPhase_ROLL_PHASE_SKIPPED, ebbv1.RollPhase_ROLL_PHASE_FAILED, ebbv1.RollPhase_ROLL_PHASE_CANCELLED:
		text := joinWords(": ", words.Enum(n.Phase), strings.TrimPrefix(n.Message, "cancelled "))
		if n.Unavailable != "" {
			text += "; it " + n.Unavailable + ", and keeps its slot until it is back in service or removed from the cluster"
		} else if n.HoldsSlot {
			text += "; it has not been restored"
		}
		return joinWords("; ", text, invokeClosing(explain.RebootAdvice(n)))
	case ebbv1.RollPhase_ROLL_PHASE_REBOOTING:
		text := "waiting for its restart" + explain.RebootCommand(step)
		if step.Message != "" && !explain.ConnectionClosed(step) {
			return joinWords(": ", text, lastLine(step))
		}
		return text
	case ebbv1.RollPhase_ROLL_PHASE_STARTING, ebbv1.RollPhase_ROLL_PHASE_WORKING, ebbv1.RollPhase_ROLL_PHASE_VERIFYING:
		if rules.StepInPhase(n) != nil {
			return joinWords("; ", stepWords(step), n.Message)
		}
		return joinWords("; ", map[bool]string{true: "starting", false: "back"}[n.Phase == ebbv1.RollPhase_ROLL_PHASE_STARTING], n.Message)
	case ebbv1.RollPhase_ROLL_PHASE_DRAINING:
		// Such a node has a message only while a start step holds it.
		return cmp.Or(n.Message, words.Enum(n.Phase))
	default:
		return joinWords("; ", words.Enum(n.Phase), n.Message)
	}
}

func stepWords(step *ebbv1.StepStatus) string {
	name := step.Spec.Name
	switch {
	case step.State == ebbv1.StepState_STEP_STATE_WAITING:
		return joinWords(": ", name+" "+step.Message, lastLine(step)) + "; it will be run again"
	case step.State != ebbv1.StepState_STEP_STATE_CLAIMED:
		return name + " is next"
	case step.Runs > 1:
		return fmt.Sprintf("running %s again (run %d)", name, step.Runs)
	default:
		return "running " + name
	}
}

func joinWords(separator, first, second string) string {
	return strings.TrimSuffix(first+separator+second, map[bool]string{true: separator}[second == ""])
}

func lastLine(step *ebbv1.StepStatus) string {
	return words.Clip(strings.Join(outputLines("", step, 1), ""), 200)
}

func expandTabs(line string) string { return strings.ReplaceAll(line, "\t", "    ") }

// outputLines returns up to limit of the last lines of a step's output. step may be nil.
func outputLines(prefix string, step *ebbv1.StepStatus, limit int) (lines []string) {
	for line := range strings.FieldsFuncSeq(step.GetOutput(), func(r rune) bool { return r == '\n' || r == '\r' }) {
		lines = append(lines, prefix+expandTabs(line))
	}
	return lines[max(len(lines)-limit, 0):]
}

func movedWords(d *ebbv1.DrainStatus) string {
	var left, all uint32
	for _, job := range d.Jobs {
		left, all = left+job.AllocsLeft, all+job.Allocs
	}
	if all == 0 {
		return ""
	}
	return fmt.Sprintf(": %d of %s gone", left, words.Count(all, words.Alloc(d.Cluster)))
}

// stuckLines returns the blockers of a drain that have lasted, or that waiting will not end.
func stuckLines(d *ebbv1.DrainStatus, now time.Time) []string {
	stuck := slices.DeleteFunc(slices.Clone(d.Blockers), func(b *ebbv1.Blocker) bool { return b.WaitingHelps && now.Sub(b.Since.AsTime()) < longWait })
	if len(stuck) == 0 {
		return nil
	}
	return append([]string{d.Node.Name + " waits:"}, blockerLines(stuck, now)...)
}

// rollNodeLines returns a table of a roll's nodes. The queued ones are only counted, in the summary.
func rollNodeLines(nodes []*ebbv1.RollNode) []string {
	var rows [][]string
	for _, n := range nodes {
		if n.Phase != ebbv1.RollPhase_ROLL_PHASE_QUEUED {
			rows = append(rows, []string{n.Node.Name, rollNodeWords(n)})
		}
	}
	return table("  ", rows)
}
