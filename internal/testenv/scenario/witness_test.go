package scenario

import (
	"slices"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	unready  = ebbv1.AllocState_ALLOC_STATE_UNREADY
	healthy  = ebbv1.AllocState_ALLOC_STATE_HEALTHY
	bad      = ebbv1.AllocState_ALLOC_STATE_BAD
	stopping = ebbv1.AllocState_ALLOC_STATE_STOPPING
	vanished = ebbv1.AllocState_ALLOC_STATE_VANISHED
	exited   = ebbv1.AllocState_ALLOC_STATE_EXITED

	batch  = ebbv1.Class_CLASS_BATCH
	system = ebbv1.Class_CLASS_SYSTEM
)

// witness checks the promises by what the cluster saw. It shares no code with the rules.
type witness struct {
	rig      *rig
	jobs     map[string]*sim.Job
	live     map[string]sim.Change // the last change of each alloc that is running
	cordoned map[string]bool
	history  []sim.Change
	endings  map[string]bool
	// forcedFrom is when a test's drains may start to break budgets. Zero means never.
	forcedFrom time.Time
}

func newWitness(r *rig) *witness {
	w := &witness{rig: r, jobs: map[string]*sim.Job{}, live: map[string]sim.Change{}, cordoned: map[string]bool{}, endings: map[string]bool{}}
	r.Witness(w.change)
	return w
}

func (w *witness) change(c sim.Change) {
	w.history = append(w.history, c)
	if c.Alloc == "" {
		w.cordoned[c.Node] = c.Cordoned
		return
	}
	before := w.live[c.Alloc]
	if w.live[c.Alloc] = c; c.State == exited || c.State == vanished {
		delete(w.live, c.Alloc)
	}
	if c.Called {
		w.checkStop(c, before.State)
	}
}

func (w *witness) healthyCopies(job string) int {
	n := 0
	for _, a := range w.live {
		if a.Job == job && a.State == healthy {
			n++
		}
	}
	return n
}

func stage(job *sim.Job) int {
	switch {
	case job.StoragePlugin:
		return 2
	case job.Class == system:
		return 1
	default:
		return 0
	}
}

func (w *witness) checkStop(c sim.Change, was ebbv1.AllocState) {
	job, forced := w.jobs[c.Job], !w.forcedFrom.IsZero() && !c.At.Before(w.forcedFrom)
	if !w.cordoned[c.Node] {
		w.rig.Errorf("%s was stopped on %s, which is not cordoned", c.Job, c.Node)
	}
	if job.Class == batch && !forced {
		w.rig.Errorf("batch work %s was stopped before the deadline", c.Job)
	}
	if left := w.healthyCopies(c.Job); job.Class != batch && job.Class != system && was == healthy && !forced && left < job.Count-job.MaxParallel {
		w.rig.Errorf("a stop on %s left %s %d/%d with %d healthy", c.Node, c.Job, job.Count, job.MaxParallel, left)
	}
	for _, other := range w.live {
		if other.Node == c.Node && stage(w.jobs[other.Job]) < stage(job) {
			w.rig.Errorf("%s was stopped on %s while %s had not exited", c.Job, c.Node, other.Job)
		}
	}
}

func (w *witness) event(e state.Event) {
	ending, ok := e.Message.(*ebbv1.DrainEnded)
	if !ok {
		return
	}
	if w.endings[ending.DrainId] {
		w.rig.Errorf("the drain of %s ended twice", ending.Node.Name)
	}
	w.endings[ending.DrainId] = true
	if ending.Phase != ebbv1.Phase_PHASE_COMPLETE {
		return
	}
	if !w.cordoned[ending.Node.Name] {
		w.rig.Errorf("%s is complete, and not cordoned", ending.Node.Name)
	}
	for id, a := range w.live {
		if a.Node == ending.Node.Name && !slices.ContainsFunc(ending.Exempt, func(ref *ebbv1.AllocRef) bool { return ref.Id == id }) {
			w.rig.Errorf("%s is complete while %s runs on it", a.Node, a.Job)
		}
	}
}
