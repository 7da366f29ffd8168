package sim

import (
	"slices"
	"time"
)

// timers has a queue for each delay in use. There are few, and each is in order by itself.
type timers struct {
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

func (c *Cluster) after(delay time.Duration, fire func()) {
	t := &c.timers
	i := slices.IndexFunc(t.queues, func(q timerQueue) bool { return q.delay == delay })
	if i < 0 {
		i, t.queues = len(t.queues), append(t.queues, timerQueue{delay: delay})
	}
	t.queues[i].timers = append(t.queues[i].timers, timer{c.now().Add(delay), fire})
	c.poke()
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
func (c *Cluster) advance() time.Time {
	for q := c.timers.first(); q != nil; q = c.timers.first() {
		t := q.timers[0]
		if t.at.After(c.now()) {
			return t.at
		}
		q.timers = q.timers[1:]
		t.fire()
	}
	return time.Time{}
}
