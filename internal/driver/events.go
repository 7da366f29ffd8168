package driver

import (
	"context"
	"time"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// EventWriter is a driver whose cluster keeps events about its nodes and allocs.
type EventWriter interface {
	// WriteEvent may be repeated. No drain waits for it.
	WriteEvent(ctx context.Context, event Event) error
}

// Event is something that has happened to a node, or to one of its allocs.
type Event struct {
	// Key tells the event from others with the same reason and object, so that a repeat adds nothing.
	Key    string
	Reason EventReason
	Node   *ebbv1.NodeRef
	// Alloc is nil for an event of the node itself.
	Alloc   *ebbv1.AllocRef
	Message string
	At      time.Time
}

// EventReason is the kind of an Event, as the cluster shows it.
type EventReason string

// The kinds of event. Those of a drain's phases belong to [ConditionWriter].
const (
	DrainEvicted EventReason = "DrainEvicted"
	DrainForced  EventReason = "DrainForced"
	DrainBlocked EventReason = "DrainBlocked"
	NodeOverdue  EventReason = "NodeOverdue"
)
