package recovery

import (
	"slices"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/lease"
	"github.com/ebb/ebb/internal/limits"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func TestACutCommitKeepsItsRemovalsHoweverLateItIsCompleted(t *testing.T) {
	cutAt := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	now := lease.Now{Monotonic: cutAt, Wall: cutAt}
	removal := &ebbv1.LogRecord{Record: &ebbv1.LogRecord_Hold{Hold: &ebbv1.Hold{NodeId: "n1"}}, Removed: true}
	event := state.Event{Subject: wire.DrainComplete, Serial: 1, Message: &ebbv1.DrainEnded{DrainId: "d1"}}
	batch := (&lease.Standby{Holder: "leader"}).Writer(now).Log(state.LogCommit{
		Head: &ebbv1.LogHead{}, Records: []*ebbv1.LogRecord{removal}, Events: []state.Event{event},
	}, now)
	// The first message is the journal, and the log ends there.
	commit, journal := batch.Messages[1:], Stamp{Sequence: 10, At: cutAt}

	for downtime, want := range map[time.Duration][]lease.Message{time.Hour: commit[:2], limits.Retention: commit[:1]} {
		found := Log{Commit: commit, Journal: journal, Last: journal, ReadAt: cutAt.Add(downtime)}
		if got := found.remainder(); !slices.Equal(got, want) {
			t.Errorf("after %s the rest of the commit is %v, want %v", downtime, got, want)
		}
	}
}
