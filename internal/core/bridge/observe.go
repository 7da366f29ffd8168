package bridge

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// ErrOtherCluster means that the stored state is not this cluster's.
var ErrOtherCluster = errors.New("the stored state was made for another cluster")

// Observe takes in a report. After an error, the watch that it came from is of no further use.
func (b *Bridge) Observe(r driver.Report, now time.Time) error {
	b.advance(now)
	afterBreak, rebuilding := b.problem != "", b.identity.Name == ""
	if r.MissingPermissions != nil {
		b.lacks = words.Clip(*r.MissingPermissions, maxDetail)
	}
	var breathe func()
	if r.Full != nil {
		// Once a watch is known to be on the right cluster, its nodes may all change.
		if afterBreak && !b.adopt {
			if err := b.recognise(r); err != nil {
				return err
			}
		}
		b.identity, b.problem, b.adopt, b.unchecked = *r.Full, "", false, words.Clip(r.Unchecked, maxDetail)
		// The rules read the cluster's features from the view, whose head is still that of the last term.
		b.Mirror.Head = proto.CloneOf(cmp.Or(b.Mirror.Head, &ebbv1.MirrorHead{}))
		b.Mirror.Head.Features = r.Full.Features
		r.DeletedNodes, r.DeletedJobs = missing(b, b.Mirror.Nodes(), r.Nodes), missing(b, b.Mirror.Jobs(), r.Jobs)
		r.DeletedAllocs, r.DeletedBudgets = missing(b, b.Mirror.Allocs(), r.Allocs), missing(b, b.Mirror.Budgets(), r.Budgets)
		breathe = b.Breathe
	}
	defer b.verifiedBy(r)

	for _, node := range r.Nodes {
		b.putNode(node, r.Full == nil)
	}
	for job := range paced(slices.Values(r.Jobs), b.CommitSize, breathe) {
		delete(b.deleted, job.Id)
		b.putJob(job)
	}
	for _, budget := range r.Budgets {
		b.putBudget(budget, false)
	}
	for _, id := range r.DeletedBudgets {
		b.putBudget(&ebbv1.Budget{Id: id}, true)
	}
	for a := range paced(slices.Values(r.Allocs), b.CommitSize, breathe) {
		b.putAlloc(a)
	}
	for _, id := range r.DeletedAllocs {
		if a := b.Mirror.Alloc(id); a != nil && a.State != ebbv1.AllocState_ALLOC_STATE_VANISHED {
			b.deleteAlloc(a, afterBreak)
		}
	}
	if rebuilding && r.Full != nil {
		b.recallDepartures()
	}
	for _, id := range r.DeletedJobs {
		b.deleteJob(id)
	}
	for _, id := range r.DeletedNodes {
		b.noteDeletedEmpty(id)
		b.deleteNode(id)
	}
	return nil
}

// verifiedBy counts a report as proof that the mirror is current, unless it may have been long on its way.
func (b *Bridge) verifiedBy(r driver.Report) {
	if r.Full != nil {
		b.catchingUp = 0
	} else if b.Now.Sub(b.heardAt) > silenceLimit {
		b.catchingUp = catchUpTicks
	}
	if b.heardAt = b.Now; b.catchingUp == 0 && b.thawing == 0 {
		b.verifiedAt = b.Now
	}
}

// recognise knows a cluster by its name and by its nodes, since neither kind has an id that any token may read.
func (b *Bridge) recognise(r driver.Report) error {
	const remedy = "use other state, or --adopt-cluster if it is the same one"
	if b.identity.Name != "" && b.identity.Name != r.Full.Name {
		return fmt.Errorf("%w: %s, and this is %s; %s", ErrOtherCluster, b.identity.Name, r.Full.Name, remedy)
	}
	known := func(node *ebbv1.Node) bool { return b.Mirror.Node(node.Id) != nil }
	if len(b.Mirror.NodeIDs()) > 0 && !slices.ContainsFunc(r.Nodes, known) {
		return fmt.Errorf("%w: this one has none of its %d nodes; %s", ErrOtherCluster, len(b.Mirror.NodeIDs()), remedy)
	}
	return nil
}

// paced yields what all does, and calls breathe after every so many.
func paced[T any](all iter.Seq[T], every int, breathe func()) iter.Seq[T] {
	return func(yield func(T) bool) {
		n := 0
		for item := range all {
			if !yield(item) {
				return
			}
			if n++; n%every == 0 && breathe != nil {
				breathe()
			}
		}
	}
}

// missing is the ids of what had is holding and listed is not, in order.
func missing[T interface{ GetId() string }](b *Bridge, had iter.Seq[T], listed []T) (ids []string) {
	var present state.IDs
	for item := range paced(had, b.CommitSize, b.Breathe) {
		if present == nil {
			present = make(state.IDs, len(listed))
			for item := range paced(slices.Values(listed), b.CommitSize, b.Breathe) {
				present.Add(item.GetId())
			}
		}
		if !present.Has(item.GetId()) {
			ids = append(ids, item.GetId())
		}
	}
	slices.Sort(ids)
	return ids
}

// Cluster is the kind of cluster that the view is of, or empty.
func (b *Bridge) Cluster() string { return b.identity.Name }

// putNode takes in a node. live is set if the watch has missed no change to it.
func (b *Bridge) putNode(reported *ebbv1.Node, live bool) {
	old, node := b.Mirror.Node(reported.Id), proto.CloneOf(reported)
	node.ProviderId, node.Uncordons = cmp.Or(node.ProviderId, old.GetProviderId()), old.GetUncordons()
	node.BootId, node.Restarts = cmp.Or(node.BootId, old.GetBootId()), old.GetRestarts()
	if hold := b.State.Hold(node.Id); old == nil {
		// After the mirror was lost, the counts go on from those that the log compares them with.
		node.Uncordons, node.Restarts = hold.GetUncordons(), hold.GetRestarts()
	}
	if old.GetCordoned() && !node.Cordoned {
		node.Uncordons++
	}
	node.LateCordon = node.Cordoned && (old.GetLateCordon() || b.cordonedByMark(old, node, live))
	if restarted(old, node) {
		node.Restarts++
	}
	for _, c := range node.Conditions {
		same := func(was *ebbv1.Condition) bool { return was.Type == c.Type && was.Status == c.Status }
		if i := slices.IndexFunc(old.GetConditions(), same); i >= 0 {
			c.Since = cmp.Or(c.Since, old.Conditions[i].Since)
		}
		c.Since = cmp.Or(c.Since, timestamppb.New(b.Now))
	}
	if proto.Equal(old, node) {
		return
	}
	b.write(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Node{Node: node}})
	b.trackExclusion(node.Id)
	if b.steps[node.Id] != nil {
		b.stepQueue.push(node.Id)
	}
	if old.GetDown() && !node.Down {
		// What the cluster gave up for lost is only now told to stop.
		for _, a := range slices.Clone(b.Mirror.OnNode(node.Id)) {
			if a.State == ebbv1.AllocState_ALLOC_STATE_VANISHED {
				b.vanish(a, nil)
			}
		}
	}
}

// cordonedByMark reports whether a node that was in service has been cordoned by a new mark. After a break in the watch,
// another ebb may have cordoned it and marked it since, so only a mark of this log's own drain counts then.
func (b *Bridge) cordonedByMark(old, node *ebbv1.Node, live bool) bool {
	if old == nil || old.Cordoned || node.MarkedDrainId == "" || node.ClusterDraining {
		return false
	}
	marked := node.MarkedDrainId != old.MarkedDrainId || !proto.Equal(node.MarkedAt, old.MarkedAt)
	return marked && (live || node.MarkedDrainId == b.State.Drain(node.Id).GetId())
}

func restarted(old, node *ebbv1.Node) bool {
	if old.GetBootId() != "" {
		return node.BootId != old.BootId
	}
	return (old.GetDown() || old.GetUnready()) && !node.Down && !node.Unready
}

// noteDeletedEmpty records that a node which is being deleted was empty. The coordinator may not have heard of the last exits yet.
// An alloc that went during a break in the watch is still in the mirror, as vanished, so its node does not count as empty.
func (b *Bridge) noteDeletedEmpty(nodeID string) {
	d, node := b.State.Drain(nodeID), b.Mirror.Node(nodeID)
	if !state.Cordoned(d) || node == nil || rules.NodeChange(b.Snapshot, nodeID) != ebbv1.NodeChange_NODE_CHANGE_UNSPECIFIED {
		return
	}
	exempt := rules.Exempt(b.Snapshot, d)
	if !slices.ContainsFunc(b.Mirror.OnNode(nodeID), func(a *ebbv1.Alloc) bool { return !exempt(a) }) {
		b.report(&ebbv1.Result{Serial: d.Notice, NodeId: nodeID, Outcome: ebbv1.Outcome_OUTCOME_DONE, DeletedEmpty: true})
	}
}

func (b *Bridge) deleteNode(id string) {
	if b.Mirror.Node(id) == nil {
		return
	}
	b.write(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Node{Node: &ebbv1.Node{Id: id}}, Removed: true})
	for _, a := range slices.Clone(b.Mirror.OnNode(id)) {
		b.removeAlloc(a)
	}
}

func (b *Bridge) putJob(job *ebbv1.Job) {
	if r := (&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Job{Job: job}}); !b.Mirror.IsPacked(r) && !proto.Equal(b.Mirror.KnownJob(job.Id), job) {
		b.write(r)
		b.reconsiderSurge(job.Id)
	}
}

// deleteJob keeps a job, as a stopped one, for as long as it has allocs: they need its class and grace.
func (b *Bridge) deleteJob(id string) {
	job := b.Mirror.KnownJob(id)
	switch {
	case job == nil:
	case len(b.Mirror.OfJob(id)) > 0:
		job = proto.CloneOf(job)
		job.Count = 0
		b.putJob(job)
		b.deleted.Add(id)
	default:
		b.write(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Job{Job: &ebbv1.Job{Id: id}}, Removed: true})
		delete(b.deleted, id)
	}
}

func (b *Bridge) putAlloc(a *ebbv1.Alloc) {
	if b.Mirror.IsPacked(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Alloc{Alloc: a}}) {
		return
	}
	old := b.Mirror.Alloc(a.Id)
	switch {
	case old == nil && (a.State == ebbv1.AllocState_ALLOC_STATE_EXITED || a.State == ebbv1.AllocState_ALLOC_STATE_VANISHED):
	case a.State == ebbv1.AllocState_ALLOC_STATE_EXITED:
		b.removeAlloc(old)
	case a.State == ebbv1.AllocState_ALLOC_STATE_VANISHED && old.State == a.State:
	case a.State == ebbv1.AllocState_ALLOC_STATE_VANISHED:
		b.vanish(old, nil)
	default:
		a = b.dated(a, old)
		// These come from the answers to calls, of which a watch knows nothing.
		if (old.GetNoRoom() != "" || old.GetRefusal() != nil) && a.State == old.State {
			a = proto.CloneOf(a)
			a.NoRoom, a.NotRecreated, a.Refusal = old.NoRoom, old.NotRecreated, old.Refusal
		}
		if !proto.Equal(old, a) {
			delete(b.vanished, a.Id)
			b.write(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Alloc{Alloc: a}})
			b.reconsider(a)
			b.reconsiderSurge(a.JobId)
		}
	}
}

// dated is a with the time at which it was first known to be in its state. The cluster's
// clock may be far from ebb's, but what is news has happened since the mirror was last verified.
// A time outside that span says nothing, and waits then count from now.
func (b *Bridge) dated(a, old *ebbv1.Alloc) *ebbv1.Alloc {
	if a.State == ebbv1.AllocState_ALLOC_STATE_HEALTHY {
		return a
	}
	a = proto.CloneOf(a)
	switch since := a.Since.AsTime(); {
	case since.After(b.Now) && a.State == ebbv1.AllocState_ALLOC_STATE_UNREADY:
		// It is on course, and is not to be taken for a bad one until then.
	case old.GetState() == a.State:
		a.Since = old.Since
	case a.Since == nil || since.After(b.Now) || since.Before(b.verifiedAt):
		a.Since = timestamppb.New(b.Now)
	}
	return a
}

func (b *Bridge) putBudget(budget *ebbv1.Budget, removed bool) {
	if old := b.Mirror.Budget(budget.Id); removed && old != nil || !removed && !proto.Equal(old, budget) {
		b.write(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Budget{Budget: budget}, Removed: removed})
		b.reconsider(b.Mirror.OfBudget(budget.Id)...)
	}
}

func (b *Bridge) removeAlloc(a *ebbv1.Alloc) {
	delete(b.vanished, a.Id)
	b.write(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Alloc{Alloc: &ebbv1.Alloc{Id: a.Id}}, Removed: true})
	if b.deleted.Has(a.JobId) {
		b.deleteJob(a.JobId)
	}
}
