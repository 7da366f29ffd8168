package state

import (
	"cmp"
	"maps"
	"slices"

	"github.com/ebb/ebb/internal/limits"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Rejections is the log's ring buffer of rejections. The zero value is empty.
type Rejections struct {
	bySlot map[uint64]*ebbv1.Rejection
	byID   map[string]*ebbv1.Rejection
	last   uint64
}

func (rs *Rejections) put(r *ebbv1.Rejection, keep bool) {
	if rs.bySlot == nil {
		rs.bySlot, rs.byID = map[uint64]*ebbv1.Rejection{}, map[string]*ebbv1.Rejection{}
	}
	slot := limits.RejectionSlot(r.Number)
	if old := rs.bySlot[slot]; old != nil && rs.Of(old.Rejected.GetRequestId()) == old {
		delete(rs.byID, old.Rejected.GetRequestId())
	}
	delete(rs.bySlot, slot)
	if !keep {
		return
	}
	rs.bySlot[slot], rs.last = r, max(rs.last, r.Number)
	if id := r.Rejected.GetRequestId(); r.Number >= rs.Of(id).GetNumber() {
		rs.byID[id] = r
	}
}

// Of returns the latest rejection of a request with this id, or nil.
func (rs *Rejections) Of(requestID string) *ebbv1.Rejection { return rs.byID[requestID] }

// Next returns the number for the next rejection.
func (rs *Rejections) Next() uint64 { return rs.last + 1 }

// All returns every rejection, oldest first.
func (rs *Rejections) All() []*ebbv1.Rejection {
	return slices.SortedFunc(maps.Values(rs.bySlot), func(a, b *ebbv1.Rejection) int { return cmp.Compare(a.Number, b.Number) })
}
