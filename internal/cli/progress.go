package cli

import (
	"fmt"
	"slices"
	"time"

	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// progress shows open drains: on a terminal as a live block, and otherwise as a line for each change.
type progress struct {
	*screen
	// printed has the current lines that have been written. firstSeen has the time at which each current line first appeared.
	printed   map[string]bool
	firstSeen map[string]time.Time
}

func (p *progress) update(drains []*ebbv1.DrainStatus, now time.Time) {
	var shown []*ebbv1.DrainStatus
	queued, reasonShown := 0, map[ebbv1.BlockReason]bool{}
	slices.SortStableFunc(drains, byProgress)
	started := len(drains) > 0 && drains[0].StartedAt != nil
	for _, d := range drains {
		// Queued nodes mostly wait for the same reason, so only one is shown for each reason.
		reason := d.Blockers[0].Reason
		if d.StartedAt == nil && (reasonShown[reason] || reason == ebbv1.BlockReason_BLOCK_REASON_QUEUED && started) {
			queued++
		} else {
			shown, reasonShown[reason] = append(shown, d), d.StartedAt == nil
		}
	}
	if !p.terminal {
		p.writeChanges(shown, now, true)
		return
	}
	var lines []string
	for _, d := range shown {
		lines = append(lines, statusLines(d, now)...)
	}
	if queued > 0 {
		lines = append(lines, words.Count(queued, "more node")+" in the queue")
	}
	p.show(lines)
}

// writeBlockers prints only the warnings, the gates and the long waits of drains, as a roll needs.
func (p *progress) writeBlockers(drains []*ebbv1.DrainStatus, now time.Time) {
	p.writeChanges(drains, now, false)
}

func (p *progress) writeChanges(drains []*ebbv1.DrainStatus, now time.Time, inFull bool) {
	printed, firstSeen := map[string]bool{}, map[string]time.Time{}
	write := func(d *ebbv1.DrainStatus, text string, after time.Duration) {
		line := d.Node.Name + ": " + text
		// Several blockers often have the same remedy.
		if printed[line] {
			return
		}
		if firstSeen[line] = p.firstSeen[line]; firstSeen[line].IsZero() {
			firstSeen[line] = now
		}
		if printed[line] = now.Sub(firstSeen[line]) >= after; printed[line] && !p.printed[line] {
			p.note("%s", line)
		}
	}
	for _, d := range drains {
		if d.Phase > ebbv1.Phase_PHASE_CORDONING && inFull {
			write(d, phaseWords(d), 0)
		}
		if d.Forced {
			write(d, explain.Forcing(d.ForcedAsAsked), 0)
		}
		for _, warning := range d.Warnings {
			write(d, "warning: "+warning, 0)
		}
		for _, job := range d.Jobs {
			if job.AllocsLeft > 0 && inFull {
				write(d, fmt.Sprintf("%s: %d of %d gone", words.Job(d.Cluster, job.Job), job.AllocsLeft, job.Allocs), 0)
			}
		}
		for _, blocker := range d.Blockers {
			message, messageDelay, remedyDelay := blocker.Message, quietTime, longWait
			if !inFull && blocker.Step == "" && blocker.Reason != ebbv1.BlockReason_BLOCK_REASON_JOB_WINDOW {
				messageDelay = longWait
			}
			if !blocker.WaitingHelps {
				message, messageDelay, remedyDelay = message+"; waiting will not help", 0, 0
			}
			if len(blocker.WaysOut) > 0 {
				message += codeWords(blocker)
			}
			write(d, message, messageDelay)
			for _, line := range remedyLines("  ", blocker) {
				write(d, line, remedyDelay)
			}
		}
	}
	p.printed, p.firstSeen = printed, firstSeen
}
