package recovery

import (
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/lease"
	"github.com/ebb/ebb/internal/limits"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Evidence has the subjects of the events that LostEvents uses.
var Evidence = []string{wire.DrainAccepted, wire.DrainRejected, wire.DrainComplete, wire.DrainFailed, wire.DrainCancelled, wire.NodeTransition}

// LostEvents sums up the events of the commits that the log has lost. The zero value has seen none.
type LostEvents struct {
	// open has the drains that have not ended, by id.
	open     map[string]*ebbv1.DrainEnded
	cordoned map[string]bool
	answers  map[string]*ebbv1.Accepted
	// pauses is the number of pauses that no resume has followed. An answer does not say which pause it concerns.
	pauses        int
	answeredUntil *timestamppb.Timestamp
}

// Add takes in the next event, with the time at which EBB_EVENTS stored it.
func (l *LostEvents) Add(event proto.Message, at time.Time) {
	if l.open == nil {
		l.open, l.cordoned, l.answers = map[string]*ebbv1.DrainEnded{}, map[string]bool{}, map[string]*ebbv1.Accepted{}
	}
	switch m := event.(type) {
	case *ebbv1.Accepted:
		l.answeredUntil, l.answers[m.RequestId] = timestamppb.New(at), m
		l.accepted(m)
	case *ebbv1.Rejected:
		l.answeredUntil = timestamppb.New(at)
	case *ebbv1.DrainEnded:
		l.ended(m)
	case *ebbv1.NodeTransition:
		for _, step := range m.Steps {
			if l.cordoned[step.NodeId] = true; step.Kind == ebbv1.StepKind_STEP_KIND_RELEASE {
				delete(l.cordoned, step.NodeId)
			}
		}
	}
}

func (l *LostEvents) accepted(m *ebbv1.Accepted) {
	switch m.Kind {
	case ebbv1.RequestKind_REQUEST_KIND_PAUSE:
		l.pauses++
	case ebbv1.RequestKind_REQUEST_KIND_RESUME:
		l.pauses = max(l.pauses-1, 0)
	case ebbv1.RequestKind_REQUEST_KIND_DRAIN:
		for _, n := range m.Nodes {
			if l.open[n.DrainId] == nil {
				l.open[n.DrainId] = &ebbv1.DrainEnded{DrainId: n.DrainId, Node: n.Node, RequestedAt: m.At}
			}
			l.open[n.DrainId].Requests = append(l.open[n.DrainId].Requests, &ebbv1.RequestRef{Id: m.RequestId})
		}
	default:
	}
}

func (l *LostEvents) ended(m *ebbv1.DrainEnded) {
	if shared := l.open[m.SharedDrainId]; shared != nil {
		shared.Requests = slices.DeleteFunc(shared.Requests, func(r *ebbv1.RequestRef) bool { return state.HasRequest(m.Requests, r.Id) })
	}
	if delete(l.open, m.DrainId); m.Reason == ebbv1.EndReason_END_REASON_UNCORDONED {
		delete(l.cordoned, m.Node.GetId())
	}
}

// archive returns the lost answers as messages for the log's archive, so that a repeat of one of their ids still changes nothing.
func (l *LostEvents) archive() (messages []lease.Message) {
	for _, id := range slices.Sorted(maps.Keys(l.answers)) {
		messages = append(messages, lease.Message{Subject: wire.AnswerSubject(id), Body: l.answers[id], TTL: limits.Retention})
	}
	return messages
}

// addTo adds the summary to d, as far as it fits in one message.
func (l *LostEvents) addTo(d *ebbv1.Damage) *ebbv1.Damage {
	for _, id := range slices.Sorted(maps.Keys(l.open)) {
		d.Forgotten = append(d.Forgotten, l.open[id])
	}
	d.CordonedNodeIds = append(d.CordonedNodeIds, slices.Sorted(maps.Keys(l.cordoned))...)
	if d.Paused = d.Paused || l.pauses > 0; l.answeredUntil != nil {
		d.AnsweredUntil = l.answeredUntil
	}
	for proto.Size(d) > limits.MaxPayload {
		if d.Forgotten = d.Forgotten[:len(d.Forgotten)*9/10]; len(d.Forgotten) == 0 {
			d.CordonedNodeIds = d.CordonedNodeIds[:len(d.CordonedNodeIds)*9/10]
		}
	}
	return d
}
