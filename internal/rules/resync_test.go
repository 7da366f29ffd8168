package rules_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// massDrain has so many nodes draining, each with 30 allocs of services that have three copies.
func massDrain(nodes int) (snap state.Snapshot, allocs []*ebbv1.Alloc) {
	snap = state.Snapshot{Mirror: state.NewMirror(), State: state.New(), Now: time.Now()}
	for i := range nodes * 30 {
		node, job := fmt.Sprint("node-", i%nodes), &ebbv1.Job{Id: fmt.Sprint("job-", i/3), Class: ebbv1.Class_CLASS_SERVICE, Count: 3, MaxParallel: 1}
		allocs = append(allocs, &ebbv1.Alloc{Id: fmt.Sprint("alloc-", i), NodeId: node, JobId: job.Id, State: ebbv1.AllocState_ALLOC_STATE_HEALTHY})
		snap.Mirror.Put(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Node{Node: &ebbv1.Node{Id: node, Cordoned: true}}})
		snap.Mirror.Put(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Job{Job: job}})
		snap.Mirror.Put(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Alloc{Alloc: allocs[i]}})
		snap.State.Put(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Drain{Drain: &ebbv1.Drain{
			Node: &ebbv1.NodeRef{Id: node}, Phase: ebbv1.Phase_PHASE_DRAINING, Stage: ebbv1.Stage_STAGE_WORK,
		}}})
	}
	return snap, allocs
}

func TestTheResyncCursorVisitsEachNodeEquallyOften(t *testing.T) {
	const turns, batch = 9, 200
	for nodes, want := range map[int]int{3: turns, batch: turns, batch * turns / 4: 4} {
		snap, _ := massDrain(nodes)
		var cursor state.ResyncCursor
		looks := map[string]int{}
		// The cursor is asked ten times a second, and is given time to finish at the end.
		for i := range 10 * (turns + 1) {
			now := snap.Now.Add(time.Duration(i) * time.Second / 10)
			if i%10 == 0 && i < 10*turns {
				cursor.Begin(snap.State, now)
			}
			due := cursor.Due(snap.State, now)
			if len(due) > batch/5 {
				t.Fatalf("of %d nodes, %d are due at once", nodes, len(due))
			}
			for _, nodeID := range due {
				looks[nodeID]++
			}
		}
		for _, nodeID := range snap.State.StartedNodes() {
			if looks[nodeID] != want {
				t.Fatalf("of %d nodes, %s had %d looks, want %d", nodes, nodeID, looks[nodeID], want)
			}
		}
	}
}

// BenchmarkChoose picks the first moves of 100 nodes.
func BenchmarkChoose(b *testing.B) {
	snap, allocs := massDrain(100)
	b.ReportAllocs()
	for b.Loop() {
		if chosen := rules.NewEvaluator(snap, snap.State.InFlight).Choose(allocs); len(chosen) != len(allocs)/3 {
			b.Fatalf("%d are chosen", len(chosen))
		}
	}
}

// BenchmarkBlockers measures what the resync of one node costs the coordinator.
func BenchmarkBlockers(b *testing.B) {
	snap, allocs := massDrain(100)
	for _, a := range rules.NewEvaluator(snap, snap.State.InFlight).Choose(allocs) {
		snap.State.Put(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Move{Move: &ebbv1.Move{AllocId: a.Id, NodeId: a.NodeId, JobId: a.JobId}}})
	}
	for range 2 {
		snap.Mirror.Apply(state.MirrorUpdate{Records: []*ebbv1.MirrorRecord{{Record: &ebbv1.MirrorRecord_Head{Head: &ebbv1.MirrorHead{}}}}}, snap.Now, nil)
	}
	b.ReportAllocs()
	for b.Loop() {
		if blockers := explain.Blockers(snap, snap.State.Drain("node-1")); len(blockers) != 30 {
			b.Fatalf("the blockers are %v", blockers)
		}
	}
}
