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
	// Surge is how many extra copies the job allows. With SurgeOnRequest, it allows them only when a drain request asks.
	Surge          int
	SurgeOnRequest bool
	// Releases makes the job surge as a Deployment does, by detaching an alloc from its controller. Otherwise its count is raised, as on Nomad.
	Releases bool
	// OnePerNode allows at most one copy on each node.
	OnePerNode bool
	// Versions, if over 1, is how many versions of the job serve separately. Copy n runs version n modulo Versions.
	Versions int
	// PinnedBy, if set, says what ties each copy to its node. Its replacement waits for that node.
	PinnedBy string
	// These fields are copied to the job's and allocs' records, and change nothing else. A zero duration is left unset.
	PartOfEbb, SparesLastCopy         bool
	SurgeWait, UnreadyLimit           time.Duration
	SurgeObstacle, BeforeMove, Window string

	// StartDelay is how long an alloc takes to become healthy or bad, StopDelay is how long it takes to exit, and RunTime is how long batch work runs.
	StartDelay, StopDelay, RunTime time.Duration
	// FailsChecks makes every new alloc bad. With KeepsRunning such an alloc runs on, and serves nothing.
	FailsChecks, KeepsRunning bool
	// Preempts lets a copy that fits nowhere preempt a copy of a service that does not have Preempts.
	Preempts bool
	// Cleanup is reported as it is. CopyDelay is how long the node is needed after a copy has exited.
	Cleanup, CopyDelay time.Duration
	// IgnoresCordon puts each replacement on the node of the alloc that it replaces.
	IgnoresCordon bool
	// Labels and Guards are reported on each alloc.
	Labels map[string]string
	Guards []*ebbv1.Guard
	// DetachDelay, if set, gives each alloc a volume that stays on its node this long after it has exited.
	DetachDelay time.Duration
	// Operated gives the job an operator, whose webhook refuses every unforced stop of a healthy copy. The operator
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

// Change is something that happened in the cluster, whether or not a watch reported it.
type Change struct {
	At        time.Time
	Node, Job string
	// Alloc is empty for a change to the node's cordon.
	Alloc, Replaces string
	State           ebbv1.AllocState
	Cordoned        bool
	// Called is set when a driver call caused the change.
	Called bool
	// Number is the alloc's index in its job.
	Number int `json:"-"`
	// Running is set if the alloc's process runs, and Serving if it does its work, whatever its state says.
	Running, Serving bool `json:"-"`
	// Preempted is set for an alloc that is stopped to free capacity for another.
	Preempted bool `json:"-"`
}

// journalDelay is how long changes are buffered, so that writing them does not slow down a cluster that is being timed.
const journalDelay = 250 * time.Millisecond

// Journal returns a callback for Witness that writes each change to w as a line of JSON, after a short delay.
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
