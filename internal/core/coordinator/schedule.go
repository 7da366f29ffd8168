package coordinator

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// maxSurveyed is how many of a request's nodes are searched for pinned allocs before it is answered.
const maxSurveyed = 100

// schedule gives each node of a request a drain, or joins the one that it has.
func (c *Coordinator) schedule(r *ebbv1.DrainRequest, answer *ebbv1.Accepted) error {
	if err := rules.CheckFeatures(c.Snapshot, r); err != nil {
		return err
	}
	if lacks := c.Mirror.Head.GetLacks(); lacks != "" {
		answer.Warnings = append(answer.Warnings, lacks)
	}
	if unchecked := c.Mirror.Head.GetUnchecked(); unchecked != "" && !r.GetNoRoomCheck() && !c.State.Policy.GetNoRoomCheck() {
		answer.Warnings = append(answer.Warnings, unchecked)
	}
	ref := &ebbv1.RequestRef{Id: answer.RequestId, Message: r.Message, Meta: r.Meta, RequestedBy: r.RequestedBy, At: c.stamp()}
	nodes, err := c.choose(r, answer)
	if err != nil {
		return err
	}
	for _, node := range nodes {
		switch d := c.State.Drain(node.Id); {
		case !state.Open(d) || state.HasRequest(d.Requests, ref.Id):
		case len(d.Requests) >= rules.MaxRequests:
			return fmt.Errorf("the drain of %s has been joined by %d requests, which is the limit", node.Name, len(d.Requests))
		case !r.Update && d.PodSelector != "" && r.GetPodSelector() != "" && r.GetPodSelector() != d.PodSelector:
			return fmt.Errorf("%s has a drain of the pods that match %s; wait for it, or say update", node.Name, d.PodSelector)
		}
	}

	schedule := c.openSchedule(r, ref.Id)
	for _, node := range nodes {
		d := c.State.Drain(node.Id)
		if state.Started(d) && !state.HasRequest(d.Requests, ref.Id) {
			c.endIfOver(d, r)
		}
		if !state.Open(d) {
			d = c.newDrain(node, r, ref, schedule.Id)
		} else if !state.HasRequest(d.Requests, ref.Id) {
			if r.Spacing.AsDuration() > 0 || r.OneAtATimeBy != "" || r.CordonFirst {
				answer.Warnings = append(answer.Warnings, node.Name+" already has a drain, which starts in its own turn and not by this request's schedule")
			}
			if risks := rules.UnconfirmedRisks(rules.Risks(c.Snapshot, d), r); len(risks) > 0 {
				answer.Warnings = append(answer.Warnings, fmt.Sprintf("the drain of %s keeps what was asked for earlier: %s", node.Name, strings.Join(risks, ", ")))
			}
			if ignored := c.join(d, r, ref); len(ignored) > 0 {
				answer.Warnings = append(answer.Warnings, explain.IgnoredOptions(node.Name, ignored))
			}
		}
		if rules.Urgent(d) {
			c.urgent.Add(node.Id)
		}
		answer.Nodes = append(answer.Nodes, &ebbv1.AcceptedNode{
			Node: state.NodeRef(node), DrainId: d.Id, AlreadyScheduled: d.Requests[0].Id != ref.Id,
		})
		answer.Warnings = append(answer.Warnings, explain.GraceWarnings(c.Snapshot, d)...)
		if len(answer.Nodes) <= maxSurveyed {
			answer.Warnings = append(answer.Warnings, explain.PinWarnings(c.Snapshot, d)...)
		}
		c.out.checkpoint()
	}
	c.memo = memo{}
	for _, node := range answer.Nodes {
		d := c.State.Drain(node.Node.Id)
		node.ExpectedStart = cmp.Or(d.StartedAt, c.expectedStart(d))
	}
	if pause := c.State.Fleet.Pause; pause != nil {
		answer.Warnings = append(answer.Warnings, "all drains are paused, until someone resumes them")
	}
	return nil
}

// endIfOver ends a drain whose ending is only waiting for a watcher's word, so that a new request does not share it.
func (c *Coordinator) endIfOver(d *ebbv1.Drain, r *ebbv1.DrainRequest) {
	switch change := rules.NodeChange(c.Snapshot, d.Node.Id); {
	case !c.Mirror.Fresh(c.Now):
	case change == ebbv1.NodeChange_NODE_CHANGE_UNCORDONED:
		c.nodeChanged(d.Node.Id, change)
	case !r.Update && !r.Now && d.OnDeadline == ebbv1.OnDeadline_ON_DEADLINE_FAIL && c.atDeadline(d):
		c.deadlineReached(d)
	}
}

func (c *Coordinator) newDrain(node *ebbv1.Node, r *ebbv1.DrainRequest, ref *ebbv1.RequestRef, scheduleID string) *ebbv1.Drain {
	id := sha256.Sum256(fmt.Appendf(nil, "%d %s", c.out.serial(), node.Id))
	d := &ebbv1.Drain{
		Id: fmt.Sprintf("%x", id[:8]), Node: state.NodeRef(node), Phase: ebbv1.Phase_PHASE_SCHEDULED,
		Requests: []*ebbv1.RequestRef{ref}, ScheduleId: scheduleID, Position: c.out.serial(), Zone: node.Labels[r.OneAtATimeBy],
		RequestedAt: c.stamp(), AdvancedAt: c.stamp(),
		Notice: c.out.serial(),
	}
	if hold := c.State.Hold(node.Id); hold != nil {
		last := c.State.Drain(node.Id)
		// The shutdown of a node that is out already is part of what it is out for.
		if alarm := c.State.Alarm(node.Id); !rules.IsShutdown(r) {
			hold.RestoreAfterReboot = false
			c.saveHold(hold)
		} else if alarm != nil && alarm.DrainId == last.GetId() && triggersAlone(last) {
			alarm.DrainId, alarm.RetryAt = d.Id, nil
			c.saveAlarm(alarm, false)
		}
		d.Repeat, d.ShortJobIds, d.IdleVolumes = true, last.GetShortJobIds(), last.GetIdleVolumes()
	}
	rules.SetOptions(c.Snapshot, d, r)
	c.saveDrain(d)
	c.enqueue(d)
	return d
}

func (c *Coordinator) join(d *ebbv1.Drain, r *ebbv1.DrainRequest, ref *ebbv1.RequestRef) (ignored []string) {
	d.Requests = append(d.Requests, ref)
	if state.Started(d) {
		c.running[state.ScheduleOf(ref.Id)]++
		c.dirtyNodes.Add(d.Node.Id)
	}
	ignored = rules.JoinOptions(c.Snapshot, d, r)
	if hold := c.State.Hold(d.Node.Id); hold.GetForShutdown() && !d.OnlyShuttingDown {
		hold.ForShutdown = false
		c.saveHold(hold)
	}
	c.setClock(d)
	c.saveDrain(d)
	return ignored
}
