package simulation

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sort"
	"time"
)

const ms = time.Millisecond

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// engine is the fake clock and the source of randomness. A run must not depend on anything else.
type engine struct {
	*rand.Rand
	elapsed time.Duration
	// queue is sorted by time. Actions with the same time run in the order in which they were added.
	queue []timedAction
	// trace, if set, receives a line for everything that happens.
	trace func(line string)
}

type timedAction struct {
	at time.Duration
	do func()
}

// now returns the true time, which is also every process's monotonic clock.
func (e *engine) now() time.Time { return epoch.Add(e.elapsed) }

func (e *engine) after(d time.Duration, do func()) {
	at := e.elapsed + max(d, 0)
	i := sort.Search(len(e.queue), func(i int) bool { return e.queue[i].at > at })
	e.queue = slices.Insert(e.queue, i, timedAction{at, do})
}

// pass advances the clock by d and runs the actions that fall due. It returns early once stop reports true.
func (e *engine) pass(d time.Duration, stop func() bool) {
	end := e.elapsed + d
	for len(e.queue) > 0 && e.queue[0].at <= end {
		if stop() {
			return
		}
		next := e.queue[0]
		e.queue, e.elapsed = e.queue[1:], next.at
		next.do()
	}
	e.elapsed = end
}

func (e *engine) note(format string, args ...any) {
	if e.trace != nil {
		e.trace(fmt.Sprintf("%8.3f ", e.elapsed.Seconds()) + fmt.Sprintf(format, args...))
	}
}

func (e *engine) chance(p float64) bool { return p > 0 && e.Float64() < p }

func (e *engine) between(least, most time.Duration) time.Duration {
	return least + time.Duration(e.Int64N(int64((most-least)/ms)+1))*ms
}

// latency returns the time that a message takes when there are no faults.
func (e *engine) latency() time.Duration { return e.between(0, 4*ms) }

func pick[T any](e *engine, from ...T) T { return from[e.IntN(len(from))] }
