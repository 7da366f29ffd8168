package notifier

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ebb/ebb/internal/webhook"
	"github.com/ebb/ebb/internal/words"
)

const (
	// dropNoteLife is how long status mentions a notice that was dropped.
	dropNoteLife = 24 * time.Hour
	// maxCauseBytes leaves space for several targets in one note.
	maxCauseBytes = 200
)

// Health is what one notifier knows of its targets.
type Health struct {
	Targets map[string]*TargetHealth
	// Removed names the targets that have left the policy with notices undelivered.
	Removed []string
	// PolicyRefusal is why the policy file is refused, or nil.
	PolicyRefusal error
}

// TargetHealth is how one target is doing.
type TargetHealth struct {
	// Problem is why no notice can be delivered, or empty. Status is the HTTP status of the last attempt, or 0.
	Problem      string
	Status       int
	FailingSince time.Time
	Waiting      uint64

	dropped   int
	droppedAt time.Time
	dropCause string
}

// Attempted takes in the result of an attempt. behind is the number of events that wait after this one.
func (t *TargetHealth) Attempted(result Result, reply webhook.Reply, behind uint64, now time.Time) {
	t.Problem, t.Status, t.Waiting = "", reply.Status, behind
	switch result {
	case Retried:
		t.Problem, t.Waiting = reply.String(), behind+1
	case Dropped:
		t.dropped, t.droppedAt, t.dropCause = t.dropped+1, now, reply.String()
	case Delivered:
	}
}

// Note returns what ebb status has to say, or "".
func (h Health) Note(now time.Time) string {
	var notes []string
	for _, name := range slices.Sorted(maps.Keys(h.Targets)) {
		t := h.Targets[name]
		if t.Problem != "" {
			notes = append(notes, fmt.Sprintf("the notify target %s has been failing for %s, with %s waiting: %s",
				name, words.Duration(now.Sub(t.FailingSince)), words.Count(int(t.Waiting), "notice"), words.Clip(t.Problem, maxCauseBytes)))
		}
		if t.dropped > 0 && now.Sub(t.droppedAt) < dropNoteLife {
			notes = append(notes, fmt.Sprintf("the notifier has dropped %s that the target %s refused, the last %s ago: %s",
				words.Count(t.dropped, "notice"), name, words.Duration(now.Sub(t.droppedAt)), words.Clip(t.dropCause, maxCauseBytes)))
		}
	}
	for _, name := range h.Removed {
		notes = append(notes, fmt.Sprintf("the notify target %s has left the policy with notices undelivered, which a target with name: %[1]s would get", name))
	}
	if h.PolicyRefusal != nil && len(h.Targets) > 0 {
		notes = append(notes, "the notifier keeps its last good targets: "+h.PolicyRefusal.Error())
	}
	return strings.Join(notes, "; ")
}
