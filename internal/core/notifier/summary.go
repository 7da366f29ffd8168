package notifier

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// summary describes an event to somebody who has seen no other.
type summary struct {
	at *timestamppb.Timestamp
	// about is the name of the event's node, or else the id of its request.
	about, text string
}

func summarize(event proto.Message) summary {
	switch m := event.(type) {
	case *ebbv1.Accepted:
		nodes := list(m.Nodes, func(n *ebbv1.AcceptedNode) string { return n.Node.GetName() })
		return summary{m.At, m.RequestId, join(": ", fmt.Sprintf("the %s request %s%s was accepted", words.Enum(m.Kind), m.RequestId, explain.Login(m.Caller)), nodes)}
	case *ebbv1.Rejected:
		return summary{m.At, m.RequestId, fmt.Sprintf("the request %s%s was rejected: %s", m.RequestId, explain.Login(m.Caller), m.Cause)}
	case *ebbv1.DrainStarted:
		return onNode(m.At, m.Node, "the drain has started", requests(m.Requests))
	case *ebbv1.DrainBlocked:
		return onNode(m.At, m.Node, "the drain is blocked: "+list(m.Blockers, (*ebbv1.Blocker).GetMessage))
	case *ebbv1.DrainStuck:
		blocked := words.Duration(m.At.AsTime().Sub(m.Since.AsTime()))
		return onNode(m.At, m.Node, "the drain has been blocked for "+blocked+": "+list(m.Blockers, (*ebbv1.Blocker).GetMessage), requests(m.Requests))
	case *ebbv1.DrainEnded:
		return onNode(m.EndedAt, m.Node, ending(m), requests(m.Requests))
	case *ebbv1.DrainRevoked:
		return onNode(m.At, m.Node, "the node is going back into service: "+m.Message)
	case *ebbv1.NodeTriggered:
		if m.DrainId == "" {
			return onNode(m.At, m.Node, "the trigger "+m.Trigger+" has fired, as a dry run")
		}
		return onNode(m.At, m.Node, "the trigger "+m.Trigger+" has fired")
	case *ebbv1.NodeOverdue:
		return onNode(m.At, m.Node, "did not return: "+m.Message, "request "+m.RequestId)
	case *ebbv1.RollNode:
		return onNode(m.At, m.Node, join(": ", words.Enum(m.Phase)+" in the roll "+m.RequestId, m.Message), step(state.CurrentStep(m), nil))
	case *ebbv1.RollStatus:
		counts := fmt.Sprintf("%d of %s done, %d skipped, %d failed", m.Done, words.Count(m.Total, "node"), m.Skipped, m.Failed)
		return summary{m.At, m.Request.GetId(), join("; ", "roll "+m.Request.GetId()+": "+words.Enum(m.State), counts, m.Blocker.GetMessage(), request(m.Request))}
	case *ebbv1.Gate:
		return onNode(m.Step.GetEndedAt(), m.Node, step(m.Step, m.Alloc))
	case *ebbv1.AllocTransition:
		return summary{at: m.At, text: "stopping " + list(m.Jobs, func(job *ebbv1.JobMoves) string { return words.Moves(m.Cluster, len(job.Moves), job.Job) })}
	case *ebbv1.NodeTransition:
		return summary{at: m.At, text: "orders for nodes: " + list(m.Steps, func(s *ebbv1.Step) string { return words.Enum(s.Kind) + " " + s.NodeName })}
	default:
		return summary{}
	}
}

func onNode(at *timestamppb.Timestamp, node *ebbv1.NodeRef, parts ...string) summary {
	return summary{at, node.GetName(), node.GetName() + ": " + join("; ", parts...)}
}

func ending(e *ebbv1.DrainEnded) string {
	text := "the drain"
	if e.SharedDrainId != "" {
		text = "one request's part of the drain"
	}
	switch e.Phase {
	case ebbv1.Phase_PHASE_COMPLETE:
		text += fmt.Sprintf(" is complete after %s, with %s gone", words.Duration(e.EndedAt.AsTime().Sub(e.StartedAt.AsTime())), words.Count(e.AllocsLeft, words.Alloc(e.Cluster)))
	case ebbv1.Phase_PHASE_FAILED:
		text += " has failed: " + e.Message
	default:
		text += " has stopped: " + e.Message
	}
	overridden := list(e.Overridden, func(gate *ebbv1.OverriddenGate) string { return explain.Overridden(e.Cluster, gate) })
	short := list(e.Short, func(job *ebbv1.ShortJob) string { return words.Job(e.Cluster, job.Job) })
	return join("; ", text, labelled("forced", list(e.Forced, (*ebbv1.AllocRef).GetName)), labelled("overridden", overridden),
		labelled("steps still to run", words.List(e.EmptySteps)), labelled("had not left", list(e.Remaining, (*ebbv1.AllocRef).GetName)),
		labelled("short of healthy copies", short))
}

// step describes a step, which may be nil. alloc is nil unless the step guards one.
func step(s *ebbv1.StepStatus, alloc *ebbv1.AllocRef) string {
	if s.GetState() == ebbv1.StepState_STEP_STATE_UNSPECIFIED {
		return ""
	}
	text := join(" for ", "the step "+s.Spec.GetName(), alloc.GetName())
	switch s.State {
	case ebbv1.StepState_STEP_STATE_DONE:
		return text + " is done"
	case ebbv1.StepState_STEP_STATE_FAILED:
		text += " has failed"
	default:
		text += " is " + words.Enum(s.State)
	}
	return join(": ", text, s.Message)
}

func requests(refs []*ebbv1.RequestRef) string { return list(refs, request) }

func request(r *ebbv1.RequestRef) string {
	var meta []string
	for _, key := range slices.Sorted(maps.Keys(r.GetMeta())) {
		meta = append(meta, key+"="+r.Meta[key])
	}
	return join(": ", "request "+r.GetId()+explain.By(r.GetRequestedBy(), r.GetCaller()), r.GetMessage(), words.List(meta))
}

func list[T any](items []T, name func(T) string) string {
	names := make([]string, len(items))
	for i, item := range items {
		names[i] = name(item)
	}
	return words.List(names)
}

func labelled(label, text string) string {
	if text == "" {
		return ""
	}
	return label + ": " + text
}

// join joins the parts that are not empty.
func join(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(parts), func(part string) bool { return part == "" }), separator)
}
