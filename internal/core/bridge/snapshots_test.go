package bridge

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func allocRecord(id, nodeID string, removed bool) *ebbv1.MirrorRecord {
	a := &ebbv1.Alloc{Id: id, NodeId: nodeID, JobId: "web", State: ebbv1.AllocState_ALLOC_STATE_HEALTHY}
	return &ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Alloc{Alloc: a}, Removed: removed}
}

// churn changes 50 allocs in turn, and removes some, until several snapshots are complete. It returns the batches, and each remaining alloc's node.
func churn(t *testing.T) (batches []*ebbv1.MirrorRecord, want map[string]string) {
	t.Helper()
	w, want := newMirrorWriter(state.Snapshot{Mirror: state.NewMirror(), State: state.New(), Now: now}), map[string]string{}
	w.commitSize, w.minWaste = 2, 1
	for i := 0; i < 300 || w.snapshotting(); i++ {
		id, nodeID, removed := fmt.Sprint("a", i*7%50), fmt.Sprint("n", i), i%6 == 0
		if want[id] = nodeID; removed {
			delete(want, id)
		}
		w.write(allocRecord(id, nodeID, removed))
		for _, c := range w.flush(now, "") {
			batches = append(batches, c.Records...)
		}
	}
	return batches, want
}

func placesAfter(t *testing.T, batches []*ebbv1.MirrorRecord) map[string]string {
	t.Helper()
	var reader state.MirrorReader
	for _, b := range batches {
		if err := reader.Read(b, nil); err != nil {
			t.Fatal(err)
		}
	}
	places := map[string]string{}
	for a := range reader.Take(1).Workloads.Allocs() {
		places[a.Id] = a.NodeId
	}
	return places
}

func TestAReaderThatStartsGetsTheSameAllocsWhereverAPurgeOvertakesIt(t *testing.T) {
	batches, want := churn(t)
	snapshots := 0
	for start, b := range batches {
		if !b.GetBatch().StartsSnapshot {
			continue
		}
		snapshots++
		for read := range start + 1 {
			if got := placesAfter(t, slices.Concat(batches[:read], batches[start:])); !maps.Equal(got, want) {
				t.Fatalf("with a purge before batch %d, after %d batches were read, the allocs are\n%v, want\n%v", start+1, read, got, want)
			}
		}
	}
	if snapshots < 3 {
		t.Errorf("there were only %d snapshots", snapshots)
	}
}

func TestARunningReaderThatMissesABatchSaysSo(t *testing.T) {
	batches, _ := churn(t)
	var reader state.MirrorReader
	reader.Take(0)
	if err := errors.Join(reader.Read(batches[0], nil), reader.Read(batches[1], nil)); err != nil {
		t.Fatal(err)
	}
	if err := reader.Read(batches[3], nil); !errors.Is(err, state.ErrPurged) {
		t.Errorf("got %v", err)
	}
}
