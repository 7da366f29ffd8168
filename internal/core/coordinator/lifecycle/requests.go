package lifecycle

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// goesOn is the reason for a request that does not end.
	goesOn = ebbv1.EndReason_END_REASON_UNSPECIFIED
	// maxLeft and maxLeftBytes bound what a drain keeps of the endings of the requests that have left it.
	maxLeft      = 32
	maxLeftBytes = 400
)

// endRequests asks judge about the view of each of d's requests, and ends those for which it gives a reason. If those are all, d itself ends.
func (ds *Drains) endRequests(d *ebbv1.Drain, judge func(view *ebbv1.Drain) (ebbv1.EndReason, string)) {
	type verdict struct {
		view    *ebbv1.Drain
		reason  ebbv1.EndReason
		message string
	}
	var ending []verdict
	views := rules.Views(ds.Snapshot, d)
	for _, v := range views {
		if reason, message := judge(v); reason != goesOn {
			ending = append(ending, verdict{v, reason, message})
		}
	}
	// The drain's own ending is that of the last request, and of the others that end for the same reason.
	if len(ending) == len(views) {
		last := ending[len(ending)-1]
		ending = slices.DeleteFunc(ending, func(e verdict) bool { return e.reason == last.reason })
		defer ds.End(d, last.reason, last.message)
	}
	for _, e := range ending {
		ds.leave(d, e.view, e.reason, e.message)
	}
}

// leave ends the request of one view, and emits its ending. The drain goes on for its other requests.
func (ds *Drains) leave(d, view *ebbv1.Drain, reason ebbv1.EndReason, message string) {
	requestID := view.Requests[0].Id
	ending, subject := newEnding(ds.Snapshot, view, reason, message)
	id := sha256.Sum256(fmt.Appendf(nil, "%s %s", d.Id, requestID))
	ending.DrainId, ending.SharedDrainId = fmt.Sprintf("%x", id[:8]), d.Id
	d.Left = append(d.Left[max(len(d.Left)+1-maxLeft, 0):], &ebbv1.DrainEnded{
		DrainId: ending.DrainId, SharedDrainId: d.Id, Requests: requestIDs(ending.Requests), Phase: ending.Phase, EndedAt: ending.EndedAt, Cluster: ending.Cluster,
		Reason: reason, Message: words.Clip(message, maxLeftBytes), DeadlineReached: ending.DeadlineReached, AllocsLeft: ending.AllocsLeft,
	})
	wasFirst := d.Requests[0].Id == requestID
	ds.cordons.noteReasons(view, ending)
	rules.Leave(ds.Snapshot, d, requestID)
	ds.queues.Left(d, ending, wasFirst)
	if hold := ds.State.Hold(d.Node.Id); hold != nil && usesCordon(d) {
		ds.cordons.requestLeft(d, hold, ending)
	}
	ds.surges.Touch(ds.State.Surges.On(d.Node.Id)...)
	ds.SyncPause(d)
	ds.SaveProgress(d)
	ds.Emit(subject, ending)
	ds.onEnding(ending)
}

// CancelRequests ends the chosen requests of an open drain, which must have others too.
func (ds *Drains) CancelRequests(d *ebbv1.Drain, chosen func(*ebbv1.DrainRequest) bool, message string) {
	ds.endRequests(d, func(v *ebbv1.Drain) (ebbv1.EndReason, string) {
		if chosen(v.Members[0].Request) {
			return ebbv1.EndReason_END_REASON_CANCELLED, message
		}
		return goesOn, ""
	})
}

// completeEarly completes a request that need not wait for the rest of its drain, once the bridge has confirmed that its allocs are gone.
// It reports whether there is such a request.
func (ds *Drains) completeEarly(d *ebbv1.Drain, hold *ebbv1.Hold) bool {
	for i, v := range rules.Views(ds.Snapshot, d) {
		if m, emptied := d.Members[i], rules.Emptied(ds.Snapshot, v); emptied != (m.EmptiedAt != nil) {
			if m.EmptiedAt = nil; emptied {
				m.EmptiedAt = ds.Stamp()
			}
			ds.SaveDrain(d)
		}
	}
	views := rules.Views(ds.Snapshot, d)
	i := slices.IndexFunc(views, func(v *ebbv1.Drain) bool { return rules.CompleteEarly(ds.Snapshot, d, v) })
	if i >= 0 && ds.cordons.require(hold, &ebbv1.Step{DrainId: d.Id, Kind: ebbv1.StepKind_STEP_KIND_VERIFY, Stage: ebbv1.Stage_STAGE_EMPTY, RequestId: d.Requests[i].Id}) {
		ds.cordons.clearStep(hold)
		ds.leave(d, views[i], ebbv1.EndReason_END_REASON_EMPTY, emptyMessage(views[i]))
	}
	return i >= 0
}

// AboutToEnd reports whether an open drain only awaits a watcher's report of its end. The new request r must then not join it.
func (ds *Drains) AboutToEnd(d *ebbv1.Drain, r *ebbv1.DrainRequest) bool {
	stays := func(v *ebbv1.Drain) bool { return !failsAtDeadline(ds.Snapshot, v, ds.Now) }
	fails := !r.Update && !r.Now && state.Started(d) && !slices.ContainsFunc(rules.Views(ds.Snapshot, d), stays)
	return ds.Mirror.Fresh(ds.Now) && (fails || rules.NodeChange(ds.Snapshot, d.Node.Id) == ebbv1.NodeChange_NODE_CHANGE_UNCORDONED)
}

// EndNow ends a drain for which AboutToEnd is true.
func (ds *Drains) EndNow(d *ebbv1.Drain) {
	if change := rules.NodeChange(ds.Snapshot, d.Node.Id); change == ebbv1.NodeChange_NODE_CHANGE_UNCORDONED {
		ds.NodeChanged(d.Node.Id, change)
	} else {
		ds.failOverdue(d, ds.Now)
	}
}
