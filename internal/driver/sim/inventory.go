package sim

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
	"time"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// inventory holds the cluster's nodes, jobs and allocs.
type inventory struct {
	nodes        []*node
	byName, byID map[string]*node
	jobs         []*job
	jobNames     map[string]*job
	allocs       map[string]*alloc
	// serial is the seed of the last alloc's id.
	serial int64
}

func (v *inventory) addNode(name string) *node {
	n := &node{id: uuid(name), name: name}
	v.nodes, v.byName[name], v.byID[n.id] = append(v.nodes, n), n, n
	return n
}

func (v *inventory) addJob(spec Job) *job {
	j := &job{Job: spec, pinnedNodes: map[int]*node{}}
	v.jobs, v.jobNames[j.Name] = append(v.jobs, j), j
	return j
}

func (v *inventory) insert(a *alloc) {
	a.node.allocs, a.job.allocs, v.allocs[a.id] = append(a.node.allocs, a), append(a.job.allocs, a), a
}

func (v *inventory) newAlloc(j *job, n *node) *alloc {
	v.serial++
	a := &alloc{id: uuid(strconv.FormatInt(v.serial, 10)), name: fmt.Sprintf("%s[%d]", j.Name, len(j.allocs)), job: j, node: n, number: len(j.allocs)}
	if j.Class == ebbv1.Class_CLASS_SYSTEM {
		a.name = j.Name
	}
	v.insert(a)
	return a
}

func uuid(seed string) string {
	sum := sha256.Sum256([]byte(seed))
	return fmt.Sprintf("%x-%x-%x-%x-%x", sum[:4], sum[4:6], sum[6:8], sum[8:10], sum[10:16])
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
	// pinnedNodes has, for a pinned job, the node of each copy by its number.
	pinnedNodes map[int]*node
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

// pin notes the node of a copy of a pinned job.
func (j *job) pin(a *alloc) {
	if j.PinnedBy != "" {
		j.pinnedNodes[a.number] = a.node
	}
}

func (j *job) version() string {
	if j.Surge == 0 {
		return ""
	}
	return strconv.Itoa(j.edits)
}
