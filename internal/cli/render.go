package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mattn/go-runewidth"

	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func phaseWords(d *ebbv1.DrainStatus) string {
	if d.Phase == ebbv1.Phase_PHASE_STOPPING_SYSTEM {
		return "stopping system " + words.Alloc(d.Cluster) + "s"
	}
	return words.Enum(d.Phase)
}

// table lines up the cells of rows.
func table(indent string, rows [][]string) []string {
	var widths []int
	for _, row := range rows {
		for i, cell := range row {
			row[i] = words.Printable(cell)
			if i == len(widths) {
				widths = append(widths, 0)
			}
			widths[i] = max(widths[i], runewidth.StringWidth(row[i]))
		}
	}
	var lines []string
	for _, row := range rows {
		line := indent
		for i, cell := range row {
			line += runewidth.FillRight(cell, widths[i]+2)
		}
		lines = append(lines, strings.TrimRight(line, " "))
	}
	return lines
}

// statusLines describes an open drain, with its jobs and what it is waiting for.
func statusLines(d *ebbv1.DrainStatus, now time.Time) []string {
	headline := d.Node.Name + ": " + phaseWords(d)
	if d.StartedAt != nil {
		headline += fmt.Sprintf(", %s in; %s", words.Duration(now.Sub(d.StartedAt.AsTime())), deadlineWords(d, now))
	} else if d.ExpectedStart != nil {
		headline += strings.TrimSuffix(", "+expectedWords(d, now), "; ")
	}
	var rows [][]string
	for _, job := range d.Jobs {
		health := words.Enum(job.Class)
		if job.Class == ebbv1.Class_CLASS_SERVICE && job.Count == 0 {
			health = "not replaced"
		} else if job.Class == ebbv1.Class_CLASS_SERVICE {
			health = fmt.Sprintf("%d of %d healthy", job.Healthy, job.Count)
		}
		const width = 10
		done := int(width * job.AllocsLeft / job.Allocs)
		bar := "[" + strings.Repeat("#", done) + strings.Repeat(".", width-done) + "]"
		rows = append(rows, []string{words.Job(d.Cluster, job.Job), bar, fmt.Sprintf("%d of %d gone", job.AllocsLeft, job.Allocs), health})
	}
	lines := append([]string{headline}, table("  ", rows)...)
	for _, warning := range d.Warnings {
		lines = append(lines, "  warning: "+warning)
	}
	return append(lines, blockerLines(d.Blockers, now)...)
}

// expectedWords says when a queued drain is expected to start. It is empty if that is unknown.
func expectedWords(d *ebbv1.DrainStatus, now time.Time) string {
	switch {
	case d.ExpectedStart == nil:
		return ""
	case d.ExpectedStart.AsTime().Before(now.Add(time.Second)):
		return "expected to start when a slot is free; "
	default:
		return "expected to start at " + words.Time(d.ExpectedStart.AsTime().Local()) + "; "
	}
}

func deadlineWords(d *ebbv1.DrainStatus, now time.Time) string {
	switch {
	case d.ForcedAsAsked:
		return explain.Forcing(true)
	case d.Forced:
		return "forced"
	case d.Phase == ebbv1.Phase_PHASE_SETTLING:
		return "nothing is left to stop"
	case d.Deadline == nil && d.ForceAt == nil:
		return "no deadline"
	case len(d.Blockers) > 0 && d.Blockers[0].Reason == ebbv1.BlockReason_BLOCK_REASON_PAUSED:
		return "its deadline is paused"
	case d.ForceAt != nil && (d.Deadline == nil || !d.ForceAt.AsTime().After(d.Deadline.AsTime())):
		return dueWords(ebbv1.OnDeadline_ON_DEADLINE_FORCE, d.ForceAt.AsTime(), now)
	case d.ForceAt != nil && d.OnDeadline == ebbv1.OnDeadline_ON_DEADLINE_FAIL:
		return dueWords(d.OnDeadline, d.Deadline.AsTime(), now) + ", but another request " + dueWords(ebbv1.OnDeadline_ON_DEADLINE_FORCE, d.ForceAt.AsTime(), now)
	default:
		return dueWords(d.OnDeadline, d.Deadline.AsTime(), now)
	}
}

func dueWords(action ebbv1.OnDeadline, at, now time.Time) string {
	if now.After(at) {
		return "past its deadline, so it will " + words.Enum(action)
	}
	return fmt.Sprintf("will %s in %s", words.Enum(action), words.Duration(at.Sub(now)))
}

// codeWords returns the name under which the runbook lists a blocker.
func codeWords(b *ebbv1.Blocker) string { return " [" + words.Enum(b.Reason) + "]" }

func blockerLines(blockers []*ebbv1.Blocker, now time.Time) []string {
	var lines []string
	for _, b := range blockers {
		lines = append(lines, "  - "+blockerWords(b, now)+codeWords(b))
		// Remedies are shown at once if waiting will not help, and otherwise only after a long wait.
		if !b.WaitingHelps || now.Sub(b.Since.AsTime()) >= longWait {
			// Several jobs often have the same remedy.
			lines = append(lines, slices.DeleteFunc(remedyLines("      ", b), func(remedy string) bool { return slices.Contains(lines, remedy) })...)
		}
	}
	return lines
}

const longWait = 30 * time.Second

func remedyLines(indent string, b *ebbv1.Blocker) (lines []string) {
	for _, remedy := range b.WaysOut {
		lines = append(lines, fmt.Sprintf("%sto %s:  %s", indent, remedy.What, cmp.Or(remedy.Command, "add "+remedy.Flags)))
	}
	return lines
}

func timelineLine(m *ebbv1.Moment, now time.Time) string {
	at, layout := m.At.AsTime().Local(), time.TimeOnly
	if at.Format(time.DateOnly) != now.Format(time.DateOnly) {
		layout = time.DateTime
	}
	return at.Format(layout) + "  " + m.What
}

func blockerWords(b *ebbv1.Blocker, now time.Time) string {
	suffix := ""
	if !b.WaitingHelps {
		suffix = "; waiting will not help"
	} else if b.Step != "" && b.Until.AsTime().After(now) {
		suffix = "; it is run again in " + words.Duration(b.Until.AsTime().Sub(now))
	}
	if b.Since == nil {
		return b.Message + suffix
	}
	return fmt.Sprintf("%s (for %s%s)", b.Message, words.Duration(now.Sub(b.Since.AsTime())), suffix)
}

func endingWords(e *ebbv1.DrainEnded) string {
	switch {
	case e.Phase == ebbv1.Phase_PHASE_COMPLETE:
		return fmt.Sprintf("complete in %s; %s gone", words.Duration(e.EndedAt.AsTime().Sub(e.StartedAt.AsTime())), words.Count(e.AllocsLeft, words.Alloc(e.Cluster)))
	case e.Reason == ebbv1.EndReason_END_REASON_CANCELLED:
		return e.Message
	default:
		return words.Enum(e.Phase) + ": " + e.Message
	}
}

// endingLines describes how a drain ended, and lists anything that matters before the node is switched off.
func endingLines(e *ebbv1.DrainEnded) []string {
	lines := []string{e.Node.Name + ": " + endingWords(e)}
	if e.Reason == ebbv1.EndReason_END_REASON_STEP_FAILED {
		lines = append(lines, "  to run the step again, request the drain again with the same options, and another --id if it had one")
	}
	if e.SharedDrainId != "" {
		lines = append(lines, fmt.Sprintf("  only request %s has ended; drain %s goes on for other requests", e.Requests[0].Id, e.SharedDrainId))
	}
	list := func(label string, allocs []*ebbv1.AllocRef) {
		var names []string
		for _, a := range allocs {
			names = append(names, fmt.Sprintf("%s (%s)", a.Name, words.ShortID(a.Id)))
		}
		if len(names) > 0 {
			lines = append(lines, fmt.Sprintf("  %s: %s", label, strings.Join(names, ", ")))
		}
	}
	list("forced", e.Forced)
	var overridden []string
	for _, gate := range e.Overridden {
		overridden = append(overridden, explain.Overridden(e.Cluster, gate))
	}
	if len(overridden) > 0 {
		lines = append(lines, "  overridden: "+strings.Join(overridden, ", "))
	}
	list("not seen to exit", e.Unconfirmed)
	list("left running", e.Exempt)
	list("had not left", e.Remaining)
	if len(e.AttachedVolumes) > 0 {
		lines = append(lines, "  still attached: "+strings.Join(e.AttachedVolumes, ", "))
	}
	for _, job := range e.Short {
		lines = append(lines, "  "+explain.Short(e.Cluster, job))
	}
	return lines
}

func drainLines(reply *ebbv1.StatusReply, node string, now time.Time) (lines []string) {
	switch {
	case len(reply.Drains) == 0 && node != "":
		lines = []string{node + " has no drain"}
	case len(reply.Drains) == 0:
		lines = []string{"no drains"}
	case node == "":
		lines = overview(reply.Drains, now)
	default:
		for _, d := range reply.Drains {
			lines = append(lines, detail(d, now)...)
		}
	}
	return lines
}

// byProgress sorts started drains first, then queued ones, then ended ones.
func byProgress(a, b *ebbv1.DrainStatus) int {
	rank := func(d *ebbv1.DrainStatus) int {
		switch {
		case d.Ending != nil:
			return 2
		case d.StartedAt == nil:
			return 1
		default:
			return 0
		}
	}
	return cmp.Or(cmp.Compare(rank(a), rank(b)), a.ExpectedStart.AsTime().Compare(b.ExpectedStart.AsTime()), cmp.Compare(a.Node.Name, b.Node.Name))
}

// overview returns a table with a row for each drain.
func overview(drains []*ebbv1.DrainStatus, now time.Time) []string {
	slices.SortFunc(drains, byProgress)
	rows := [][]string{{"NODE", "PHASE", "GONE", "AGE", "DETAIL"}}
	for _, d := range drains {
		gone, all := d.Ending.GetAllocsLeft(), d.Ending.GetAllocsLeft()+uint32(len(d.Ending.GetRemaining()))
		for _, job := range d.Jobs {
			gone, all = gone+job.AllocsLeft, all+job.Allocs
		}
		about := ""
		if len(d.Blockers) > 0 {
			if d.StartedAt == nil && d.Ending == nil && d.Cordoned {
				about = "cordoned; "
			}
			about += expectedWords(d, now) + blockerWords(d.Blockers[0], now)
			if more := slices.DeleteFunc(slices.Clone(d.Blockers[1:]), func(b *ebbv1.Blocker) bool { return !explain.IsGate(b) }); len(more) > 0 {
				about += "; and " + words.Count(len(more), "more gate")
			}
		} else if d.Ending != nil {
			about = d.Ending.Message + "; " + cordonWords(d)
		}
		rows = append(rows, []string{
			d.Node.Name, words.Enum(d.Phase), fmt.Sprintf("%d/%d", gone, all), words.Duration(now.Sub(d.RequestedAt.AsTime())), about,
		})
	}
	return table("", rows)
}

func cordonWords(d *ebbv1.DrainStatus) string {
	switch {
	case d.Restoring:
		return "going back into service"
	case d.Revoked && d.Cordoned:
		return "since put back in service, and cordoned again"
	case d.Revoked && d.Unavailable != "":
		return "since put back in service, but it " + d.Unavailable
	case d.Revoked:
		return "since put back in service"
	case d.Cordoned && d.RestoreAfterReboot:
		return "cordoned until it has restarted"
	case d.ReturnBy != nil && time.Now().After(d.ReturnBy.AsTime()):
		return "not back in service in time, and keeps its slot"
	case d.ReturnBy != nil:
		return "to be back in service by " + words.Time(d.ReturnBy.AsTime().Local())
	case d.Cordoned:
		return "cordoned"
	default:
		return "not cordoned"
	}
}

func detail(d *ebbv1.DrainStatus, now time.Time) []string {
	lines := statusLines(d, now)
	if d.Ending != nil {
		lines = endingLines(d.Ending)
		lines = append(lines, fmt.Sprintf("  ended %s ago; %s", words.Duration(now.Sub(d.Ending.EndedAt.AsTime())), cordonWords(d)))
		lines = append(lines, blockerLines(d.Blockers, now)...)
	}
	lines = append(lines, fmt.Sprintf("  drain %s of node %s", d.DrainId, d.Node.Id))
	for _, moment := range d.Timeline {
		lines = append(lines, "    "+timelineLine(moment, now))
	}
	for _, g := range d.Gates {
		if g.Step.Output != "" {
			lines = append(lines, "  the end of the output of "+explain.StepName(g)+":")
			for line := range strings.Lines(g.Step.Output) {
				lines = append(lines, "    "+strings.TrimRight(line, "\r\n"))
			}
		}
	}
	return lines
}
