package coordinator

import (
	"slices"

	"github.com/ebb/ebb/internal/limits"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// A week of answers is too much for every process to hold, and to read when it starts. So an acceptance
// is in the log's state only while its drains go on. Then it is archived: stored under
// wire.AnswerSubject, from where the coordinator has to be told of it.

// Wanted is the ids that have to be recalled before the waiting requests can be answered.
func (c *Coordinator) Wanted() []string {
	var ids []string
	for _, r := range c.requests {
		ids = append(ids, r.concerns...)
	}
	slices.Sort(ids)
	return slices.DeleteFunc(slices.Compact(ids), c.Knows)
}

// Knows reports whether it can tell without a Recall if a request was accepted.
func (c *Coordinator) Knows(requestID string) bool {
	_, recalled := c.recalled[requestID]
	return recalled || c.State.Answer(requestID) != nil
}

// Recall takes in what the archive has for an id, or nil. It must have been read since the last
// commit was stored. It lasts until the next Step, and for as long as a waiting request needs it.
func (c *Coordinator) Recall(requestID string, archived *ebbv1.Accepted) {
	c.recalled[requestID] = archived
}

// forgetRecalled keeps only what the waiting requests need.
func (c *Coordinator) forgetRecalled() {
	needed := map[string]*ebbv1.Accepted{}
	for _, r := range c.requests {
		for _, id := range r.concerns {
			if archived, recalled := c.recalled[id]; recalled {
				needed[id] = archived
			}
		}
	}
	c.recalled = needed
}

// accepted is nil unless a request with this id, which it Knows, was accepted.
func (c *Coordinator) accepted(requestID string) *ebbv1.Accepted {
	if answer := c.State.Answer(requestID); answer != nil {
		return answer.Accepted
	}
	return c.recalled[requestID]
}

func (c *Coordinator) accept(accepted *ebbv1.Accepted) {
	c.out.emit(wire.DrainAccepted, accepted)
	if accepted.Kind == ebbv1.RequestKind_REQUEST_KIND_DRAIN {
		c.write(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Answer{Answer: &ebbv1.Answer{RequestId: accepted.RequestId, Accepted: accepted}}})
	} else {
		c.archive(accepted)
	}
}

func (c *Coordinator) archive(accepted *ebbv1.Accepted) {
	c.out.archived = append(c.out.archived, accepted)
	// A waiting request may have had this id recalled when the archive had nothing.
	c.recalled[accepted.RequestId] = accepted
}

// reject stores a rejection and its event in place of the oldest, so that junk pushes out nothing else.
func (c *Coordinator) reject(rejected *ebbv1.Rejected, digest uint64) {
	number := c.State.Rejections.Next()
	c.write(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Rejection{Rejection: &ebbv1.Rejection{Number: number, Digest: digest, Rejected: rejected}}})
	c.out.events = append(c.out.events, state.Event{Subject: wire.DrainRejected, Serial: limits.RejectionSlot(number), Message: rejected})
}
