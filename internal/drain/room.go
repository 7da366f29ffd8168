package drain

import (
	"fmt"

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

// NeedsRoom reports whether an alloc is to stay unless a replacement can be placed.
func (w World) NeedsRoom(a *ebbv1.Alloc) bool {
	job := w.View.Job(a.JobId)
	return w.checksRoomFor(a) && job.Class == ebbv1.Class_CLASS_SERVICE && job.Count > 0 && w.Standing(a) == Healthy
}

// Cramped reports whether an alloc stays for want of room.
func (w World) Cramped(a *ebbv1.Alloc) bool { return a.NoRoom != "" && w.NeedsRoom(a) }

func (w World) roomBlocker(a *ebbv1.Alloc, since *timestamppb.Timestamp) *ebbv1.Blocker {
	format := "there is no room to replace %s: %s. It moves when there is, or with --no-room-check"
	if a.NotRecreated {
		format = "%s would not be recreated: %s. It moves when that changes, or with --no-room-check"
	}
	return w.naming(&ebbv1.Blocker{Reason: ebbv1.BlockReason_BLOCK_REASON_NO_ROOM, Since: since, Message: fmt.Sprintf(format, allocWords(a), a.NoRoom)}, a)
}
