// Package deadline is the deadline process without its I/O. It announces the nodes whose drains are due.
package deadline

import (
	"cmp"
	"container/heap"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/core/watcher"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// coalesce is the least time between two announcements. A node that is due alone is announced at once, and one of many at most this late.
const coalesce = 100 * time.Millisecond

// Watcher is the deadline service. It needs no mirror.
type Watcher struct {
	timers    timerHeap
	byNode    map[string]*timer
	notBefore time.Time
	// loggedAt is the date of the last log head. It is used as the present if this process's clock is behind it.
	loggedAt time.Time
}

type timer struct {
	nodeID string
	// due is the time in the log. next is when to announce the node: first at due, and then at every repeat.
	due, next time.Time
	index     int
}

// New returns a deadline service that has seen nothing.
func New() *Watcher { return &Watcher{byNode: map[string]*timer{}} }

// ApplyMirror implements Watcher.
func (*Watcher) ApplyMirror(state.MirrorUpdate, time.Time) {}

// Problem implements Watcher.
func (*Watcher) Problem(time.Time) string { return "" }

// ApplyLog implements Watcher.
func (s *Watcher) ApplyLog(u state.LogUpdate) {
	for _, r := range u.Records {
		switch d := r.GetDrain(); {
		case r.GetHead() != nil:
			s.noteLogTime(r.GetHead().GetLease().GetWrittenAt().AsTime())
		case d == nil:
		case r.Removed || d.DueAt == nil:
			s.remove(d.Node.GetId())
		default:
			s.watch(d.Node.GetId(), d.DueAt.AsTime())
		}
	}
}

// noteLogTime records the date of a head. If the coordinator's clock has gone back, the repeats that were scheduled by it are too late, so they are
// reset.
func (s *Watcher) noteLogTime(at time.Time) {
	if at.Before(s.loggedAt) {
		for _, t := range s.timers {
			t.next = t.due
		}
		heap.Init(&s.timers)
		s.notBefore = time.Time{}
	}
	s.loggedAt = at
}

// watch sets or updates a node's due time.
func (s *Watcher) watch(nodeID string, due time.Time) {
	if t := s.byNode[nodeID]; t == nil {
		s.byNode[nodeID] = &timer{nodeID: nodeID, due: due, next: due}
		heap.Push(&s.timers, s.byNode[nodeID])
	} else if !t.due.Equal(due) {
		t.due, t.next = due, due
		heap.Fix(&s.timers, t.index)
	}
}

func (s *Watcher) remove(nodeID string) {
	if t := s.byNode[nodeID]; t != nil {
		heap.Remove(&s.timers, t.index)
		delete(s.byNode, nodeID)
	}
}

// Poll implements Watcher.
func (s *Watcher) Poll(now time.Time) ([]proto.Message, time.Time) {
	if now.Before(s.loggedAt) {
		messages, next := s.Poll(s.loggedAt)
		return messages, now.Add(next.Sub(s.loggedAt))
	}
	var due []string
	for !now.Before(s.notBefore) && len(s.timers) > 0 && !now.Before(s.timers[0].next) {
		due = append(due, s.timers[0].nodeID)
		s.timers[0].next = now.Add(watcher.RepeatInterval)
		heap.Fix(&s.timers, 0)
	}
	if len(due) > 0 {
		s.notBefore = now.Add(coalesce)
	}
	next := now.Add(watcher.RepeatInterval)
	if len(s.timers) > 0 && s.timers[0].next.Before(next) {
		next = s.timers[0].next
	}
	if next.Before(s.notBefore) {
		next = s.notBefore
	}
	return watcher.Batches(due, func(batch []string) proto.Message { return &ebbv1.NodesDue{NodeIds: batch} }), next
}

// Next returns when the watcher will next have something to announce, or zero.
func (s *Watcher) Next() time.Time {
	if len(s.timers) == 0 {
		return time.Time{}
	}
	return slices.MaxFunc([]time.Time{s.timers[0].next, s.notBefore}, time.Time.Compare)
}

// timerHeap implements heap.Interface, with the next timer to fire on top.
type timerHeap []*timer

func (h *timerHeap) Len() int { return len(*h) }

func (h *timerHeap) Less(i, j int) bool {
	a, b := (*h)[i], (*h)[j]
	return cmp.Or(a.next.Compare(b.next), cmp.Compare(a.nodeID, b.nodeID)) < 0
}

func (h *timerHeap) Swap(i, j int) {
	s := *h
	s[i], s[j] = s[j], s[i]
	s[i].index, s[j].index = i, j
}

func (h *timerHeap) Push(x any) {
	t, _ := x.(*timer)
	t.index = len(*h)
	*h = append(*h, t)
}

func (h *timerHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
