// Package lifecycle is the part of the coordinator that takes a drain from its cordon to its ending.
package lifecycle

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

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
	// Wake has the schedule's queue looked at again.
	Wake(scheduleID string)
}

// Drains takes each started drain through its phases.
type Drains struct {
	*txn.Txn
	cordons *Cordons
	surges  *surge.Surges
	queues  Scheduler
	// dirty has the nodes to look at in the next Advance.
	dirty map[string]bool
	// settling has, by job id, the nodes whose drains may be waiting for that job's replacements.
	settling map[string]map[string]bool
}

// New returns the Drains, Cordons and Moves of a new leader. Their first calls resume the drains and moves that the state has.
func New(t *txn.Txn, surges *surge.Surges, queues Scheduler) (*Drains, *Cordons, *Moves) {
	ds := &Drains{Txn: t, surges: surges, queues: queues, dirty: map[string]bool{}, settling: map[string]map[string]bool{}}
	ds.cordons = &Cordons{t, ds}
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

// Touch has nodes looked at in the next Advance.
func (ds *Drains) Touch(nodeIDs ...string) { state.AddAll(ds.dirty, nodeIDs) }

// MirrorChanged touches the nodes that a change to this node or job may concern.
func (ds *Drains) MirrorChanged(nodeID, jobID string) {
	if ds.State.Hold(nodeID) != nil || ds.Mirror.Node(nodeID).GetLateCordon() {
		ds.Touch(nodeID)
	}
	maps.Copy(ds.dirty, ds.settling[jobID])
}

// maxDeparturesBytes keeps a drain's record, and its ending, within a message. It allows about 3,000 allocs.
const maxDeparturesBytes = 450 << 10

// Advance takes the drain of each touched node as far as it can go. The mirror must be fresh.
func (ds *Drains) Advance() {
	for _, nodeID := range state.TakeSorted(&ds.dirty) {
		if hold := ds.State.Hold(nodeID); hold != nil {
			ds.advanceHold(hold)
		}
		ds.cordons.liftLateCordon(nodeID)
		d := ds.State.Drain(nodeID)
		if result := ds.Mirror.Result(d.GetNotice()); d.GetPhase() == ebbv1.Phase_PHASE_SCHEDULED && !rules.Urgent(d) && result.GetOutcome() == ebbv1.Outcome_OUTCOME_REFUSED {
			ds.End(d, ebbv1.EndReason_END_REASON_NOT_MARKED, "the node could not be marked as scheduled: "+result.Detail)
		}
		// A node that is down or back in service waits for the nodewatcher's report.
		if state.Cordoned(d) && rules.NodeChange(ds.Snapshot, nodeID) == ebbv1.NodeChange_NODE_CHANGE_UNSPECIFIED {
			ds.advance(d, ds.State.Hold(nodeID))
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
		ds.SaveProgress(d)
	}
}

func (ds *Drains) advance(d *ebbv1.Drain, hold *ebbv1.Hold) {
	if !ds.syncDepartures(d) {
		return
	}
	if a, end := rules.ForcedWait(ds.Snapshot, d); a != nil && !ds.Now.Before(end) {
		why := cmp.Or(a.Obstacle, "did not exit within its grace period")
		if refusal := ds.Mirror.Result(ds.State.Move(a.Id).GetSerial()).GetDetail(); refusal != "" {
			why = "could not be stopped: " + refusal
		}
		ds.End(d, ebbv1.EndReason_END_REASON_ALLOC_STUCK, fmt.Sprintf("%s (%s) was forced, and %s", a.Name, words.ShortID(a.Id), why))
		return
	}
	if returning := rules.OnlyReturning(ds.Snapshot, d); len(returning) > 0 && len(rules.Unreported(ds.Snapshot, d)) == 0 {
		ds.End(d, ebbv1.EndReason_END_REASON_JOB_RETURNS, explain.OnlyReturning(ds.Snapshot, returning))
		return
	}
	if why := rules.NeededTooLong(ds.Snapshot, d); why != "" {
		ds.End(d, ebbv1.EndReason_END_REASON_NODE_NEEDED, why)
		return
	}
	if guarded := rules.OnlyGuarded(ds.Snapshot, d); len(guarded) > 0 {
		ds.End(d, ebbv1.EndReason_END_REASON_GUARDED, explain.OnlyGuarded(d, guarded))
		return
	}

	stage := rules.CurrentRank(ds.Snapshot, d).Stage
	if stage > d.Stage && len(rules.Unreported(ds.Snapshot, d)) > 0 {
		return
	}
	switch {
	case stage == ebbv1.Stage_STAGE_EMPTY:
		ds.settle(d, hold)
	case stage <= d.Stage || ds.cordons.require(hold, d.Id, ebbv1.StepKind_STEP_KIND_VERIFY, stage):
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
	case len(surges)+len(rules.AwaitedReplacements(ds.Snapshot, d))+len(rules.AwaitedVolumes(ds.Snapshot, d))+len(rules.AwaitedLandings(ds.Snapshot, d)) > 0:
		ds.cordons.clearStep(hold)
	case ds.cordons.require(hold, d.Id, ebbv1.StepKind_STEP_KIND_MARK, ebbv1.Stage_STAGE_EMPTY):
		message := "the node is empty"
		if d.PodSelector != "" {
			message = "the node has no pod that matches " + d.PodSelector
		}
		ds.End(d, ebbv1.EndReason_END_REASON_EMPTY, message)
	}
}

// syncDepartures updates d's departures from the node's allocs. It returns false if it had to fail the drain.
func (ds *Drains) syncDepartures(d *ebbv1.Drain) bool {
	before, exempt := len(d.Departures), rules.Exempt(ds.Snapshot, d)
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
		ds.End(d, ebbv1.EndReason_END_REASON_TOO_MANY_ALLOCS, fmt.Sprintf("the node has %d allocs, more than a drain can list", len(departures)))
		return false
	}
	d.Departures = departures
	ds.SaveProgress(d)
	return true
}

// UpToDate reports whether the log shows all that has happened to a node, and its last cordon is not being lifted.
func (ds *Drains) UpToDate(nodeID string) bool {
	return !state.Releasing(ds.State.Hold(nodeID)) && rules.NodeChange(ds.Snapshot, nodeID) == ebbv1.NodeChange_NODE_CHANGE_UNSPECIFIED &&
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
	d.Phase, d.StartedAt, d.Notice = ebbv1.Phase_PHASE_CORDONING, ds.Stamp(), ds.Serial()
	rules.StartClock(ds.Snapshot, d)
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
