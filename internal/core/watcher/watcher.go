// Package watcher is what the nodewatcher, the jobwatcher and the deadline service have in common. Each reads records, and repeats what it sees
// until the log shows it. So its messages may be lost, repeated or late, and two copies of it may run.
package watcher

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/state"
)

const (
	// RepeatInterval is how often a watcher repeats what the log does not show yet.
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
	// Poll returns the messages to send at now, and when to poll again if no update comes first.
	Poll(now time.Time) (messages []proto.Message, next time.Time)
	// Problem says why the watcher cannot do its work at now, or is empty.
	Problem(now time.Time) string
}

// Follower keeps a snapshot up to date, and tracks the nodes and jobs to look at in the next poll.
type Follower struct {
	state.Snapshot
	DirtyNodes, DirtyJobs map[string]bool
	RepeatAt              time.Time
}

// NewFollower returns a Follower with an empty snapshot.
func NewFollower() Follower {
	return Follower{Snapshot: state.Snapshot{Mirror: state.NewMirror(), State: state.New()}, DirtyNodes: map[string]bool{}, DirtyJobs: map[string]bool{}}
}

// Apply applies an update of the log, and reports whether a new coordinator leads. A new coordinator has received no reports, so the next poll
// repeats them all.
func (f *Follower) Apply(u state.LogUpdate, touched func(nodeID, jobID string)) (isNew bool) {
	epoch := f.State.Head.GetLease().GetEpoch()
	f.State.Apply(u, touched)
	if isNew = f.State.Head.GetLease().GetEpoch() != epoch; isNew {
		f.RepeatAt = time.Time{}
	}
	return isNew
}

// BeginPoll sets the time of a poll. It reports whether the mirror is fresh enough to report anything, and whether a repeat is due.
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

// Batches splits entries into messages of at most BatchSize entries.
func Batches[T any](entries []T, message func([]T) proto.Message) []proto.Message {
	var messages []proto.Message
	for batch := range slices.Chunk(entries, BatchSize) {
		messages = append(messages, message(batch))
	}
	return messages
}

// Repeats has the nodes or jobs that a watcher has to look at again. The zero value has none.
type Repeats struct {
	added map[string]bool
	// waiting has those that an earlier Next had no space for. They go first.
	waiting []string
}

// Add has an id returned by a later Next.
func (r *Repeats) Add(id string) {
	if r.added == nil {
		r.added = map[string]bool{}
	}
	r.added[id] = true
}

// Next removes and returns at most BatchSize ids. To repeat more would only add to the work of a coordinator that is behind.
func (r *Repeats) Next() (ids []string) {
	if len(r.waiting) < BatchSize {
		r.waiting = append(r.waiting, state.TakeSorted(&r.added)...)
	}
	n := min(len(r.waiting), BatchSize)
	ids, r.waiting = r.waiting[:n:n], r.waiting[n:]
	return ids
}
