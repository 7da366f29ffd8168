package intake

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/wire"

	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// maxInspected is how many of a request's nodes are searched for pinned and gated allocs before it is answered.
const maxInspected = 100

// Drain gives each node of a request a drain, or joins the one that it has.
func (h *Handler) Drain(r *ebbv1.DrainRequest, answer *ebbv1.Accepted) error {
	if err := cmp.Or(rules.CheckFeatures(h.Snapshot, r), h.checkNoRoll(answer.RequestId)); err != nil {
		return err
	}
	h.warnOfPermissions(r, answer)
	ref := &ebbv1.RequestRef{Id: answer.RequestId, Message: r.Message, Meta: r.Meta, RequestedBy: r.RequestedBy, At: h.Stamp(), Caller: answer.Caller}
	nodes, err := h.choose(r, answer)
	if err != nil {
		return err
	}
	for _, node := range nodes {
		if d := h.State.Drain(node.Id); state.Open(d) && !state.HasRequest(d.Requests, ref.Id) && len(d.Requests) >= rules.MaxRequests {
			return fmt.Errorf("the drain of %s has been joined by %d requests, which is the limit", node.Name, len(d.Requests))
		}
	}

	schedule := h.queues.OpenSchedule(r, ref.Id)
	for _, node := range nodes {
		d := h.State.Drain(node.Id)
		if state.Open(d) && !state.HasRequest(d.Requests, ref.Id) && h.drains.AboutToEnd(d, r) {
			h.drains.EndNow(d)
		}
		if !state.Open(d) {
			d = h.newDrain(node, r, ref, schedule.Id)
		} else if !state.HasRequest(d.Requests, ref.Id) {
			if r.Spacing.AsDuration() > 0 || r.OneAtATimeBy != "" || r.CordonFirst {
				answer.Warnings = append(answer.Warnings, node.Name+" already has a drain, which starts in its own turn and not by this request's schedule")
			}
			if risks := rules.UnconfirmedRisks(rules.Risks(h.Snapshot, d), r); len(risks) > 0 {
				answer.Warnings = append(answer.Warnings, fmt.Sprintf("the drain of %s keeps what was asked for earlier: %s", node.Name, strings.Join(risks, ", ")))
			}
			if !rules.IsShutdown(r) {
				answer.Warnings = append(answer.Warnings, explain.JoinsRoll(h.Snapshot, d)...)
			}
			answer.Warnings = append(answer.Warnings, explain.JoinWarnings(node.Name, h.join(d, node, r, ref))...)
		}
		h.queues.Expedite(d)
		answer.Nodes = append(answer.Nodes, &ebbv1.AcceptedNode{
			Node: state.NodeRef(node), DrainId: d.Id, AlreadyScheduled: d.Requests[0].Id != ref.Id,
		})
		answer.Warnings = append(answer.Warnings, explain.GraceWarnings(h.Snapshot, d)...)
		if len(answer.Nodes) <= maxInspected {
			answer.Warnings = append(answer.Warnings, explain.PinWarnings(h.Snapshot, d)...)
			for _, warning := range explain.GateWarnings(h.Snapshot, d) {
				if !slices.Contains(answer.Warnings, warning) {
					answer.Warnings = append(answer.Warnings, warning)
				}
			}
		}
		h.Checkpoint()
	}
	for _, node := range answer.Nodes {
		d := h.State.Drain(node.Node.Id)
		node.ExpectedStart = cmp.Or(d.StartedAt, h.queues.ExpectedStart(d))
	}
	for _, pause := range rules.PausesOf(h.Snapshot, &ebbv1.Drain{TerminatesAt: r.TerminatesAt}) {
		answer.Warnings = append(answer.Warnings, explain.PauseNote(pause))
	}
	answer.Digest = wire.Digest(r)
	return nil
}

func (h *Handler) warnOfPermissions(r *ebbv1.DrainRequest, answer *ebbv1.Accepted) {
	if missing := h.Mirror.Head.GetLacks(); missing != "" {
		answer.Warnings = append(answer.Warnings, missing)
	}
	if unchecked := h.Mirror.Head.GetUnchecked(); unchecked != "" && !r.GetNoRoomCheck() && !h.State.Policy.GetNoRoomCheck() {
		answer.Warnings = append(answer.Warnings, unchecked)
	}
}

func (h *Handler) newDrain(node *ebbv1.Node, r *ebbv1.DrainRequest, ref *ebbv1.RequestRef, scheduleID string) *ebbv1.Drain {
	id := sha256.Sum256(fmt.Appendf(nil, "%d %s", h.Serial(), node.Id))
	d := &ebbv1.Drain{
		Id: fmt.Sprintf("%x", id[:8]), Node: state.NodeRef(node), Phase: ebbv1.Phase_PHASE_SCHEDULED,
		ScheduleId: scheduleID, Position: h.Serial(), Zone: node.Labels[r.OneAtATimeBy],
		RequestedAt: h.Stamp(), AdvancedAt: h.Stamp(),
		Notice: h.Serial(),
	}
	if hold := h.State.Hold(node.Id); rules.OutOfService(h.Snapshot, node.Id) {
		last := h.State.Drain(node.Id)
		// If the node is already out of service, its shutdown counts as part of the reason for which it was taken out.
		if alarm := h.State.Alarm(node.Id); !rules.IsShutdown(r) {
			hold.RestoreAfterReboot = false
			h.SaveHold(hold)
		} else if alarm != nil && alarm.DrainId == last.GetId() && triggersAlone(last) {
			alarm.DrainId, alarm.RetryAt = d.Id, nil
			h.SaveAlarm(alarm, false)
		}
		d.Repeat, d.ShortJobIds, d.IdleVolumes = true, last.GetShortJobIds(), last.GetIdleVolumes()
	} else if hold.GetRestoreAfterReboot() && !rules.IsShutdown(r) {
		hold.RestoreAfterReboot = false
		h.SaveHold(hold)
	}
	rules.Join(h.Snapshot, d, r, ref, &ebbv1.Member{})
	h.SaveDrain(d)
	h.queues.Enqueue(d)
	return d
}

func (h *Handler) join(d *ebbv1.Drain, node *ebbv1.Node, r *ebbv1.DrainRequest, ref *ebbv1.RequestRef) rules.Joined {
	if r.Update {
		h.retrySteps(d)
	}
	if state.HasSlot(d) {
		h.queues.Joined(state.ScheduleOf(ref.Id))
		h.drains.Touch(d.Node.Id)
	}
	joined := rules.Join(h.Snapshot, d, r, ref, &ebbv1.Member{Position: h.Serial(), Zone: node.Labels[r.OneAtATimeBy]})
	if hold := h.State.Hold(d.Node.Id); hold.GetForShutdown() && !d.OnlyShuttingDown {
		hold.ForShutdown = false
		h.SaveHold(hold)
	}
	h.drains.SyncPause(d)
	h.SaveDrain(d)
	return joined
}

// retrySteps runs the failed steps again that hold a drain's moves.
func (h *Handler) retrySteps(d *ebbv1.Drain) {
	if state.Started(d) {
		h.gates.Retry(d.Node.Id, ebbv1.StepPoint_STEP_POINT_CORDONED)
		h.gates.RetryMoves(d.Node.Id)
	}
}
