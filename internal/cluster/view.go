// Package cluster is what ebb knows of a cluster: a view of the mirror, and the
// interface behind which the bridge drives one.
package cluster

import (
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
	*Work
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
	results map[uint64]*ebbv1.Result
	budgets map[string]*ebbv1.Budget
}

// NewView returns an empty view, which is stale.
func NewView() *View {
	return &View{
		Work: NewWork(), nodes: map[string]*ebbv1.Node{}, byName: map[string][]string{},
		results: map[uint64]*ebbv1.Result{}, budgets: map[string]*ebbv1.Budget{},
	}
}

// Update is records from the mirror that end in a head, and leave a view consistent.
type Update struct {
	Sequence uint64
	Records  []*ebbv1.MirrorRecord
	// Work, in a view's first update, may have the jobs and allocs in place of Records. Nobody is told of those.
	Work *Work
}

// Touched is told the node and job that a record concerns. Either may be empty.
type Touched func(nodeID, jobID string)

// Apply brings the view up to u, which arrived at now.
func (v *View) Apply(u Update, now time.Time, touched Touched) {
	if u.Work != nil {
		v.Work = u.Work
	}
	v.Tidy(now)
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
	case *ebbv1.MirrorRecord_Job, *ebbv1.MirrorRecord_Alloc:
		return v.Load(r, nil)
	case *ebbv1.MirrorRecord_Budget:
		put(v.budgets, record.Budget.Id, record.Budget, r.Removed)
		return "", ""
	case *ebbv1.MirrorRecord_Result:
		put(v.results, record.Result.Serial, record.Result, r.Removed)
		return record.Result.NodeId, record.Result.JobId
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

// Node is nil for a node that the cluster does not have.
func (v *View) Node(id string) *ebbv1.Node { return v.nodes[id] }

// Result is nil until the bridge has something to say of that move or step.
func (v *View) Result(serial uint64) *ebbv1.Result { return v.results[serial] }

// Budget is nil for a budget that the cluster does not have.
func (v *View) Budget(id string) *ebbv1.Budget { return v.budgets[id] }

// BudgetOf is the cluster's budget that rules on an alloc's stop, or nil.
func (v *View) BudgetOf(a *ebbv1.Alloc) *ebbv1.Budget {
	if len(a.BudgetIds) == 0 {
		return nil
	}
	return v.budgets[a.BudgetIds[0]]
}

// Budgets yields every budget, in no order.
func (v *View) Budgets() iter.Seq[*ebbv1.Budget] { return maps.Values(v.budgets) }

// Has reports whether the cluster has a feature.
func (v *View) Has(feature ebbv1.Feature) bool { return slices.Contains(v.Head.GetFeatures(), feature) }

// NodeIDs is the id of every node.
func (v *View) NodeIDs() []string { return v.nodeIDs }

// Nodes yields every node, in order of id.
func (v *View) Nodes() iter.Seq[*ebbv1.Node] {
	return func(yield func(*ebbv1.Node) bool) {
		for _, id := range v.nodeIDs {
			if !yield(v.nodes[id]) {
				return
			}
		}
	}
}

// Results yields every result, in no order.
func (v *View) Results() iter.Seq[*ebbv1.Result] { return maps.Values(v.results) }
