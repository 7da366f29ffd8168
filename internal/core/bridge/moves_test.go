package bridge

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// moving returns a bridge with a move for each alloc. An alloc's budget is the first letter of its id, and allows every stop.
func moving(t *testing.T, allocIDs ...string) *Bridge {
	t.Helper()
	stored := state.New()
	stored.Put(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Drain{Drain: &ebbv1.Drain{
		Node: &ebbv1.NodeRef{Id: "n1"}, Phase: ebbv1.Phase_PHASE_DRAINING, Stage: ebbv1.Stage_STAGE_WORK,
	}}})
	r := driver.Report{Full: &driver.Identity{Name: "test"}, Nodes: []*ebbv1.Node{{Id: "n1", Cordoned: true}}}
	for i, id := range allocIDs {
		r.Budgets = append(r.Budgets, &ebbv1.Budget{Id: id[:1], Count: 9, Open: true})
		r.Jobs = append(r.Jobs, &ebbv1.Job{Id: id, Class: ebbv1.Class_CLASS_SERVICE, Count: 1, SparesLastCopy: true})
		r.Allocs = append(r.Allocs, &ebbv1.Alloc{Id: id, NodeId: "n1", JobId: id, State: ebbv1.AllocState_ALLOC_STATE_HEALTHY, BudgetIds: []string{id[:1]}})
		stored.Put(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Move{Move: &ebbv1.Move{Serial: uint64(i + 1), AllocId: id, NodeId: "n1"}}})
	}
	b := newBridge(state.NewMirror(), stored, false, now)
	observe(t, b, r, now)
	return b
}

func observe(t testing.TB, b *Bridge, r driver.Report, at time.Time) {
	t.Helper()
	if err := b.observer.observe(r, at, nil); err != nil {
		t.Fatal(err)
	}
}

func wantCalls(t *testing.T, b *Bridge, at time.Time, want ...string) (calls []*Call) {
	t.Helper()
	var got []string
	for call := b.next(at); call != nil; call = b.next(at) {
		calls, got = append(calls, call), append(got, call.AllocID)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("the calls are for %v, want %v", got, want)
	}
	return calls
}

func TestStopsGoInSeriesWithinABudgetAndInParallelAcrossThem(t *testing.T) {
	b := moving(t, "a1", "a2", "b1")
	calls := wantCalls(t, b, now, "a1", "b1")
	b.finish(calls[0], nil, now)
	wantCalls(t, b, now, "a2")
}

func TestAStopThatIsHeldBacksOffUntilItsBudgetChanges(t *testing.T) {
	b, held := moving(t, "a1"), driver.Because(errors.New("no capacity"), driver.ErrHeld)
	var tries []int
	later := now
	for second := range 100 {
		later = now.Add(time.Duration(second) * time.Second)
		observe(t, b, driver.Report{}, later)
		b.tick(later)
		if call := b.next(later); call != nil {
			tries = append(tries, second)
			b.finish(call, held, later)
		}
	}
	if want := []int{0, 1, 3, 7, 15, 31, 61, 91}; !slices.Equal(tries, want) {
		t.Errorf("the stop was tried after %v seconds, want %v", tries, want)
	}

	observe(t, b, driver.Report{Budgets: []*ebbv1.Budget{{Id: "a", Count: 9, Open: true, Version: "2"}}}, later)
	wantCalls(t, b, later, "a1")
}
