package bridge

import (
	"cmp"
	"maps"
	"slices"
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
func (o *observer) deleteAlloc(a *ebbv1.Alloc, afterBreak bool) {
	switch {
	case afterBreak && o.Now.Sub(o.verifiedAt) > shortBreak && !state.Started(o.State.Drain(a.NodeId)):
		o.removeAlloc(a)
	case afterBreak && a.State == ebbv1.AllocState_ALLOC_STATE_STOPPING:
		o.vanish(a, a.Since)
	default:
		o.vanish(a, nil)
	}
}

// vanish marks an alloc that the cluster has lost track of. Its grace period runs from since, or else from now.
func (o *observer) vanish(a *ebbv1.Alloc, since *timestamppb.Timestamp) {
	a = proto.CloneOf(a)
	a.State, a.Since, a.Obstacle = ebbv1.AllocState_ALLOC_STATE_VANISHED, cmp.Or(since, timestamppb.New(o.Now)), ""
	o.vanished[a.Id] = true
	o.write(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Alloc{Alloc: a}})
}

// forgetVanished keeps an alloc past its grace while a drain may have to name it, or its node may bring it back.
func (o *observer) forgetVanished() {
	for _, id := range slices.Sorted(maps.Keys(o.vanished)) {
		if a := o.Mirror.Alloc(id); !o.Present(a) && !o.Mirror.Node(a.NodeId).GetDown() && !state.Started(o.State.Drain(a.NodeId)) {
			o.removeAlloc(a)
		}
	}
}

// restoreDepartures is for a mirror that was lost. The allocs that drains wait for, and the cluster no longer has, were not seen to exit.
func (o *observer) restoreDepartures() {
	for _, nodeID := range o.State.StartedNodes() {
		for _, departure := range o.State.Drain(nodeID).Departures {
			if ref := departure.Alloc; !departure.Left && o.Mirror.Alloc(ref.Id) == nil && o.Mirror.Node(nodeID) != nil {
				o.vanish(&ebbv1.Alloc{Id: ref.Id, Name: ref.Name, NodeId: nodeID, JobId: departure.JobId, Grace: departure.Grace}, nil)
			}
		}
	}
}
