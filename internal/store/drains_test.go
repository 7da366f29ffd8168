package store

import (
	"strconv"
	"testing"

	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func drainOf(nodeID string, notice uint64) *ebbv1.LogRecord {
	d := &ebbv1.Drain{Node: &ebbv1.NodeRef{Id: nodeID}, Notice: notice}
	for range 10 {
		d.Departures = append(d.Departures, &ebbv1.Departure{JobId: "web"})
	}
	return &ebbv1.LogRecord{Record: &ebbv1.LogRecord_Drain{Drain: d}}
}

func TestAFollowerOfDrainsGetsTheirProgressAndNeedsNoHead(t *testing.T) {
	r := newRig(t)
	w := r.lead("leader")
	for notice := range uint64(2) {
		r.must(r.commitLog(r.ctx, w, state.LogCommit{Head: &ebbv1.LogHead{}, Records: []*ebbv1.LogRecord{holdRecord("n"), drainOf("n", notice+1)}}))
	}
	next, seen := follower(r, r.js, FollowDrains), state.New()
	apply := func() {
		u, err := next()
		r.must(err)
		seen.Apply(u, nil)
	}
	if apply(); seen.Drain("n").GetNotice() != 2 || seen.Hold("n") != nil {
		t.Errorf("the first update has the drain %v and the hold %v, want the second version of the drain alone", seen.Drain("n"), seen.Hold("n"))
	}

	// This is what a reader finds when it is behind.
	for i := range maxHeld {
		record := drainOf(strconv.Itoa(i), 1)
		r.storeAlone(wire.LogSubject(record), record)
	}
	if apply(); len(seen.Drains()) != 1+maxHeld {
		t.Errorf("the follower has %d drains, want %d", len(seen.Drains()), 1+maxHeld)
	}
}
