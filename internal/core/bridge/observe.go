package bridge

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/ebb/ebb/internal/explain"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// observer turns the driver's reports into changes to the mirror, and has the workers reconsider what those concern.
type observer struct {
	*mirrorWriter
	steps      *steps
	exclusions *exclusions
	moves      *moves
	surges     *surges
	steering   *steering
	statuses   *statuses

	// adopt is set until the first full report, if that may be of another cluster than the mirror's.
	adopt bool
	// vanished has the allocs whose grace period may still be running. deleted has the jobs that are kept only for their allocs.
	vanished, deleted map[string]bool
	// covered is that of the last full report.
	covered map[string]bool
}

// ErrOtherCluster means that the stored state is not this cluster's.
var ErrOtherCluster = errors.New("the stored state was made for another cluster")

// observe takes in a report. After an error, its watch has to be replaced.
// A full report can take longer than a lease, so observe calls pause, unless that is nil, after each commit's worth of records.
func (o *observer) observe(r driver.Report, now time.Time, pause func()) error {
	o.advance(now)
	afterBreak, rebuilding := o.problem != "", o.identity.Name == ""
	if r.MissingPermissions != nil {
		o.missingPermissions = words.Clip(*r.MissingPermissions, maxDetail)
	}
	if r.Full != nil {
		// Only a watch's first report is checked. After that, all of the cluster's nodes may be replaced.
		if afterBreak && !o.adopt {
			if err := recognise(o.Mirror, o.identity.Name, r); err != nil {
				return err
			}
		}
		o.identity, o.problem, o.adopt, o.unchecked = *r.Full, "", false, words.Clip(r.Unchecked, maxDetail)
		o.identity.Features = append(slices.Clip(o.identity.Features), ebbv1.Feature_FEATURE_SHARED_DRAINS)
		// The rules read the cluster's features from the mirror's head, which is still that of the last leader.
		o.Mirror.Head = proto.CloneOf(cmp.Or(o.Mirror.Head, &ebbv1.MirrorHead{}))
		o.Mirror.Head.Features = r.Full.Features
		r.DeletedNodes, r.DeletedJobs = missing(o.Mirror.Nodes(), r.Nodes, o.commitSize, pause), missing(o.Mirror.Jobs(), r.Jobs, o.commitSize, pause)
		r.DeletedAllocs, r.DeletedBudgets = missing(o.Mirror.Allocs(), r.Allocs, o.commitSize, pause), missing(o.Mirror.Budgets(), r.Budgets, o.commitSize, pause)
		o.covered, r.DeletedAllocs = r.Covered, o.dropUncovered(r, pause)
	}
	defer o.verifiedBy(r)

	for _, node := range r.Nodes {
		o.putNode(node, r.Full == nil)
	}
	for job := range withPauses(slices.Values(r.Jobs), o.commitSize, pause) {
		delete(o.deleted, job.Id)
		o.putJob(job)
	}
	for _, budget := range r.Budgets {
		o.putBudget(budget, false)
	}
	for _, id := range r.DeletedBudgets {
		o.putBudget(&ebbv1.Budget{Id: id}, true)
	}
	for a := range withPauses(slices.Values(r.Allocs), o.commitSize, pause) {
		o.putAlloc(a)
	}
	for _, id := range r.DeletedAllocs {
		if a := o.Mirror.Alloc(id); a != nil && a.State != ebbv1.AllocState_ALLOC_STATE_VANISHED {
			o.deleteAlloc(a, afterBreak)
		}
	}
	if rebuilding && r.Full != nil {
		o.restoreDepartures()
	}
	for id := range withPauses(slices.Values(r.DeletedJobs), o.commitSize, pause) {
		o.deleteJob(id)
	}
	for _, id := range r.DeletedNodes {
		o.noteDeletedEmpty(id)
		o.deleteNode(id)
	}
	return nil
}

// recognise returns an error if a full report is not of the mirror's cluster. It compares the kind and the nodes, since neither kind of cluster has
// an id that every token may read.
func recognise(mirror *state.Mirror, kind string, r driver.Report) error {
	if kind != "" && kind != r.Full.Name {
		return fmt.Errorf("%w: %s, and this is %s; %s", ErrOtherCluster, kind, r.Full.Name, explain.OtherClusterRemedy)
	}
	known := func(node *ebbv1.Node) bool { return mirror.Node(node.Id) != nil }
	if len(mirror.NodeIDs()) > 0 && !slices.ContainsFunc(r.Nodes, known) {
		return fmt.Errorf("%w: this one has none of its %d nodes; %s", ErrOtherCluster, len(mirror.NodeIDs()), explain.OtherClusterRemedy)
	}
	return nil
}

// withPauses yields the items of all, and calls pause after each run of so many items.
func withPauses[T any](all iter.Seq[T], every int, pause func()) iter.Seq[T] {
	return func(yield func(T) bool) {
		n := 0
		for item := range all {
			if !yield(item) {
				return
			}
			if n++; n%every == 0 && pause != nil {
				pause()
			}
		}
	}
}

// missing returns, in order, the ids that are in the mirror but not in the new listing.
func missing[T interface{ GetId() string }](had iter.Seq[T], listed []T, every int, pause func()) (ids []string) {
	var present map[string]bool
	for item := range withPauses(had, every, pause) {
		if present == nil {
			present = make(map[string]bool, len(listed))
			for item := range withPauses(slices.Values(listed), every, pause) {
				present[item.GetId()] = true
			}
		}
		if !present[item.GetId()] {
			ids = append(ids, item.GetId())
		}
	}
	slices.Sort(ids)
	return ids
}

// putNode takes in a node. live is set if the watch has missed no change to it.
func (o *observer) putNode(reported *ebbv1.Node, live bool) {
	old, node := o.Mirror.Node(reported.Id), proto.CloneOf(reported)
	node.ProviderId, node.Uncordons = cmp.Or(node.ProviderId, old.GetProviderId()), old.GetUncordons()
	node.BootId, node.Restarts = cmp.Or(node.BootId, old.GetBootId()), old.GetRestarts()
	if old.GetCordoned() && !node.Cordoned {
		node.Uncordons++
	}
	node.LateCordon = node.Cordoned && !node.ForeignCordon && (old.GetLateCordon() || o.cordonedByMark(old, node, live))
	if restarted(old, node) {
		node.Restarts++
	}
	// If the mirror has lost records, the counts continue from those in the log, with which they are compared.
	hold := o.State.Hold(node.Id)
	node.Uncordons, node.Restarts = max(node.Uncordons, hold.GetUncordons()), max(node.Restarts, hold.GetRestarts())
	for _, c := range node.Conditions {
		same := func(was *ebbv1.Condition) bool { return was.Type == c.Type && was.Status == c.Status }
		if i := slices.IndexFunc(old.GetConditions(), same); i >= 0 {
			c.Since = cmp.Or(c.Since, old.Conditions[i].Since)
		}
		c.Since = cmp.Or(c.Since, timestamppb.New(o.Now))
	}
	dateTags(node, knownTags(o.State, old, node, live), o.Now)
	if proto.Equal(old, node) {
		return
	}
	o.write(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Node{Node: node}})
	o.exclusions.track(node.Id)
	o.steering.track(node.Id)
	o.statuses.track(node.Id)
	o.steps.reconsider(node.Id)
	if old.GetDown() && !node.Down {
		// The allocs that the cluster gave up as lost are told to stop only now, so their grace periods start again.
		for _, a := range slices.Clone(o.Mirror.OnNode(node.Id)) {
			if a.State == ebbv1.AllocState_ALLOC_STATE_VANISHED {
				o.vanish(a, nil)
			}
		}
	}
}

// cordonedByMark reports whether a node that was in service has been cordoned by a new mark. After a break in the watch,
// another ebb may have cordoned it and marked it since, so only a mark of this log's own drain counts then.
func (o *observer) cordonedByMark(old, node *ebbv1.Node, live bool) bool {
	if old == nil || old.Cordoned || node.MarkedDrainId == "" || node.ClusterDraining {
		return false
	}
	marked := node.MarkedDrainId != old.MarkedDrainId || !proto.Equal(node.MarkedAt, old.MarkedAt)
	return marked && (live || node.MarkedDrainId == o.State.Drain(node.Id).GetId())
}

func restarted(old, node *ebbv1.Node) bool {
	if old.GetBootId() != "" {
		return node.BootId != old.BootId
	}
	return (old.GetDown() || old.GetUnready()) && !node.Down && !node.Unready
}

// noteDeletedEmpty records that a node was empty when it was deleted, since the coordinator may not have seen the last exits yet. An alloc that went
// during a break in the watch is still in the mirror as vanished, so its node does not count as empty.
func (o *observer) noteDeletedEmpty(nodeID string) {
	d, node := o.State.Drain(nodeID), o.Mirror.Node(nodeID)
	if !state.Cordoned(d) || node == nil || rules.NodeChange(o.Snapshot, nodeID) != ebbv1.NodeChange_NODE_CHANGE_UNSPECIFIED {
		return
	}
	exempt := rules.Exempt(o.Snapshot, d)
	if !slices.ContainsFunc(o.Mirror.OnNode(nodeID), func(a *ebbv1.Alloc) bool { return !exempt(a) }) {
		o.report(&ebbv1.Result{Serial: d.Notice, NodeId: nodeID, Outcome: ebbv1.Outcome_OUTCOME_DONE, DeletedEmpty: true})
	}
}

func (o *observer) deleteNode(id string) {
	if o.Mirror.Node(id) == nil {
		return
	}
	o.write(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Node{Node: &ebbv1.Node{Id: id}}, Removed: true})
	for _, a := range slices.Clone(o.Mirror.OnNode(id)) {
		o.removeAlloc(a)
	}
}

func (o *observer) putJob(job *ebbv1.Job) {
	if r := (&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Job{Job: job}}); !o.Mirror.IsPacked(r) && !proto.Equal(o.Mirror.KnownJob(job.Id), job) {
		o.write(r)
		o.surges.reconsider(job.Id)
	}
}

// deleteJob removes a job. While the job still has allocs, it is kept with a count of 0, because they need its class and grace period.
func (o *observer) deleteJob(id string) {
	job := o.Mirror.KnownJob(id)
	switch {
	case job == nil:
	case len(o.Mirror.OfJob(id)) > 0:
		job = proto.CloneOf(job)
		job.Count = 0
		o.putJob(job)
		o.deleted[id] = true
	default:
		o.write(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Job{Job: &ebbv1.Job{Id: id}}, Removed: true})
		delete(o.deleted, id)
	}
}

func (o *observer) putAlloc(a *ebbv1.Alloc) {
	if o.Mirror.IsPacked(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Alloc{Alloc: a}}) {
		return
	}
	old := o.Mirror.Alloc(a.Id)
	switch {
	case old == nil && (a.State == ebbv1.AllocState_ALLOC_STATE_EXITED || a.State == ebbv1.AllocState_ALLOC_STATE_VANISHED):
	case a.State == ebbv1.AllocState_ALLOC_STATE_EXITED:
		o.removeAlloc(old)
	case a.State == ebbv1.AllocState_ALLOC_STATE_VANISHED && old.State == a.State:
	case a.State == ebbv1.AllocState_ALLOC_STATE_VANISHED:
		o.vanish(old, nil)
	default:
		a = o.withSince(a, old)
		// These fields come from the answers to calls, so a report does not have them.
		if (old.GetNoRoom() != "" || old.GetRefusal() != nil) && a.State == old.State {
			a = proto.CloneOf(a)
			a.NoRoom, a.NotRecreated, a.Refusal = old.NoRoom, old.NotRecreated, old.Refusal
		}
		if !proto.Equal(old, a) {
			delete(o.vanished, a.Id)
			o.write(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Alloc{Alloc: a}})
			o.moves.reconsider(a)
			o.surges.reconsider(a.JobId)
		}
	}
}

// withSince returns the alloc with the time since which it has been in its state. The cluster's clock may be far from ebb's, but a reported change
// has happened since the mirror was last verified. A time outside that span is replaced by the present.
func (o *observer) withSince(a, old *ebbv1.Alloc) *ebbv1.Alloc {
	if a.State == ebbv1.AllocState_ALLOC_STATE_HEALTHY {
		return a
	}
	a = proto.CloneOf(a)
	switch since := a.Since.AsTime(); {
	case since.After(o.Now) && a.State == ebbv1.AllocState_ALLOC_STATE_UNREADY:
		// A driver gives a future time for an alloc that is starting normally, so that it does not count as bad before then.
	case old.GetState() == a.State:
		a.Since = old.Since
	case a.Since == nil || since.After(o.Now) || since.Before(o.verifiedAt):
		a.Since = timestamppb.New(o.Now)
	}
	return a
}

func (o *observer) putBudget(budget *ebbv1.Budget, removed bool) {
	if old := o.Mirror.Budget(budget.Id); removed && old != nil || !removed && !proto.Equal(old, budget) {
		o.write(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Budget{Budget: budget}, Removed: removed})
		o.moves.reconsider(o.Mirror.OfBudget(budget.Id)...)
	}
}

func (o *observer) removeAlloc(a *ebbv1.Alloc) {
	delete(o.vanished, a.Id)
	o.write(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Alloc{Alloc: &ebbv1.Alloc{Id: a.Id}}, Removed: true})
	if o.deleted[a.JobId] {
		o.deleteJob(a.JobId)
	}
}
