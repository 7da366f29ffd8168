package rules_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/state"

	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/rules"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// massDrain has so many nodes draining, each with 30 allocs of services that have three copies.
func massDrain(nodes int) (w state.Snapshot, allocs []*ebbv1.Alloc) {
	w = state.Snapshot{Mirror: state.NewMirror(), State: state.New(), Now: time.Now()}
	for i := range nodes * 30 {
		node, job := fmt.Sprint("node-", i%nodes), &ebbv1.Job{Id: fmt.Sprint("job-", i/3), Class: ebbv1.Class_CLASS_SERVICE, Count: 3, MaxParallel: 1}
		allocs = append(allocs, &ebbv1.Alloc{Id: fmt.Sprint("alloc-", i), NodeId: node, JobId: job.Id, State: ebbv1.AllocState_ALLOC_STATE_HEALTHY})
		w.Mirror.Put(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Node{Node: &ebbv1.Node{Id: node, Cordoned: true}}})
		w.Mirror.Put(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Job{Job: job}})
		w.Mirror.Put(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Alloc{Alloc: allocs[i]}})
		w.State.Put(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Drain{Drain: &ebbv1.Drain{
			Node: &ebbv1.NodeRef{Id: node}, Phase: ebbv1.Phase_PHASE_DRAINING, Stage: ebbv1.Stage_STAGE_WORK,
		}}})
	}
	return w, allocs
}

func TestTheResyncCursorVisitsEachNodeEquallyOften(t *testing.T) {
	const turns, batch = 9, 200
	for nodes, want := range map[int]int{3: turns, batch: turns, batch * turns / 4: 4} {
		w, _ := massDrain(nodes)
		var cursor state.ResyncCursor
		looks := map[string]int{}
		for range turns {
			for _, nodeID := range cursor.Next(w.State) {
				looks[nodeID]++
			}
		}
		for _, nodeID := range w.State.StartedNodes() {
			if looks[nodeID] != want {
				t.Fatalf("of %d nodes, %s had %d looks, want %d", nodes, nodeID, looks[nodeID], want)
			}
		}
	}
}

// BenchmarkChoose picks the first moves of 100 nodes.
func BenchmarkChoose(b *testing.B) {
	w, allocs := massDrain(100)
	b.ReportAllocs()
	for b.Loop() {
		if chosen := rules.NewEvaluator(w, w.State.InFlight).Choose(allocs); len(chosen) != len(allocs)/3 {
			b.Fatalf("%d are chosen", len(chosen))
		}
	}
}

// BenchmarkBlockers returns the look that the coordinator takes at a node in its turn.
func BenchmarkBlockers(b *testing.B) {
	w, allocs := massDrain(100)
	for _, a := range rules.NewEvaluator(w, w.State.InFlight).Choose(allocs) {
		w.State.Put(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Move{Move: &ebbv1.Move{AllocId: a.Id, NodeId: a.NodeId, JobId: a.JobId}}})
	}
	for range 2 {
		w.Mirror.Apply(state.MirrorUpdate{Records: []*ebbv1.MirrorRecord{{Record: &ebbv1.MirrorRecord_Head{Head: &ebbv1.MirrorHead{}}}}}, w.Now, nil)
	}
	b.ReportAllocs()
	for b.Loop() {
		if blockers := explain.Blockers(w, w.State.Drain("node-1")); len(blockers) != 30 {
			b.Fatalf("the blockers are %v", blockers)
		}
	}
}
