package state

import (
	"google.golang.org/protobuf/proto"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// LogCommit is one atomic write to the log.
type LogCommit struct {
	Records []*ebbv1.LogRecord
	Events  []Event
	// Archived has the answers of requests that are over. They are not part of the state, and are read only by id.
	Archived []*ebbv1.Accepted
	// Head has no lease yet. The lease.Writer adds it.
	Head *ebbv1.LogHead
}

// Event is an event of a commit.
type Event struct {
	Subject string
	// Serial tells the event from others with its subject. Only a rejection reuses a serial, and so replaces an older event.
	Serial  uint64
	Message proto.Message
}

// MirrorCommit is one atomic write to the mirror.
type MirrorCommit struct {
	Records []*ebbv1.MirrorRecord
	// Head has no lease yet. The lease.Writer adds it.
	Head *ebbv1.MirrorHead
}

// Size returns the number of messages in the commit, without its head.
func (c LogCommit) Size() int { return len(c.Records) + len(c.Events) + len(c.Archived) }
