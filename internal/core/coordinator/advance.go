package coordinator

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// maxDeparturesBytes keeps a drain's record, and its ending, within a message. It is some 3,000 allocs.
const maxDeparturesBytes = 450 << 10

// advanceDirty takes each node that something has happened to as far as it can go. The view is fresh.
func (c *Coordinator) advanceDirty() {
	for _, nodeID := range c.dirtyNodes.Take() {
		if hold := c.State.Hold(nodeID); hold != nil {
			c.advanceHold(hold)
		}
		c.liftLateCordon(nodeID)
		d := c.State.Drain(nodeID)
		if result := c.Mirror.Result(d.GetNotice()); d.GetPhase() == ebbv1.Phase_PHASE_SCHEDULED && !rules.Urgent(d) && result.GetOutcome() == ebbv1.Outcome_OUTCOME_REFUSED {
			c.end(d, ebbv1.EndReason_END_REASON_NOT_MARKED, "the node could not be marked as scheduled: "+result.Detail)
		}
		// A node that is down or back in service waits for the nodewatcher's report.
		if state.Cordoned(d) && rules.NodeChange(c.Snapshot, nodeID) == ebbv1.NodeChange_NODE_CHANGE_UNSPECIFIED {
			c.advance(d, c.State.Hold(nodeID))
		}
		if state.Started(d) && !proto.Equal(d.DueAt, c.due(d)) {
			c.saveDrain(d)
		}
		// It is as far as it can go, whatever it did on the way.
		delete(c.dirtyNodes, nodeID)
		c.out.checkpoint()
	}
}

// begin takes stock of a node whose cordon has been seen.
func (c *Coordinator) begin(d *ebbv1.Drain) {
	if c.adopt(d) {
		d.Node = state.NodeRef(c.Mirror.Node(d.Node.Id))
		if !d.Repeat {
			d.IdleVolumes = c.Mirror.Node(d.Node.Id).DetachingVolumes
		}
		d.Phase, d.Stage, d.CordonedAt = ebbv1.Phase_PHASE_DRAINING, ebbv1.Stage_STAGE_WORK, c.stamp()
		c.progress(d)
	}
}

func (c *Coordinator) advance(d *ebbv1.Drain, hold *ebbv1.Hold) {
	if !c.adopt(d) {
		return
	}
	if a, end := rules.ForcedWait(c.Snapshot, d); a != nil && !c.Now.Before(end) {
		why := cmp.Or(a.Obstacle, "did not exit within its grace period")
		if refusal := c.Mirror.Result(c.State.Move(a.Id).GetSerial()).GetDetail(); refusal != "" {
			why = "could not be stopped: " + refusal
		}
		c.end(d, ebbv1.EndReason_END_REASON_ALLOC_STUCK, fmt.Sprintf("%s (%s) was forced, and %s", a.Name, words.ShortID(a.Id), why))
		return
	}
	if returning := rules.OnlyReturning(c.Snapshot, d); len(returning) > 0 && len(rules.Unreported(c.Snapshot, d)) == 0 {
		c.end(d, ebbv1.EndReason_END_REASON_JOB_RETURNS, explain.OnlyReturning(c.Snapshot, returning))
		return
	}
	if why := rules.NeededTooLong(c.Snapshot, d); why != "" {
		c.end(d, ebbv1.EndReason_END_REASON_NODE_NEEDED, why)
		return
	}
	if guarded := rules.OnlyGuarded(c.Snapshot, d); len(guarded) > 0 {
		c.end(d, ebbv1.EndReason_END_REASON_GUARDED, explain.OnlyGuarded(d, guarded))
		return
	}

	stage := rules.CurrentRank(c.Snapshot, d).Stage
	if stage > d.Stage && len(rules.Unreported(c.Snapshot, d)) > 0 {
		return
	}
	switch {
	case stage == ebbv1.Stage_STAGE_EMPTY:
		c.settle(d, hold)
	case stage <= d.Stage || c.require(hold, d.Id, ebbv1.StepKind_STEP_KIND_VERIFY, stage):
		// Going back, for an alloc that has landed, needs no verifying.
		c.clearStep(hold)
		c.enter(d, stage)
	default:
		c.enter(d, d.Stage)
	}
}

// enter puts d in the phase that goes with a stage.
func (c *Coordinator) enter(d *ebbv1.Drain, stage ebbv1.Stage) {
	phase := ebbv1.Phase_PHASE_STOPPING_SYSTEM
	if stage == ebbv1.Stage_STAGE_WORK {
		phase = ebbv1.Phase_PHASE_DRAINING
	}
	if d.Phase != phase || d.Stage != stage {
		d.Phase, d.Stage, d.EmptiedAt = phase, stage, nil
		c.progress(d)
	}
}

// settle waits for the replacements and the volumes, has the bridge look at the node once more, and completes.
func (c *Coordinator) settle(d *ebbv1.Drain, hold *ebbv1.Hold) {
	if slices.ContainsFunc(d.Departures, func(departure *ebbv1.Departure) bool { return !departure.Left }) {
		c.clearStep(hold)
		return
	}
	if d.Phase != ebbv1.Phase_PHASE_SETTLING {
		// Whatever lands from here on starts over, and is verified like the first time.
		d.Phase, d.Stage, d.EmptiedAt = ebbv1.Phase_PHASE_SETTLING, ebbv1.Stage_STAGE_WORK, c.stamp()
		c.progress(d)
	}
	for _, departure := range d.Departures {
		if departure.AwaitsReplacement || departure.IgnoresCordon {
			if c.settling[departure.JobId] == nil {
				c.settling[departure.JobId] = state.IDs{}
			}
			c.settling[departure.JobId].Add(d.Node.Id)
		}
	}
	switch surges := explain.SurgeBlockers(c.Snapshot, d.Node.Id); {
	case len(surges) > 0 && c.Now.Sub(d.EmptiedAt.AsTime()) >= rules.SurgeWait:
		c.end(d, ebbv1.EndReason_END_REASON_SURGE_LEFT, "the node is empty, and extra copies are left: "+surges[0].Message)
	case len(surges)+len(rules.AwaitedReplacements(c.Snapshot, d))+len(rules.AwaitedVolumes(c.Snapshot, d))+len(rules.AwaitedLandings(c.Snapshot, d)) > 0:
		c.clearStep(hold)
	case c.require(hold, d.Id, ebbv1.StepKind_STEP_KIND_MARK, ebbv1.Stage_STAGE_EMPTY):
		message := "the node is empty"
		if d.PodSelector != "" {
			message = "the node has no pod that matches " + d.PodSelector
		}
		c.end(d, ebbv1.EndReason_END_REASON_EMPTY, message)
	}
}

// adopt brings d's departures in line with the node, and reports whether the drain goes on.
func (c *Coordinator) adopt(d *ebbv1.Drain) bool {
	before, exempt := len(d.Departures), rules.Exempt(c.Snapshot, d)
	d.Departures = slices.DeleteFunc(d.Departures, func(departure *ebbv1.Departure) bool {
		a := c.Mirror.Alloc(departure.Alloc.Id)
		return !departure.Left && departure.MovedAt == nil && a != nil && exempt(a)
	})
	arrivals := rules.Arrivals(c.Snapshot, d)
	if len(arrivals) == 0 && len(d.Departures) == before {
		return true
	}

	departures := slices.Concat(d.Departures, arrivals)
	if proto.Size(&ebbv1.Drain{Departures: departures}) > maxDeparturesBytes {
		c.end(d, ebbv1.EndReason_END_REASON_TOO_MANY_ALLOCS, fmt.Sprintf("the node has %d allocs, more than a drain can list", len(departures)))
		return false
	}
	d.Departures = departures
	c.progress(d)
	return true
}
