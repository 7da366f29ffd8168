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

// shortBreak is the longest break in the watch, such as a takeover, after which the bridge waits out the grace period of every alloc that went
// meanwhile.
const shortBreak = time.Minute

// deleteAlloc handles an alloc that the cluster no longer has, and that was not seen to exit. After a break in the watch, that includes every alloc
// that ended normally meanwhile. After a long break these are simply removed, unless their node is draining.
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

// forgetVanished removes the vanished allocs whose grace period is over. It keeps one while its node is draining, since the drain may have to name
// it, or down, since the alloc may come back.
func (o *observer) forgetVanished() {
	for _, id := range slices.Sorted(maps.Keys(o.vanished)) {
		if a := o.Mirror.Alloc(id); !o.Present(a) && !o.Mirror.Node(a.NodeId).GetDown() && !state.Started(o.State.Drain(a.NodeId)) {
			o.removeAlloc(a)
		}
	}
}

// restoreDepartures runs after the mirror was lost. It adds, as vanished, the allocs that drains wait for and that the cluster no longer has.
func (o *observer) restoreDepartures() {
	for _, nodeID := range o.State.StartedNodes() {
		for _, departure := range o.State.Drain(nodeID).Departures {
			if ref := departure.Alloc; !departure.Left && o.Mirror.Alloc(ref.Id) == nil && o.Mirror.Node(nodeID) != nil {
				o.vanish(&ebbv1.Alloc{Id: ref.Id, Name: ref.Name, NodeId: nodeID, JobId: departure.JobId, Grace: departure.Grace}, nil)
			}
		}
	}
}
