// Package watch is the nodewatcher, the jobwatcher and the deadline service without
// their I/O. Each reads records and says what it sees until the log reflects it, so
// its messages may be lost, repeated or late, and it may run twice.
package watch

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/cluster"
	"github.com/ebb/ebb/internal/drain"
)

const (
	// repeatInterval is how often a watcher says again what the log has not taken up.
	repeatInterval = time.Second
	// batchSize bounds the entries of one message.
	batchSize = 2000
)

// Watcher turns the mirror and the log into messages for the coordinator.
type Watcher interface {
	// Mirror takes in an update of the mirror.
	Mirror(u cluster.Update, now time.Time)
	// Follow takes in an update of the log.
	Follow(u drain.Update)
	// Poll returns what there is to say at now, and when to ask again if no update comes first.
	Poll(now time.Time) (messages []proto.Message, next time.Time)
	// Problem says why the watcher cannot do its work at now, or is empty.
	Problem(now time.Time) string
}

// follower keeps a world up to date, and notes which nodes and jobs want another look.
type follower struct {
	drain.World
	nodes, jobs cluster.IDs
	repeatAt    time.Time
}

func newFollower() follower {
	return follower{World: drain.World{View: cluster.NewView(), Log: drain.NewLog()}, nodes: cluster.IDs{}, jobs: cluster.IDs{}}
}

// follow applies an update of the log, and reports whether the coordinator is new. It has heard nothing, so it is told everything.
func (f *follower) follow(u drain.Update, touched func(nodeID, jobID string)) (isNew bool) {
	epoch := f.Log.Head.GetLease().GetEpoch()
	f.Log.Apply(u, touched)
	if isNew = f.Log.Head.GetLease().GetEpoch() != epoch; isNew {
		f.repeatAt = time.Time{}
	}
	return isNew
}

// begin sets the time of a poll. It reports whether anything may be said, and whether everything is to be said again.
func (f *follower) begin(now time.Time) (fresh, repeat bool) {
	f.Now = now
	if !f.View.Fresh(now) {
		return false, false
	}
	if repeat = !now.Before(f.repeatAt); repeat {
		f.repeatAt = now.Add(repeatInterval)
	}
	return true, repeat
}

// Problem implements Watcher.
func (f *follower) Problem(now time.Time) string { return f.View.Problem(now) }

func batches[T any](entries []T, message func([]T) proto.Message) []proto.Message {
	var messages []proto.Message
	for batch := range slices.Chunk(entries, batchSize) {
		messages = append(messages, message(batch))
	}
	return messages
}
