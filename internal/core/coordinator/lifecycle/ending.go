package lifecycle

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/words"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// maxListed bounds the lists of an ending that do not come from its departures.
const maxListed = 1000

// failure returns why the request of a view has to fail for a reason other than its deadline, or goesOn.
func failure(snap state.Snapshot, v *ebbv1.Drain) (ebbv1.EndReason, string) {
	if a, end := rules.ForcedWait(snap, v); a != nil && !snap.Now.Before(end) {
		why := cmp.Or(a.Obstacle, "did not exit within its grace period")
		if refusal := snap.Mirror.Result(snap.State.Move(a.Id).GetSerial()).GetDetail(); refusal != "" {
			why = "could not be stopped: " + refusal
		}
		return ebbv1.EndReason_END_REASON_ALLOC_STUCK, fmt.Sprintf("%s (%s) was forced, and %s", a.Name, words.ShortID(a.Id), why)
	}
	if returning := rules.OnlyReturning(snap, v); len(returning) > 0 && len(rules.Unreported(snap, v)) == 0 {
		return ebbv1.EndReason_END_REASON_JOB_RETURNS, explain.OnlyReturning(snap, returning)
	}
	if why := rules.NeededTooLong(snap, v); why != "" {
		return ebbv1.EndReason_END_REASON_NODE_NEEDED, why
	}
	if g := rules.FailedGate(snap, v); g != nil {
		return ebbv1.EndReason_END_REASON_STEP_FAILED, explain.GateBlocker(snap, g).Message
	}
	if guarded := rules.OnlyGuarded(snap, v); len(guarded) > 0 {
		return ebbv1.EndReason_END_REASON_GUARDED, explain.OnlyGuarded(v, guarded)
	}
	return goesOn, ""
}

func emptyMessage(d *ebbv1.Drain) string {
	if len(d.PodSelectors) > 0 {
		return "the node has no pod that matches " + words.List(d.PodSelectors)
	}
	return "the node is empty"
}

// newEnding returns the ending of a drain or of a view, and the subject of its event.
func newEnding(snap state.Snapshot, d *ebbv1.Drain, reason ebbv1.EndReason, message string) (*ebbv1.DrainEnded, string) {
	phase, subject := ebbv1.Phase_PHASE_FAILED, wire.DrainFailed
	switch reason {
	case ebbv1.EndReason_END_REASON_EMPTY:
		phase, subject = ebbv1.Phase_PHASE_COMPLETE, wire.DrainComplete
	case ebbv1.EndReason_END_REASON_CANCELLED, ebbv1.EndReason_END_REASON_UNCORDONED:
		phase, subject = ebbv1.Phase_PHASE_CANCELLED, wire.DrainCancelled
	default:
	}
	ending := &ebbv1.DrainEnded{
		DrainId: d.Id, Node: d.Node, Phase: phase, Requests: d.Requests,
		RequestedAt: d.RequestedAt, StartedAt: d.StartedAt, EndedAt: timestamppb.New(snap.Now),
		DeadlineReached: d.DeadlineReached || reason == ebbv1.EndReason_END_REASON_DEADLINE, Reason: reason, Message: message,
		Cluster: snap.Mirror.Head.GetCluster(),
	}
	if ending.Overridden = d.Overridden; phase == ebbv1.Phase_PHASE_COMPLETE {
		ending.Overridden = withOverridden(d.Overridden, rules.NotPassed(snap, d.Node.Id, ebbv1.StepPoint_STEP_POINT_CORDONED))
	}
	if phase == ebbv1.Phase_PHASE_COMPLETE && rules.EmptiesNode(snap, d) {
		for _, g := range rules.PendingGates(snap, d.Node.Id, ebbv1.StepPoint_STEP_POINT_EMPTY) {
			ending.EmptySteps = append(ending.EmptySteps, g.Step.Spec.Name)
		}
	}
	summarize(snap, d, ending)
	return ending, subject
}

// End ends a drain with all of its requests, and emits its one ending event.
func (ds *Drains) End(d *ebbv1.Drain, reason ebbv1.EndReason, message string) {
	ending, subject := newEnding(ds.Snapshot, d, reason, message)
	started := state.Started(d)
	ds.cordons.noteReasons(d, ending)
	for _, departure := range d.Departures {
		if delete(ds.settling[departure.JobId], d.Node.Id); len(ds.settling[departure.JobId]) == 0 {
			delete(ds.settling, departure.JobId)
		}
	}
	ds.surges.Touch(ds.State.Surges.On(d.Node.Id)...)
	if state.MayHaveProgress(d) {
		ds.Write(state.RemoveProgress(d.Node))
	}
	// The ending has the details now. Two copies of them might not fit in a message.
	d.Phase, d.Ending, d.Departures, d.Requests = ending.Phase, ending, nil, requestIDs(d.Requests)
	d.Notice, d.PausedAt, d.Setbacks, d.Members, d.Overridden = ds.Serial(), nil, nil, nil, nil
	d.ShownBlockers = nil
	if ds.SaveDrain(d); ds.State.Gates.Has(d.Node.Id) {
		ds.Touch(d.Node.Id)
	}
	if hold := ds.State.Hold(d.Node.Id); (started || d.CordonedAhead) && hold != nil {
		ds.cordons.drainEnded(d, hold)
	}
	ds.queues.Ended(d)
	ds.planRetry(d)
	ds.Emit(subject, ending)
	ds.onEnding(ending)
}

func requestIDs(requests []*ebbv1.RequestRef) []*ebbv1.RequestRef {
	var bare []*ebbv1.RequestRef
	for _, r := range requests {
		bare = append(bare, &ebbv1.RequestRef{Id: r.Id})
	}
	return bare
}

// summarize records in the ending what happened to the node's allocs and their jobs.
func summarize(snap state.Snapshot, d *ebbv1.Drain, ending *ebbv1.DrainEnded) {
	for _, departure := range d.Departures {
		if departure.Left {
			ending.AllocsLeft++
		} else {
			ending.Remaining = append(ending.Remaining, departure.Alloc)
		}
		if departure.Forced {
			ending.Forced = append(ending.Forced, departure.Alloc)
		}
		if departure.Unconfirmed {
			ending.Unconfirmed = append(ending.Unconfirmed, departure.Alloc)
		}
	}
	exempt := rules.Exempt(snap, d)
	for _, a := range snap.Mirror.OnNode(d.Node.Id) {
		switch {
		case !snap.Present(a) || len(ending.Exempt)+len(ending.Remaining) >= maxListed:
		case exempt(a):
			ending.Exempt = append(ending.Exempt, snap.Ref(a))
		case departureOf(d, a.Id) == nil:
			ending.Remaining = append(ending.Remaining, snap.Ref(a))
		}
	}
	ending.AttachedVolumes = rules.Detaching(snap, d)
	var short []string
	for _, s := range rules.Shortfalls(snap, d) {
		short = append(short, s.Job.Id)
	}
	for _, id := range d.ShortJobIds {
		if rules.Serving(snap, id) < int(snap.Mirror.Job(id).Count) && !slices.Contains(short, id) {
			short = append(short, id)
		}
	}
	d.ShortJobIds = short[:min(len(short), maxListed)]
	for _, id := range short {
		job := snap.Mirror.Job(id)
		ending.Short = append(ending.Short, &ebbv1.ShortJob{Job: job.Name, Healthy: uint32(rules.Serving(snap, id)), Count: job.Count, Unjudged: uint32(rules.Unjudged(snap, id))})
	}
}

// Cancel ends d and lifts its cordon. If the cordon was meant to be lifted but has to stay, it returns why.
func (ds *Drains) Cancel(d *ebbv1.Drain, message string, keepCordon bool) (why string) {
	hold := ds.State.Hold(d.Node.Id)
	switch {
	case !usesCordon(d) || keepCordon || hold == nil:
	case !hold.Owned:
		why = "ebb did not place the cordon"
	case hold.Requested != nil:
		why = explain.CordonedOnRequest
	case len(hold.CompletedDrainIds) > 0:
		why = "an earlier drain completed, and only restore takes that back"
	default:
		ds.cordons.release(hold, d.Id)
	}
	ds.End(d, ebbv1.EndReason_END_REASON_CANCELLED, message)
	return why
}

// maxDoublings limits the growth of a trigger's backoff.
const maxDoublings = 6

// planRetry schedules another try of a trigger's drain that has just failed, if the trigger has retries left.
func (ds *Drains) planRetry(d *ebbv1.Drain) {
	alarm, t := ds.State.Alarm(d.Node.Id), ds.State.Policy.TriggerOf(d.ScheduleId)
	if t != nil && alarm.GetDrainId() == d.Id && d.Phase == ebbv1.Phase_PHASE_FAILED && alarm.Retries < t.Retries {
		alarm.RetryAt = timestamppb.New(ds.Now.Add(t.Backoff.AsDuration() << min(alarm.Retries, maxDoublings)))
		ds.SaveAlarm(alarm, false)
	}
}

// StopRetrying cancels a trigger's planned retry, because a person has put the node back in service.
func (ds *Drains) StopRetrying(nodeID string) {
	if alarm := ds.State.Alarm(nodeID); alarm.GetRetryAt() != nil {
		alarm.RetryAt = nil
		ds.SaveAlarm(alarm, false)
	}
}
