// Package watcher is the nodewatcher, the jobwatcher and the deadline service without
// their I/O. Each reads records and says what it sees until the log reflects it, so
// its messages may be lost, repeated or late, and it may run twice.
package watcher

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/state"
)

const (
	// RepeatInterval is how often a watcher says again what the log has not taken up.
	RepeatInterval = time.Second
	// BatchSize bounds the entries of one message.
	BatchSize = 2000
)

// Watcher turns the mirror and the log into messages for the coordinator.
type Watcher interface {
	// ApplyMirror takes in an update of the mirror.
	ApplyMirror(u state.MirrorUpdate, now time.Time)
	// ApplyLog takes in an update of the log.
	ApplyLog(u state.LogUpdate)
	// Poll returns what there is to say at now, and when to ask again if no update comes first.
	Poll(now time.Time) (messages []proto.Message, next time.Time)
	// Problem says why the watcher cannot do its work at now, or is empty.
	Problem(now time.Time) string
}

// Follower keeps a world up to date, and notes which nodes and jobs want another look.
type Follower struct {
	state.Snapshot
	DirtyNodes, DirtyJobs map[string]bool
	RepeatAt              time.Time
}

func NewFollower() Follower {
	return Follower{Snapshot: state.Snapshot{Mirror: state.NewMirror(), State: state.New()}, DirtyNodes: map[string]bool{}, DirtyJobs: map[string]bool{}}
}

// Apply applies an update of the log, and reports whether the coordinator is new. It has heard nothing, so it is told everything.
func (f *Follower) Apply(u state.LogUpdate, touched func(nodeID, jobID string)) (isNew bool) {
	epoch := f.State.Head.GetLease().GetEpoch()
	f.State.Apply(u, touched)
	if isNew = f.State.Head.GetLease().GetEpoch() != epoch; isNew {
		f.RepeatAt = time.Time{}
	}
	return isNew
}

// BeginPoll sets the time of a poll. It reports whether anything may be said, and whether everything is to be said again.
func (f *Follower) BeginPoll(now time.Time) (fresh, repeat bool) {
	f.Now = now
	if !f.Mirror.Fresh(now) {
		return false, false
	}
	if repeat = !now.Before(f.RepeatAt); repeat {
		f.RepeatAt = now.Add(RepeatInterval)
	}
	return true, repeat
}

// Problem implements Watcher.
func (f *Follower) Problem(now time.Time) string { return f.Mirror.Problem(now) }

func Batches[T any](entries []T, message func([]T) proto.Message) []proto.Message {
	var messages []proto.Message
	for batch := range slices.Chunk(entries, BatchSize) {
		messages = append(messages, message(batch))
	}
	return messages
}
