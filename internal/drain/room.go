package drain

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// ChecksRoom reports whether d stops only what has somewhere to go, until it is forced.
func (w World) ChecksRoom(d *ebbv1.Drain) bool {
	return !d.NoRoomCheck && !w.Log.Policy.GetNoRoomCheck()
}

func (w World) checksRoomFor(a *ebbv1.Alloc) bool {
	d := w.Log.Drain(a.NodeId)
	return Cordoned(d) && w.ChecksRoom(d) && !Forced(d, a.Id)
}

// AsksRoom reports whether the cluster is asked about an alloc's replacement before the alloc is stopped.
func (w World) AsksRoom(a *ebbv1.Alloc) bool {
	job := w.View.Job(a.JobId)
	return w.checksRoomFor(a) && job.Class == ebbv1.Class_CLASS_SERVICE && job.Count > 0 && w.Standing(a) < Leaving
}

// NeedsRoom reports whether an alloc is to stay unless a replacement can be placed. Any other that AsksRoom has
// nothing to lose, and stays only if its replacement would displace another job.
func (w World) NeedsRoom(a *ebbv1.Alloc) bool { return w.AsksRoom(a) && !a.Canary && w.MayServe(a) }

// Cramped reports whether an alloc stays for want of room.
func (w World) Cramped(a *ebbv1.Alloc) bool { return a.NoRoom != "" && w.AsksRoom(a) }

func (w World) roomBlocker(a *ebbv1.Alloc, since *timestamppb.Timestamp) *ebbv1.Blocker {
	format := "there is no room to replace %s: %s. It moves when there is"
	if a.NotRecreated {
		format = "%s would not be recreated: %s. It moves when that changes"
	}
	format += w.withoutRoomCheck(a, ", or with --no-room-check")
	blocker := waitFor(ebbv1.BlockReason_BLOCK_REASON_NO_ROOM, since, fmt.Sprintf(format, allocWords(a), a.NoRoom))
	blocker.WaitingHelps = w.changing(a.JobId, a.Id)
	return w.naming(blocker, a)
}

// withoutRoomCheck is advice to waive the check for room, unless that would stop a part of ebb with nowhere to go.
func (w World) withoutRoomCheck(a *ebbv1.Alloc, advice string) string {
	if w.View.Job(a.JobId).PartOfEbb {
		return ""
	}
	return advice
}

// changing reports whether a job has a copy that is starting or stopping, other than one alloc. What holds the job may pass with that.
func (w World) changing(jobID, except string) bool {
	return slices.ContainsFunc(w.View.OfJob(jobID), func(a *ebbv1.Alloc) bool {
		starting := a.State == ebbv1.AllocState_ALLOC_STATE_UNREADY && w.Standing(a) == Unproven && a.NoRoom == ""
		return a.Id != except && (starting || w.Standing(a) == Leaving)
	})
}
