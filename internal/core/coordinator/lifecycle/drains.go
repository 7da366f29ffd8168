// Package lifecycle is the part of the coordinator that takes a drain from its cordon to its ending.
package lifecycle

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/core/coordinator/gates"
	"github.com/ebb/ebb/internal/core/coordinator/surge"
	"github.com/ebb/ebb/internal/core/coordinator/txn"
	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Scheduler is told about the drains that start and end. The admission part implements it.
type Scheduler interface {
	Started(d *ebbv1.Drain)
	// Ended is called once d has its ending.
	Ended(d *ebbv1.Drain)
	// Left is called once the request of an ending has been taken off d, which goes on. wasFirst is set if d was in that request's queue.
	Left(d *ebbv1.Drain, ending *ebbv1.DrainEnded, wasFirst bool)
	// Wake has the schedule's queue looked at again.
	Wake(scheduleID string)
	// CutShort reports whether more of the schedule's drains are about to start.
	CutShort(scheduleID string) bool
}

// Drains takes each started drain through its phases.
type Drains struct {
	*txn.Txn
	cordons *Cordons
	surges  *surge.Surges
	gates   *gates.Gates
	queues  Scheduler
	// onEnding is told of each ending, in the commit that has it.
	onEnding func(*ebbv1.DrainEnded)
	// dirty has the nodes to look at in the next Advance.
	dirty map[string]bool
	// waiting has the nodes that an earlier Advance had no quota for. They go first.
	waiting []string
	// settling has, by job id, the nodes whose drains may be waiting for that job's replacements.
	settling map[string]map[string]bool
}

// New returns the Drains, Cordons and Moves of a new leader. Their first calls resume the drains and moves that the state has.
func New(t *txn.Txn, surges *surge.Surges, gates *gates.Gates, queues Scheduler) (*Drains, *Cordons, *Moves) {
	ds := &Drains{Txn: t, surges: surges, gates: gates, queues: queues, dirty: map[string]bool{}, settling: map[string]map[string]bool{}}
	ds.cordons = &Cordons{t, ds, map[string]inspection{}}
	ds.Touch(t.State.Gates.NodeIDs()...)
	ds.Touch(t.State.HeldNodes()...)
	for node := range t.Mirror.Nodes() {
		if node.LateCordon {
			ds.Touch(node.Id)
		}
	}
	moves := &Moves{Txn: t, drains: ds, surges: surges, dirty: map[string]bool{}}
	for _, move := range t.State.Moves() {
		moves.Touch(move.AllocId)
	}
	return ds, ds.cordons, moves
}

// OnEnding has f called with the ending of each drain, and of each request that leaves a drain.
func (ds *Drains) OnEnding(f func(*ebbv1.DrainEnded)) { ds.onEnding = f }

// Touch has nodes looked at in the next Advance.
func (ds *Drains) Touch(nodeIDs ...string) { state.AddAll(ds.dirty, nodeIDs) }

// MirrorChanged touches the nodes that a change to this node or job may concern.
func (ds *Drains) MirrorChanged(nodeID, jobID string) {
	if ds.State.Hold(nodeID) != nil || ds.Mirror.Node(nodeID).GetLateCordon() || ds.State.Gates.Has(nodeID) {
		ds.Touch(nodeID)
	}
	maps.Copy(ds.dirty, ds.settling[jobID])
}

// maxDeparturesBytes keeps a drain's record, and its ending, within a message. It allows about 3,000 allocs.
const maxDeparturesBytes = 450 << 10

// Advance takes the drain of each touched node as far as it can go. The mirror must be fresh.
func (ds *Drains) Advance() {
	quota := ds.NewQuota()
	if ds.advanceWaiting(&quota); len(ds.waiting) == 0 {
		ds.waiting = state.TakeSorted(&ds.dirty)
		ds.advanceWaiting(&quota)
	}
}

func (ds *Drains) advanceWaiting(quota *txn.Quota) {
	for ; len(ds.waiting) > 0 && quota.Take(); ds.waiting = ds.waiting[1:] {
		nodeID := ds.waiting[0]
		if hold := ds.State.Hold(nodeID); hold != nil {
			ds.advanceHold(hold)
		}
		ds.cordons.liftLateCordon(nodeID)
		ds.gates.Sync(nodeID)
		d := ds.State.Drain(nodeID)
		if result := ds.Mirror.Result(d.GetNotice()); d.GetPhase() == ebbv1.Phase_PHASE_SCHEDULED && !rules.Urgent(d) && result.GetOutcome() == ebbv1.Outcome_OUTCOME_REFUSED {
			ds.End(d, ebbv1.EndReason_END_REASON_NOT_MARKED, "the node could not be marked as scheduled: "+result.Detail)
		}
		// The stored clocks may be those of a release in which a pause held every drain.
		ds.SyncPause(d)
		// A node that is down or back in service waits for the nodewatcher's report.
		if state.Cordoned(d) && rules.NodeChange(ds.Snapshot, nodeID) == ebbv1.NodeChange_NODE_CHANGE_UNSPECIFIED {
			ds.advance(d, ds.State.Hold(nodeID))
		}
		// A drain that has just completed has reached its empty steps.
		if !state.Open(d) {
			ds.gates.Sync(nodeID)
		}
		if state.Started(d) && !proto.Equal(d.DueAt, rules.DueAt(ds.Snapshot, d)) {
			ds.SaveDrain(d)
		}
		// The steps above may have touched the node again, but it has nothing more to do now.
		delete(ds.dirty, nodeID)
		ds.Checkpoint()
	}
}

// begin lists the allocs of a node whose cordon has been seen, and starts to drain it.
func (ds *Drains) begin(d *ebbv1.Drain) {
	if ds.syncDepartures(d) {
		d.Node = state.NodeRef(ds.Mirror.Node(d.Node.Id))
		if !d.Repeat {
			d.IdleVolumes = ds.Mirror.Node(d.Node.Id).DetachingVolumes
		}
		d.Phase, d.Stage, d.CordonedAt = ebbv1.Phase_PHASE_DRAINING, ebbv1.Stage_STAGE_WORK, ds.Stamp()
		ds.gates.Cordoned(d)
		ds.SaveProgress(d)
	}
}

func (ds *Drains) advance(d *ebbv1.Drain, hold *ebbv1.Hold) {
	members := len(d.Members)
	if !ds.syncDepartures(d) {
		return
	}
	if ds.endRequests(d, func(v *ebbv1.Drain) (ebbv1.EndReason, string) { return failure(ds.Snapshot, v) }); !state.Open(d) {
		return
	}
	early := len(d.Members) > 1 && ds.Mirror.Has(ebbv1.Feature_FEATURE_SHARED_DRAINS) && !readyToMark(ds.Snapshot, d) && ds.completeEarly(d, hold)
	if len(d.Members) < members {
		// The drain has other options without the requests that have left.
		ds.advance(d, hold)
	}
	if early || len(d.Members) < members {
		return
	}

	stage := rules.CurrentRank(ds.Snapshot, d).Stage
	if stage > d.Stage && len(rules.Unreported(ds.Snapshot, d)) > 0 {
		return
	}
	switch {
	case rules.CordonedGate(ds.Snapshot, d) != nil:
		ds.cordons.clearStep(hold)
		ds.enter(d, d.Stage)
	case stage == ebbv1.Stage_STAGE_EMPTY:
		ds.settle(d, hold)
	case stage <= d.Stage || ds.cordons.require(hold, &ebbv1.Step{DrainId: d.Id, Kind: ebbv1.StepKind_STEP_KIND_VERIFY, Stage: stage}):
		// Returning to an earlier stage, because an alloc has landed, needs no verification.
		ds.cordons.clearStep(hold)
		ds.enter(d, stage)
	default:
		ds.enter(d, d.Stage)
	}
}

// enter puts d in the phase that goes with a stage.
func (ds *Drains) enter(d *ebbv1.Drain, stage ebbv1.Stage) {
	phase := ebbv1.Phase_PHASE_STOPPING_SYSTEM
	if stage == ebbv1.Stage_STAGE_WORK {
		phase = ebbv1.Phase_PHASE_DRAINING
	}
	if d.Phase != phase || d.Stage != stage {
		d.Phase, d.Stage, d.EmptiedAt = phase, stage, nil
		ds.SaveProgress(d)
	}
}

// settle waits for the replacements and the volumes, has the bridge inspect the node once more, and completes the drain.
func (ds *Drains) settle(d *ebbv1.Drain, hold *ebbv1.Hold) {
	if slices.ContainsFunc(d.Departures, func(departure *ebbv1.Departure) bool { return !departure.Left }) {
		ds.cordons.clearStep(hold)
		return
	}
	if d.Phase != ebbv1.Phase_PHASE_SETTLING {
		// If an alloc lands from now on, the drain goes through its stages again, and each is verified again.
		d.Phase, d.Stage, d.EmptiedAt = ebbv1.Phase_PHASE_SETTLING, ebbv1.Stage_STAGE_WORK, ds.Stamp()
		ds.SaveProgress(d)
	}
	for _, departure := range d.Departures {
		if departure.AwaitsReplacement || departure.IgnoresCordon {
			if ds.settling[departure.JobId] == nil {
				ds.settling[departure.JobId] = map[string]bool{}
			}
			ds.settling[departure.JobId][d.Node.Id] = true
		}
	}
	switch surges := explain.SurgeBlockers(ds.Snapshot, d.Node.Id); {
	case len(surges) > 0 && ds.Now.Sub(d.EmptiedAt.AsTime()) >= rules.SurgeWait:
		ds.End(d, ebbv1.EndReason_END_REASON_SURGE_LEFT, "the node is empty, and extra copies are left: "+surges[0].Message)
	case len(surges) > 0 || !rules.Settled(ds.Snapshot, d):
		ds.cordons.clearStep(hold)
	case ds.cordons.require(hold, &ebbv1.Step{DrainId: d.Id, Kind: ebbv1.StepKind_STEP_KIND_MARK, Stage: ebbv1.Stage_STAGE_EMPTY}):
		ds.End(d, ebbv1.EndReason_END_REASON_EMPTY, emptyMessage(d))
	}
}

// readyToMark reports whether d as a whole waits for nothing but the last inspection of its node.
func readyToMark(snap state.Snapshot, d *ebbv1.Drain) bool {
	settling := &ebbv1.Drain{
		Node: d.Node, Departures: d.Departures, IdleVolumes: d.IdleVolumes, Settle: d.Settle, Deadline: d.Deadline, PausedAt: d.PausedAt,
		EmptiedAt: cmp.Or(d.EmptiedAt, timestamppb.New(snap.Now)),
	}
	return rules.Emptied(snap, d) && rules.Settled(snap, settling) && len(snap.State.Surges.On(d.Node.Id)) == 0
}

// syncDepartures updates d's departures from the node's allocs. It returns false if it had to fail the drain.
func (ds *Drains) syncDepartures(d *ebbv1.Drain) bool {
	before, exempt, hadProgress := len(d.Departures), rules.Exempt(ds.Snapshot, d), state.MayHaveProgress(d)
	d.Departures = slices.DeleteFunc(d.Departures, func(departure *ebbv1.Departure) bool {
		a := ds.Mirror.Alloc(departure.Alloc.Id)
		return !departure.Left && departure.MovedAt == nil && a != nil && exempt(a)
	})
	arrivals := rules.Arrivals(ds.Snapshot, d)
	if len(arrivals) == 0 && len(d.Departures) == before {
		return true
	}

	departures := slices.Concat(d.Departures, arrivals)
	if proto.Size(&ebbv1.Drain{Departures: departures}) > maxDeparturesBytes {
		ds.End(d, ebbv1.EndReason_END_REASON_TOO_MANY_ALLOCS, fmt.Sprintf("the node has %s, more than a drain can list", words.Count(len(departures), ds.AllocWord())))
		return false
	}
	if d.Departures = departures; hadProgress && !state.MayHaveProgress(d) {
		ds.Write(state.RemoveProgress(d.Node))
	}
	rules.MarkForced(ds.Snapshot, d)
	ds.noteOverrides(d)
	ds.SaveProgress(d)
	return true
}

// UpToDate reports whether the log shows all that has happened to a node, and its last cordon is not being lifted. A cordon that a gate keeps
// in place can be used again.
func (ds *Drains) UpToDate(nodeID string) bool {
	lifting := state.Releasing(ds.State.Hold(nodeID)) && !rules.ReleaseHeld(ds.Snapshot, nodeID)
	return !lifting && rules.NodeChange(ds.Snapshot, nodeID) == ebbv1.NodeChange_NODE_CHANGE_UNSPECIFIED &&
		rules.AlertFor(ds.Snapshot, nodeID).Change != ebbv1.NodeChange_NODE_CHANGE_CLEARED
}

// Start starts a scheduled drain. It returns false, and does nothing, while the node is not UpToDate.
func (ds *Drains) Start(d *ebbv1.Drain) bool {
	defer ds.Checkpoint()
	if !ds.UpToDate(d.Node.Id) {
		return false
	}
	if ds.Mirror.Node(d.Node.Id).Down {
		ds.End(d, ebbv1.EndReason_END_REASON_NODE_DOWN, "the node is down, so nothing on it can be seen to exit; ebb has left it as it is")
		return true
	}
	d.Overridden = rules.StartOverrides(ds.Snapshot, d)
	ds.gates.Withdraw(d.Node.Id, ebbv1.StepPoint_STEP_POINT_START)
	d.Phase, d.StartedAt, d.Notice = ebbv1.Phase_PHASE_CORDONING, ds.Stamp(), ds.Serial()
	rules.StartClocks(ds.Snapshot, d)
	rules.SyncClocks(ds.Snapshot, d)
	ds.queues.Started(d)
	ds.cordons.Place(d)
	ds.SaveProgress(d)
	ds.Emit(wire.DrainStarted, &ebbv1.DrainStarted{
		DrainId: d.Id, Node: d.Node, Requests: d.Requests, At: d.StartedAt, Deadline: d.Deadline, OnDeadline: d.OnDeadline,
	})
	return true
}

// SaveProgress saves a drain that has made progress, and touches its node.
func (ds *Drains) SaveProgress(d *ebbv1.Drain) {
	d.AdvancedAt = ds.Stamp()
	ds.SaveDrain(d)
	ds.dirty[d.Node.Id] = true
}
