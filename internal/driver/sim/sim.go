// Package sim is a simulated cluster. Like Nomad, it places a replacement when an alloc is
// told to stop, and starts it when that alloc has exited. It is for demonstrations, scale
// and faults, and proves nothing about a real scheduler.
package sim

import (
	"bytes"
	"encoding/json"
	"io"
	"sync"
	"time"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Job describes a job and how its allocs behave.
type Job struct {
	Name          string
	Class         ebbv1.Class
	Count         int
	MaxParallel   int
	Order         int32
	StoragePlugin bool
	Grace         time.Duration
	RollingOut    bool
	// Surge is how many extra copies it allows; with SurgeOnRequest, only for a request that asks.
	Surge          int
	SurgeOnRequest bool
	// Releases has it surge as a Deployment does, by letting go of an alloc. Otherwise its count is raised, as on Nomad.
	Releases bool
	// OnePerNode keeps its copies apart.
	OnePerNode bool
	// Versions, if over 1, is how many versions serve apart. The copies take them in turn, by number.
	Versions int
	// PinnedBy, if set, says what ties each copy to its node. Its replacement waits for that node.
	PinnedBy string
	// These are reported as they are. A zero duration is left unset.
	PartOfEbb, SparesLastCopy bool
	SurgeWait, UnreadyLimit   time.Duration
	SurgeObstacle             string

	// StartDelay is from start to judgement, StopDelay from the stop to the exit,
	// and RunTime how long batch work takes.
	StartDelay, StopDelay, RunTime time.Duration
	// FailsChecks makes every new alloc bad. With KeepsRunning such an alloc runs on, and serves nothing.
	FailsChecks, KeepsRunning bool
	// Preempts lets a copy that finds no free place take that of a service which does not preempt.
	Preempts bool
	// Cleanup is reported as it is. CopyDelay is how long the node is needed after a copy has exited.
	Cleanup, CopyDelay time.Duration
	// IgnoresCordon puts each replacement on the node of the alloc that it replaces.
	IgnoresCordon bool
	// DetachDelay, if set, gives each alloc a volume that stays on its node this long after it has exited.
	DetachDelay time.Duration
	// Operated gives it an operator, whose webhook refuses every unforced stop of a healthy copy. The operator
	// then starts a new copy, and stops the old one OperatorDelay after the new one is healthy.
	Operated      bool
	OperatorDelay time.Duration
	// RetryAfter is the wait that the cluster asks for when a webhook or a budget refuses to stop a copy.
	RetryAfter time.Duration
}

// Cluster is a simulated cluster. Its own methods implement driver.Driver, and those of controls change it from outside.
// It is safe for concurrent use, and given the same calls at the same times it does the same things.
type Cluster struct {
	controls
	faults map[Call]Fault
}

// New returns an empty cluster on the given clock.
func New(now func() time.Time) *Cluster {
	inv, out := &inventory{serial: now().UnixNano()}, &feed{wake: make(chan struct{}, 1)}
	s := &scheduler{inv: inv, feed: out, placer: placer{inv: inv}, budgets: budgetController{inv: inv, feed: out}, timers: timers{now: now, onAdd: out.wakeWatch}}
	s.reset()
	return &Cluster{controls: controls{inv: inv, feed: out, scheduler: s}, faults: map[Call]Fault{}}
}

// Change is something that happened in the cluster, whether or not anyone was told.
type Change struct {
	At        time.Time
	Node, Job string
	// Alloc is empty for a change to the node's cordon.
	Alloc, Replaces string
	State           ebbv1.AllocState
	Cordoned        bool
	// Called is set when a driver call brought it about.
	Called bool
	// Number is the alloc's place in its job's count.
	Number int `json:"-"`
	// Running is set if the alloc's process runs, and Serving if it does its work, whatever its state says.
	Running, Serving bool `json:"-"`
	// Preempted is set for an alloc that is stopped to make room for another.
	Preempted bool `json:"-"`
}

// journalDelay is how long changes gather, so that writing them does not slow the cluster that is being timed.
const journalDelay = 250 * time.Millisecond

// Journal is a witness that writes each change to w as a line of JSON, soon after it.
func Journal(w io.Writer) func(Change) {
	var buffering, writing sync.Mutex
	var buffered []Change
	write := func() {
		writing.Lock()
		defer writing.Unlock()
		buffering.Lock()
		changes := buffered
		buffered = nil
		buffering.Unlock()
		var lines bytes.Buffer
		for _, change := range changes {
			_ = json.NewEncoder(&lines).Encode(change)
		}
		_, _ = lines.WriteTo(w)
	}
	return func(c Change) {
		buffering.Lock()
		defer buffering.Unlock()
		if buffered = append(buffered, c); len(buffered) == 1 {
			time.AfterFunc(journalDelay, write)
		}
	}
}
