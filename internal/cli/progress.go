package cli

import (
	"fmt"
	"slices"
	"time"

	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// progress shows open drains: on a terminal as a live block, and otherwise as a line for each change.
type progress struct {
	*screen
	// said has the lines that hold now and have been written, and seen when each of the others was first true.
	said map[string]bool
	seen map[string]time.Time
}

func (p *progress) update(drains []*ebbv1.DrainStatus, now time.Time) {
	var shown []*ebbv1.DrainStatus
	queued, told := 0, map[ebbv1.BlockReason]bool{}
	slices.SortStableFunc(drains, inTurn)
	started := len(drains) > 0 && drains[0].StartedAt != nil
	for _, d := range drains {
		// Nodes in the queue mostly wait for the same thing, which one of them shows.
		reason := d.Blockers[0].Reason
		if d.StartedAt == nil && (told[reason] || reason == ebbv1.BlockReason_BLOCK_REASON_QUEUED && started) {
			queued++
		} else {
			shown, told[reason] = append(shown, d), d.StartedAt == nil
		}
	}
	if !p.terminal {
		p.writeChanges(shown, now)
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

func (p *progress) writeChanges(drains []*ebbv1.DrainStatus, now time.Time) {
	said, seen := map[string]bool{}, map[string]time.Time{}
	say := func(d *ebbv1.DrainStatus, text string, after time.Duration) {
		line := d.Node.Name + ": " + text
		// One way out often serves many blockers.
		if said[line] {
			return
		}
		if seen[line] = p.seen[line]; seen[line].IsZero() {
			seen[line] = now
		}
		if said[line] = now.Sub(seen[line]) >= after; said[line] && !p.said[line] {
			p.note("%s", line)
		}
	}
	for _, d := range drains {
		if d.Phase > ebbv1.Phase_PHASE_CORDONING {
			say(d, phaseWords(d.Phase), 0)
		}
		if d.Forced {
			say(d, "the deadline has passed; forcing", 0)
		}
		for _, warning := range d.Warnings {
			say(d, "warning: "+warning, 0)
		}
		for _, job := range d.Jobs {
			if job.AllocsLeft > 0 {
				say(d, fmt.Sprintf("%s: %d of %d gone", job.Job, job.AllocsLeft, job.Allocs), 0)
			}
		}
		for _, blocker := range d.Blockers {
			message, messageDelay, remedyDelay := blocker.Message, quietTime, longWait
			if !blocker.WaitingHelps {
				message, messageDelay, remedyDelay = message+"; waiting will not help", 0, 0
			}
			say(d, message, messageDelay)
			for _, line := range wayLines("  ", blocker) {
				say(d, line, remedyDelay)
			}
		}
	}
	p.said, p.seen = said, seen
}
