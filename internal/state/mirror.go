// Package state holds the data that decisions depend on: the mirror of the cluster, and the coordinator's state from the log.
package state

import (
	"iter"
	"maps"
	"slices"
	"time"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Mirror holds the mirror's records, indexed so that work on one job or node never walks the cluster. Records are shared and never changed: a change
// replaces the record. The slices that it returns are in order of id, and valid until the next change.
type Mirror struct {
	*Workloads
	// Sequence is the mirror sequence of Head.
	Sequence uint64
	Head     *ebbv1.MirrorHead
	Batches  Batches

	headAt     time.Time
	freshSince time.Time
	// age is how old Head was when it arrived.
	age     time.Duration
	awaited uint64

	nodes   map[string]*ebbv1.Node
	nodeIDs []string
	byName  map[string][]string
	results map[uint64]*ebbv1.Result
	budgets map[string]*ebbv1.Budget
	// unsorted is set if nodeIDs has to be sorted before it is read.
	unsorted bool
}

// NewMirror returns an empty mirror, which is stale.
func NewMirror() *Mirror {
	return &Mirror{
		Workloads: NewWorkloads(), nodes: map[string]*ebbv1.Node{}, byName: map[string][]string{},
		results: map[uint64]*ebbv1.Result{}, budgets: map[string]*ebbv1.Budget{},
	}
}

// MirrorUpdate is a list of records that ends in a head, and that leaves the mirror consistent.
type MirrorUpdate struct {
	Sequence uint64
	Records  []*ebbv1.MirrorRecord
	// Workloads may be set in the first update. It then has the jobs and allocs, which are left out of Records and not passed to Touched.
	Workloads *Workloads
	Batches   Batches
}

// Touched is called with the node and the job that a record concerns. Either may be empty.
type Touched func(nodeID, jobID string)

// Apply applies an update that arrived at now. touched may be nil.
func (m *Mirror) Apply(u MirrorUpdate, now time.Time, touched Touched) {
	if u.Workloads != nil {
		m.Workloads = u.Workloads
	}
	m.Repack(now)
	for _, r := range u.Records {
		if head := r.GetHead(); head != nil {
			m.noteHead(head, now)
		} else if nodeID, jobID := m.Put(r); touched != nil {
			touched(nodeID, jobID)
		}
	}
	m.Sequence, m.Batches = u.Sequence, u.Batches
}

// Put applies one record other than a head, and returns the node and job that it concerns.
func (m *Mirror) Put(r *ebbv1.MirrorRecord) (nodeID, jobID string) {
	switch record := r.Record.(type) {
	case *ebbv1.MirrorRecord_Node:
		m.putNode(record.Node, r.Removed)
		return record.Node.Id, ""
	case *ebbv1.MirrorRecord_Job, *ebbv1.MirrorRecord_Alloc:
		return m.Load(r, nil)
	case *ebbv1.MirrorRecord_Budget:
		putOrRemove(m.budgets, record.Budget.Id, record.Budget, r.Removed)
		return "", ""
	case *ebbv1.MirrorRecord_Result:
		putOrRemove(m.results, record.Result.Serial, record.Result, r.Removed)
		return record.Result.NodeId, record.Result.JobId
	default:
		return "", ""
	}
}

func putOrRemove[K comparable, V any](m map[K]*V, key K, value *V, removed bool) {
	if removed {
		delete(m, key)
	} else {
		m[key] = value
	}
}

func (m *Mirror) putNode(node *ebbv1.Node, removed bool) {
	known := m.nodes[node.Id] != nil
	if known {
		name := m.nodes[node.Id].Name
		m.byName[name] = slices.DeleteFunc(m.byName[name], func(id string) bool { return id == node.Id })
		if len(m.byName[name]) == 0 {
			delete(m.byName, name)
		}
	}
	switch {
	case known && removed:
		at, _ := slices.BinarySearch(m.NodeIDs(), node.Id)
		m.nodeIDs = slices.Delete(m.nodeIDs, at, at+1)
	case !known && !removed:
		m.nodeIDs, m.unsorted = append(m.nodeIDs, node.Id), true
	}
	if !removed {
		m.byName[node.Name] = append(m.byName[node.Name], node.Id)
	}
	putOrRemove(m.nodes, node.Id, node, removed)
}

// Node returns nil for a node that the cluster does not have.
func (m *Mirror) Node(id string) *ebbv1.Node { return m.nodes[id] }

// Result returns the bridge's result for the move or step with this serial, or nil if there is none yet.
func (m *Mirror) Result(serial uint64) *ebbv1.Result { return m.results[serial] }

// Budget returns nil for a budget that the cluster does not have.
func (m *Mirror) Budget(id string) *ebbv1.Budget { return m.budgets[id] }

// BudgetOf returns the cluster's budget that decides on an alloc's stop, or nil.
func (m *Mirror) BudgetOf(a *ebbv1.Alloc) *ebbv1.Budget {
	if len(a.BudgetIds) == 0 {
		return nil
	}
	return m.budgets[a.BudgetIds[0]]
}

// Budgets yields every budget, in no order.
func (m *Mirror) Budgets() iter.Seq[*ebbv1.Budget] { return maps.Values(m.budgets) }

// Has reports whether the cluster has a feature.
func (m *Mirror) Has(feature ebbv1.Feature) bool {
	return slices.Contains(m.Head.GetFeatures(), feature)
}

// NodeIDs returns the id of every node.
func (m *Mirror) NodeIDs() []string {
	if m.unsorted {
		slices.Sort(m.nodeIDs)
		m.unsorted = false
	}
	return m.nodeIDs
}

// Nodes yields every node, in order of id.
func (m *Mirror) Nodes() iter.Seq[*ebbv1.Node] {
	return func(yield func(*ebbv1.Node) bool) {
		for _, id := range m.NodeIDs() {
			if !yield(m.nodes[id]) {
				return
			}
		}
	}
}

// Results yields every result, in no order.
func (m *Mirror) Results() iter.Seq[*ebbv1.Result] { return maps.Values(m.results) }
