// Package sim is a simulated cluster. Like Nomad, it places a replacement when an alloc is
// told to stop, and starts it when that alloc has exited. It is for demonstrations, scale
// and faults, and proves nothing about a real scheduler.
package sim

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/driver"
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

type job struct {
	Job
	allocs []*alloc
	// unplaced is the replacements that found no node.
	unplaced int
	hangs    bool
	// raised is what the surge raisedBy has added to its count, and edits how often it has been changed.
	raised, edits int
	raisedBy      uint64
	budgets       []*budget
	// homes has, for a pinned job, the node of each copy by its number.
	homes map[int]*node
}

func (j *job) hasCopy(number int) bool {
	return slices.ContainsFunc(j.allocs, func(a *alloc) bool { return a.counts() && a.number == number })
}

type node struct {
	id, name                        string
	down, cordoned, clusterDraining bool
	allocs                          []*alloc
	labels                          map[string]string
	conditions                      []*ebbv1.Condition
	boots                           int
	detaching                       []string
	// signed is set for a cordon that says who placed it, and called if that was a driver call.
	signed, called bool
	// copying names the allocs that have exited and still need it. markedBy and markedAt are its last mark.
	copying  []string
	markedBy string
	markedAt time.Time
}

type alloc struct {
	id, name, replaces string
	job                *job
	node               *node
	state              ebbv1.AllocState
	since              time.Time
	// successor starts when this one exits.
	successor *alloc
	// purged is set when the cluster has forgotten it, though it runs on.
	purged bool
	// number is its place in the job's count, unless it is released.
	number   int
	released bool
	// migrating is set once its operator has started a copy to take its place.
	migrating bool
	// running is set if its process runs although it is bad, and serving if it also does its work.
	running, serving bool
	preempted        bool
}

// replaced reports whether the job already has, or waits for, another copy in a's place.
func (a *alloc) replaced() bool { return a.released || a.migrating }

func (a *alloc) counts() bool {
	return a.state != ebbv1.AllocState_ALLOC_STATE_STOPPING && !a.replaced()
}

// Cluster is a simulated cluster. It is safe for concurrent use, and given the same
// calls at the same times it does the same things.
type Cluster struct {
	now func() time.Time

	mu       sync.Mutex
	nodes    []*node
	byName   map[string]*node
	byID     map[string]*node
	jobs     []*job
	jobNames map[string]*job
	allocs   map[string]*alloc
	budgets  []*budget
	next     int // the node that the scheduler tries first
	serial   int64
	timers   timers
	faults   map[Call]Fault
	news     []driver.Report
	wake     chan struct{}
	witness  func(Change)
	signs    bool
	// likeNomad has a mark cordon its node, and declares that an uncordon restarts exiting allocs.
	likeNomad bool
	// slots, unless 0, is how many service allocs a node takes.
	slots int
}

// New returns an empty cluster on the given clock.
func New(now func() time.Time) *Cluster {
	c := &Cluster{now: now, faults: map[Call]Fault{}, wake: make(chan struct{}, 1), serial: now().UnixNano()}
	c.clear()
	return c
}

func (c *Cluster) clear() {
	c.nodes, c.jobs, c.timers, c.news, c.next = nil, nil, timers{}, nil, 0
	c.byName, c.byID, c.jobNames, c.allocs = map[string]*node{}, map[string]*node{}, map[string]*job{}, map[string]*alloc{}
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

// Witness has f told of every change. f must not call the cluster.
func (c *Cluster) Witness(f func(Change)) { c.witness = f }

// SignCordons has the cluster record who places each cordon from now on.
func (c *Cluster) SignCordons() { c.signs = true }

// ActLikeNomad has a mark cordon its node, and declares that an uncordon restarts exiting allocs, from now on.
func (c *Cluster) ActLikeNomad() { c.likeNomad = true }

// LimitNodes has each node take no more service allocs than this from now on.
func (c *Cluster) LimitNodes(slots int) { c.slots = slots }

func uuid(seed string) string {
	sum := sha256.Sum256([]byte(seed))
	return fmt.Sprintf("%x-%x-%x-%x-%x", sum[:4], sum[4:6], sum[6:8], sum[8:10], sum[10:16])
}

func (n *node) record() *ebbv1.Node {
	var markedAt *timestamppb.Timestamp
	if n.markedBy != "" {
		markedAt = timestamppb.New(n.markedAt)
	}
	return &ebbv1.Node{
		MarkedDrainId: n.markedBy, MarkedAt: markedAt,
		Id: n.id, Name: n.name, ProviderId: "sim://" + n.name, Down: n.down, Cordoned: n.cordoned, ClusterDraining: n.clusterDraining,
		DetachingVolumes: slices.Clone(n.detaching), Labels: n.labels, Conditions: n.conditions, BootId: strconv.Itoa(n.boots),
		OwnCordon: n.signed && n.called, ForeignCordon: n.signed && !n.called,
	}
}

func (j *job) record() *ebbv1.Job {
	return &ebbv1.Job{
		Id: j.Name, Name: j.Name, Class: j.Class, Count: uint32(j.Count + j.raised), MaxParallel: uint32(j.MaxParallel),
		Order: j.Order, RollingOut: j.RollingOut, StoragePlugin: j.StoragePlugin, Grace: durationpb.New(cmp.Or(j.Grace, j.StopDelay)),
		Surge: uint32(j.Surge), SurgeOnRequest: j.SurgeOnRequest, SurgeRaisesCount: j.Surge > 0 && !j.Releases, Version: j.version(),
		PartOfEbb: j.PartOfEbb, SparesLastCopy: j.SparesLastCopy, SurgeWait: optional(j.SurgeWait), SurgeObstacle: j.SurgeObstacle,
		Cleanup: optional(j.Cleanup),
	}
}

func optional(d time.Duration) *durationpb.Duration {
	if d == 0 {
		return nil
	}
	return durationpb.New(d)
}

func (a *alloc) record() *ebbv1.Alloc {
	record := &ebbv1.Alloc{
		Id: a.id, Name: a.name, NodeId: a.node.id, JobId: a.job.Name, State: a.state, Replaces: a.replaces,
		PinnedBy: a.job.PinnedBy, IgnoresCordon: a.job.IgnoresCordon, UnreadyLimit: optional(a.job.UnreadyLimit), Running: a.running,
	}
	if a.job.Versions > 1 {
		record.VersionId = fmt.Sprintf("%s/v%d", a.job.Name, a.number%a.job.Versions)
	}
	for _, b := range a.budgets() {
		record.BudgetIds = append(record.BudgetIds, b.Name)
	}
	if len(record.BudgetIds) > 1 && a.state != ebbv1.AllocState_ALLOC_STATE_STOPPING {
		record.Obstacle = severalBudgets
	}
	if a.state != ebbv1.AllocState_ALLOC_STATE_HEALTHY {
		record.Since = timestamppb.New(a.since)
	} else if a.job.Class == ebbv1.Class_CLASS_SERVICE {
		// A replacement starts when the copy before it has exited.
		record.StartUpMillis = driver.StartUpMillis(time.Unix(0, 0), time.Unix(0, 0).Add(a.job.StopDelay+a.job.StartDelay))
	}
	return record
}

// publish queues news. Changes to allocs that follow one another share a report.
func (c *Cluster) publish(r driver.Report) {
	if last := len(c.news) - 1; last >= 0 && len(r.Allocs) > 0 && len(c.news[last].Allocs) > 0 {
		c.news[last].Allocs = append(c.news[last].Allocs, r.Allocs...)
	} else {
		c.news = append(c.news, r)
	}
	c.poke()
}

func (c *Cluster) poke() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

func (c *Cluster) publishNode(n *node) { c.publish(driver.Report{Nodes: []*ebbv1.Node{n.record()}}) }

func (c *Cluster) setState(a *alloc, state ebbv1.AllocState, called bool) {
	a.state, a.since = state, c.now()
	if state != ebbv1.AllocState_ALLOC_STATE_BAD {
		a.running, a.serving = false, false
	}
	if healthy := state == ebbv1.AllocState_ALLOC_STATE_HEALTHY; c.witness != nil {
		c.witness(Change{
			At: a.since, Node: a.node.name, Job: a.job.Name, Alloc: a.id, Replaces: a.replaces, State: state, Called: called, Number: a.number,
			Running: healthy || a.running, Serving: healthy || a.serving, Preempted: a.preempted,
		})
	}
	if state == ebbv1.AllocState_ALLOC_STATE_EXITED || state == ebbv1.AllocState_ALLOC_STATE_VANISHED {
		same := func(other *alloc) bool { return other == a }
		a.node.allocs, a.job.allocs = slices.DeleteFunc(a.node.allocs, same), slices.DeleteFunc(a.job.allocs, same)
		delete(c.allocs, a.id)
	}
	if !a.purged {
		c.publish(driver.Report{Allocs: []*ebbv1.Alloc{a.record()}})
	}
	c.wakeOperator(a.job)
}
