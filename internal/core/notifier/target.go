// Package notifier has the notifier's decisions: which events a target gets, what a notice says, and what follows an attempt to deliver it.
package notifier

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/webhook"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// A Target is one entry of the policy's notify list.
type Target struct {
	// Name is unique. The target's position in the events is stored under it.
	Name   string
	Server webhook.Target
	// Events has public subjects, in alphabetical order.
	Events []string
	Format Format
	// Source tells this ebb's notices from another's. It may be empty.
	Source string
	// StuckAfter is 0 unless Events has drain.stuck.
	StuckAfter time.Duration
}

// A Format is the form of a notice's body.
type Format string

// The formats, as the policy spells them.
const (
	CloudEvents Format = "cloudevents"
	Slack       Format = "slack"
)

// DefaultStuckAfter applies to a target that has drain.stuck and no time of its own.
const DefaultStuckAfter = 10 * time.Minute

// DefaultEvents are those of a target that lists none.
var DefaultEvents = []string{wire.DrainComplete, wire.DrainFailed, wire.DrainStuck, wire.GateFailed, wire.NodeOverdue, wire.RollEnded, wire.RollHalted}

// Wants reports whether an event on one of the target's subjects is for it. all has every target of the policy.
//
// A drain.stuck is for the targets that have its time. If none has, the time has been changed since, and all of them get the event so that it is not lost.
func (t Target) Wants(event proto.Message, all []Target) bool {
	stuck, ok := event.(*ebbv1.DrainStuck)
	if !ok {
		return true
	}
	matches := func(other Target) bool { return other.StuckAfter == stuck.StuckAfter.AsDuration() }
	return matches(t) || !slices.ContainsFunc(all, matches)
}

// Starts has, for each of a target's subjects, the time since which the target has asked for it.
type Starts map[string]time.Time

// With returns the starts for these subjects. A subject that is new starts at now.
func (s Starts) With(subjects []string, now time.Time) Starts {
	next := Starts{}
	for _, subject := range subjects {
		if next[subject] = s[subject]; next[subject].IsZero() {
			next[subject] = now
		}
	}
	return next
}

// Covers reports whether the target had asked for a subject when an event was stored on it, and still does.
func (s Starts) Covers(subject string, storedAt time.Time) bool {
	start, asked := s[subject]
	return asked && !storedAt.Before(start)
}
