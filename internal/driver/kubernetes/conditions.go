package kubernetes

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// The condition's type and reason, its message, and the events' reasons and type are those of draino,
// which alerts are written against.
const (
	conditionType   = "DrainScheduled"
	conditionReason = "Draino"
)

const (
	markInterval = 50 * time.Millisecond
	markTimeout  = 10 * time.Second
)

// milestone is a step in a drain's progress, which is shown as an event.
type milestone struct {
	reason, message string
	at              time.Time
	// outcome is how the node condition describes a drain that has ended. It is empty until then.
	outcome string
}

func milestones(d *ebbv1.Drain) []milestone {
	all := []milestone{{reason: "DrainScheduled", message: "Will drain node (ebb drain " + d.Id + ")", at: d.RequestedAt.AsTime()}}
	if d.StartedAt != nil {
		all = append(all, milestone{reason: "DrainStarting", message: "Draining node", at: d.StartedAt.AsTime()})
	}
	switch e := d.Ending; e.GetPhase() {
	case ebbv1.Phase_PHASE_COMPLETE:
		return append(all, milestone{"DrainSucceeded", "Drained node", e.EndedAt.AsTime(), "Completed"})
	case ebbv1.Phase_PHASE_FAILED:
		return append(all, milestone{"DrainFailed", "Draining failed: " + words.Clip(e.Message, 900), e.EndedAt.AsTime(), "Failed"})
	case ebbv1.Phase_PHASE_CANCELLED:
		return append(all, milestone{"DrainCancelled", "Draining stopped: " + words.Clip(e.Message, 900), e.EndedAt.AsTime(), "Cancelled"})
	default:
		return all
	}
}

func conditionOf(history []milestone) corev1.NodeCondition {
	first, last := history[0], history[len(history)-1]
	c := corev1.NodeCondition{
		Type: conditionType, Status: corev1.ConditionTrue, Reason: conditionReason,
		Message:           "Drain activity scheduled " + first.at.Format(time.RFC3339),
		LastHeartbeatTime: metav1.NewTime(last.at), LastTransitionTime: metav1.NewTime(first.at),
	}
	if last.outcome != "" {
		c.Status, c.LastTransitionTime = corev1.ConditionFalse, c.LastHeartbeatTime
		c.Message += fmt.Sprintf(" | %s: %s", last.outcome, last.at.Format(time.RFC3339))
	}
	return c
}

// conditionWriter shows the progress of drains as node conditions and events.
type conditionWriter struct{ client *client }

// ShowDrain implements driver.ConditionWriter.
func (cw *conditionWriter) ShowDrain(ctx context.Context, drain *ebbv1.Drain) error {
	if drain.Phase != ebbv1.Phase_PHASE_SCHEDULED {
		return cw.showStarted(ctx, drain)
	}
	// The drain waits for the node condition, and fails if it cannot be set.
	marking, cancel := context.WithTimeout(ctx, markTimeout)
	defer cancel()
	history := milestones(drain)
	for last := error(nil); ; {
		err := cw.setCondition(marking, drain.Node.Name, conditionOf(history))
		if err == nil {
			return cw.client.explain("record the drain's events", cw.recordEvents(ctx, drain, history))
		}
		if marking.Err() == nil || last == nil {
			last = cw.client.explain("set the node's condition", err)
		}
		select {
		case <-time.After(markInterval):
		case <-marking.Done():
			return driver.Because(last, driver.ErrUnmarked)
		}
	}
}

func (cw *conditionWriter) showStarted(ctx context.Context, drain *ebbv1.Drain) error {
	n, err := cw.client.core.Nodes().Get(ctx, drain.Node.Name, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return cw.client.explain("read the node", err)
	}
	history := milestones(drain)
	var condition, annotation error
	if err == nil && string(n.UID) == drain.Node.Id {
		if _, left := n.Annotations[cordonKey]; left && !ownsCordon(n) {
			annotation = cw.client.editNode(ctx, &ebbv1.Node{Id: drain.Node.Id, Name: n.Name}, func(now *ebbv1.Node, patch *mergePatch) {
				if !now.OwnCordon {
					patch.Metadata.Annotations[cordonKey] = nil
				}
			})
		}
		condition = cw.setCondition(ctx, n.Name, conditionOf(history))
	}
	// One missing permission does not keep the rest from being shown.
	return cmp.Or(cw.client.explain("record the drain's events", cw.recordEvents(ctx, drain, history)),
		cw.client.explain("set the node's condition", condition), annotation)
}

func (cw *conditionWriter) setCondition(ctx context.Context, node string, condition corev1.NodeCondition) error {
	// Conditions merge by type, so the kubelet's stay.
	patch, err := json.Marshal(map[string]map[string][]corev1.NodeCondition{"status": {"conditions": {condition}}})
	if err == nil {
		cw.client.limiter.Reserve()
		_, err = cw.client.core.Nodes().Patch(ctx, node, types.StrategicMergePatchType, patch, metav1.PatchOptions{FieldManager: manager}, "status")
	}
	return err
}

// recordEvents names each event for its drain and reason, so that a repeat adds nothing.
func (cw *conditionWriter) recordEvents(ctx context.Context, drain *ebbv1.Drain, history []milestone) error {
	for _, m := range history {
		// The server deletes events after an hour, and an old one must not be created again.
		if time.Since(m.at) > time.Hour/2 && (m != history[len(history)-1] || drain.Revoked) {
			continue
		}
		cw.client.limiter.Reserve()
		name := "ebb." + drain.Id + "." + strings.ToLower(m.reason)
		if err := cw.client.createEvent(ctx, newEvent(name, nodeReference(drain.Node), m.reason, m.message, m.at)); err != nil {
			return err
		}
	}
	return nil
}
