package streams

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

func TestACopyThatCatchesUpIsNotTakenToBeAhead(t *testing.T) {
	silent := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	stored := func(events uint64, after time.Duration) eventCopy {
		return eventCopy{info: &jetstream.StreamInfo{State: jetstream.StreamState{Msgs: events, LastSeq: events, LastTime: silent.Add(after)}}}
	}
	for name, c := range map[string]struct {
		own, role         eventCopy
		damaged, uncopied bool
		ahead             bool
	}{
		"a role's copy catches up":       {own: stored(100, 0), role: stored(80, time.Minute)},
		"both have caught up":            {own: stored(100, time.Minute), role: stored(100, time.Minute)},
		"ebb's own copy catches up":      {own: stored(80, time.Minute), role: stored(100, time.Minute), uncopied: true},
		"ebb's own account was restored": {own: stored(80, 0), role: stored(100, time.Minute), ahead: true},
		"the log has lost commits":       {own: stored(100, time.Minute), role: stored(100, time.Minute), damaged: true, ahead: true},
	} {
		end := LogEnd{Sequence: 1000, LastAt: silent, ReadAt: silent.Add(time.Hour), Damaged: c.damaged, Uncopied: c.uncopied}
		if got := (&Copies{all: []eventCopy{c.own, c.role}}).Ahead(end); got != c.ahead {
			t.Errorf("%s: Ahead is %t", name, got)
		}
	}
}
