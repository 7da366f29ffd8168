package bridge

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// shortBreak is a break in the watch, such as a takeover, in which so few allocs go that each can be waited out.
const shortBreak = time.Minute

// deleteAlloc deals with an alloc that the cluster no longer has, and that was not seen to exit.
// After a break in the watch that is true of all that came to an ordinary end meanwhile.
// After a long one they are of no more concern than to a bridge that starts afresh, unless a drain is waiting for them.
func (b *Bridge) deleteAlloc(a *ebbv1.Alloc, afterBreak bool) {
	switch {
	case afterBreak && b.Now.Sub(b.verifiedAt) > shortBreak && !state.Started(b.State.Drain(a.NodeId)):
		b.removeAlloc(a)
	case afterBreak && a.State == ebbv1.AllocState_ALLOC_STATE_STOPPING:
		b.vanish(a, a.Since)
	default:
		b.vanish(a, nil)
	}
}

// vanish marks an alloc that the cluster has lost track of. Its grace period runs from since, or else from now.
func (b *Bridge) vanish(a *ebbv1.Alloc, since *timestamppb.Timestamp) {
	a = proto.CloneOf(a)
	a.State, a.Since, a.Obstacle = ebbv1.AllocState_ALLOC_STATE_VANISHED, cmp.Or(since, timestamppb.New(b.Now)), ""
	b.vanished.Add(a.Id)
	b.write(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Alloc{Alloc: a}})
}

// forgetVanished keeps an alloc past its grace while a drain may have to name it, or its node may bring it back.
func (b *Bridge) forgetVanished() {
	for _, id := range b.vanished.Sorted() {
		if a := b.Mirror.Alloc(id); !b.Present(a) && !b.Mirror.Node(a.NodeId).GetDown() && !state.Started(b.State.Drain(a.NodeId)) {
			b.removeAlloc(a)
		}
	}
}

// recallDepartures is for a mirror that was lost. The allocs that drains wait for, and the cluster no longer has, were not seen to exit.
func (b *Bridge) recallDepartures() {
	for _, nodeID := range b.State.StartedNodes() {
		for _, departure := range b.State.Drain(nodeID).Departures {
			if ref := departure.Alloc; !departure.Left && b.Mirror.Alloc(ref.Id) == nil && b.Mirror.Node(nodeID) != nil {
				b.vanish(&ebbv1.Alloc{Id: ref.Id, Name: ref.Name, NodeId: nodeID, JobId: departure.JobId, Grace: departure.Grace}, nil)
			}
		}
	}
}
