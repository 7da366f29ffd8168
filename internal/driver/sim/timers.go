package sim

import (
	"slices"
	"time"
)

// timers has one queue for each delay in use. There are few delays, and timers with the same delay are added in the order that they are due.
type timers struct {
	now func() time.Time
	// onAdd is called for each new timer, so that a sleeping watch can wake earlier.
	onAdd  func()
	queues []timerQueue
}

type timerQueue struct {
	delay  time.Duration
	timers []timer
}

type timer struct {
	at   time.Time
	fire func()
}

func (t *timers) after(delay time.Duration, fire func()) {
	i := slices.IndexFunc(t.queues, func(q timerQueue) bool { return q.delay == delay })
	if i < 0 {
		i, t.queues = len(t.queues), append(t.queues, timerQueue{delay: delay})
	}
	t.queues[i].timers = append(t.queues[i].timers, timer{t.now().Add(delay), fire})
	t.onAdd()
}

// first is the queue whose timer is due first, or nil.
func (t *timers) first() *timerQueue {
	var first *timerQueue
	for i := range t.queues {
		if q := &t.queues[i]; len(q.timers) > 0 && (first == nil || q.timers[0].at.Before(first.timers[0].at)) {
			first = q
		}
	}
	return first
}

// advance fires the timers that are due, and returns when the next one is, or zero.
func (t *timers) advance() time.Time {
	for q := t.first(); q != nil; q = t.first() {
		next := q.timers[0]
		if next.at.After(t.now()) {
			return next.at
		}
		q.timers = q.timers[1:]
		next.fire()
	}
	return time.Time{}
}
