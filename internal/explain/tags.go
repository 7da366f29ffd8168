package explain

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const maxStatusBytes = 500

// TagStatus returns what a node should say about the drain that its tag asks for, or nil if no tag asks for one.
func TagStatus(snap state.Snapshot, node *ebbv1.Node) *ebbv1.TagStatus {
	t, tag := snap.State.Policy.NewestTag(node)
	if t == nil {
		return nil
	}
	alarm, d := snap.State.Alarm(node.Id), snap.State.Drain(node.Id)
	if !rules.Answers(alarm, t, tag) {
		return newTagStatus(snap, node, t, tag)
	}
	if d == nil {
		return state.NewTagStatus(state.ResultCancelled, "ebb no longer has a record of the drain")
	}
	word, detail := progress(snap, node, alarm, d)
	return state.DrainTagStatus(word, words.Clip(detail, maxStatusBytes), d.Id)
}

// newTagStatus is the status of a tag for which the coordinator has made no request yet. It never has a result.
func newTagStatus(snap state.Snapshot, node *ebbv1.Node, t *state.Trigger, tag *ebbv1.Tag) *ebbv1.TagStatus {
	detail := "ebb has seen the " + words.Enum(tag.Kind)
	switch rules.TagWait(snap, node.Id, t, tag) {
	case rules.TagTooRecent:
		detail = "the " + words.Enum(tag.Kind) + " has to stay for " + words.Duration(t.Lasted.AsDuration())
	case rules.OtherDrainOpen:
		detail = "an earlier drain of the node has to end first"
	case rules.NodeReturning:
		detail = "a roll or a reboot has to put the node back in service first"
	case rules.TagDue, rules.CordonChanging:
	}
	return state.NewTagStatus(state.StatusQueued, detail)
}

// progress describes d, which is the drain of the alarm or a later one. The result is complete only while ebb check would call the node safe.
func progress(snap state.Snapshot, node *ebbv1.Node, alarm *ebbv1.Alarm, d *ebbv1.Drain) (word, detail string) {
	switch safety, busy, _ := rules.CheckNode(snap, node, ""); {
	case state.Started(d):
		return state.StatusRunning, "the node is being drained"
	case state.Open(d) && d.ScheduleId == snap.State.Policy.TriggerNamed(alarm.Trigger).ScheduleID():
		return state.StatusQueued, cmp.Or(alarm.WaitsFor, "it waits its turn under the trigger's spacing and max_cordoned")
	case state.Open(d):
		return state.StatusQueued, "another request's drain of the node waits its turn"
	case d.Phase == ebbv1.Phase_PHASE_FAILED && d.Id == alarm.DrainId && alarm.RetryAt != nil:
		return state.StatusQueued, "it is tried again at " + words.Time(alarm.RetryAt.AsTime()) + ", after a failure: " + d.Ending.Message
	case d.Phase == ebbv1.Phase_PHASE_FAILED:
		return state.ResultFailed, d.Ending.Message
	case d.Phase == ebbv1.Phase_PHASE_CANCELLED:
		return state.ResultCancelled, strings.TrimPrefix(d.Ending.Message, "cancelled: ")
	case safety == rules.StepPending && rules.AwaitedEmptyStep(snap, node, "", safety) == "":
		return state.ResultFailed, GateBlocker(snap, rules.EmptyGate(snap, node.Id)).Message
	case safety == rules.StepPending:
		return state.StatusRunning, "the node is empty, and waits for " + StepName(rules.EmptyGate(snap, node.Id))
	case safety == rules.Safe && state.RollMayLift(snap.State.Hold(node.Id)):
		return state.ResultCancelled, "the node is empty only for a roll or a reboot, after which it goes back into service"
	case safety == rules.Safe:
		return state.ResultComplete, "the node is empty"
	case safety == rules.Busy:
		return state.ResultFailed, "the drain completed, but the node now has " + busy[0].Name
	default:
		return state.ResultCancelled, "the node is back in service"
	}
}

// Inapplicable says that a trigger cannot fire on this kind of cluster.
func Inapplicable(snap state.Snapshot, t *state.Trigger) string {
	return fmt.Sprintf("the trigger for %s never fires: %s is for %s, and this cluster is %s",
		t.Name, words.Enum(t.Tag.Kind), rules.ClusterFor(t.Tag.Kind), snap.Mirror.Head.GetCluster())
}
