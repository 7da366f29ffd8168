package explain

import (
	"cmp"
	"slices"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Check answers the query whether a node is safe to switch off now.
func Check(snap state.Snapshot, q *ebbv1.CheckQuery) *ebbv1.CheckReply {
	reply := &ebbv1.CheckReply{Safe: new(false), Stale: !snap.Mirror.Fresh(snap.Now)}
	node, err := snap.Mirror.Resolve(q.Node)
	d := snap.State.Drain(node.GetId())
	if err == nil {
		reply.Node, reply.DrainId = state.NodeRef(node), d.GetId()
	}
	switch {
	case q.Node == "":
		reply.Reason, reply.Stale = "the query names no node", false
	case reply.Stale:
		reply.Reason = StaleMirror(snap)
	case err != nil:
		reply.Reason = err.Error()
	default:
		safety, busy, exempt := rules.CheckNode(snap, node, q.DrainId)
		reply.Safe, reply.Reason = new(safety == rules.Safe), map[rules.Safety]string{
			rules.NeverDrained:    "it has not been drained",
			rules.DrainOpen:       "its drain has not ended",
			rules.DrainIncomplete: "its latest drain ended as " + words.Enum(d.GetPhase()),
			rules.BackInService:   "it has been put back in service since its drain",
			rules.OtherDrain:      "no completion of drain " + words.Clip(q.DrainId, 100) + " stands for it",
			rules.Busy:            "it runs " + words.List(namesOf(busy)),
			rules.StepPending:     "it is cordoned and empty, and has not passed the step " + rules.EmptyGate(snap, node.Id).GetStep().GetSpec().GetName(),
			rules.Safe:            "it is cordoned and empty",
		}[safety]
		if safety == rules.BackInService && rules.ReleaseHeld(snap, node.Id) {
			reply.Reason = "it is being restored, and goes back into service when its steps have passed"
		} else if safety == rules.DrainIncomplete && d.Ending.Reason == ebbv1.EndReason_END_REASON_STEP_FAILED {
			reply.Reason += ": " + d.Ending.Message
		}
		reply.AwaitsStep = rules.AwaitedEmptyStep(snap, node, q.DrainId, safety)
		for _, a := range exempt {
			reply.Exempt = append(reply.Exempt, snap.Ref(a))
		}
		if safety == rules.Safe && len(exempt) > 0 {
			reply.Reason += ", but for " + words.Count(len(exempt), "exempt "+snap.AllocWord())
		}
		reply.Pauses = append(state.Pauses(snap.State.Fleet), rules.RequestPauses(snap, d)...)
		reply.Pauses = reply.Pauses[:min(len(reply.Pauses), maxBlockers)]
		if len(reply.Pauses) > 0 {
			reply.Reason += ". Note that " + Pause(reply.Pauses).Message
		}
	}
	return reply
}

// StaleMirror says why a mirror that is not fresh cannot be used.
func StaleMirror(snap state.Snapshot) string {
	return "the mirror of the cluster is stale: " + cmp.Or(snap.Mirror.Problem(snap.Now), "it is being rewritten")
}

// CordonHeld says why a cordon stays while these allocs exit. See rules.HoldsCordon.
func CordonHeld(exiting []*ebbv1.Alloc) string {
	names := slices.Sorted(slices.Values(namesOf(exiting)))
	return "waiting for " + words.List(names) + " to exit, since the scheduler would otherwise start a second run beside the first"
}

func namesOf(allocs []*ebbv1.Alloc) (names []string) {
	for _, a := range allocs {
		names = append(names, a.Name)
	}
	return names
}
