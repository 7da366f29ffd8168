package wire

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// The subjects on which the log republishes its events.
const (
	DrainAccepted   = "drain.accepted"
	DrainRejected   = "drain.rejected"
	DrainStarted    = "drain.started"
	DrainBlocked    = "drain.blocked"
	DrainStuck      = "drain.stuck"
	DrainComplete   = "drain.complete"
	DrainFailed     = "drain.failed"
	DrainCancelled  = "drain.cancelled"
	DrainRevoked    = "drain.revoked"
	AllocTransition = "alloc.transition"
	NodeTransition  = "node.transition"
	NodeTriggered   = "node.triggered"
	NodeOverdue     = "node.overdue"
	RollNode        = "roll.node"
	RollHalted      = "roll.halted"
	RollEnded       = "roll.ended"
	GatePassed      = "gate.passed"
	GateFailed      = "gate.failed"
)

var eventTypes = map[string]proto.Message{
	DrainAccepted:   (*ebbv1.Accepted)(nil),
	DrainRejected:   (*ebbv1.Rejected)(nil),
	DrainStarted:    (*ebbv1.DrainStarted)(nil),
	DrainBlocked:    (*ebbv1.DrainBlocked)(nil),
	DrainStuck:      (*ebbv1.DrainStuck)(nil),
	DrainComplete:   (*ebbv1.DrainEnded)(nil),
	DrainFailed:     (*ebbv1.DrainEnded)(nil),
	DrainCancelled:  (*ebbv1.DrainEnded)(nil),
	DrainRevoked:    (*ebbv1.DrainRevoked)(nil),
	AllocTransition: (*ebbv1.AllocTransition)(nil),
	NodeTransition:  (*ebbv1.NodeTransition)(nil),
	NodeTriggered:   (*ebbv1.NodeTriggered)(nil),
	NodeOverdue:     (*ebbv1.NodeOverdue)(nil),
	RollNode:        (*ebbv1.RollNode)(nil),
	RollHalted:      (*ebbv1.RollStatus)(nil),
	RollEnded:       (*ebbv1.RollStatus)(nil),
	GatePassed:      (*ebbv1.Gate)(nil),
	GateFailed:      (*ebbv1.Gate)(nil),
}

// EventSubject returns where the event with this public subject and serial is stored.
// Events are never sent on their public subjects, since a subscriber there would
// also see the writes that the stream refuses, such as a deposed leader's.
func EventSubject(public string, serial uint64) string {
	return EventPrefix + public + "." + strconv.FormatUint(serial, 10)
}

// StoredSubject is like EventSubject, but a drain's own ending is stored under the drain's id, so that it can be looked up.
func StoredSubject(public string, serial uint64, event proto.Message) string {
	if ending, ok := event.(*ebbv1.DrainEnded); ok && ending.SharedDrainId == "" {
		return EndingSubject(public, ending.DrainId)
	}
	return EventSubject(public, serial)
}

// EndingSubject returns where the log stores a drain's ending, if it has this public subject.
func EndingSubject(public, drainID string) string {
	return EventPrefix + public + ".id-" + token(drainID)
}

// IsEvent reports whether events have this public subject.
func IsEvent(public string) bool { return eventTypes[public] != nil }

// EventSubjects returns the public subjects of all events, in alphabetical order.
func EventSubjects() []string { return slices.Sorted(maps.Keys(eventTypes)) }

// EventFilter matches the events of the log that have this public subject.
func EventFilter(public string) string { return EventPrefix + public + ".*" }

// DecodeEvent reads an event of the log or of its copy. The message is nil for a kind that a later release added.
func DecodeEvent(stored string, data []byte) (public string, event proto.Message, err error) {
	public, inLog := strings.CutPrefix(stored, EventPrefix)
	if inLog {
		public = public[:strings.LastIndexByte(public, '.')]
	}
	kind, ok := eventTypes[public]
	if !ok {
		return public, nil, nil
	}
	event = kind.ProtoReflect().New().Interface()
	if err := proto.Unmarshal(data, event); err != nil {
		return "", nil, fmt.Errorf("decode %s: %w", stored, err)
	}
	return public, event, nil
}
