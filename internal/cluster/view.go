// Package cluster is what ebb knows of a cluster: a view of the mirror, and the
// interface behind which the bridge drives one.
package cluster

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"time"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// View holds the mirror's records, indexed so that work on one job or node never
// walks the cluster. Records are shared and never changed; a change replaces one.
// Slices that it returns are in order of id, and good until the next change.
type View struct {
	// Sequence is the mirror sequence of Head.
	Sequence uint64
	Head     *ebbv1.MirrorHead

	heardAt    time.Time
	freshSince time.Time
	// age is how old Head was when it was heard.
	age     time.Duration
	awaited uint64

	nodes   map[string]*ebbv1.Node
	nodeIDs []string
	byName  map[string][]string
	jobs    map[string]*ebbv1.Job
	allocs  map[string]*ebbv1.Alloc
	byNode  allocIndex
	byJob   allocIndex
	results map[uint64]*ebbv1.Result

	budgets  map[string]*ebbv1.Budget
	byBudget allocIndex
}

// NewView returns an empty view, which is stale.
func NewView() *View {
	return &View{
		nodes: map[string]*ebbv1.Node{}, byName: map[string][]string{},
		jobs: map[string]*ebbv1.Job{}, allocs: map[string]*ebbv1.Alloc{},
		byNode: allocIndex{}, byJob: allocIndex{}, results: map[uint64]*ebbv1.Result{},
		budgets: map[string]*ebbv1.Budget{}, byBudget: allocIndex{},
	}
}

// Update is records from the mirror that end in a head, and leave a view consistent.
type Update struct {
	Sequence uint64
	Records  []*ebbv1.MirrorRecord
}

// Touched is told the node and job that a record concerns. Either may be empty.
type Touched func(nodeID, jobID string)

// Apply brings the view up to u, which arrived at now.
func (v *View) Apply(u Update, now time.Time, touched Touched) {
	for _, r := range u.Records {
		if head := r.GetHead(); head != nil {
			v.hear(head, now)
		} else {
			touched(v.Put(r))
		}
	}
	v.Sequence = u.Sequence
}

// Put applies one record other than a head, and returns the node and job that it concerns.
func (v *View) Put(r *ebbv1.MirrorRecord) (nodeID, jobID string) {
	switch record := r.Record.(type) {
	case *ebbv1.MirrorRecord_Node:
		v.putNode(record.Node, r.Removed)
		return record.Node.Id, ""
	case *ebbv1.MirrorRecord_Job:
		put(v.jobs, record.Job.Id, record.Job, r.Removed)
		return "", record.Job.Id
	case *ebbv1.MirrorRecord_Alloc:
		return v.putAlloc(record.Alloc, r.Removed)
	case *ebbv1.MirrorRecord_Budget:
		put(v.budgets, record.Budget.Id, record.Budget, r.Removed)
		return "", ""
	case *ebbv1.MirrorRecord_Result:
		put(v.results, record.Result.Serial, record.Result, r.Removed)
		return record.Result.NodeId, ""
	default:
		return "", ""
	}
}

func put[K comparable, V any](m map[K]*V, key K, value *V, removed bool) {
	if removed {
		delete(m, key)
	} else {
		m[key] = value
	}
}

func (v *View) putNode(node *ebbv1.Node, removed bool) {
	at, known := slices.BinarySearch(v.nodeIDs, node.Id)
	if known {
		name := v.nodes[node.Id].Name
		v.byName[name] = slices.DeleteFunc(v.byName[name], func(id string) bool { return id == node.Id })
		if len(v.byName[name]) == 0 {
			delete(v.byName, name)
		}
	}
	switch {
	case known && removed:
		v.nodeIDs = slices.Delete(v.nodeIDs, at, at+1)
	case !known && !removed:
		v.nodeIDs = slices.Insert(v.nodeIDs, at, node.Id)
	}
	if !removed {
		v.byName[node.Name] = append(v.byName[node.Name], node.Id)
	}
	put(v.nodes, node.Id, node, removed)
}

func (v *View) putAlloc(alloc *ebbv1.Alloc, removed bool) (nodeID, jobID string) {
	if old := v.allocs[alloc.Id]; old != nil {
		nodeID, jobID = old.NodeId, old.JobId
		v.byNode.remove(nodeID, old)
		v.byJob.remove(jobID, old)
		for _, id := range old.BudgetIds {
			v.byBudget.remove(id, old)
		}
	}
	if !removed {
		nodeID, jobID = alloc.NodeId, alloc.JobId
		v.byNode.add(nodeID, alloc)
		v.byJob.add(jobID, alloc)
		for _, id := range alloc.BudgetIds {
			v.byBudget.add(id, alloc)
		}
	}
	put(v.allocs, alloc.Id, alloc, removed)
	return nodeID, jobID
}

// Node is nil for a node that the cluster does not have.
func (v *View) Node(id string) *ebbv1.Node { return v.nodes[id] }

// Alloc is nil for an alloc that has exited.
func (v *View) Alloc(id string) *ebbv1.Alloc { return v.allocs[id] }

// Result is nil until the bridge has something to say of that move or step.
func (v *View) Result(serial uint64) *ebbv1.Result { return v.results[serial] }

// KnownJob is nil for a job that the mirror does not have.
func (v *View) KnownJob(id string) *ebbv1.Job { return v.jobs[id] }

// Job is never nil. A job that the mirror does not have is taken for a service that
// needs every copy that it has, and moves one at a time.
func (v *View) Job(id string) *ebbv1.Job {
	if job := v.jobs[id]; job != nil {
		return job
	}
	return &ebbv1.Job{Id: id, Name: id, Class: ebbv1.Class_CLASS_SERVICE, Count: uint32(len(v.byJob[id])), MaxParallel: 1}
}

// OnNode is a node's allocs.
func (v *View) OnNode(nodeID string) []*ebbv1.Alloc { return v.byNode[nodeID] }

// OfJob is a job's allocs.
func (v *View) OfJob(jobID string) []*ebbv1.Alloc { return v.byJob[jobID] }

// Budget is nil for a budget that the cluster does not have.
func (v *View) Budget(id string) *ebbv1.Budget { return v.budgets[id] }

// BudgetOf is the cluster's budget that rules on an alloc's stop, or nil.
func (v *View) BudgetOf(a *ebbv1.Alloc) *ebbv1.Budget {
	if len(a.BudgetIds) == 0 {
		return nil
	}
	return v.budgets[a.BudgetIds[0]]
}

// OfBudget is the allocs that a budget counts.
func (v *View) OfBudget(id string) []*ebbv1.Alloc { return v.byBudget[id] }

// Budgets yields every budget, in no order.
func (v *View) Budgets() iter.Seq[*ebbv1.Budget] { return maps.Values(v.budgets) }

// Has reports whether the cluster has a feature.
func (v *View) Has(feature ebbv1.Feature) bool { return slices.Contains(v.Head.GetFeatures(), feature) }

// NodeIDs is the id of every node.
func (v *View) NodeIDs() []string { return v.nodeIDs }

// Jobs yields every job, in no order.
func (v *View) Jobs() iter.Seq[*ebbv1.Job] { return maps.Values(v.jobs) }

// Allocs yields every alloc, in no order.
func (v *View) Allocs() iter.Seq[*ebbv1.Alloc] { return maps.Values(v.allocs) }

// Results yields every result, in no order.
func (v *View) Results() iter.Seq[*ebbv1.Result] { return maps.Values(v.results) }

// allocIndex keeps sorted slices, which take less memory than sets and make decisions repeatable.
type allocIndex map[string][]*ebbv1.Alloc

func (x allocIndex) find(key string, alloc *ebbv1.Alloc) int {
	at, _ := slices.BinarySearchFunc(x[key], alloc, func(a, b *ebbv1.Alloc) int { return cmp.Compare(a.Id, b.Id) })
	return at
}

func (x allocIndex) add(key string, alloc *ebbv1.Alloc) {
	x[key] = slices.Insert(x[key], x.find(key, alloc), alloc)
}

func (x allocIndex) remove(key string, alloc *ebbv1.Alloc) {
	at := x.find(key, alloc)
	if x[key] = slices.Delete(x[key], at, at+1); len(x[key]) == 0 {
		delete(x, key)
	}
}
