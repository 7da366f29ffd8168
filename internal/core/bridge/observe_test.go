package bridge

import (
	"fmt"
	"slices"
	"testing"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func fullReport(allocs int) driver.Report {
	r := driver.Report{Full: &driver.Identity{Name: "test"}, Nodes: []*ebbv1.Node{{Id: "n1"}}}
	for i := range allocs {
		r.Allocs = append(r.Allocs, &ebbv1.Alloc{Id: fmt.Sprint("a", i), NodeId: "n1", JobId: fmt.Sprint("j", i/3), State: ebbv1.AllocState_ALLOC_STATE_HEALTHY})
	}
	return r
}

func TestAFullReportIsStoredAsItIsReadAndTrustedOnlyAtItsEnd(t *testing.T) {
	b := newBridge(state.NewMirror(), state.New(), false, now)
	b.commitSize = 10
	// The second report changes nothing, and still has to renew the lease.
	for _, changes := range []int{96, 0} {
		var parts []state.MirrorCommit
		if err := b.observer.observe(fullReport(95), now, func() { parts = append(parts, b.partialCommits(true)...) }); err != nil {
			t.Fatal(err)
		}
		if len(parts) < 9 || !b.dirty(now, "") {
			t.Fatalf("there are %d parts, and dirty is %t", len(parts), b.dirty(now, ""))
		}
		commits, records := append(parts, b.flush(now, "")...), 0
		for i, c := range commits {
			for _, r := range c.Records {
				records += max(1, len(slices.Collect(state.BatchRecords(r.GetBatch()))))
			}
			if c.Head.Partial != (i < len(commits)-1) || len(c.Records) > b.commitSize {
				t.Errorf("commit %d of %d has %d records and the head %v", i+1, len(commits), len(c.Records), c.Head)
			}
		}
		if records != changes || b.dirty(now, "") {
			t.Errorf("%d records are stored, want %d; dirty is %t", records, changes, b.dirty(now, ""))
		}
	}
}

// BenchmarkRelist measures a full report of 300,000 allocs that changes nothing.
func BenchmarkRelist(b *testing.B) {
	bridge, r := newBridge(state.NewMirror(), state.New(), false, now), fullReport(300_000)
	observe(b, bridge, r, now)
	bridge.flush(now, "")
	b.ReportAllocs()
	for b.Loop() {
		observe(b, bridge, r, now)
	}
}
