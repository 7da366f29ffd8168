package sim

import (
	"crypto/sha256"
	"encoding/hex"
	"maps"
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

// reserve makes room for this many more jobs and allocs. Growing the maps would take a third of the time of generating a large fleet.
func (v *inventory) reserve(jobs, allocs int) {
	v.jobNames, v.allocs = grown(v.jobNames, jobs), grown(v.allocs, allocs)
}

func grown[V any](m map[string]V, more int) map[string]V {
	larger := make(map[string]V, len(m)+more)
	maps.Copy(larger, m)
	return larger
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
	a := &alloc{id: uuid(strconv.FormatInt(v.serial, 10)), name: j.Name + "[" + strconv.Itoa(len(j.allocs)) + "]", job: j, node: n, number: len(j.allocs)}
	if j.Class == ebbv1.Class_CLASS_SYSTEM {
		a.name = j.Name
	}
	v.insert(a)
	return a
}

func uuid(seed string) string {
	sum := sha256.Sum256([]byte(seed))
	var text [32]byte
	hex.Encode(text[:], sum[:16])
	return string(text[:8]) + "-" + string(text[8:12]) + "-" + string(text[12:16]) + "-" + string(text[16:20]) + "-" + string(text[20:])
}

type job struct {
	Job
	allocs []*alloc
	// unplaced counts the copies that are waiting for a node.
	unplaced int
	hangs    bool
	// raised is how many copies the surge with the id raisedBy has added to the count. edits counts the changes to the job.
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
	controlPlane                    bool
	obstacles                       []string
	// steeringMark, if set, makes the scheduler prefer other nodes.
	steeringMark string
	detaching    []string
	// signed is set if the cordon records who placed it. called is set if a driver call placed it.
	signed, called bool
	// copying names the exited allocs whose data is still being copied from the node. markedBy and markedAt record the last call of Mark.
	copying  []string
	markedBy string
	markedAt time.Time
	// version counts the node's changes.
	version int
	tags    []*ebbv1.Tag
	status  *ebbv1.TagStatus
	// origin is set by a fleet that reports only a part of itself.
	origin string
}

type alloc struct {
	id, name, replaces string
	job                *job
	node               *node
	state              ebbv1.AllocState
	since              time.Time
	// successor starts when this one exits.
	successor *alloc
	// purged is set when the alloc's record has been deleted while its process still runs.
	purged bool
	// number is the alloc's index in its job. released is set while a surge has detached it, so that it does not count as a copy.
	number   int
	released bool
	// migrating is set once its operator has started a copy to take its place.
	migrating bool
	// running is set if a bad alloc's process still runs. serving is set if it also still serves requests.
	running, serving bool
	preempted        bool
}

// replaced reports whether the job already has, or waits for, another copy in a's place.
func (a *alloc) replaced() bool { return a.released || a.migrating }

func (a *alloc) counts() bool {
	return a.state != ebbv1.AllocState_ALLOC_STATE_STOPPING && !a.replaced()
}

// pin records the node of a pinned job's copy. Later copies with the same number can run only on that node.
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
