package intake

import (
	"maps"
	"slices"

	"github.com/ebb/ebb/internal/core/coordinator/admission"
	"github.com/ebb/ebb/internal/limits"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// A week of answers is too much for every process to hold, and to read when it starts. So an answer is part of the state only while its drains are
// open. After that it is archived under wire.AnswerSubject, where the shell looks it up when a request needs it.

// Wanted returns the ids that have to be looked up in the archive before the waiting requests can be answered.
func (in *Inbox) Wanted() []string {
	var ids []string
	for _, r := range in.requests {
		ids = append(ids, r.concerns...)
	}
	slices.Sort(ids)
	return slices.DeleteFunc(slices.Compact(ids), in.Knows)
}

// Knows reports whether the inbox can tell, without the archive, whether a request was accepted.
func (in *Inbox) Knows(requestID string) bool {
	_, recalled := in.recalled[requestID]
	return recalled || in.State.Answer(requestID) != nil
}

// Recall takes in what the archive has for some ids: nil for an id that it does not have. The archive must have been read
// since the last commit was stored. An entry lasts until the next Answer, and for as long as a waiting request needs it.
func (in *Inbox) Recall(archived map[string]*ebbv1.Accepted) { maps.Copy(in.recalled, archived) }

// forgetRecalled keeps only what the waiting requests need.
func (in *Inbox) forgetRecalled() {
	needed := map[string]*ebbv1.Accepted{}
	for _, r := range in.requests {
		for _, id := range r.concerns {
			if archived, recalled := in.recalled[id]; recalled {
				needed[id] = archived
			}
		}
	}
	in.recalled = needed
}

// Accepted returns the answer of an accepted request, or nil. Knows must be true for the id.
func (in *Inbox) Accepted(requestID string) *ebbv1.Accepted {
	if answer := in.State.Answer(requestID); answer != nil {
		return answer.Accepted
	}
	return in.recalled[requestID]
}

func (in *Inbox) accept(accepted *ebbv1.Accepted) {
	in.Emit(wire.DrainAccepted, accepted)
	if accepted.Kind == ebbv1.RequestKind_REQUEST_KIND_DRAIN || accepted.Kind == ebbv1.RequestKind_REQUEST_KIND_ROLL {
		in.Write(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Answer{Answer: &ebbv1.Answer{RequestId: accepted.RequestId, Accepted: accepted}}})
	} else {
		in.archive(accepted)
	}
}

func (in *Inbox) archive(accepted *ebbv1.Accepted) {
	in.Archive(accepted)
	// A waiting request may have looked this id up while the archive did not have it yet.
	in.recalled[accepted.RequestId] = accepted
}

// reject stores a rejection and its event in place of the oldest rejection, so that invalid requests displace nothing else.
func (in *Inbox) reject(rejected *ebbv1.Rejected, digest uint64) {
	number := in.State.Rejections.Next()
	in.Write(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Rejection{Rejection: &ebbv1.Rejection{Number: number, Digest: digest, Rejected: rejected}}})
	in.EmitAt(wire.DrainRejected, limits.RejectionSlot(number), rejected)
}

// RetireRequests removes the schedules of the requests that are over, and archives their answers.
func (in *Inbox) RetireRequests() {
	inUse := map[string]bool{}
	state.AddAll(inUse, in.queues.Holding())
	for d := range in.State.OpenDrains() {
		state.AddAll(inUse, admission.SchedulesOf(d))
	}
	for _, id := range in.State.Rolls.IDs() {
		inUse[state.ScheduleOf(id)] = inUse[state.ScheduleOf(id)] || state.RollOpen(in.State.Rolls.Get(id)) || id == state.AgentRollID
	}
	for _, id := range in.State.ScheduleIDs() {
		if !inUse[id] && in.State.Policy.TriggerOf(id) == nil {
			in.Write(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Schedule{Schedule: &ebbv1.Schedule{Id: id}}, Removed: true})
			in.Checkpoint()
		}
	}
	for _, id := range in.State.AnswerIDs() {
		if !inUse[state.ScheduleOf(id)] {
			in.archive(in.State.Answer(id).Accepted)
			in.Write(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Answer{Answer: &ebbv1.Answer{RequestId: id}}, Removed: true})
			in.Checkpoint()
		}
	}
}
