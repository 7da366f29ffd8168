package state

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Snapshot is all that a rule may depend on. The rules do not check whether the mirror is fresh: a caller does that before it acts on their answer.
type Snapshot struct {
	Mirror *Mirror
	State  *State
	Now    time.Time
}

// Open reports whether d exists and has not ended.
func Open(d *ebbv1.Drain) bool { return d != nil && d.Ending == nil }

// Started reports whether d has left the queue and not ended.
func Started(d *ebbv1.Drain) bool { return Open(d) && d.Phase != ebbv1.Phase_PHASE_SCHEDULED }

// HasSlot reports whether d counts against limits: it has started, or it waits only for its start steps.
func HasSlot(d *ebbv1.Drain) bool { return Started(d) || Open(d) && d.HasSlot }

// Cordoned reports whether d has seen its cordon and not ended.
func Cordoned(d *ebbv1.Drain) bool { return Started(d) && d.Phase != ebbv1.Phase_PHASE_CORDONING }

// Reached reports whether t is set and has come.
func (snap Snapshot) Reached(t *timestamppb.Timestamp) bool {
	return t != nil && !snap.Now.Before(t.AsTime())
}

// Present reports whether an alloc may still be running.
func (snap Snapshot) Present(a *ebbv1.Alloc) bool {
	return a != nil && (a.State != ebbv1.AllocState_ALLOC_STATE_VANISHED || snap.Now.Before(snap.GraceEnd(a)))
}

// GraceEnd returns when an alloc that is stopping or has vanished should be gone.
func (snap Snapshot) GraceEnd(a *ebbv1.Alloc) time.Time {
	return a.Since.AsTime().Add(snap.Grace(a))
}

// Grace returns the longest that an alloc may take to exit.
func (snap Snapshot) Grace(a *ebbv1.Alloc) time.Duration {
	return cmp.Or(a.Grace, snap.Mirror.Job(a.JobId).Grace).AsDuration()
}

// Terminating reports whether an alloc is stopping, has vanished or is gone, and so needs no stop.
func Terminating(a *ebbv1.Alloc) bool {
	return a == nil || a.State == ebbv1.AllocState_ALLOC_STATE_STOPPING || a.State == ebbv1.AllocState_ALLOC_STATE_VANISHED
}

// Ref names an alloc in an event.
func (snap Snapshot) Ref(a *ebbv1.Alloc) *ebbv1.AllocRef {
	job := snap.Mirror.Job(a.JobId)
	return &ebbv1.AllocRef{Id: a.Id, Name: a.Name, Job: job.Name, Class: job.Class}
}

// NodeRef names a node in an event or a reply.
func NodeRef(node *ebbv1.Node) *ebbv1.NodeRef {
	return &ebbv1.NodeRef{Id: node.Id, Name: node.Name, ProviderId: node.ProviderId}
}

// HasRequest reports whether a request is among those that a drain serves.
func HasRequest(requests []*ebbv1.RequestRef, requestID string) bool {
	return slices.ContainsFunc(requests, func(r *ebbv1.RequestRef) bool { return r.Id == requestID })
}

// Cordoning reports whether ebb is placing or confirming a cordon.
func Cordoning(hold *ebbv1.Hold) bool {
	return hold.GetStep().GetKind() == ebbv1.StepKind_STEP_KIND_CORDON
}

// RollMayLift reports whether a cordon is ebb's own, and only for rolls and shutdowns.
func RollMayLift(hold *ebbv1.Hold) bool { return hold.GetOwned() && hold.GetForRoll() }

// Releasing reports whether ebb is lifting its cordon.
func Releasing(hold *ebbv1.Hold) bool {
	return hold.GetStep().GetKind() == ebbv1.StepKind_STEP_KIND_RELEASE
}

// Done reports whether there is a step, and the bridge has carried it out.
func (snap Snapshot) Done(step *ebbv1.Step) bool {
	return step != nil && snap.Mirror.Result(step.Serial).GetOutcome() == ebbv1.Outcome_OUTCOME_DONE
}

// ByJob groups departures by job, in the order in which the jobs first appear.
func ByJob(departures []*ebbv1.Departure) [][]*ebbv1.Departure {
	return GroupBy(departures, (*ebbv1.Departure).GetJobId)
}

// GroupBy groups items that have the same key, in the order in which the keys first appear.
func GroupBy[T any](items []T, key func(T) string) [][]T {
	var groups [][]T
	index := map[string]int{}
	for _, item := range items {
		at, known := index[key(item)]
		if !known {
			at = len(groups)
			index[key(item)] = at
			groups = append(groups, nil)
		}
		groups[at] = append(groups[at], item)
	}
	return groups
}

// AddAll adds ids to a set.
func AddAll(set map[string]bool, ids []string) {
	for _, id := range ids {
		set[id] = true
	}
}

// TakeSorted empties a set and returns its non-empty ids. They are sorted, so that the same inputs lead to the same decisions.
func TakeSorted(set *map[string]bool) []string {
	if delete(*set, ""); len(*set) == 0 {
		return nil
	}
	ids := slices.Sorted(maps.Keys(*set))
	*set = map[string]bool{} // A cleared map would keep its size, and stay slow to iterate.
	return ids
}

// AllocWord returns the cluster's own word for an alloc.
func (snap Snapshot) AllocWord() string { return words.Alloc(snap.Mirror.Head.GetCluster()) }

// JobWords returns what the cluster calls the job with this name. It is for sentences; a message's field has the name itself.
func (snap Snapshot) JobWords(name string) string {
	return words.Job(snap.Mirror.Head.GetCluster(), name)
}
