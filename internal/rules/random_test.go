package rules_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

var (
	onlySeed   = flag.Uint64("seed", 0, "try this seed alone")
	seedFactor = flag.Uint64("seed-factor", 1, "try this many times the usual seeds")
)

// trial is one seed of a property.
type trial struct {
	*rand.Rand
	t    *testing.T
	seed uint64
	met  map[string]bool
}

// forSeeds tests a property on the seeds from 1 to n. Each of cases must occur, so that the property cannot hold only because they never did.
func forSeeds(t *testing.T, n uint64, property func(trial), cases ...string) {
	first, last, met := uint64(1), n**seedFactor, map[string]bool{}
	if *onlySeed != 0 {
		first, last, cases = *onlySeed, *onlySeed, nil
	}
	seed := first
	defer func() {
		if seed <= last {
			t.Logf("to repeat it: go test ./internal/rules -run %s -seed %d", t.Name(), seed)
		}
	}()
	for ; seed <= last; seed++ {
		property(trial{rand.New(rand.NewPCG(seed, 0)), t, seed, met})
	}
	for _, c := range cases {
		if !met[c] {
			t.Errorf("no seed came to this case: %s", c)
		}
	}
}

func (r trial) Require(holds bool, format string, args ...any) {
	if !holds {
		r.t.Helper()
		r.t.Fatalf("seed %d: %s", r.seed, fmt.Sprintf(format, args...))
	}
}

func (r trial) Meet(name string, met bool) { r.met[name] = r.met[name] || met }

func (r trial) OneIn(n int) bool { return r.IntN(n) == 0 }

func pick[T any](r trial, from ...T) T { return from[r.IntN(len(from))] }

// maybe returns value one time in n, and otherwise zero.
func maybe[T any](r trial, n int, value T) (zero T) {
	if r.OneIn(n) {
		return value
	}
	return zero
}

var now = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

func ago(d time.Duration) *timestamppb.Timestamp { return timestamppb.New(now.Add(-d)) }

const (
	service = ebbv1.Class_CLASS_SERVICE
	batch   = ebbv1.Class_CLASS_BATCH
	system  = ebbv1.Class_CLASS_SYSTEM

	healthy  = ebbv1.AllocState_ALLOC_STATE_HEALTHY
	unready  = ebbv1.AllocState_ALLOC_STATE_UNREADY
	bad      = ebbv1.AllocState_ALLOC_STATE_BAD
	stopping = ebbv1.AllocState_ALLOC_STATE_STOPPING
	vanished = ebbv1.AllocState_ALLOC_STATE_VANISHED

	grace = time.Minute
)

// scene is a small cluster in mid-drain, as plain records. The oracles read these records, and never the snapshot that the rules use.
type scene struct {
	nodes   map[string]*ebbv1.Node
	jobs    map[string]*ebbv1.Job
	budgets map[string]*ebbv1.Budget
	allocs  []*ebbv1.Alloc
	drains  map[string]*ebbv1.Drain
	// told has the allocs with a move in flight, and paused the nodes whose drains a pause holds.
	told, paused map[string]bool

	world state.Snapshot
}

var (
	nodeIDs   = []string{"n1", "n2", "n3", "n4"}
	budgetIDs = []string{"pdb1", "pdb2"}
)

func emptyWorld(head *ebbv1.MirrorHead) state.Snapshot {
	snap := state.Snapshot{Mirror: state.NewMirror(), State: state.New(), Now: now}
	// A mirror is fresh from its second head.
	for range 2 {
		snap.Mirror.Apply(state.MirrorUpdate{Records: []*ebbv1.MirrorRecord{{Record: &ebbv1.MirrorRecord_Head{Head: head}}}}, now, func(string, string) {})
	}
	return snap
}

func newScene(r trial) *scene {
	s := &scene{
		nodes: map[string]*ebbv1.Node{}, jobs: map[string]*ebbv1.Job{}, budgets: map[string]*ebbv1.Budget{},
		drains: map[string]*ebbv1.Drain{}, told: map[string]bool{}, paused: map[string]bool{},
		world: emptyWorld(&ebbv1.MirrorHead{Cluster: "test", Features: []ebbv1.Feature{ebbv1.Feature_FEATURE_ENFORCED_BUDGETS}}),
	}
	for i := range 1 + r.IntN(4) {
		s.addJob(r, fmt.Sprint("job", i))
	}
	for _, id := range budgetIDs {
		s.addBudget(r, id)
	}
	for _, id := range nodeIDs {
		s.addNode(r, id)
	}
	if r.OneIn(30) {
		s.world.State.Put(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Fleet{Fleet: &ebbv1.Fleet{Pause: &ebbv1.Pause{At: ago(time.Second)}}}})
		for _, id := range nodeIDs {
			s.paused[id] = true
		}
	}
	r.Shuffle(len(s.allocs), func(i, j int) { s.allocs[i], s.allocs[j] = s.allocs[j], s.allocs[i] })
	return s
}

func (s *scene) addJob(r trial, id string) {
	copies := 1 + r.IntN(6)
	job := &ebbv1.Job{
		Id: id, Name: id, Class: pick(r, service, service, service, service, batch, system), Grace: durationpb.New(grace),
		Count: uint32(pick(r, copies, copies, copies, copies+1, copies-1, 0)), MaxParallel: pick[uint32](r, 1, 1, 2, 3, 0),
		Order: maybe(r, 4, pick[int32](r, -1, 1)), StoragePlugin: r.OneIn(12), Exempt: r.OneIn(20),
	}
	job.RollingOut = job.Class == service && r.OneIn(6)
	s.jobs[id] = job
	s.world.Mirror.Put(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Job{Job: job}})
	budgets := pick(r, nil, nil, nil, nil, budgetIDs[:1], budgetIDs[:1], budgetIDs[1:], budgetIDs)
	for i := range copies {
		s.addAlloc(r, &ebbv1.Alloc{Id: fmt.Sprint(id, "-", i), JobId: id, BudgetIds: budgets})
	}
}

func (s *scene) addAlloc(r trial, a *ebbv1.Alloc) {
	a.Name, a.NodeId, a.State = a.Id, pick(r, nodeIDs...), healthy
	a.Canary, a.Labels = r.OneIn(20), map[string]string{"tier": pick(r, "front", "back")}
	if r.OneIn(4) {
		a.State, a.Since = pick(r, unready, unready, bad, stopping, vanished), ago(pick(r, time.Second, time.Hour))
		a.Expendable = a.State == unready && r.OneIn(3)
	}
	if r.OneIn(10) {
		a.Guards = []*ebbv1.Guard{{Kind: ebbv1.GuardKind(1 + r.IntN(3)), Detail: "is guarded"}}
	}
	// Kubernetes evicts no pod that has two budgets.
	if len(a.BudgetIds) > 1 {
		a.Obstacle = "has two budgets"
	}
	s.allocs = append(s.allocs, a)
	s.world.Mirror.Put(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Alloc{Alloc: a}})
	if s.told[a.Id] = r.OneIn(10); s.told[a.Id] {
		move := &ebbv1.Move{Serial: uint64(len(s.allocs)), AllocId: a.Id, JobId: a.JobId, NodeId: a.NodeId, At: ago(time.Second)}
		s.world.State.Put(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Move{Move: move}})
	}
}

// addBudget sometimes leaves out a budget that allocs name, like a mirror that has not received it yet.
func (s *scene) addBudget(r trial, id string) {
	if r.OneIn(10) {
		return
	}
	covered := len(s.where(func(a *ebbv1.Alloc) bool { return slices.Contains(a.BudgetIds, id) }))
	budget := &ebbv1.Budget{
		Id: id, Name: id, Count: uint32(pick(r, covered, covered, covered+1, 0)), MinHealthy: uint32(r.IntN(covered + 2)), Open: !r.OneIn(4),
	}
	s.budgets[id] = budget
	s.world.Mirror.Put(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Budget{Budget: budget}})
}

func (s *scene) addNode(r trial, id string) {
	node := &ebbv1.Node{Id: id, Name: id, Down: r.OneIn(20), ClusterDraining: r.OneIn(20), Cordoned: !r.OneIn(20)}
	s.nodes[id] = node
	s.world.Mirror.Put(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Node{Node: node}})
	if r.OneIn(5) {
		return
	}
	d := &ebbv1.Drain{
		Id: "drain of " + id, Node: &ebbv1.NodeRef{Id: id, Name: id}, Requests: []*ebbv1.RequestRef{{Id: id}},
		Phase: ebbv1.Phase_PHASE_DRAINING, Stage: ebbv1.Stage_STAGE_WORK, Settle: durationpb.New(time.Minute),
		RequestedAt: ago(time.Hour), StartedAt: ago(time.Duration(r.IntN(60)) * time.Minute), AdvancedAt: ago(time.Second),
		Deadline:     pick(r, nil, ago(-time.Hour), ago(-time.Hour), ago(-time.Hour), ago(-time.Hour), ago(0)),
		IgnoreSystem: r.OneIn(5), StopBatch: r.OneIn(3), PodSelectors: maybe(r, 8, []string{"tier=front"}),
		Waived: maybe(r, 2, []ebbv1.GuardKind{ebbv1.GuardKind(1 + r.IntN(3))}),
	}
	setPhase(r, d)
	if r.OneIn(8) {
		d.Deadline, d.ForcedAt = ago(time.Second), ago(time.Second)
	} else if r.OneIn(8) {
		d.TerminatesAt = ago(-time.Hour)
	}
	for _, a := range s.where(func(a *ebbv1.Alloc) bool { return a.NodeId == id }) {
		d.Departures = append(d.Departures, &ebbv1.Departure{
			Alloc: &ebbv1.AllocRef{Id: a.Id, Name: a.Name}, JobId: a.JobId, Overdue: d.TerminatesAt != nil && r.OneIn(2),
			AwaitsReplacement: true, MovedAt: maybe(r, 4, ago(time.Second)),
		})
	}
	s.drains[id] = d
	s.world.State.Put(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Drain{Drain: d}})
	s.world.State.Put(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Hold{Hold: &ebbv1.Hold{NodeId: id, Owned: true, Seen: true}}})
	if s.paused[id] = d.TerminatesAt == nil && r.OneIn(20); s.paused[id] {
		schedule := &ebbv1.Schedule{Id: state.ScheduleOf(id), Pause: &ebbv1.Pause{At: ago(time.Second)}}
		s.world.State.Put(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Schedule{Schedule: schedule}})
	}
}

func setPhase(r trial, d *ebbv1.Drain) {
	switch r.IntN(20) {
	case 0:
		d.Phase, d.StartedAt = ebbv1.Phase_PHASE_SCHEDULED, nil
	case 1:
		d.Phase = ebbv1.Phase_PHASE_CORDONING
	case 2:
		d.Phase, d.Ending = ebbv1.Phase_PHASE_CANCELLED, &ebbv1.DrainEnded{}
	case 3:
		d.Phase, d.EmptiedAt = ebbv1.Phase_PHASE_SETTLING, ago(time.Second)
	case 4, 5, 6, 7:
		d.Phase, d.Stage = ebbv1.Phase_PHASE_STOPPING_SYSTEM, pick(r, ebbv1.Stage_STAGE_SYSTEM, ebbv1.Stage_STAGE_STORAGE)
	}
}

func (s *scene) where(test func(*ebbv1.Alloc) bool) []*ebbv1.Alloc {
	return slices.DeleteFunc(slices.Clone(s.allocs), func(a *ebbv1.Alloc) bool { return !test(a) })
}
