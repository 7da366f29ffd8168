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
	commit := func(records ...*ebbv1.LogRecord) {
		r.must(r.commitLog(r.ctx, w, state.LogCommit{Head: &ebbv1.LogHead{}, Records: records}))
	}
	var others []*ebbv1.LogRecord
	for i := range maxHeld {
		others = append(others, drainOf(strconv.Itoa(i), 1))
	}
	commit(append(others, drainOf("n", 1))...)
	commit(holdRecord("n"), drainOf("n", 2))
	progress, stored := state.RemoveProgress(&ebbv1.NodeRef{Id: "n"}), &ebbv1.LogRecord{}
	if r.must(readLast(r.ctx, r.js, wire.Log, wire.LogSubject(progress), stored)); stored.GetProgress() == nil {
		t.Fatal("the second version of the drain is not a progress record")
	}

	next, seen := follower(r, r.js, FollowDrains), state.New()
	apply := func() state.LogUpdate {
		u, err := next()
		r.must(err)
		seen.Apply(u, nil)
		return u
	}
	if apply(); len(seen.Drains()) != 1+maxHeld || seen.Drain("n").GetNotice() != 2 || seen.Hold("n") != nil {
		t.Fatalf("the first update has %d drains, among them %v, and the hold %v; want all drains as they are now, and no hold", len(seen.Drains()), seen.Drain("n"), seen.Hold("n"))
	}
	commit(progress)
	if apply(); seen.Drain("n").GetNotice() != 2 {
		t.Errorf("after the removal of its progress record, the drain is %v", seen.Drain("n"))
	}

	// This is what a reader finds when it is behind.
	for _, record := range others {
		r.storeAlone(wire.LogSubject(record), record)
	}
	if u := apply(); len(u.Records) != maxHeld {
		t.Errorf("the update has %d records, want %d", len(u.Records), maxHeld)
	}
}
